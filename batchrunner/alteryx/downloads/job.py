"""One Download tool through one run. Each time that rows reach the tool, the driver runs its job."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

import msgspec
import polars as pl

from batchrunner.alteryx.downloads import format_1
from batchrunner.alteryx.downloads.credentials import RunCredentials
from batchrunner.alteryx.downloads.key_table import key_table
from batchrunner.alteryx.downloads.keys import ACCOUNT, KEY, Keyed, keyed, told_apart, unmark
from batchrunner.alteryx.downloads.macro import DownloadMacro
from batchrunner.alteryx.downloads.messages import Replies, RowRequest, Rows, Source
from batchrunner.alteryx.downloads.repeats import Repeats
from batchrunner.alteryx.settings import WorkflowSettings
from batchrunner.driver import run_job
from batchrunner.engine.loop import Execute
from batchrunner.job.changes import Amendment
from batchrunner.job.error_log import unfinished
from batchrunner.job.files import checkpoint_errors
from batchrunner.job.identity import is_of_format_1, stored_parts
from batchrunner.job.result import Result
from batchrunner.job.rows import InputRows
from batchrunner.job.watch import Watcher
from batchrunner.model.contract import Safety
from batchrunner.model.errors import InputError
from batchrunner.model.job import JobOf
from batchrunner.model.outcomes import JSON, Reply
from batchrunner.model.units import counted, per_second, seconds
from checkpoints import Checkpoint, CheckpointError, locked

_FACTS = ("ending", "written_from", "salt", "origins", "shared")
_FEW = 8  # each value that the run's Secrets hold slows every reply
_read_texts = msgspec.json.Decoder(dict[str, str]).decode


def facts_in(checkpoint: Path) -> dict[str, Any]:
    """One that cannot be read is for the driver to mend or report."""
    with suppress(CheckpointError), Checkpoint.open(checkpoint) as log:
        tool = (stored_parts(log) or {}).get("tool")
        facts = {name: log.recall(name) for name in _FACTS}
        return facts | {"tool": tool and tool.shown, "format_1": is_of_format_1(log)}
    return dict.fromkeys([*_FACTS, "tool", "format_1"])


class DownloadJob:
    def __init__(
        self,
        source: Source,
        job: JobOf[WorkflowSettings],
        credentials: RunCredentials,
        control_rows: pl.DataFrame | None,
        watcher: Watcher,
        execute: Execute,
    ) -> None:
        self.source, self.checkpoint = source, Path(job.run.checkpoint or "")
        self.results: list[Result] = []
        self.lost = 0
        """The requests that have failed, and whose error replies the workflow does not expect."""
        self.unanswered: dict[int, tuple[str, str | None]] = {}
        self._credentials, self._control_rows = credentials, control_rows
        self._watcher, self._execute = watcher, execute
        self._past = past = facts_in(self.checkpoint)
        self._job = job.changed(
            timeout=job.macro.timeout or source.timeout,
            rate=job.pace.rate or (f"{source.per_minute:f}/min" if source.per_minute else None),
            refresh=job.run.refresh if source.in_batch_macro else None,
        )
        is_resumed = past["ending"] == "stopped" and job.run.refresh is None
        keeps_replies = source.in_batch_macro or is_resumed or job.run.fresh or not past["tool"]
        self._expired = 0 if keeps_replies else time.time() - seconds(job.run.refresh or 0)

        if past["format_1"] and not job.run.dry_run:
            with checkpoint_errors():
                format_1.migrate_replies(self.checkpoint, credentials.secrets, keep=job.run.keep)
        stored = []
        if past["tool"]:
            with checkpoint_errors(), Checkpoint.open(self.checkpoint) as log:
                stored = [(_read_texts(key)[KEY], sent, is_old) for key, sent, is_old in log.all_keys()]
        self._stored = {key: sent for key, sent, _ in stored}
        """The keys of earlier runs, and whether each was sent."""
        self._of_format_1 = {key for key, _, is_old in stored if is_old}
        self._ambiguous = {ACCOUNT.sub("", key) for key in self._stored if " ~" in key}
        """The keys that requests with different credentials would share."""
        self._first: dict[str, RowRequest] = {}
        self._salt = bytes.fromhex(past["salt"] or "") or os.urandom(16)
        self._repeats = Repeats(self._salt, credentials, past)
        self._tables: list[pl.DataFrame] = []
        self._next_call_at = 0.0

    @property
    def cut_short(self) -> bool:
        return any(result.cut_short for result in self.results)

    @property
    def knows_less_than_before(self) -> bool:
        """Whether the files of an earlier run may hold more replies than this one has."""
        before = self._past["written_from"]
        return self.cut_short and (before is None or before > self._done)

    @property
    def _done(self) -> int:
        return sum(result.done for result in self.results)

    def plan(self, rows: Rows) -> str:
        _, keys, renamed = self._prepare(rows)
        question = self._macro.question
        return f"A run would stop here: {question}" if question else str(self._run(keys, renamed))

    def fetch(self, rows: Rows) -> Replies:
        requests, keys, renamed = self._prepare(rows)
        if self._macro.question:
            raise InputError(self._macro.question)
        self._stored |= {new: self._stored.pop(old) for old, new in renamed.items()}
        if self._macro.unsafe:
            self._repeats.check(rows, requests, self._stored, keep=self._job.run.keep)
        time.sleep(max(0, self._next_call_at - time.monotonic()))
        self._advance(keys, result := self._run(keys, renamed))
        return self._replies(rows, keys[KEY], result)

    def finish(self, ending: str, wrote_files: bool) -> Result:
        """Leave the checkpoint listing every request of this run, and saying how it ended."""
        results, last = self.results, self.results[-1]
        if len(results) > 1:
            self._macro.safety = Safety.IDEMPOTENT  # the keys have been checked, table by table
            job = self._job.changed(keys=pl.concat(self._tables, how="diagonal"), limit=0, refresh=None)
            last = run_job(job, Watcher(), self._execute, self._macro)
        with checkpoint_errors(), locked(self.checkpoint), Checkpoint.open(self.checkpoint) as log:
            log.remember(ending=ending, **({"written_from": self._done} if wrote_files else {}))
        ages = [moment for each in results for moment in each.fetched_between or ()]
        notes = list(dict.fromkeys(note for each in results for note in each.notes))
        if last.failed and not self.lost and not self.unanswered:
            notes.append("The workflow looks for errors, so it got the error replies as rows.")
        totals: Any = {
            name: sum(getattr(each, name) for each in results) for name in ("calls", "reused", "seconds")
        }
        return replace(
            last,
            **totals,
            ok=not (self.lost or last.in_doubt),
            fetched_between=(min(ages), max(ages)) if ages else None,
            cut_short=self.cut_short,
            input_rows=InputRows(),  # only the workflow knows what records a reply has
            notes=notes,
        )

    def _prepare(self, rows: Rows) -> tuple[list[Keyed], pl.DataFrame, dict[str, str]]:
        """Make the macro. Gives the requests, their key table, and the stored keys that have new names."""
        credentials, secrets, first = self._credentials, self._credentials.secrets, self._first
        held = zip(rows.requests, credentials.held_by(rows), strict=True)
        requests = [keyed(request, values, credentials, self._salt) for request, values in held]
        self._ambiguous |= {key for key, request, *_ in requests if first.setdefault(key, request) != request}
        for row, each in enumerate(requests) if self._ambiguous else ():
            if each.key in self._ambiguous:
                requests[row] = each._replace(key=told_apart(each.key, each.request))
        by_key = {each.key: each for each in requests}
        shared = [pair for pair in requests[0].suspected if all(pair in each.suspected for each in requests)]
        if len(self.results) < _FEW:  # what few there are, the whole run can mask
            known = {value for each in requests for value in each.known}
            for value in known if len(known) <= _FEW else ():
                secrets.add_header(value)
                secrets.add_header(unquote_plus(value))
            for name, value in shared:
                secrets.note(name, value)
        self._macro = DownloadMacro(self.source, by_key, self._job.macro, self._credentials)
        renamed = self._renamed(by_key, dict(shared if len(by_key) > 1 else ()))
        return requests, key_table(rows, requests, self._credentials, self._control_rows), renamed

    def _renamed(self, requests: dict[str, Keyed], shared: Collection[str]) -> dict[str, str]:
        """The new key of each that was stored in format 1, or before `secrets` had named a credential."""
        named, heirs = self._credentials.secrets.named, defaultdict(list)
        gone = (self._stored.keys() if named else self._stored.keys() & self._of_format_1) - requests.keys()
        unmarked = {unmark(key, named): key for key in self._stored if key in gone}
        for key in requests.keys() - self._stored.keys() if gone else ():
            # As in any job, what format 1 left out counts as unchanged, but only if it is no row's own.
            fitting = (
                former
                for former, unsaid in format_1.former_keys(requests[key], self._credentials, self._ambiguous)
                if former in gone and unsaid.issubset(shared if former in self._of_format_1 else ())
            )
            if former := unmarked.get(key) or next(fitting, None):
                heirs[former].append(key)
        return {former: keys[0] for former, keys in heirs.items() if len(keys) == 1}

    def _run(self, keys: pl.DataFrame, renamed: dict[str, str]) -> Result:
        spelt = {_as_stored(old): _as_stored(new) for old, new in renamed.items()}
        job = self._job.changed(keys=keys, **({"refresh": 0} if self._macro.signs_in else {}))
        # It counts as stopped until `finish` says otherwise.
        facts = {"ending": "stopped", "salt": self._salt.hex(), **self._repeats.facts}
        return run_job(job, self._watcher, self._execute, self._macro, Amendment(facts, spelt, self._expired))

    def _advance(self, keys: pl.DataFrame, result: Result) -> None:
        """The run's limit and rate span all its tables, and it starts over only once."""
        run, rate = self._job.run, self._job.pace.rate
        is_anew = not (self.source.in_batch_macro or self._past["ending"] == "stopped")
        if result.reused and self._macro.unsafe and is_anew:
            held = f"Not sent again, being unsafe to repeat: {counted(result.reused, 'request')}."
            result = replace(result, notes=[*result.notes, f"{held} See --idempotent and batchrunner reset."])
        self.results.append(result)
        self._tables.append(keys)
        tried = result.done + result.failed + result.in_doubt - result.reused
        limit = run.limit and (0 if result.cut_short else max(0, run.limit - tried))
        self._job, self._expired = self._job.changed(fresh=False, limit=limit, workers=None, cluster=None), 0
        if rate and result.calls:
            self._next_call_at = time.monotonic() + 1 / per_second(rate)

    def _replies(self, rows: Rows, keys: pl.Series, result: Result) -> Replies:
        """The good replies, and the error replies that the workflow may look at."""
        replies: Replies = [None] * len(keys)
        macro, errors, expected = self._macro, dict[int, Reply | None](), set()
        with checkpoint_errors(), Checkpoint.open(self.checkpoint) as log, log.snapshot():
            listed, key_ids = map(pl.read_parquet, log.key_table())
            if not listed[KEY].equals(keys):
                raise InputError(f"This job is already running: another process uses {self.checkpoint}.")
            for row, is_good, status, headers, body in log.responses(ids := key_ids.to_series().to_list()):
                if is_good or macro.unsafe:
                    (replies if is_good else errors)[row] = Reply(body, status, JSON, _read_texts(headers))
            troubled = {row["id"]: (row["state"], row["error"]) for row in unfinished(log)}
        for row in (row for row, reply in enumerate(replies) if reply is None):
            if not (why := troubled.get(ids[row])) and (reply := macro.unstored.get(keys[row])):
                replies[row] = reply
                continue
            error = macro.errors.get(keys[row], errors.get(row))
            if error and macro.expects(error):
                expected.add(ids[row])
            else:
                self.unanswered.setdefault(rows.numbers[row], why or ("pending", None))
            if ids[row] in expected or self.source.handles_errors:
                replies[row] = error
        self.lost += 0 if result.ok else max(0, result.failed - len(expected))
        return replies


def _as_stored(key: str) -> str:
    return json.dumps({KEY: key}, ensure_ascii=False, separators=(",", ":"))
