"""One Download tool's checkpoint through one run. Each time that rows reach the tool is a run of its job."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from batchrunner.alteryx.downloads.identity import BODY, Namer
from batchrunner.alteryx.downloads.macro import KEY, REPEATABLE_MARK, SPENT_MARK, Access, DownloadMacro
from batchrunner.alteryx.downloads.messages import Answer, Answers, Ask, Source, Want
from batchrunner.driver import run_job
from batchrunner.engine.loop import Execute
from batchrunner.job.files import checkpoint_errors
from batchrunner.job.identity import stored_parts
from batchrunner.job.result import Result
from batchrunner.job.watch import Watcher
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted, per_second, quoted, seconds
from batchrunner.tables.columns import unique_names
from checkpoints import Checkpoint, CheckpointError, locked

_FACTS = ("identity", "ending", "data_fields", "ambiguous", "written_from")
_read_answer = msgspec.json.Decoder(Answer | bool | None).decode


def facts_in(checkpoint: Path) -> dict[str, Any]:
    """One that cannot be read is for the driver to mend or report."""
    with suppress(CheckpointError), Checkpoint.open(checkpoint) as log:
        identity = {label: part.shown for label, part in (stored_parts(log) or {}).items()}
        return {name: log.recall(name) for name in _FACTS} | {"identity": identity}
    return dict.fromkeys(_FACTS)


def _share_a_control_row(now: pl.DataFrame, before: pl.DataFrame) -> bool:
    names = [name for name in now.columns if name in before and name not in (KEY, BODY)]
    return bool(names) and not now.join(before, on=names, how="semi", nulls_equal=True).is_empty()


class DownloadJob:
    def __init__(
        self, source: Source, checkpoint: Path, access: Access, watcher: Watcher, execute: Execute
    ) -> None:
        self.source, self.checkpoint = source, checkpoint
        self.results: list[Result] = []
        self.lost = 0
        """The requests that have failed, and whose error replies the workflow has not taken."""
        self._access, self._watcher, self._execute = access, watcher, execute
        given = access.settings
        self._settings = replace(
            given,
            checkpoint=checkpoint,
            timeout=given.timeout or source.timeout,
            rate=given.rate or (f"{source.per_minute:f}/min" if source.per_minute else None),
            refresh=given.refresh if source.in_batch_macro else None,
        )
        self._past = facts_in(checkpoint)
        learnt = self._past["data_fields"] or (), self._past["ambiguous"] or ()
        self._namer = Namer(access.secrets, *learnt, incremental=source.in_batch_macro)
        self._tables: list[pl.DataFrame] = []
        self._sent: set[str] = set()
        self._lapsed: list[int] = []
        self._next_call_at = 0.0

    @property
    def cut_short(self) -> bool:
        return any(result.cut_short for result in self.results)

    @property
    def knows_less_than_before(self) -> bool:
        """Whether the files of an earlier run may hold more replies than this one has."""
        before = self._past["written_from"]
        return self.cut_short and (before is None or before > sum(each.done for each in self.results))

    def plan(self, want: Want) -> str:
        """What a run would send."""
        table, macro = self._prepared(want)
        anew = not (self.source.in_batch_macro or self._resumes or self._access.settings.refresh)
        settings = replace(self._settings, keys=table)
        settings = replace(settings, refresh=0) if anew else settings
        return str(run_job(settings, self._watcher, self._execute, macro))

    def fetch(self, want: Want) -> Answers:
        table, macro = self._prepared(want)
        keys = table[KEY].to_list()
        if macro.unsafe:
            self._refuse_repeats(keys)
            self._refuse_renamed(table)
        self._drop_lapsed_replies(macro.unsafe)
        time.sleep(max(0, self._next_call_at - time.monotonic()))
        result = run_job(replace(self._settings, keys=table), self._watcher, self._execute, macro)
        self._advance(table, result)

        answers: Answers = [None] * len(keys)
        with checkpoint_errors(), Checkpoint.open(self.checkpoint) as log, log.snapshot():
            listed, key_ids = map(pl.read_parquet, log.key_table())
            if not listed[KEY].equals(table[KEY]):
                raise InputError(f"This job is already running: another process uses {self.checkpoint}.")
            ids = key_ids.to_series().to_list()
            for row, _, body in log.replies(ids):
                if answer := _read_answer(body):
                    answers[row] = answer
                elif body == REPEATABLE_MARK:
                    self._lapsed.append(ids[row])
        handled = set()
        for row, key in enumerate(keys) if macro.unkept or macro.refusals else ():
            answers[row] = macro.unkept.get(key, answers[row])
            if answers[row] is None and key in macro.refusals:
                answers[row] = macro.refusals[key]
                handled.add(key)
        self.lost += 0 if result.ok else max(0, result.failed - len(handled))
        return answers

    def finish(self, ending: str, wrote_files: bool) -> Result:
        """Leave the checkpoint listing every request of this run."""
        last = self.results[-1]
        if len(self.results) > 1:
            table = pl.concat(self._tables, how="diagonal")
            settings = replace(self._settings, keys=table, limit=0, refresh=None)
            macro = DownloadMacro(self.source, {}, {}, replace(settings, idempotent=True), self._access, {})
            last = run_job(settings, Watcher(), self._execute, macro)
        with checkpoint_errors(), locked(self.checkpoint), Checkpoint.open(self.checkpoint) as log:
            log.remember(ending=ending, **({"written_from": last.done} if wrote_files else {}))
        ages = [moment for each in self.results for moment in each.fetched_between or ()]
        notes = list(dict.fromkeys(note for each in self.results for note in each.notes))
        if self.source.handles_errors and last.failed and not self.lost:
            notes.append("The workflow reads DownloadHeaders, so it got the error replies as rows.")
        return replace(
            last,
            ok=not (self.lost or last.in_doubt),
            calls=sum(each.calls for each in self.results),
            reused=sum(each.reused for each in self.results),
            seconds=sum(each.seconds for each in self.results),
            fetched_between=(min(ages), max(ages)) if ages else None,
            cut_short=self.cut_short,
            notes=notes,
        )

    @property
    def _resumes(self) -> bool:
        return bool(self._past["ending"] == "stopped")

    def _prepared(self, want: Want) -> tuple[pl.DataFrame, DownloadMacro]:
        keys, context, credentials = self._namer.name(want.asks, want.context)
        context.columns = unique_names([KEY, *context.columns])[1:]
        facts = {
            "ending": "stopped",  # until `finish` says otherwise
            "data_fields": sorted(self._namer.data_fields),
            "ambiguous": sorted(self._namer.ambiguous),
            "context_columns": context.columns,
        }
        asks: dict[str, Ask] = dict(zip(keys, want.asks, strict=True))
        macro = DownloadMacro(want.source, asks, credentials, self._settings, self._access, facts)
        return pl.DataFrame([*context, pl.Series(KEY, keys)]), macro

    def _refuse_repeats(self, keys: list[str]) -> None:
        for key in keys:
            if key in self._sent:
                raise InputError(
                    f"several rows would send the same {self.source.method} to {key.partition(' #')[0]}, "
                    "which is unsafe to repeat: is that one call or several? Remove the repeats, send a "
                    "field that tells them apart, or add --idempotent if repeating does no harm."
                )
            self._sent.add(key)

    def _refuse_renamed(self, table: pl.DataFrame) -> None:
        """A body that holds the time would make every request that was sent before look new."""
        if self.results or self._past["ending"] is None or self._settings.keep:
            return
        if (finished := self._past["ending"] == "finished") and not self.source.in_batch_macro:
            return
        with checkpoint_errors(), Checkpoint.open(self.checkpoint) as log:
            known = {json.loads(row["key"])[KEY] for row in log.keys(listed_only=False)}
            if not (known.isdisjoint(table[KEY]) and (sent := log.count_sent())):
                return
            if finished and not _share_a_control_row(table, pl.read_parquet(log.key_table()[0])):
                return
        how = ", some for these control rows" if finished else " and did not finish"
        raise InputError(
            f"the last run sent {counted(sent, self.source.method)}{how}, and now every request is "
            "different, so it might be sent twice. Take what changes, such as the time, out of the "
            "requests. If they really are new, add --keep."
        )

    def _drop_lapsed_replies(self, unsafe: bool) -> None:
        """Make pending what was answered but not kept and, outside a batch macro, what is old."""
        is_first = not self.results
        if not (self._lapsed or (is_first and self._past["identity"])):
            return
        with checkpoint_errors(), locked(self.checkpoint), Checkpoint.open(self.checkpoint) as log:
            for key_id, *_, body in log.stored_replies() if is_first else ():
                if body == SPENT_MARK and unsafe and self._past["ending"] != "finished":
                    raise InputError(
                        f"the last run sent this {self.source.method} and did not finish, and a lone reply "
                        "is never stored. If it is safe to repeat, add --idempotent. To send it once more: "
                        f"batchrunner reset {quoted(self.checkpoint)} --state done"
                    )
                self._lapsed += [key_id] if body in (REPEATABLE_MARK, SPENT_MARK) else []
            age = self._access.settings.refresh
            anew = not (self.source.in_batch_macro or self._settings.fresh or (self._resumes and age is None))
            if is_first and anew:
                oldest = time.time() - seconds(age or 0)
                done = log.keys(states=["done"], listed_only=False)
                self._lapsed += [
                    row["id"] for row in done if row["done_at"] < oldest and not (unsafe and row["sent"])
                ]
            log.reset(self._lapsed)
        self._lapsed = []

    def _advance(self, table: pl.DataFrame, result: Result) -> None:
        """The run's limit and rate span all rounds, and it starts over only once."""
        settings = self._settings
        if result.reused and not self.source.in_batch_macro and not self._resumes and self._sent:
            held = f"Not sent again, being unsafe to repeat: {counted(result.reused, 'request')}."
            result = replace(result, notes=[*result.notes, f"{held} See --idempotent and batchrunner reset."])
        self.results.append(result)
        self._tables.append(table)
        tried = result.done + result.failed + result.in_doubt - result.reused
        limit = settings.limit and (0 if result.cut_short else max(0, settings.limit - tried))
        self._settings = replace(settings, fresh=False, limit=limit)
        if settings.rate and result.calls:
            self._next_call_at = time.monotonic() + 1 / per_second(settings.rate)
