"""Done means good: the checks that a reply must pass, whichever macro got it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from batchrunner.macros.documents import condition, decode, fields_tested, paths, quoting
from batchrunner.model.outcomes import Failure, Misshapen, Reply, Transient
from batchrunner.model.secrets import Secrets
from batchrunner.model.settings import Settings
from batchrunner.tables.replies import MISSING, lookup

_HEADROOM = 300
"""Levels of nesting that the parser must have to spare, so that the export can read what passes here."""


class _Test(NamedTuple):
    flag: str
    kind: type[Failure]
    holds: Callable[[Any], bool]
    fields: set[str]

    def is_about(self, value: Any) -> bool:
        return type(value) is dict and not self.fields.isdisjoint(value)


class ReplyRules:
    """In a batch, a test is put to whichever has its fields: the reply, each record, or both."""

    def __init__(self, settings: Settings, secrets: Secrets) -> None:
        self.records = settings.records or None
        self.records_optional = settings.records_optional
        self.fingerprint = [self.records, self.records_optional, settings.fail_if, settings.retry_if]
        self._tests = [
            _Test(flag, kind, holds, fields_tested(expression))
            for flag, kind, expression in (
                ("--retry-if", Transient, settings.retry_if),
                ("--fail-if", Failure, settings.fail_if),
            )
            if expression is not None and (holds := condition(expression, flag))
        ]
        self._batched = settings.batch_size is not None
        self._secrets = secrets
        self._skim = None if self._tests else _skimmer(self.records)

    def accept(self, body: bytes, status: int | None = None, *, shared: bool = False) -> Reply:
        """The body as a reply that is fit to store, or else a raised Failure.

        The records of a batch's `shared` reply are tested later, key by key.
        """
        try:
            if not body.isascii():
                body.decode()
            if len(body) > 1000 and body.count(b"[") + body.count(b"{") > _HEADROOM:
                _has_headroom(body)
            skimmed = self._skim is not None and b'"error' not in body and self._skim(body)
            document = None if skimmed else decode(body)
        except ValueError:
            raise self.failure(
                Failure, "The reply is not JSON (--text takes any body)", body, status
            ) from None
        except RecursionError:
            raise Failure("The reply is nested many hundreds of levels deep.", status=status) from None
        reply = Reply(self._secrets.redact(body), status)
        if not skimmed:
            for test in self._tests:
                of_records = self._batched and test.fields and not test.is_about(document)
                if not of_records and test.holds(document):
                    raise self.failure(test.kind, f"{test.flag} holds", body, status)
            records = self._find_records(document, reply)
            if self._batched and not shared and type(records) is list:
                self.test_records(document, records, status)
        return reply

    def test_records(self, document: Any, records: list[Any], status: int | None) -> None:
        """Raise a Failure if a test holds for one of a key's records, out of a batch's reply."""
        for test in self._tests:
            for record in records if test.fields else ():
                if test.is_about(record) or not test.is_about(document):
                    body = msgspec.json.encode(record)
                    if test.holds(decode(body)):
                        raise self.failure(test.kind, f"{test.flag} holds", body, status)

    def failure(self, kind: type[Failure], what: str, body: bytes, status: int | None) -> Failure:
        return quoting(kind, what, body, self._secrets, status)

    def _find_records(self, document: Any, reply: Reply) -> Any:
        records = lookup(document, self.records)
        absent = records is None or (records is MISSING and self.records_optional)
        if absent and type(document) is dict and (document.get("errors") or document.get("error")):
            raise self.failure(
                Failure, "The reply has an error in place of records", reply.body, reply.status
            )
        if absent or records is not MISSING:
            return records
        found = paths(document)
        has = f"It has: {found}." if found else "It has no fields, so it needs no --records."
        failure = Misshapen(f"The reply has no {self.records!r}. {has}", status=reply.status)
        failure.reply = reply
        raise failure


def _skimmer(path: str | None) -> Callable[[bytes], bool]:
    """A test that a body is JSON and has the path, which builds no objects. False means: look closer."""
    shape: Any = msgspec.Raw
    try:
        for step in reversed(path.split(".")) if path else ():
            shape = msgspec.defstruct("Level", [("value", shape)], rename={"value": step}, gc=False)
    except ValueError:  # a name that msgspec cannot match
        return lambda _: False
    read = msgspec.json.Decoder(shape).decode

    def skim(body: bytes) -> bool:
        try:
            read(body)
        except msgspec.DecodeError:
            return False
        return True

    return skim


def _has_headroom(body: bytes) -> None:
    """Raise RecursionError if the body is too deep."""
    _skim_any(b"%b%b%b" % (b"[" * _HEADROOM, body, b"]" * _HEADROOM))


_skim_any = _skimmer(None)
