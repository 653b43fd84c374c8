"""A body on its way into a temporary file. Threads unpack, hash, write and sync it."""

import asyncio
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path

from multidict import CIMultiDictProxy

from batchrunner.macros.http.compression import GZIP, compressions, unpacked
from batchrunner.macros.http.link import PART, too_large
from batchrunner.model.outcomes import Transient
from batchrunner.tables.atomic import sync

START = PART
"""So many of a file's first bytes are kept for its checks."""
_STREAMED = ("gzip", "x-gzip", "deflate")


class PartialFile:
    def __init__(self, path: Path, threads: Executor, most: int | None, *, stays_gzip: bool) -> None:
        """`stays_gzip`: servers label a .gz file as gzip-encoded, although that is the file itself."""
        self.path, self._threads, self._most, self._stays_gzip = path, threads, most, stays_gzip
        self.size, self.start, self.sha256 = 0, b"", hashlib.sha256()
        self._layers: list[_Layer] | None = None

    async def write(self, status: int, headers: CIMultiDictProxy[str], part: bytes, *, is_last: bool) -> None:
        try:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._threads, self._write, status, headers, part, is_last)
        except zlib.error as error:
            raise Transient(f"The reply's encoding cannot be unpacked: {error}.", status=status) from None

    def discard(self) -> None:
        with suppress(RuntimeError):  # the run is over, and removes what is left
            self._threads.submit(self.path.unlink, missing_ok=True)

    def _write(self, status: int, headers: CIMultiDictProxy[str], part: bytes, is_last: bool) -> None:
        is_first = self._layers is None
        if self._layers is None:
            names = compressions(headers) if part else []
            self._layers = [
                _Layer(name, self._stays_gzip and n == len(names)) for n, name in enumerate(names, 1)
            ]
        pieces: Iterable[bytes] = [part]
        for layer in self._layers:
            pieces = layer.unpack(pieces, is_last)
        # Opened for each part, so that a waiting download holds no descriptor but its socket.
        with self.path.open("xb" if is_first else "r+b") as file:
            file.seek(self.size)
            for piece in pieces:
                self.size += len(piece)
                if self._most and self.size > self._most:
                    raise too_large(self._most, status)
                self.start += piece[: START - len(self.start)]
                self.sha256.update(piece)
                file.write(piece)
            if is_last:
                file.flush()
                sync(file.fileno())


class _Layer:
    """One encoding, undone as its parts come."""

    def __init__(self, name: str, may_be_the_file: bool) -> None:
        self._name, self._is_the_file = name, may_be_the_file and "gzip" in name
        self._form: int | None = None

    def unpack(self, parts: Iterable[bytes], is_last: bool) -> Iterator[bytes]:
        if self._name not in _STREAMED:
            if not is_last:
                raise zlib.error("only gzip and deflate were asked for")
            yield from unpacked(b"".join(parts), self._name)
            return
        for part in filter(None, parts):
            if self._form is None:
                self._begin(part)
            for piece in self._inflated(part):  # a .gz file too, to see that it is whole
                if not self._is_the_file:
                    yield piece
            if self._is_the_file:
                yield part
        if is_last and (self._form is None or not self._stream.eof):
            raise zlib.error("it was cut off")

    def _begin(self, part: bytes) -> None:
        has_header = part[0] & 0xF == zlib.DEFLATED
        self._form = (
            zlib.MAX_WBITS + 16 if "gzip" in self._name else zlib.MAX_WBITS * (1 if has_header else -1)
        )
        self._stream = zlib.decompressobj(self._form)
        self._is_the_file = self._is_the_file and self._stream.copy().decompress(part, 2) != GZIP

    def _inflated(self, rest: bytes) -> Iterator[bytes]:
        while True:
            if self._stream.eof:  # gzip may have several members
                if not (rest := rest.lstrip(b"\0\r\n")):
                    return
                self._stream = zlib.decompressobj(self._form or 0)
            yield (piece := self._stream.decompress(rest, PART))
            rest = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if not rest and len(piece) < PART:
                return
