"""A trial's replies under some settings: each key's state, and the table. This makes no call."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl
from msgspec.structs import replace

from batchrunner.job.sampling import KeySample, Sampled
from batchrunner.job.shape import Shape
from batchrunner.job.table import result_table
from batchrunner.macros.base import JobMacro
from batchrunner.macros.batches import BatchMatcher
from batchrunner.macros.documents import as_json, decode, error_document, redacted, split_pages
from batchrunner.macros.replies import ERROR, ReplyRules
from batchrunner.macros.signs.pages import Sign, read_signs
from batchrunner.model.job import Job
from batchrunner.model.outcomes import Failure, Reply
from batchrunner.model.secrets import without_suspects
from batchrunner.model.units import counted
from batchrunner.tables.columns import as_text
from checkpoints import Checkpoint, Entry

Hide = Callable[[str], str]
CHECKS = ("records", "records_optional", "parents", "fail_if", "empty_if", "errors_are_data", "paginate")
"""The settings of a macro by which the same replies can be judged anew."""


@dataclass(frozen=True)
class TriedKey:
    values: dict[str, str]
    """By column."""
    state: str
    """`done`, `empty`, `failed`, `in_doubt`, or `pending` while it has pages that were not fetched."""
    error: str | None
    """Why it is neither done nor empty."""
    body: Any
    """Its first page, parsed, with credentials masked. None if nothing came."""
    status: int | None = None
    more: Sign | None = field(default=None, repr=False)
    """What its first page says of further ones."""
    reply: Reply | None = field(default=None, repr=False)
    """What the table gets."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """Those that tell of pages."""


class Verdicts:
    """The checks of a run, but a page that announces more still gives its rows."""

    def __init__(self, job: Job, macro: JobMacro, hide: Hide) -> None:
        self._job, self._macro, self._hide, theirs = job, macro, hide, macro.rules
        self._rules = rules = ReplyRules(job.macro, macro.secrets, reads_signs=theirs.reads_signs)
        rules.pages.asked, rules.pages.expects_one = theirs.pages.asked, False
        rules.doubts_vectors = theirs.doubts_vectors and not rules.records
        if rules.answers and theirs.answers:
            rules.answers.is_unsafe = theirs.answers.is_unsafe
        self._has_same_checks = all(
            getattr(job.macro, name) == getattr(macro.settings, name) for name in CHECKS
        )
        self._was_paged = macro.settings.paginate not in (None, "none")

    def of(self, sample: KeySample) -> TriedKey:
        came = sample.first.page if sample.first else sample.reply
        if came is None:
            return TriedKey(sample.values, sample.state, sample.error or "It was not called.", None)
        reply, error = self._outcome(sample)
        is_error = reply is None or reply.dismissed
        body, more = self._body(came, is_error=is_error), None
        if self._rules.reads_signs and (came.status or 0) < 300 and not (reply and reply.dismissed):
            more = self._more(sample, came, body)

        # If the checks say what they said then, the macro's own verdict says more: it saw every page.
        is_cut_short = sample.state == "pending" and sample.reply is not None
        was_unfetched = more and self._macro.settings.paginate is None and not error
        is_as_then = sample.state != "done" and self._as_then._outcome(sample)[1] == error
        state: str
        if sample.state == "in_doubt" or (is_as_then and not (is_cut_short or was_unfetched)):
            state, error, reply = sample.state, sample.error or error or "It was not finished.", None
        elif reply is None:
            state = "failed"
        else:
            error = None if reply.dismissed else self._why_unfinished(sample, reply, more, body)
            state = "pending" if error else "empty" if reply.empty else "done"
        headers = dict(sample.first.paging_headers) if sample.first else {}
        body = _masked(body, self._hide)
        return TriedKey(sample.values, state, error, body, came.status, more, reply, headers)

    def _why_unfinished(self, sample: KeySample, reply: Reply, more: Sign | None, body: Any) -> str | None:
        paginate = self._job.macro.paginate
        if paginate == "none" or (self._was_paged and sample.state == "done"):
            return None
        if paginate is None and more:
            return f"{more.claim}: {self._rules.pages.words(more)}."
        says_last = read_signs(body, self._rules.records, asked=self._rules.pages.asked).is_last
        may_go_on = more or self._was_paged or not (reply.empty or says_last)
        if paginate and may_go_on:
            return f"This trial has only its first {counted(reply.pages, 'page').removeprefix('1 ')}."
        return None

    @cached_property
    def _as_then(self) -> "Verdicts":
        """Under the settings with which the calls were made."""
        return Verdicts(self._job.changed(**self._macro.settings.as_given()), self._macro, self._hide)

    def _outcome(self, sample: KeySample) -> tuple[Reply | None, str | None]:
        try:
            return self._checked(sample), None
        except Failure as failure:
            return None, self._macro.secrets.hide(failure.message)

    def _checked(self, sample: KeySample) -> Reply:
        rules, first, match = self._rules, sample.first, getattr(self._job.macro, "batch_match", None)
        if sample.state == "done" and sample.reply and self._has_same_checks:
            return sample.reply
        if first and first.is_error:
            failure = rules.failure(Failure, f"HTTP {first.page.status}", first.page.body, first.page.status)
            failure.response = first.page
            return rules.reconsider(failure)
        if sample.reply and (not first or sample.reply.pages > 1 or (match and sample.state == "done")):
            head = {"headers": rules.kept(first.page.headers or {})} if first else {}
            return rules.review(replace(sample.reply, **head))
        assert first
        page = rules.check(replace(first.page, headers=rules.kept(first.page.headers or {}) or None))
        if not match:
            return page
        keys, place = sample.batch
        outcome = BatchMatcher(match, self._macro.columns, rules).split(keys, [page], lambda _: None)[place]
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    def _body(self, came: Reply, *, is_error: bool) -> Any:
        secrets = self._macro.secrets
        page = redacted(split_pages(came.body, came.pages, came.media_type)[0], came.media_type, secrets)
        document = None
        with suppress(ValueError, RecursionError):
            if came.media_type != ERROR:
                document = decode(self._rules.opened(as_json(page, came.media_type, self._rules.records)))
        document = error_document(page) if document is None else document
        # An error may echo anything, so not even what only looks like a credential is shown.
        return _masked(document, lambda text: without_suspects(secrets.hide(text))) if is_error else document

    def _more(self, sample: KeySample, came: Reply, body: Any) -> Sign | None:
        first = sample.first
        if first and first.link:
            return first.link
        is_of_a_batch = bool(self._job.macro.batch_size and not first)
        return self._rules.pages.sign_of_more(
            body, came, first.paging_headers if first else {}, not is_of_a_batch
        )


def _masked(value: Any, hide: Hide) -> Any:
    if type(value) is dict:
        return {name: _masked(item, hide) for name, item in value.items()}
    if type(value) is list:
        return [_masked(item, hide) for item in value]
    return hide(value) if type(value) is str else value


def _masked_column(column: pl.Series, hide: Hide) -> pl.Series:
    """The very same column, unless a text in it holds a credential."""
    if not (column.dtype == pl.String or column.dtype.is_nested()):
        return column
    texts = as_text(column)
    masks = {text: new for text in texts.drop_nulls().unique() if (new := hide(text)) != text}
    return texts.replace(masks) if masks else column


def table_of(sampled: Sampled, replies: list[TriedKey], form: Shape, hide: Hide) -> pl.DataFrame:
    """By way of a checkpoint, so that it is the table that a run would build. It is shown, and so masked."""
    with Checkpoint.in_memory() as log:
        ids = log.enlist([f'{{"n":"{place}"}}' for place in range(len(replies))])
        rows = sampled.rows if sampled.rows.width else pl.DataFrame({"run": [1]})
        key_ids = pl.Series("key_id", ids, pl.UInt32).gather(sampled.places)
        log.keep_key_table("", _parquet(rows), _parquet(key_ids.to_frame()))
        log.remember(has_input=bool(sampled.rows.width))
        log.record(
            [
                Entry(key_id, "done", status=each.status, reply=each.reply)
                if each.reply
                else Entry(key_id, "in_doubt" if each.state == "in_doubt" else "failed", error=each.error)
                for key_id, each in zip(ids, replies, strict=True)
                if each.reply or each.state != "pending"
            ]
        )
        with result_table(log, form) as table:
            frame = table.frame.collect()
    return frame.with_columns(_masked_column(column, hide) for column in frame)


def _parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
