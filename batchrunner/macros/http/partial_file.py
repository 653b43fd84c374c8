"""A body on its way to disk. The file is handled on threads, so that no other call waits for it."""

import asyncio
import hashlib
import threading
import zlib
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from multidict import CIMultiDictProxy

from batchrunner.macros.http.compression import GZIP, compressions, unpacked
from batchrunner.macros.http.link import too_large
from batchrunner.model.outcomes import Transient
from batchrunner.tables.atomic import sync

START = 65_536
"""So many bytes are kept for the checks. An error is shorter."""


class PartialFile:
    """After its last part it is unpacked and synced, and `size`, `sha256` and `start` describe it."""

    def __init__(self, path: Path, threads: Executor, most: int | None, *, stays_gzip: bool) -> None:
        """`stays_gzip`: servers often name a .gz file's own compression as its Content-Encoding."""
        self.path, self._threads, self._most, self._stays_gzip = path, threads, most, stays_gzip
        self._file: BinaryIO | None = None
        self.is_whole = False
        self._lock = threading.Lock()  # a call that is cancelled leaves its write running

    async def write(
        self, status: int, headers: CIMultiDictProxy[str], part: bytes, *, is_last: bool
    ) -> bytes:
        undone = compressions(headers) if is_last else None
        await asyncio.get_running_loop().run_in_executor(self._threads, self._write, status, part, undone)
        return self.start

    def discard(self) -> None:
        self._threads.submit(self._discard)

    def _write(self, status: int, part: bytes, undone: list[str] | None) -> None:
        with self._lock:
            file = self._file or self._open()
            self._add(file, part, status)
            if undone is None:
                return
            for compression in undone if status != 204 else ():
                file = self._unpack(file, compression, status)
            file.flush()
            sync(file.fileno())
            file.close()
            self._file, self.is_whole = None, True

    def _open(self) -> BinaryIO:
        self.size, self.sha256, self.start, self.is_whole = 0, hashlib.sha256(), b"", False
        self._file = self.path.open("wb")
        return self._file

    def _add(self, file: BinaryIO, piece: bytes, status: int) -> None:
        self.size += len(piece)
        if self._most and self.size > self._most:
            raise too_large(self._most, status)
        self.start += piece[: START - len(self.start)]
        self.sha256.update(piece)
        file.write(piece)

    def _unpack(self, packed: BinaryIO, compression: str, status: int) -> BinaryIO:
        packed.close()
        aside = self.path.replace(self.path.with_suffix(".packed.partial"))
        before = self.size, self.sha256, self.start
        try:
            file = self._open()
            with aside.open("rb") as source:
                for piece in unpacked(source, compression):
                    self._add(file, piece, status)
            if self._stays_gzip and "gzip" in compression and not self.start.startswith(GZIP):
                file.close()
                aside.replace(self.path)
                self.size, self.sha256, self.start = before
                self._file = file = self.path.open("ab")
        except zlib.error as error:
            message = f"The reply's {compression[:40]!r} encoding cannot be unpacked: {error}."
            raise Transient(message, status=status) from None
        finally:
            aside.unlink(missing_ok=True)
        return file

    def _discard(self) -> None:
        with self._lock, suppress(OSError):
            if self._file:
                self._file.close()
            self.path.unlink()
