"""The one object of a stored checkpoint that changes. It names the pieces, and says who holds them.

It is only ever replaced on condition that it is still the one that we last saw. That is the lock, the
commit, and the fence that shuts out a run which has lost its hold.
"""

import json
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic, sleep
from typing import Any, Protocol, Self

from checkpoints.files import REMEDY, DiskError, ForeignError, already_running

RENEW_EVERY = 3.0
"""Seconds between a holder's signs of life."""
LAPSE = 20.0
"""Seconds without one, by the clock of the run that waits, after which the holder counts as dead."""
_FORMAT = "batchrunner checkpoint 1"


class Blob(Protocol):
    """An object in a store. Its methods raise `OSError`, and `FileNotFoundError` if it is absent."""

    @property
    def name(self) -> str: ...

    def with_name(self, name: str) -> Self: ...

    def __truediv__(self, name: str) -> Self: ...

    def tags_below(self) -> Mapping[str, object]: ...

    def read(self) -> tuple[bytes, Any, float]:
        """Its content, its version, and the Unix time at which it was written."""

    def swap(self, content: bytes, version: Any) -> Any:
        """Replace this version (None for no object) and give the new one, or raise `FileExistsError`."""

    def upload(self, file: Path) -> None: ...

    def download(self, file: Path) -> None: ...

    def unlink(self) -> None: ...


@dataclass(frozen=True)
class Head:
    """A line of JSON, and then the tail."""

    series: tuple[tuple[str, int], ...] = ()
    """The pieces, in order: `count` of them under each prefix. The very first is a whole copy."""
    size: int = 0
    """Of those pieces, in bytes when unpacked."""
    holder: str | None = None
    beat: int = 0
    """Makes each version differ from all before, since a store may tell versions by their content."""
    tail: bytes = b""
    """The latest changes, while they are too few for a piece. So most saves are a single request."""

    @property
    def pieces(self) -> list[str]:
        return [f"{prefix}-{number}" for prefix, count in self.series for number in range(count)]

    def encode(self) -> bytes:
        fields = {"format": _FORMAT, **asdict(self)}
        del fields["tail"]
        return json.dumps(fields).encode() + b"\n" + self.tail

    @classmethod
    def decode(cls, content: bytes, blob: Blob) -> "Head":
        line, _, tail = content.partition(b"\n")
        with suppress(ValueError, TypeError, KeyError):
            fields = {**json.loads(line)}
            if fields.pop("format") == _FORMAT:
                fields["series"] = tuple(map(tuple, fields["series"]))
                return cls(**fields, tail=tail)
        raise ForeignError(f"{blob} is not a checkpoint, or was written by a newer batchrunner. {REMEDY}")


def new_name() -> str:
    return os.urandom(8).hex()


class Hold:
    """Being the one writer of a head. A thread renews the hold until `release`."""

    def __init__(self, blob: Blob, read: Callable[[], tuple[Head, Any]], tell: Callable[[str], None]) -> None:
        """Wait out a dead holder. `read` gives the head and its version."""
        self._blob, self._name, self._lock = blob, new_name(), threading.RLock()
        self._released = threading.Event()
        self.is_lost = False
        head, self._version = self._when_free(read, tell)
        self.head = replace(head, holder=self._name)
        try:
            self.renew()
        except DiskError:
            raise already_running(blob) from None
        threading.Thread(target=self._keep_renewing, name="hold", daemon=True).start()

    def _when_free(
        self, read: Callable[[], tuple[Head, Any]], tell: Callable[[str], None]
    ) -> tuple[Head, Any]:
        (head, version), since, signs_of_life = read(), monotonic(), 0
        if head.holder:
            tell(f"Another run holds {self._blob}. If it has died, this run takes over in {LAPSE:g} seconds.")
        while head.holder and monotonic() - since < LAPSE:
            if signs_of_life > 1:  # one could be a request that outlived its sender
                raise already_running(self._blob)
            sleep(RENEW_EVERY / 6)
            before, (head, version) = version, read()
            if version != before:
                since, signs_of_life = monotonic(), signs_of_life + 1
        return head, version

    def renew(self, **changes: Any) -> None:
        """Write the head. If this returns, no other run had taken over when it was called."""
        with self._lock:
            self.head, began = replace(self.head, **changes), monotonic()
            while not self.is_lost:
                self.head = replace(self.head, beat=self.head.beat + 1)
                try:
                    self._version = self._blob.swap(self.head.encode(), self._version)
                except FileExistsError:
                    self._look_again()
                else:
                    self.renewed_at = began
                    return
        raise self.loss()

    def loss(self) -> DiskError:
        return DiskError(
            f"This run no longer has {self._blob}: another run took over while it was paused, or the "
            "checkpoint was removed. It writes nothing more. See batchrunner status."
        )

    def _look_again(self) -> None:
        """The other writer may be ourselves, in a request whose answer was lost."""
        try:
            content, version, _ = self._blob.read()
        except FileNotFoundError:
            self.is_lost = True
            return
        self.is_lost = self._name.encode() not in content.partition(b"\n")[0]
        if version == self._version:
            raise OSError("it refused a conditional write whose condition was met")
        self._version = version

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_EVERY / 6):
            with self._lock, suppress(OSError, DiskError):  # the next save will meet it too
                if monotonic() - self.renewed_at > RENEW_EVERY and not self._released.is_set():
                    self.renew()

    def release(self) -> None:
        self._released.set()
        with suppress(OSError, DiskError):  # then it lapses
            self.renew(holder=None)


def refuse_careless_store(probe: Blob) -> None:
    """Some stores take a conditional write whatever its condition."""
    first = probe.swap(b"first", None)
    probe.swap(b"second", first)
    for outdated in (None, first):
        with suppress(FileExistsError):
            probe.swap(b"third", outdated)
            raise OSError(
                "this store does not honour conditional writes, so two runs could overwrite each other. "
                "Upgrade it, or keep the checkpoint on a disk with --checkpoint FILE"
            )
