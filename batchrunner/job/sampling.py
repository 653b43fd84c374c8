"""The calls of a trial: a run of a few keys, which stops on no reply and writes no output."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import polars as pl

from batchrunner.engine.loop import execute
from batchrunner.engine.pool import PoolCall
from batchrunner.job.calling import Calling
from batchrunner.job.changes import Amendment, holds_only_a_trial, refuse_forgotten_care
from batchrunner.job.early_table import EarlyTable
from batchrunner.job.files import JobFiles, checkpoint_errors
from batchrunner.job.journal import LogJournal
from batchrunner.job.keylist import KeyList
from batchrunner.job.run import Run
from batchrunner.job.shape import Shape
from batchrunner.job.updates import is_behind
from batchrunner.job.watch import Watcher
from batchrunner.macros.base import EnoughPages, JobMacro, Overheard
from batchrunner.model.contract import Call
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.job import Job, KeySettings
from batchrunner.model.outcomes import Key, Outcome, Reply, Unfit
from batchrunner.tables.scratch import Scratch
from checkpoints import Checkpoint, State, locked

_MOST_PAGES = 5
"""Enough to see that they turn. A job with no keys is one call, which may have thousands."""
_PATIENCE = "5s"
"""Someone is watching, and would rather hear that the API is down."""


@dataclass
class KeySample:
    """What came for one key."""

    values: dict[str, str] = field(default_factory=dict)
    state: State = "pending"
    error: str | None = None
    reply: Reply | None = None
    """As the macro gave it. Its pages are not all if the key is pending."""
    first: Overheard | None = None
    batch: tuple[Sequence[Key], int] = (), 0
    """The keys that `first` answers, and this one's place among them."""


@dataclass
class Sampled:
    samples: list[KeySample]
    rows: pl.DataFrame
    """Their rows of the key table."""
    places: pl.Series
    """For each row, the place of its sample."""
    keys: int
    """In the whole job."""
    calls: int
    seconds_a_call: float
    notes: list[str]


def sample(job: Job, macro: JobMacro, count: int, most_pages: int = _MOST_PAGES) -> Sampled:
    """Call up to `count` keys. Their outcomes go to the job's checkpoint, where its run finds them."""
    job = job.changed(workers=None, cluster=None, limit=None, patience=job.pace.patience or _PATIENCE)
    with checkpoint_errors(), ExitStack() as stack:
        is_aside, failed = _look_at_the_checkpoint(job, macro)
        if is_aside:
            scratch = stack.enter_context(Scratch()) / "trial.db"
            job = job.changed(checkpoint=str(scratch), output=None, write="replace")
        run, notices = Run(job, macro, Amendment(), time.time()), _Collected()
        stack.enter_context(locked(run.files.checkpoint, notices.tell))
        log = stack.enter_context(run.open_checkpoint())
        if log.recall("only_tried") is None and is_behind(log, job.sink):  # a trial could displace them
            raise InputError("The last run has replies that it has not appended yet. Run the job first.")
        _adopt(run, log)
        ids = _chosen(run.keys, count, failed, unsafe=macro.unsafe)
        samples = {key_id: KeySample() for key_id in ids}

        def overhear(call: Call, first: Overheard) -> None:
            for place, key_id in enumerate(cast(PoolCall, call).ids):
                if key_id in samples:
                    samples[key_id].first, samples[key_id].batch = first, (call.keys, place)

        # A saved file is no reply: the row that lists it is.
        macro.overhear = None if getattr(job.macro, "save", None) else overhear
        macro.most_pages = math.inf if macro.unsafe else most_pages
        journal = partial(_TrialJournal, samples)
        calling = Calling(macro, run.keys, log, job.pace, job.run, notices, ids, journal)
        try:
            with EarlyTable(log, Shape(), ids, is_wanted=False) as no_table:
                run.call(log, calling, no_table, execute)
        except Stopped as stop:
            notices.tell(macro.secrets.hide(str(stop)))
        if calling.calls:
            log.remember(seconds_a_call=calling.seconds_in_calls / calling.calls)
        _fill_in(samples, log)

        keys, is_chosen = run.keys, run.keys.ids.is_in(ids.implode())
        return Sampled(
            list(samples.values()),
            keys.rows.filter(is_chosen) if keys.rows.width else keys.rows,
            keys.ids.filter(is_chosen).replace_strict(ids, range(len(ids)), return_dtype=pl.UInt32),
            keys.ids.filter(~keys.is_empty).n_unique(),
            calling.calls,
            log.recall("seconds_a_call") or 0.0,
            [*keys.notes, *notices.told],
        )


