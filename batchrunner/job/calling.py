"""The calling part of a run: the pool at work, its outcomes saved, its figures shown."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import polars as pl

from batchrunner.engine.call_state import Past
from batchrunner.engine.pool import Pool, PoolCall, Work
from batchrunner.engine.traffic import Pace
from batchrunner.job import crashes
from batchrunner.job.bottleneck import bottleneck
from batchrunner.job.found_limits import FoundLimits
from batchrunner.job.journal import LogJournal
from batchrunner.job.keylist import KeyList
from batchrunner.job.opened_files import ReadFiles
from batchrunner.job.time_limit import TimeLimit
from batchrunner.job.watch import Progress, Watcher
from batchrunner.macros.base import JobMacro
from batchrunner.model.contract import Macro, Safety
from batchrunner.model.job import CodeSettings, MeteredSettings, PaceSettings, RunSettings
from batchrunner.model.units import CALLS, amount, per_second, seconds
from checkpoints import Checkpoint, Entry, GroupWriter
from checkpoints.writer import Prepare


class Calling:
    def __init__(
        self,
        macro: JobMacro,
        keys: KeyList,
        log: Checkpoint,
        pace: PaceSettings,
        run: RunSettings,
        watcher: Watcher,
        only: pl.Series | None = None,
        journal: Callable[..., LogJournal] = LogJournal,
    ) -> None:
        """A trial calls `only` some key ids, and has a `journal` of its own."""
        self._new_journal = journal
        size, files = macro.settings.batch_size or 1, macro.sent_files
        host_of, timeout = macro.host_of, macro.timeout
        self._read_files = ReadFiles(macro, log)
        may_crash_us = isinstance(macro.settings, CodeSettings) and macro.portable
        if pace.workers or pace.cluster:
            from batchrunner.engine.distributed.macro import DistributedMacro

            macro, may_crash_us = DistributedMacro(macro, pace), False
        self._macro, self._log, self._watcher = macro, log, watcher
        self._time_limit = TimeLimit(run, watcher)
        rate = per_second(pace.rate) if pace.rate else None
        patience = seconds(pace.patience) if pace.patience else None
        self.ledger, self._settings = None, pace
        if isinstance(macro.settings, MeteredSettings) and (macro.settings.meters or macro.settings.budget):
            from batchrunner.job.spending import ledger_for

            self.ledger = ledger_for(macro.settings, pace, log)
        self._pace = Pace(pace.concurrency, pace.retries, rate, patience, self.ledger, timeout)
        past = {key_id: Past(state == "failed", *rest) for key_id, state, *rest in log.troubled()}
        due = pl.Series(dtype=pl.UInt32)
        for block in log.due(unsafe=macro.unsafe, stale_before=stale_before(run)):
            due.append(pl.Series(block, dtype=pl.UInt32))
        due = due if only is None else due.filter(due.is_in(only.implode()))
        rows = _in_order_of_promise(keys.rows_of(due), keys, past) if len(due) else due
        self.cut_short = run.limit is not None and len(rows) > run.limit
        self._due, self.seconds_in_calls = len(rows), 0.0
        rows = rows.slice(0, run.limit)
        self.key_ids = keys.ids.gather(rows)
        self.asked, self.done, self.failed, self.calls = len(rows), 0, 0, 0
        self._reused = log.counts().done if self.asked and not run.refresh else 0

        known_good = log.last_done()
        self._called: Macro = macro
        reach = 2 * pace.concurrency * size
        if may_crash_us and (suspects := crashes.suspects(log, self.key_ids, reach)):
            from batchrunner.engine.distributed.quarantine import Quarantine

            self._called = Quarantine(macro, pace, suspects)
        self._work = Work(keys.batches(rows, size), past, has_answered=known_good is not None)
        self._limits, self._bottleneck = FoundLimits(log), list[str]()
        self._work.size, self._work.host_of = math.ceil(len(rows) / size), host_of
        self._work.found = self._limits.recall
        self._work.done_keys = lambda: keys.keys_at(
            keys.rows_of(keys.ids.filter(~keys.ids.is_in(due.implode())))
        )
        if files:
            self._work.file_bytes = files.file_bytes
        starts = range(0, len(rows), size)
        self._work.from_the_end = (
            (start // size, next(keys.batches(rows.slice(start, size), size))) for start in reversed(starts)
        )
        if known_good and self.asked and macro.safety is Safety.READ_ONLY:
            self._work.canary = keys.keys_at(keys.rows_of(pl.Series([known_good], dtype=pl.UInt32)))

    async def run(self, prepare: Prepare, saved: Callable[[list[Entry]], object]) -> None:
        ledger = self.ledger
        writer = GroupWriter(self._log, self._pace.concurrency, self._facts, prepare, saved)
        self._macro.pace_by(writer.unsaved_bytes)
        journal = self._new_journal(
            writer, self._macro.secrets, self._watcher, any_done=self._work.has_answered
        )
        if ledger:
            ledger.open(writer.commit, journal.tell)
        pool = Pool(self._called, self._work, self._pace, journal)
        pool.traffic.on_unfit = journal.note_unfit
        are_dear = self._macro.unsafe or ledger is not None
        in_time = partial(self._time_limit.bound, traffic=pool.traffic, journal=journal, are_dear=are_dear)
        await self._called.open()
        try:  # before the writer has anything to do, since the macro may use the checkpoint too
            await in_time(partial(self._macro.prepare, PoolCall(pool, (), (), pool.gate), self._log))
        except BaseException:
            await writer.close()
            await self._called.close()
            raise
        watching = asyncio.create_task(self._watch(pool, journal, writer))
        began, cpu_before = monotonic(), time.process_time()
        try:
            await in_time(pool.run)
            if journal.done + journal.failed < self.asked:
                self._time_limit.check()
            self._bottleneck = bottleneck(
                pool, self._settings, monotonic() - began, time.process_time() - cpu_before
            )
            journal.finish()
            if ledger:
                ledger.check()
        finally:
            watching.cancel()
            self._report(pool, journal)
            writer.add_sample(self._sample(pool))
            self._watcher.calls_ended()
            try:
                await writer.close()
            finally:
                await self._called.close()

    def _facts(self) -> dict[str, Any]:
        news = self._limits.news() | self._read_files.news()
        return news | ({"spending": self.ledger.as_stored()} if self.ledger else {})

    async def _watch(self, pool: Pool, journal: LogJournal, writer: GroupWriter) -> None:
        sample_at = monotonic() + 1
        while True:
            self._report(pool, journal)
            if monotonic() >= sample_at:
                writer.add_sample(self._sample(pool))
                sample_at = monotonic() + 1
            await asyncio.sleep(0.1)

    def _report(self, pool: Pool, journal: LogJournal) -> None:
        self.done, self.failed, self.calls = journal.done, journal.failed, pool.traffic.calls
        self.seconds_in_calls = pool.traffic.seconds_in_calls
        totals = self.ledger.spending.totals if self.ledger else {}
        used = ", ".join(amount(total, name) for name, total in totals.items())
        self._watcher.progress(
            Progress(self.asked, self.done, self.failed, self._reused, pool.is_waiting, used)
        )

    def notes(self) -> list[str]:
        return list(map(self._macro.secrets.hide, self._bottleneck))

    def costs(self) -> list[str]:
        """The summary's lines on what the job has used, and will."""
        if not self.ledger:
            return []
        from batchrunner.job.spending import projection
        from batchrunner.model.meters import in_all, listed

        totals, tried = self.ledger.spending.totals, self.done + self.failed
        run = {
            CALLS: self.calls + self.ledger.follow_ups,
            **{name: meter.spent for name, meter in self.ledger.meters.items()},
        }
        lines = [in_all(totals, self.ledger.spending.unconfirmed)]
        if 0 < run[CALLS] < totals[CALLS]:
            lines[0] += f" This run: {listed(run)}."
        if self.cut_short and tried:
            budget = getattr(self._macro.settings, "budget", None)
            share = (self._due - tried) / tried
            lines.append(projection(run, totals, share, self.seconds_in_calls, self._settings, budget))
        return lines

    def _sample(self, pool: Pool) -> dict[str, float | None]:
        """The figures for the report. The limits found so far are saved with them."""
        self._limits.note(pool.gates, pool.now())
        pace = min(self._pace.rate or math.inf, pool.gate.pacer.limit.per_second)
        figures = {name: getattr(pool.traffic, name) for name in ("retried", "throttled", "seconds_in_calls")}
        figures |= {"done": self.done, "failed": self.failed, "calls": self.calls}
        return {**figures, "pace": pace if math.isfinite(pace) else None}


def stale_before(run: RunSettings) -> float:
    """The Unix time before which a reply is too old."""
    return 0 if run.refresh is None else time.time() - seconds(run.refresh)


def _in_order_of_promise(rows: pl.Series, keys: KeyList, past: dict[int, Past]) -> pl.Series:
    """Calls that were left in mid-air come first, and keys that have failed before come last."""
    if not past:
        return rows
    ranks = {key_id: 2 if known.note is None else 0 for key_id, known in past.items()}
    ranked = pl.DataFrame({"row": rows, "rank": keys.ids.gather(rows).replace_strict(ranks, default=1)})
    return ranked.sort("rank", maintain_order=True)["row"]
