"""The files in a request's body. A mark holds each one's place, and it is read only for the time of a try."""

import asyncio
import base64
import hashlib
import io
import os
import re
import stat
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.raw_bodies import BodyType
from batchrunner.macros.http.request import RequestTemplate
from batchrunner.macros.templates import FILE_MARK
from batchrunner.model.contract import Call
from batchrunner.model.outcomes import Failure, Key, NotSent

LARGEST = 100_000_000
"""The bytes of all the files of one call. A body is handed to its connection whole, and that takes time."""
_ROOM = 64_000_000
"""The bytes of files that all calls together hold at once."""
_HEAVIEST = _ROOM * 3 // 4
"""What a larger call counts as: two never go at once, and small ones can pass it."""
_PIECE = 3 * 2**18
"""So much is encoded at a time, and the event loop's thread runs in between. Base64 needs threes."""
_MARK = re.compile(rf"{FILE_MARK}([0-9a-f]+)x".encode())

Fetch = Callable[[Call, Request], Awaitable[Response]]


class Uploads:
    def __init__(self, template: RequestTemplate, folder: Path) -> None:
        self._template, self._folder = template, folder
        self._type = template.body_type or BodyType(template.content_type)
        self.known: dict[str, list[str]] = {}
        """For each file's name, its stamp and its digest. The digest is good while the stamp is the same."""
        self._sizes: dict[str, int] = {}
        self._faults: dict[str, str] = {}
        self._held = 0
        self._freed = asyncio.Event()

    def digests(self, key: Key) -> dict[str, str]:
        """Those of the key's files that can be sent."""
        with suppress(Failure):  # that key will fail unsent
            names = _names(self._template.body([key]))
            return {name: self.known[name][1] for name in names if self._is_fit(name)}
        return {}

    def file_bytes(self, keys: Sequence[Key]) -> int:
        with suppress(Failure):
            return sum(self._sizes[name] for name in _names(self._template.body(keys)) if self._is_fit(name))
        return 0

    def size(self, request: Request) -> int:
        """The bytes of its files. Raises a Failure unless they can be sent."""
        names = _names(request.body)
        for name in names:
            if not self._is_fit(name):
                raise NotSent(f"{self._faults[name]} Not sent.")
        if (size := sum(self._sizes[name] for name in names)) > LARGEST:
            raise NotSent(f"The call's files hold {size:,} bytes, and the most is {LARGEST:,}. Not sent.")
        return size

    def preview(self, request: Request) -> Request:
        def shown(mark: re.Match[bytes]) -> bytes:
            form, name = _read_mark(mark[1])
            words = f"[{name}, {self._sizes[name]:,} bytes{', in Base64' * (form == 'base64')}]"
            return words.encode(errors="replace")

        return request._replace(body=_MARK.sub(shown, request.body or b""))

    async def send(self, fetch: Fetch, call: Call, request: Request) -> Response:
        """One try. A call that waits for its next holds no memory, and keeps no other call waiting."""
        weight = min(self.size(request), _HEAVIEST)
        while self._held + weight > _ROOM:
            self._freed.clear()
            await self._freed.wait()
        self._held += weight
        try:
            response = await fetch(call, await asyncio.to_thread(self._filled, request))
        except Failure as failure:
            cause: BaseException | None = failure
            while cause:  # its frames hold the body
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__
            raise
        finally:
            self._held -= weight
            self._freed.set()
        last = response.request
        return response._replace(request=last._replace(body=last.body and request.body))

    def _is_fit(self, name: str) -> bool:
        """A run looks at each file once, before its first call."""
        if name not in self._sizes and name not in self._faults:
            try:
                self._look_at(name)
            except (OSError, ValueError) as error:
                self._faults[name] = self._unreadable(name, error)
        return name in self._sizes

    def _look_at(self, name: str) -> None:
        if not stat.S_ISREG((facts := (self._folder / name).stat()).st_mode):
            raise ValueError("it is no file" if name else "its name is blank")
        if self.known.get(name, [""])[0] != _stamp(facts):
            with (self._folder / name).open("rb") as file:
                is_sendable = facts.st_size <= LARGEST
                digest = hashlib.file_digest(file, "sha256").hexdigest() if is_sendable else "too large"
            self.known[name] = [_stamp(facts), digest[:32]]
        self._sizes[name] = facts.st_size

    def _unreadable(self, name: str, error: Exception) -> str:
        reason = getattr(error, "strerror", None) or error
        return f"Cannot read the file {str(self._folder / name) if name else name!r}: {reason}."

    def _filled(self, request: Request) -> Request:
        body = io.BytesIO()
        for place, piece in enumerate(_MARK.split(request.body or b"")):
            body.writelines(self._pieces(*_read_mark(piece)) if place % 2 else [piece])
        return request._replace(body=body.getvalue())

    def _pieces(self, form: str, name: str) -> Iterator[bytes]:
        escape, encode = self._type.escape, self._type.encode
        try:
            with (self._folder / name).open("rb") as file:
                if form == "file":
                    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
                    yield from (encode(escape(piece)) for piece in iter(lambda: text.read(_PIECE), ""))
                for piece in iter(lambda: file.read(_PIECE), b""):
                    yield piece if form == "bytes" else encode(escape(base64.b64encode(piece).decode()))
                if self._has_changed(name, file):
                    raise NotSent(f"The file {name!r} has changed since this run began. Not sent: run again.")
        except UnicodeError:
            raise NotSent(
                f"The file {name!r} is not text in UTF-8. Save it so, or use :base64. Not sent."
            ) from None
        except OSError as error:
            raise NotSent(f"{self._unreadable(name, error)} Not sent.") from None

    def _has_changed(self, name: str, file: io.BufferedReader) -> bool:
        """What is sent must be what the checkpoint has the digest of."""
        stamp, digest = self.known[name]
        if _stamp(os.fstat(file.fileno())) == stamp:
            return False
        file.seek(0)
        return not hashlib.file_digest(file, "sha256").hexdigest().startswith(digest)


def _stamp(facts: os.stat_result) -> str:
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


def _names(body: bytes | None) -> list[str]:
    return [_read_mark(digits)[1] for digits in _MARK.findall(body or b"")]


def _read_mark(digits: bytes) -> tuple[str, str]:
    form, _, name = bytes.fromhex(digits.decode()).decode(errors="surrogateescape").partition(" ")
    return form, name
