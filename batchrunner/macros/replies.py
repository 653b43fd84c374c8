"""Done means good: the checks that a reply must pass, whichever macro got it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from batchrunner.macros.documents import (
    as_json,
    decode,
    error_document,
    is_list,
    items_of,
    paths,
    quoting,
    reader_for,
    redacted,
    split_pages,
)
from batchrunner.macros.formats import XML, format_of
from batchrunner.macros.page_rules import PageRules
from batchrunner.macros.signs.errors import message_in_place_of_a_page, reported_error
from batchrunner.macros.signs.pages import read_signs
from batchrunner.macros.skim import check_text, reader_of_its_like
from batchrunner.model.errors import InputError
from batchrunner.model.job import AnswerSettings, MacroSettings
from batchrunner.model.outcomes import (
    JSON,
    Busy,
    ErrorReply,
    Failure,
    RecordsMissing,
    Reply,
    Throttled,
    Unreadable,
    Unsettled,
)
from batchrunner.model.secrets import Secrets, without_suspects
from batchrunner.tables.records import has_star, holders_in, is_of_an_item, records_in
from batchrunner.tables.replies import MISSING, grouped

if TYPE_CHECKING:  # JMESPath is imported only for a job that has tests
    from batchrunner.macros.answers import Answers
    from batchrunner.macros.conditions import Condition

EDITION = 4
"""Goes up when these rules change, so that stored replies are judged again."""
ERROR = "text/x-error"
"""The media type under which an error is stored, when it only says that the key has no records."""
IF_IT_IS_DATA = "if that is data, add --errors-are-data"
_REPORTS = f"The reply reports an error ({IF_IT_IS_DATA})"
_ONE_OR_MANY = (
    "The reply is a bare list of numbers. If it is one value, such as a vector or a point, use "
    """records = "[@]" (--records '[@]'). For a row for each number, use records = "@" (--records @)."""
)
_TOO_DEEP = "The reply is nested many hundreds of levels deep."
_VECTOR = re.compile(rb"\s*\[(?=[^,]*,)[-+\d\seE,]*+\.[-+\d\seE,.]*+\]\s*")
_Test = tuple["Condition", type[Failure] | None]
"""A test, with the failure that it means; `empty_if` has none."""


class ReplyRules:
    """In a batch, a test is checked on the reply if that has its fields, and otherwise on each record."""

    def __init__(self, settings: MacroSettings, secrets: Secrets, *, reads_signs: bool = True) -> None:
        """Without `reads_signs`, nothing but the job's own tests says that a reply is an error or a part."""
        self.reads_signs = reads_signs
        self.records = settings.records or None
        self.records_optional = settings.records_optional
        self.looks_for_errors = reads_signs and not settings.errors_are_data
        self.pages = PageRules(settings, secrets, reads_signs=reads_signs)
        tests = settings.fail_if, settings.retry_if, self.looks_for_errors
        self._stop_if = getattr(settings, "stop_if", None)
        paging = settings.paginate, self._stop_if
        self.fingerprint = [EDITION, self.records, self.records_optional, *tests, *paging]
        self.fingerprint.append(sorted(settings.secrets))
        self.kept_headers = settings.parent_headers
        """Those that are stored with a reply, in lower case. One that did not come is stored as empty."""
        self.tests: list[_Test] = []
        for flag, test, kind in (
            ("--retry-if", settings.retry_if, Busy),
            ("--empty-if", settings.empty_if, None),
            ("--fail-if", settings.fail_if, Failure),
        ):
            if test is not None:
                self.tests.append((self.condition(test, flag), kind))
        self.fingerprint += settings.empty_if, sorted(self.kept_headers)
        self._batched = settings.batch_size is not None
        self._is_paged = settings.paginate not in (None, "none")
        if self._batched and any(is_of_an_item(each, self.records) for each in settings.parents):
            raise InputError("A batch keeps only each key's records, so --parent cannot have a * there.")
        self._is_a_part = self._batched or self._is_paged
        self.doubts_vectors = False
        """Whether to ask what a reply means that is nothing but a list of fractions."""
        self.secrets = secrets
        self._read = decode if self.tests or self._batched else reader_for(self.records)
        self._usual: Callable[[bytes], bool | None] | None = None
        self._converted = b"", "", b""
        # With no records path, any list in a reply may be a page.
        self._may_learn = not (self.tests or self._batched or (self.pages.expects_one and not self.records))
        self.answers: Answers | None = None
        if isinstance(settings, AnswerSettings) and (settings.parse or settings.schema):
            from batchrunner.macros import answers

            self.answers = answers.Answers(settings, secrets)
            self.fingerprint.append(self.answers.fingerprint)
            self._read, self._may_learn = decode, False

    def opened(self, body: bytes) -> bytes:
        """JSON as `records` sees it, with the strings that `parse` names read."""
        return self.answers.opened(body)[0] if self.answers else body

    def read(self, body: bytes) -> Any:
        """Only as deep as the checks look."""
        return self._read(self.opened(body))

    def condition(self, test: Any, flag: str) -> "Condition":
        from batchrunner.macros.conditions import Condition

        condition = Condition(test, flag)
        self.kept_headers |= condition.headers
        return condition

    def accept(
        self, body: bytes, status: int | None = None, headers: Mapping[str, str] = {}, is_first: bool = True
    ) -> Reply:
        """The body as a reply that is fit to store, or else a raised Failure.

        The records of a batch are tested later, key by key. `headers` are those that tell of pages. Only
        the first page can say that a key has no records.
        """
        if self._usual and not headers and (empty := self._usual(body)) is not None:
            clean = self.secrets.redact(body)
            return Reply(clean, status, empty=empty, redacted=clean is not body)
        return self._accept(Reply(body, status), body, headers, is_first, is_stored=False)

    def check(
        self, reply: Reply, headers: Mapping[str, str] = {}, is_first: bool = True, *, is_stored: bool = False
    ) -> Reply:
        """`accept`, for one page of any media type, and with its own headers."""
        if type(reply.body) is not bytes:
            raise Failure(f"A Reply's body must be bytes, not {type(reply.body).__name__}.")
        try:
            document = self.document(reply)
        except UnicodeError:
            raise Failure("The reply is neither JSON nor text in UTF-8.", status=reply.status) from None
        except ValueError as error:
            return self._unreadable(str(error), reply, is_first)
        except RecursionError:
            raise Failure(_TOO_DEEP, status=reply.status) from None

        def judged(found: Reply) -> Reply:
            body = (
                found.body if document is reply.body else redacted(reply.body, reply.media_type, self.secrets)
            )
            if found.redacted and document is not reply.body:
                self._refuse_a_remnant(replace(reply, body=body))
            found = replace(found, redacted=found.redacted or body != reply.body)
            kept = reply.headers and self.redacted_headers(reply.headers)
            marks = {"empty": found.empty, "dismissed": found.dismissed}
            return replace(reply, body=body, headers=kept, redacted=found.redacted or reply.redacted, **marks)

        try:
            return judged(self._accept(reply, document, headers, is_first, is_stored))
        except Failure as failure:
            failure.reply = failure.reply and judged(failure.reply)
            raise

    def document(self, page: Reply) -> bytes:
        """The page as JSON. Paging and batches ask for the one that has just been checked."""
        if page.media_type == JSON:
            return page.body
        body, media_type, document = self._converted
        if body is not page.body or media_type != page.media_type:
            embedded = self.answers and self.answers.embedded
            document = as_json(
                page.body, page.media_type, embedded.outside(self.records) if embedded else self.records
            )
            self._converted = page.body, page.media_type, document
        return document

    def _refuse_a_remnant(self, page: Reply) -> None:
        """XML can spell a credential in ways that we do not find, and one that is removed may spoil it."""
        with suppress(ValueError):
            if self.secrets.redact(document := self.document(page)) is document:
                return
        raise Failure("The reply echoes a credential that cannot be removed from it.", status=page.status)

    def _unreadable(self, what: str, page: Reply, is_first: bool) -> Reply:
        failure = self.failure(Unreadable, what, page.body, page.status)
        failure.response = page
        return self.reconsider(failure, is_first)

    def reconsider(self, failure: Exception, is_first: bool = True) -> Reply:
        """An error that the tests take for "no records", as a reply. Any other is raised as they see it."""
        if not (self.tests and isinstance(failure, Failure) and (response := failure.response)):
            raise failure
        document = error_document(response.body)
        is_plain = not isinstance(failure, Throttled) and response.status not in (401, 407)
        for test, kind in self.tests:
            # An error fails its key anyway, if it lasts. Only its status can say that it will.
            if not test.holds_of_error(document, response, by_value=is_plain and kind is not Failure):
                continue
            if kind:
                raise (failure if isinstance(failure, Throttled) and kind is Busy else failure.recast(kind))
            if is_first:  # an error may echo anything, so not even a suspected credential stays in it
                text = without_suspects(self.secrets.hide(response.body.decode(errors="replace")))
                kept = self.redacted_headers(self.kept(response.headers or {}))
                return Reply(text.encode(), response.status, ERROR, kept, empty=True, dismissed=True)
        raise failure

    def kept(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: headers.get(name, "") for name in self.kept_headers}

    def redacted_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: self.secrets.redact_text(text) for name, text in headers.items()}

    def review(self, stored: Reply) -> Reply:
        """A stored reply as these rules would store it, or else a raised Failure."""
        if stored.headers is not None or stored.status:  # a function's has none to give
            for name in sorted(self.kept_headers - {name.lower() for name in stored.headers or ()}):
                raise Unsettled(
                    f"The stored replies were kept without their header {name}. Run again to call these keys "
                    "once more, or leave out the setting that reads it."
                )
        if stored.media_type == ERROR:
            failure = self.failure(Failure, f"HTTP {stored.status}", stored.body, stored.status)
            failure.response = stored
            return self.reconsider(failure)
        pages = split_pages(stored.body, stored.pages, stored.media_type)
        alone = len(pages) == 1
        return joined(
            [self.check(replace(stored, body=page, pages=1), {}, alone, is_stored=True) for page in pages]
        )

    def _accept(
        self, head: Reply, body: bytes, headers: Mapping[str, str], is_first: bool, is_stored: bool
    ) -> Reply:
        status = head.status
        try:
            document, unparsed = self._parsed(body, is_stored)
        except ValueError:
            return self._unreadable("The reply is not JSON", head, is_first)
        except RecursionError:
            raise Failure(_TOO_DEEP, status=status) from None
        records = records_in(document, self.records)
        empty = records is None or records is MISSING or records == []
        clean = self.secrets.redact(body)
        reply = Reply(clean, status, empty=empty, redacted=clean is not body)

        is_none = False
        for test, kind in self._tests_that_hold(document, head, unparsed) if self.tests else ():
            if kind:
                raise self._matched(test, kind, body, status)
            is_none = is_first and self._has_nothing(test, document, head, records, headers)
            # `!results` is true of an error too, so it is believed only once the other checks have passed.
            error = reported_error(document, has_records=None)
            if is_none and (test.holds_of_error(document, head) or error in test.fields):
                return _dismissed(reply)
        failure = self._error(document, head, empty, is_none) if self.looks_for_errors else None
        if empty and not failure and self.looks_for_errors:
            failure = self._error_for_records(document, head, is_none, records is MISSING and not is_first)
        if is_none and not failure:
            return _dismissed(reply)
        if failure := failure or self._misfit(document, records, unparsed, status):
            raise self._keeping(failure, reply, headers)
        if self.doubts_vectors and head.media_type == JSON and _VECTOR.fullmatch(body):
            raise self._keeping(Unsettled(_ONE_OR_MANY, status=status), reply)
        is_of_a_batch = self._batched and is_stored  # one key's records, without the reply around them
        if is_of_a_batch and type(records) is list and self.test_records(document, records, head):
            return _dismissed(reply)
        pages = self.pages
        if pages.expects_one and (sign := pages.sign_of_more(document, head, headers, not is_of_a_batch)):
            raise self._keeping(pages.unfetched(sign, status), reply, headers)
        if self._may_learn and not empty and not (pages.expects_one and pages.asked.may_be_a_page):
            self._usual, self._may_learn = reader_of_its_like(document, self.records), False
        return reply

    def _parsed(self, body: bytes, is_stored: bool) -> tuple[Any, dict[str, str | None]]:
        """The document, and by path the strings of `parse` that hold no JSON."""
        check_text(body)
        document = self._read(body)
        if not (self.answers and self.answers.embedded):
            return document, {}
        opened, unparsed = self.answers.opened(body, may_lack=self._batched and is_stored)
        check_text(opened)
        return decode(opened), unparsed

    def _tests_that_hold(self, document: Any, head: Reply, unparsed: dict[str, Any]) -> Iterator[_Test]:
        for test, kind in self.tests:
            is_blind = self.answers and unparsed and self.answers.looks_into(test.expression, unparsed)
            is_for_records = self._batched and test.fields and not test.is_about(document)
            if not (is_blind or is_for_records) and test(document, head):
                yield test, kind

    def _error(self, document: Any, head: Reply, empty: bool, is_none: bool) -> Failure | None:
        """The error that the reply reports, or that an answer in it does."""
        has_records = not empty if self.records else None
        may_be_mixed = self._batched and not empty  # a batch may list the keys that it rejects
        if head.media_type != JSON and (form := format_of(head.media_type)):
            if not may_be_mixed and form.reports_error(document, has_records):
                return self.failure(ErrorReply, _REPORTS, head.body, head.status)
        elif (field := reported_error(document, has_records=has_records)) is not None and not (
            may_be_mixed and (is_list(document) or is_list(document[field]))
        ):
            return self._reported(document, field, head.status)
        for path, payload in self.answers.payloads(document, self.records) if self.answers else ():
            field = reported_error(payload, has_records=None if self.records == path else has_records)
            is_mixed = may_be_mixed and is_list(payload.get(field or ""))
            if field and not is_mixed and not (is_none and self._is_read_by_empty_if(field)):
                return self._reported(payload, field, head.status)
        return None

    def _error_for_records(
        self, document: Any, head: Reply, is_none: bool, lacks_a_page: bool
    ) -> Failure | None:
        """The error that stands in their place: on their path, or as all that a later page says."""
        for holder in holders_in(document, self.records):
            if head.media_type == XML:
                if (form := format_of(XML)) and form.reports_error({"holder": holder}, None) and not is_none:
                    return self.failure(ErrorReply, _REPORTS, head.body, head.status)
            elif (field := reported_error(holder, has_records=None)) and not (
                is_none and self._is_read_by_empty_if(field)
            ):
                return self._reported(holder, field, head.status)
        field = message_in_place_of_a_page(document) if lacks_a_page and self.records_optional else None
        if not field or (self._stop_if and self.condition(self._stop_if, "--stop-if")(document, head)):
            return None
        return self._reported(document, field, head.status)

    def _misfit(
        self, document: Any, records: Any, unparsed: dict[str, Any], status: int | None
    ) -> Failure | None:
        """Why the reply does not have the shape that the job describes."""
        if self.answers and (unfit := self._unfit(self.answers, document, records, unparsed, status)):
            return unfit
        if records is not MISSING or self.records_optional:
            return None
        found = paths(document, enters_lists=has_star(self.records))
        has = f"It has: {found}." if found else "It has no fields, so it needs no --records."
        return RecordsMissing(f"The reply has no {self.records!r}. {has}", status=status)

    def _is_read_by_empty_if(self, field: str) -> bool:
        return any(field in path for test, kind in self.tests if kind is None for path in test.paths)

    def _unfit(
        self, answers: "Answers", document: Any, records: Any, unparsed: dict[str, Any], status: int | None
    ) -> Failure | None:
        for path, text in unparsed.items():
            return answers.unparsed(path, text, status)
        if records is not MISSING:
            return None if self._batched else answers.misfit(grouped([records])[0], status)
        if self.records_optional or not (answers.embedded and answers.embedded.holds(self.records)):
            return None
        return answers.unfit(f"The answer has no {self.records!r}. It has: {paths(document)}.", status)

    def _reported(self, document: Any, field: str, status: int | None) -> Failure:
        words_first = {field: document[field]} | document if type(document) is dict else document
        quote = json.dumps(words_first, ensure_ascii=False, default=lambda long: items_of(long)[:10])
        return self.failure(ErrorReply, _REPORTS, quote.encode(errors="replace"), status)

    def _keeping(self, failure: Failure, reply: Reply, headers: Mapping[str, str] = {}) -> Failure:
        """Only a whole reply is kept for new settings to judge. The headers of pages are not stored."""
        failure.reply = None if self._is_a_part or headers else reply
        return failure

    def _has_nothing(
        self, test: "Condition", document: Any, head: Reply, records: Any, headers: Mapping[str, str]
    ) -> bool:
        """Whether to believe an `empty_if` that holds."""
        if records in (None, []) and self._is_paged:  # the first pages of a filtered scan may well be empty
            return False
        if records in (None, [], MISSING):
            return not read_signs(document, self.records, asked=self.pages.asked, headers=headers).more
        # No record is dropped for want of a field that may be misspelt.
        return not (self.records and test.paths) or bool(test.paths_in(document, head))

    def _matched(self, test: "Condition", kind: type[Failure], body: bytes, status: int | None) -> Failure:
        return self.failure(kind, f"The reply matched your {test.setting} test", body, status)

    def test_records(self, document: Any, records: list[Any], head: Reply) -> bool:
        """Raise a Failure unless one key's records in a batch are good. True if they only say "none"."""
        for test, kind in self.tests:
            if not test.fields:
                continue
            asked = [each for each in records if test.is_about(each) or not test.is_about(document)]
            matching = [body for body in map(msgspec.json.encode, asked) if test(decode(body), head)]
            if matching and kind:
                raise self._matched(test, kind, matching[0], head.status)
            if matching and len(matching) == len(records):
                return True
        if self.answers and (unfit := self.answers.misfit(decode(msgspec.json.encode(records)), head.status)):
            raise unfit
        if self.looks_for_errors and len(records) == 1 and reported_error(records[0], has_records=None):
            record = decode(msgspec.json.encode(records[0]))  # in which fractions are floats
            if field := reported_error(record, has_records=None):
                raise self._reported(record, field, head.status)
        return False

    def failure(self, kind: type[Failure], what: str, body: bytes, status: int | None) -> Failure:
        return quoting(kind, what, body, self.secrets, status)


def _dismissed(reply: Reply) -> Reply:
    return replace(reply, empty=True, dismissed=True)


def joined(pages: Sequence[Reply]) -> Reply:
    """A key's pages as one reply."""
    if len(pages) == 1:
        return pages[0]
    first, bodies = pages[0], [page.body for page in pages]
    if first.media_type != JSON:
        bodies = [msgspec.json.encode(each.decode()) for each in bodies]
    marks = {"empty": all(page.empty for page in pages), "redacted": any(page.redacted for page in pages)}
    return replace(first, body=b"[%b]" % b",".join(bodies), pages=len(pages), **marks)
