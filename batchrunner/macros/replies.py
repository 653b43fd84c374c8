"""Done means good: the checks that a reply must pass, whichever macro got it."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from batchrunner.macros.documents import (
    as_json,
    decode,
    excerpt,
    is_list,
    items_of,
    paths,
    quoting,
    reader_for,
    split_pages,
)
from batchrunner.macros.signs.errors import may_report_error, reported_error
from batchrunner.macros.signs.fields import may_tell_of_pages
from batchrunner.macros.signs.pages import Sign, read_signs
from batchrunner.macros.signs.request import Asked
from batchrunner.model.job import MacroSettings
from batchrunner.model.outcomes import JSON, ErrorReply, Failure, RecordsMissing, Reply, Transient, Unsettled
from batchrunner.model.secrets import Secrets
from batchrunner.tables.replies import MISSING, lookup

EDITION = 2
"""Goes up when these rules change, so that stored replies are judged again."""
_HEADROOM = 300
"""Levels of nesting that the parser must have to spare, so that the export can read what passes here."""
IF_IT_IS_DATA = "if that is data, add --errors-are-data"
_ONE_OR_MANY = (
    "The reply is a bare list of numbers. If it is one value, such as a vector or a point, use "
    """records = "[@]" (--records '[@]'). For a row for each number, use records = "@" (--records @)."""
)
_NOT_JSON = "The reply is not JSON (--text takes any body)"
_VECTOR = re.compile(rb"\s*\[(?=[^,]*,)[-+\d\seE,]*+\.[-+\d\seE,.]*+\]\s*")
_skim = msgspec.json.Decoder(msgspec.Raw).decode


class ReplyRules:
    """In a batch, a test is checked on the reply if that has its fields, and otherwise on each record."""

    def __init__(self, settings: MacroSettings, secrets: Secrets, *, reads_signs: bool = True) -> None:
        """Without `reads_signs`, nothing but the job's own tests says that a reply is an error or a part."""
        self.records = settings.records or None
        self.records_optional = settings.records_optional
        self.looks_for_errors = reads_signs and not settings.errors_are_data
        self.expects_one_page = reads_signs and settings.paginate is None
        tests = settings.fail_if, settings.retry_if, self.looks_for_errors
        paging = settings.paginate, getattr(settings, "stop_if", None)
        self.fingerprint = [EDITION, self.records, self.records_optional, *tests, *paging]
        self.fingerprint.append(sorted(settings.secrets))
        self._tests = []
        for flag, kind, test in (
            ("--retry-if", Transient, settings.retry_if),
            ("--fail-if", Failure, settings.fail_if),
        ):
            if test is not None:
                from batchrunner.macros.conditions import Condition

                self._tests.append((Condition(test, flag), kind, f"The reply matched your {flag} test"))
        self._batched = settings.batch_size is not None
        self._is_a_part = self._batched or settings.paginate not in (None, "none")
        self.can_page = False
        """Whether a `paginate` could fetch the other pages."""
        self.asked = Asked()
        self.doubts_vectors = False
        """Whether to ask what a reply means that is nothing but a list of fractions."""
        self.secrets = secrets
        self._read = decode if self._tests or self._batched else reader_for(self.records)
        self._usual: Callable[[bytes], bool | None] | None = None
        self._may_learn = not (self._tests or self._batched)

    def accept(self, body: bytes, status: int | None = None, headers: Mapping[str, str] = {}) -> Reply:
        """The body as a reply that is fit to store, or else a raised Failure.

        The records of a batch are tested later, key by key. `headers` are those that tell of pages.
        """
        if self._usual and not headers and (empty := self._usual(body)) is not None:
            redacted = self.secrets.redact(body)
            return Reply(redacted, status, empty=empty, redacted=redacted is not body)
        return self._accept(body, status, headers, is_stored=False)

    def check(self, reply: Reply, headers: Mapping[str, str] = {}, *, is_stored: bool = False) -> Reply:
        """`accept`, for one page of any media type."""
        if type(reply.body) is not bytes:
            raise Failure(f"A Reply's body must be bytes, not {type(reply.body).__name__}.")
        try:
            document = as_json(reply.body, reply.media_type)
        except ValueError:
            raise Failure("The reply is neither JSON nor text in UTF-8.", status=reply.status) from None

        def judged(found: Reply) -> Reply:
            body = reply.body
            if found.redacted:
                body = found.body if reply.media_type == JSON else decode(found.body)["body"].encode()
            kept = reply.headers and {name: self.secrets.hide(text) for name, text in reply.headers.items()}
            redacted = found.redacted or reply.redacted
            return replace(reply, body=body, headers=kept, empty=found.empty, redacted=redacted)

        try:
            return judged(self._accept(document, reply.status, headers, is_stored))
        except Failure as failure:
            failure.reply = failure.reply and judged(failure.reply)
            raise

    def review(self, stored: Reply) -> Reply:
        """A stored reply as these rules would store it, or else a raised Failure."""
        pages = split_pages(stored.body, stored.pages, stored.media_type)
        return joined([self.check(replace(stored, body=page, pages=1), is_stored=True) for page in pages])

    def _accept(self, body: bytes, status: int | None, headers: Mapping[str, str], is_stored: bool) -> Reply:
        try:
            _check_text(body)
            document = self._read(body)
        except ValueError:
            raise self.failure(Failure, _NOT_JSON, body, status) from None
        except RecursionError:
            raise Failure("The reply is nested many hundreds of levels deep.", status=status) from None
        records = lookup(document, self.records)
        empty = records is None or records is MISSING or records == []
        redacted = self.secrets.redact(body)
        reply = Reply(redacted, status, empty=empty, redacted=redacted is not body)

        for test, kind, matched in self._tests:
            of_records = self._batched and test.fields and not test.is_about(document)
            if not of_records and test(document):
                raise self.failure(kind, matched, body, status)
        if self.looks_for_errors:
            self._refuse_an_error(document, reply, is_whole=not headers)
        if records is MISSING and not self.records_optional:
            found = paths(document)
            has = f"It has: {found}." if found else "It has no fields, so it needs no --records."
            missing = RecordsMissing(f"The reply has no {self.records!r}. {has}", status=status)
            raise missing if headers else self._keeping(missing, reply)
        if self.doubts_vectors and _VECTOR.fullmatch(body):
            raise self._keeping(Unsettled(_ONE_OR_MANY, status=status), reply)
        if self._batched and is_stored and type(records) is list:
            self.test_records(document, records, status)
        if self.expects_one_page:
            counts = not (self._batched and is_stored)
            signs = read_signs(document, self.records, asked=self.asked, counts=counts, headers=headers)
            if sign := signs.more:
                failure = self.unfetched(sign, status)
                raise failure if headers else self._keeping(failure, reply)  # headers are not stored
        if self._may_learn and not reply.empty:
            self._usual, self._may_learn = _reader_of_its_like(document, self.records), False
        return reply

    def _refuse_an_error(self, document: Any, reply: Reply, *, is_whole: bool) -> None:
        field = reported_error(document, has_records=not reply.empty if self.records else None)
        # A batch may list the keys that it rejects beside those that it answers.
        if field is None or (
            self._batched and not reply.empty and (is_list(document) or is_list(document[field]))
        ):
            return
        failure = self._reported(document, field, reply.status)
        raise self._keeping(failure, reply) if is_whole else failure

    def _reported(self, document: Any, field: str, status: int | None) -> Failure:
        words_first = {field: document[field]} | document if type(document) is dict else document
        quote = json.dumps(words_first, ensure_ascii=False, default=lambda long: items_of(long)[:10])
        what = f"The reply reports an error ({IF_IT_IS_DATA})"
        return self.failure(ErrorReply, what, quote.encode(errors="replace"), status)

    def _keeping(self, failure: Failure, reply: Reply) -> Failure:
        failure.reply = None if self._is_a_part else reply
        return failure

    def test_records(self, document: Any, records: list[Any], status: int | None) -> None:
        """Raise a Failure unless one key's records, out of a batch's reply, are good."""
        for test, kind, matched in self._tests:
            for record in records if test.fields else ():
                if test.is_about(record) or not test.is_about(document):
                    body = msgspec.json.encode(record)
                    if test(decode(body)):
                        raise self.failure(kind, matched, body, status)
        if self.looks_for_errors and len(records) == 1 and reported_error(records[0], has_records=None):
            record = decode(msgspec.json.encode(records[0]))  # in which fractions are floats
            if field := reported_error(record, has_records=None):
                raise self._reported(record, field, status)

    def unfetched(self, sign: Sign, status: int | None) -> Unsettled:
        """The failure of a reply that announces a page which the job does not fetch."""
        announced = f"The reply is one page of several: {self.words(sign)}."
        if not self.can_page:
            advice = 'Fetch every page for each key, or accept the first alone with paginate = "none".'
            return Unsettled(f"{announced} {advice}", status=status)
        wanted = {"records": sign.records} if sign.records and not self.records else {}
        wanted |= {"paginate": sign.paginate} | ({"stop_if": sign.stop_if} if sign.stop_if else {})
        lines = "\n".join(
            f"    {name} = {json.dumps(value, ensure_ascii=False)}" for name, value in wanted.items()
        )
        flags = " ".join(f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in wanted.items())
        is_exact = sign.paginate.startswith(("link", "next:"))
        check = "" if is_exact else "Check the parameter's name in the API's docs. "
        return Unsettled(
            f"{announced} To fetch them all, put this in the job file:\n{lines}\nor add {flags}\n"
            f'{check}To accept the first page alone, use paginate = "none" (--paginate none).',
            status=status,
        )

    def words(self, sign: Sign) -> str:
        return excerpt(self.secrets.hide(sign.words))

    def failure(self, kind: type[Failure], what: str, body: bytes, status: int | None) -> Failure:
        return quoting(kind, what, body, self.secrets, status)


