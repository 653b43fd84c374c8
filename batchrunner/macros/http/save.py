"""The HTTP macro for `save`. It leaves each body in a temporary file, which the job puts in place."""

import errno
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from batchrunner.macros.base import Paging
from batchrunner.macros.documents import error_document
from batchrunner.macros.http import file_types, web_pages
from batchrunner.macros.http.file_names import FileNames, ending_of, folded_path, free_name
from batchrunner.macros.http.macro import HttpMacro
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.partial_file import START, PartialFile
from batchrunner.macros.http.settings import HttpSettings
from batchrunner.macros.replies import IF_IT_IS_DATA
from batchrunner.model.contract import Call
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.outcomes import ErrorReply, Failure, Key, Reply
from batchrunner.model.settings import is_given
from batchrunner.model.units import byte_count

_OF_TABLES = ("text", "reply", "records", "parse", "schema", "batch_size")
_JSON_FIRST = "\r\nAccept: application/json, */*;q=0.8\r\n"
_MAY_BE_JSON = re.compile(rb"\s*[\[{]")
_LARGEST_TESTED = 64_000_000
_THREADS = 16
"""They mostly wait for the disk, which syncs many files as quickly as one."""


class Listing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What is stored in place of a body."""

    path: str
    bytes: int
    sha256: str


class Downloaded(Reply, frozen=True):
    """Its file is whole and synced, but not in its place yet."""

    temporary: Path = Path()


def listing_of(reply: Reply) -> Listing | None:
    try:
        return None if reply.dismissed else msgspec.json.decode(reply.body, type=Listing)
    except ValueError:
        return None


class SaveMacro(HttpMacro):
    why_not_portable = "it saves the files on threads"

    def __init__(self, settings: HttpSettings) -> None:
        for name in _OF_TABLES:
            if is_given(getattr(settings, name, None)):
                raise InputError(
                    f"--save keeps each key's reply whole, so {settings.about()[name].flag} cannot be used "
                    "with it. Leave one out."
                )
        if is_given(settings.meters):
            raise InputError("A saved file has no usage for [meters] to read. Leave those out, or --save.")
        if settings.paginate not in (None, "none") or (settings.method or "").upper() == "HEAD":
            raise InputError("--save needs one reply with a body for each key: no --paginate, and no HEAD.")
        super().__init__(settings)
        self.names = FileNames(settings.save or "", self._scope)
        self.columns, self._folder = tuple(self._scope.columns), settings.job_folder
        self.identity.shown["save"] = self.names.shown
        self.rules.fingerprint.append("save")
        self.rules.pages.can_be_fetched = self.rules.doubts_vectors = False
        self.paths: list[str] = []
        """Of each row whose key is not empty."""
        self.prefix = f"{self.names.root}.{os.urandom(4).hex()}."
        """Of this run's temporary files."""
        self._numbers = itertools.count()
        self._most = byte_count(settings.max_reply) if settings.max_reply else None
        self._reads_fields = any(test.fields - {"body"} for test, _ in self.rules.tests)
        self._empty_if = next((test for test, kind in self.rules.tests if kind is None), None)
        self._threads = ThreadPoolExecutor(_THREADS, "save")

    @property
    def portable(self) -> bool:
        return False

    def place(self, path: str) -> Path:
        """Only the template can name the home folder. A key's ~ is just a name."""
        return Path(path).expanduser() if self.names.root.startswith("~/") else self._folder / path

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:
        super().check(keys := list(keys))
        self.paths = [self.names.path(key) for _, key in keys]
        firsts: dict[str, tuple[int, Key, str]] = {}
        for (line, key), path in zip(keys, self.paths, strict=True):
            first_line, first, its_path = firsts.setdefault(folded_path(path), (line, key, path))
            if first != key:
                alike = "" if path == its_path else f" (on Windows and macOS that is also {its_path})"
                raise InputError(
                    f"The keys on lines {first_line} and {line} would share the file {path}{alike}. "
                    "Add a column to --save that tells them apart."
                )

    def preview(self, keys: Sequence[Key]) -> str:
        return f"{super().preview(keys)}\n\nSaved as {self.secrets.hide(self.names.path(keys[0]))}"

    async def close(self) -> None:
        await super().close()
        self._threads.shutdown()

    def review(self, stored: Reply, paged_as: Paging) -> Reply:
        if listing := listing_of(stored):
            with suppress(OSError), self.place(listing.path).open("rb") as file:
                start = file.read(START)
                return self._tested(self.place(listing.path), start, stored, listing.bytes) or self._fitting(
                    start, stored, listing.path
                )
            return stored  # the job sees to a file that has gone
        reply = self.rules.review(stored)
        if not reply.empty:
            raise Failure("No file was saved for this key.")
        return reply

    async def _page(
        self, call: Call, request: Request, is_first: bool = True
    ) -> tuple[Response | None, Reply]:
        path = self.names.path(call.keys[0])
        temporary = self.place(f"{self.prefix}{next(self._numbers)}.partial")
        file = PartialFile(temporary, path, self._threads, self._most)
        lines = request.headers
        if ending_of(path) != "json":
            lines = lines.replace(_JSON_FIRST, "\r\nAccept: */*\r\n")
        reply = None
        try:
            response, reply = await super()._page(call, request._replace(headers=lines, sink=file))
            return response, reply
        except Failure as failure:
            if call.sent and self.unsafe and file.is_whole:  # it cannot be had again, and we may be wrong
                with suppress(OSError):
                    kept = file.path.rename(free_name(temporary.with_name(path.rpartition("/")[2]), "new"))
                    failure.message += f" The reply is in {kept}."
            raise
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise Failure(f"{path} is larger than a file may be on this disk.") from None
            raise Stopped(
                f"Cannot write {path}: {error.strerror}. See that its disk has room, then run again."
            ) from error
        finally:
            if not isinstance(reply, Downloaded):
                file.discard()

    def _reply(self, call: Call, asked: Request, response: Response, is_first: bool) -> Reply:
        file, status = asked.sink, response.status
        assert isinstance(file, PartialFile)
        kept = self.rules.redacted_headers(self.rules.kept(response.headers))
        listing = msgspec.json.encode(Listing(file.final, file.size, file.sha256.hexdigest()))
        reply = Downloaded(listing, status, headers=kept or None, temporary=file.path)
        if dismissed := self._tested(file.path, file.start, reply, file.size):
            return dismissed
        if status == 204:
            return Reply(b"null", status, headers=reply.headers, empty=True)
        labelled = response.headers.get("Content-Type")
        meant = self._fitting(file.start, reply, file.final, asked.target.partition("?")[0], labelled)
        was_redirected = (response.request.origin, response.request.target) != (asked.origin, asked.target)
        if not (
            was_redirected and self.rules.looks_for_errors and file_types.is_web_page(file.start, labelled)
        ):
            return meant
        if web_pages.is_sign_in(asked, response):
            what = f"A redirect led to a sign-in page ({IF_IT_IS_DATA})"
            raise self.rules.failure(ErrorReply, what, file.start, status)
        return replace(reply, redirected=True, headers=kept)

    def _refuse_a_part(self, response: Response) -> None:
        """No setting makes a part of a file whole. A link to the next is no part of one, but of a list."""
        headers = response.headers
        if response.status == 206:
            span = re.fullmatch(r"bytes 0-(\d{1,18})/(\d{1,18})", headers.get("Content-Range", ""))
            is_whole = span and int(span[1]) + 1 == int(span[2])
            if not (is_whole or "\nrange: " in f"\n{response.request.headers.lower()}"):
                raise Failure("The server sent only a part of the file (HTTP 206).", status=206)
        elif response.status == 202 or re.search("json|csv|xml", headers.get("Content-Type", "")):
            super()._refuse_a_part(response)

    def _tested(self, file: Path, start: bytes, head: Reply, size: int) -> Reply | None:
        """Put a file to the checks that any reply must pass. Gives a reply if that says there is none."""
        is_json = _MAY_BE_JSON.match(start) and (size == len(start) or self._reads_fields)
        if not (is_json or self.rules.tests):
            return None
        if is_json and size > _LARGEST_TESTED:
            raise Failure("The file is too large for a test of its fields. Test its status or a header.")
        body = file.read_bytes() if is_json and size > len(start) else start
        document = error_document(body) if is_json else {"body": start[:20_000].decode(errors="replace")}
        try:
            reply = self.rules.check(Reply(msgspec.json.encode(document), head.status, headers=head.headers))
        except Failure as failure:
            failure.reply = None  # with no file, no later setting could make it good
            raise
        # A PDF lacks every field, which is no reason to drop it.
        is_meant = is_json or (self._empty_if and self._empty_if.holds_of_error(document, head))
        return reply if reply.dismissed and is_meant else None

    def _fitting(
        self, start: bytes, reply: Reply, path: str, address: str = "", labelled: str | None = None
    ) -> Reply:
        endings = filter(file_types.is_known, map(ending_of, (path, address)))
        ending = self.names.ending or next(endings, "")
        came = file_types.misfit(start, ending, labelled, is_all=len(start) < START)
        if came and self.rules.looks_for_errors:
            what = f"The reply is {came}, not a .{ending} file ({IF_IT_IS_DATA})"
            raise self.rules.failure(ErrorReply, what, start, reply.status)
        return reply
