"""The newest successor of a refresh token: in the system's key store, or else in a private file.

There is always a file. An empty one says that the key store has the token, so that a run which cannot reach
the key store sends no spent token: a server takes that for theft, and revokes the good one too.
"""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from batchrunner.model import key_store
from batchrunner.model.errors import Stopped
from batchrunner.tables.atomic import rename

_BETWEEN_LOOKS = 0.05


class TokenStore:
    def __init__(self, configured: str) -> None:
        """Entries are named after the `configured` token, so another one starts anew."""
        self._configured = configured
        self._name = "refresh-" + hashlib.sha256(configured.encode()).hexdigest()[:32]
        self._file = Path.home() / ".batchrunner" / "tokens" / self._name
        self._lock = filelock.FileLock(self._file.with_suffix(".lock"), thread_local=False)

    async def lock(self) -> None:
        """Jobs that share a token take turns to read, spend and replace it."""
        with self._stopping():
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            while not self._lock.is_locked:
                try:
                    self._lock.acquire(blocking=False)
                except filelock.Timeout:
                    await asyncio.sleep(_BETWEEN_LOOKS)

    def unlock(self) -> None:
        self._lock.release()

    def read(self) -> str:
        with self._stopping():
            token = self._file.read_text("utf-8") if self._file.exists() else self._configured
        if token := token or self._from_key_store():
            return token
        raise Stopped(
            "The newest refresh token was saved in the system's key store, and cannot be read from it now. "
            "Unlock the key store, or give a new oauth_refresh_token. For runs that have no key store, set "
            "PYTHON_KEYRING_BACKEND=keyring.backends.null.Keyring everywhere, which keeps it in a file."
        )

    def write(self, token: str) -> None:
        with self._stopping():
            # A token that is in the file stays there: some run of this job has no key store.
            may_move = not (self._file.exists() and self._file.stat().st_size)
            self._replace(token)  # first, since a key store may wait for its password
            if may_move and self._into_key_store(token):
                self._replace("")

    def _replace(self, text: str) -> None:
        handle, draft = tempfile.mkstemp(dir=self._file.parent)  # which only its owner can read
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(handle)
        rename(Path(draft), self._file)

    def _from_key_store(self) -> str:
        with suppress(key_store.KeyStoreError):
            return key_store.read(self._name)
        return ""

    def _into_key_store(self, token: str) -> bool:
        with suppress(key_store.KeyStoreError):
            key_store.write(self._name, token)
            return True
        return False

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Stopped(
                f"Cannot keep the refresh token in {self._file.parent}: {error.strerror}. "
                "Make that folder writable, then run again."
            ) from error