def joined(pages: Sequence[Reply]) -> Reply:
    """A key's pages as one reply."""
    if len(pages) == 1:
        return pages[0]
    first, bodies = pages[0], [page.body for page in pages]
    if first.media_type != JSON:
        bodies = [msgspec.json.encode(each.decode()) for each in bodies]
    empty, redacted = all(page.empty for page in pages), any(page.redacted for page in pages)
    return replace(first, body=b"[%b]" % b",".join(bodies), pages=len(pages), empty=empty, redacted=redacted)


def _reader_of_its_like(document: Any, records: str | None) -> Callable[[bytes], bool | None] | None:
    """The quick way through replies that have no field but this one's, if none of those could be a sign.

    It builds no record, and says whether there are none; or None, if the reply needs a closer look.
    """
    if type(document) is not dict or not is_list(document.get(records)):
        return None
    if any(may_report_error(name) or may_tell_of_pages(name) or not name.isidentifier() for name in document):
        return None
    plain = str | int | float | bool | list[msgspec.Raw] | None
    names = {f"f{n}": name for n, name in enumerate(sorted(document, key=lambda name: name != records))}
    fields: Any = [("f0", list[msgspec.Raw]), *((each, plain, None) for each in list(names)[1:])]
    shape = msgspec.defstruct("Usual", fields, rename=names, forbid_unknown_fields=True, gc=False)
    read: Any = msgspec.json.Decoder(shape).decode

    def has_none(body: bytes) -> bool | None:
        try:
            _check_text(body)
            return not read(body).f0
        except (ValueError, RecursionError):
            return None

    return has_none


def _check_text(body: bytes) -> None:
    """Raise ValueError unless it is UTF-8, and RecursionError if it is nested too deep."""
    if not body.isascii():
        body.decode()
    if len(body) > 1000:
        with suppress(msgspec.DecodeError):
            _skim(b"%b%b%b" % (b"[" * _HEADROOM, body, b"]" * _HEADROOM))