def may_call_aside(job: Job) -> bool:
    """Calls that are made outside the checkpoint must need no accounting."""
    return not (_keeps_accounts(job) or job.macro.batch_size)


def _keeps_accounts(job: Job) -> bool:
    return any(getattr(job.macro, name, None) for name in ("budget", "meters", "save"))


def for_one_key(job: Job, sampled: Sampled, place: int) -> Job:
    """With only the key at this place in the trial, and no checkpoint."""
    row = sampled.rows.filter(sampled.places == place).head(1) if sampled.rows.width else None
    job = job.changed(output=None, checkpoint=None, write="replace", fresh=False)
    return replace(job, source=KeySettings.of({"keys": row, "params": job.source.params, "keys_as_is": True}))


def _look_at_the_checkpoint(job: Job, macro: JobMacro) -> tuple[bool, list[str]]:
    """Whether to keep out of it, and some keys that have failed there.

    New settings must not touch a run's work. But only the checkpoint knows what was sent, spent or saved.
    """
    if macro.unsafe or _keeps_accounts(job):
        return False, []
    if not (job.sink.output or job.run.checkpoint):
        return True, []
    if not (checkpoint := JobFiles.of(job).checkpoint).exists():
        return False, []
    with Checkpoint.open(checkpoint) as log:
        refuse_forgotten_care(macro, log)
        if holds_only_a_trial(log) or not (log.holds_work() or log.count_sent()):
            return False, []
        return True, [row["key"] for row in log.keys(states=["failed"])]


def _adopt(run: Run, log: Checkpoint) -> None:
    is_ours = holds_only_a_trial(log) or not log.holds_work()
    try:
        run.refuse_stale_replies(log)
    except (InputError, Stopped):  # the last trial's replies do not fit these settings
        if not is_ours or log.count_sent():
            raise
        log.reset([each.key_id for each in log.stored_replies()])
        run.refuse_stale_replies(log)
    run.list_keys(log, for_a_trial=True)
    log.remember(only_tried=is_ours)


def _chosen(keys: KeyList, count: int, failed: list[str], *, unsafe: bool) -> pl.Series:
    """The first keys, but with some whose replies are likely to need a setting of their own.

    Those are keys that failed in a run, and keys far shorter than the rest, such as `n/a` among addresses.
    """
    texts = keys.stored_form()
    blank = len(json.dumps(dict.fromkeys(keys.names, ""), ensure_ascii=False, separators=(",", ":")))
    table = pl.DataFrame({"id": keys.ids, "key": texts, "length": texts.str.len_chars() - blank})
    table = table.with_row_index().filter(~keys.is_empty).unique("id", keep="first", maintain_order=True)
    has_failed = pl.col("key").is_in(pl.Series(failed, dtype=pl.String).implode())
    is_short = (3 * pl.col("length") < pl.col("length").median()) & (not unsafe)
    parts = [
        table.filter(has_failed).head(max(1, count // 2)),
        table.filter(is_short).sort("length", maintain_order=True).head(count // 4),
        table.filter(~has_failed).head(count),
        table.head(count),
    ]
    return pl.concat(parts).unique("id", maintain_order=True).head(count).sort("index")["id"]


def _fill_in(samples: dict[int, KeySample], log: Checkpoint) -> None:
    """Add what the checkpoint knows, which is all there is of a key that an earlier trial called."""
    columns = log.recall("key_columns") or {}
    rows = {row["id"]: row for row in log.keys_by_id(list(samples))}
    for row in rows.values():
        each, texts = samples[row["id"]], json.loads(row["key"])
        each.values = {column: texts[name] for name, column in columns.items()}
        each.state, each.error = row["state"], row["error"]
    for stored in log.stored_replies(list(samples)):
        if (each := samples[stored.key_id]).state == "done" or not (each.reply or each.first):
            each.reply = Reply(**stored.reply, empty=bool(rows[stored.key_id]["empty"]))


class _Collected(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.told: list[str] = []

    def tell(self, notice: str) -> None:
        self.told.append(notice)


class _TrialJournal(LogJournal):
    """Where a run would stop and ask for a setting, a trial goes on, and proposes it."""

    def __init__(self, samples: dict[int, KeySample], *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._samples = samples

    def settle(self, call: PoolCall, outcomes: Sequence[Outcome]) -> None:
        for key_id, outcome in zip(call.ids, outcomes, strict=True):
            self._samples[key_id].reply = outcome if isinstance(outcome, Reply) else outcome.reply
        if isinstance(outcomes[0], EnoughPages):
            self.postpone(call)
        else:
            self.record(call, outcomes)

    def note_unfit(self, call: PoolCall, failure: Unfit) -> None:
        pass

    def finish(self) -> None:
        pass
