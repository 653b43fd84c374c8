"""One Download tool through one run. Each time that rows reach the tool, the driver runs its job."""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from batchrunner.alteryx.downloads import upgrades
from batchrunner.alteryx.downloads.credentials import RunCredentials
from batchrunner.alteryx.downloads.identity import KEY, Masked, identify, shared_suspects, told_apart
from batchrunner.alteryx.downloads.macro import DownloadMacro
from batchrunner.alteryx.downloads.messages import DownloadRow, Replies, RowRequest, Source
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
from batchrunner.model.secrets import HIDDEN
from batchrunner.model.units import counted, per_second, quoted, seconds
from batchrunner.tables.columns import unique_names
from checkpoints import Checkpoint, CheckpointError

_FACTS = ("ending", "ambiguous", "written_from", "key_salt", "origins", "shared")
_FEW = 8  # each value that the run's Secrets hold slows every reply
_UNMASKED = re.compile(r"""(?i)(?:passw\w*|secret|key|token)(?:'\s*:|"\r?\n|\s*:|\\")""")
"""A body in a form that we cannot take apart, and that may hold a credential."""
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
        self._is_of_format_1: bool = past["format_1"]
        self._expired = 0 if keeps_replies else time.time() - seconds(job.run.refresh or 0)

        self._stored: dict[str, int] = {}
        """The id of each request that earlier runs have made."""
        sent = set()
        with suppress(CheckpointError), Checkpoint.open(self.checkpoint) as log:
            if past["tool"]:
                self._stored = {_read_texts(key)[KEY]: key_id for key, key_id in log.key_ids()}
                sent = {_read_texts(key)[KEY] for key in log.sent_keys()}
        self._salt: str = past["key_salt"] or os.urandom(8).hex()
        self._ambiguous = set(past["ambiguous"] or ())
        self._first: dict[str, RowRequest] = {}
        self._repeats = Repeats(self._salt, past, self._stored, sent)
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

    def plan(self, rows: list[DownloadRow]) -> str:
        _, keys, renamed = self._prepare(rows)
        if self._macro.unsafe and self._macro.may_sign_in:
            return f"A run would stop here: {self._is_it_a_sign_in('looks like a sign-in')}"
        return str(self._run(keys, renamed))

    def fetch(self, rows: list[DownloadRow]) -> Replies:
        requests, keys, renamed = self._prepare(rows)
        if self._macro.unsafe and self._macro.may_sign_in:
            raise InputError(self._is_it_a_sign_in("looks like a sign-in"))
        self._stored |= {new: self._stored.pop(old) for old, new in renamed.items()}
        self._repeats.rename(renamed)
        if self._macro.unsafe:
            self._repeats.check(rows, requests, self._credentials, keep=self._job.run.keep)
            self._refuse_unkept(requests)
        elif self._is_of_format_1 and (notice := upgrades.about_unmatched(requests, self._stored)):
            self._watcher.tell(notice)
        time.sleep(max(0, self._next_call_at - time.monotonic()))
        self._advance(keys, result := self._run(keys, renamed))
        return self._replies(rows, keys[KEY], result)

    def finish(self, ending: str, wrote_files: bool) -> Result:
        """A last run, with no call, lists every request of this one and says how it ended."""
        results, keys = self.results, pl.concat(self._tables, how="diagonal")
        facts = self._facts(ending) | ({"written_from": self._done} if wrote_files else {})
        self._macro.safety = Safety.IDEMPOTENT  # the keys have been checked, table by table
        job = self._job.changed(keys=keys, limit=0, refresh=None, workers=None, cluster=None)
        last = run_job(job, Watcher(), self._execute, self._macro, Amendment(facts))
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

    def _prepare(self, rows: list[DownloadRow]) -> tuple[list[Masked], pl.DataFrame, dict[str, str]]:
        """Make the macro. Gives the requests, their key table, and the stored keys that have new names."""
        requests, secrets = identify(rows, self._credentials, self._salt), self._credentials.secrets
        self._ambiguous |= {
            each.key for each in requests if self._first.setdefault(each.key, each.request) != each.request
        }
        for each in requests:
            if each.key in self._ambiguous:
                each.key = told_apart(each.key, each.request)
        if len(self.results) < _FEW:  # what few there are, the whole run can mask
            known = {value for each in requests for value in each.known}
            for value in known if len(known) <= _FEW else ():
                secrets.add_header(value)
            for name, value in shared_suspects(requests):
                secrets.note(name, value)
        by_key = {each.key: each for each in requests}
        self._macro = DownloadMacro(self.source, by_key, self._job.macro, self._credentials)
        renamed = upgrades.renamed(requests, self._stored, self._ambiguous, self._credentials)
        return requests, self._key_table(rows, requests), renamed

    def _key_table(self, rows: list[DownloadRow], requests: list[Masked]) -> pl.DataFrame:
        """The keys, after what lets the error log say which row each is for."""
        numbers, hide = (
            pl.Series("row", [row.number for row in rows], pl.UInt32),
            self._credentials.secrets.hide,
        )
        if self._control_rows is not None:
            columns = self._control_rows[numbers].get_columns()
        else:
            pairs, columns = list(zip(rows, requests, strict=True)), []
            for name in filterfalse(self._credentials.is_known, rows[0].control):
                shown = [hide(own.shown(name, row.control.get(name, ""))) for row, own in pairs]
                columns.append(pl.Series(name, shown))
        if any(bodies := [each.body[:200] for each in requests]):
            columns.append(
                pl.Series("request body", ["" if _UNMASKED.search(each) else each for each in bodies])
            )
        if any(each.suspected for each in requests):
            columns.append(numbers + 1)
        names = unique_names([KEY, *(each.name for each in columns)])[1:]
        return pl.DataFrame({**dict(zip(names, columns, strict=True)), KEY: [each.key for each in requests]})

    def _facts(self, ending: str) -> dict[str, Any]:
        facts = {"ending": ending, "ambiguous": sorted(self._ambiguous), "key_salt": self._salt}
        return facts | self._repeats.facts

    def _run(self, keys: pl.DataFrame, renamed: dict[str, str]) -> Result:
        spelt = {_as_stored(old): _as_stored(new) for old, new in renamed.items()}
        job = self._job.changed(keys=keys, **({"refresh": 0} if self._macro.signs_in else {}))
        facts = self._facts("stopped")  # until `finish` says otherwise
        amendment = Amendment(facts, spelt, self._expired, vacuum=bool(renamed or self._is_of_format_1))
        return run_job(job, self._watcher, self._execute, self._macro, amendment)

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
        self._is_of_format_1 = False
        if rate and result.calls:
            self._next_call_at = time.monotonic() + 1 / per_second(rate)

    def _replies(self, rows: list[DownloadRow], keys: pl.Series, result: Result) -> Replies:
        """The good replies, and the error replies that the workflow may look at."""
        replies: Replies = [None] * len(keys)
        macro, errors, expected = self._macro, dict[int, Reply | None](), set()
        with checkpoint_errors(), Checkpoint.open(self.checkpoint) as log, log.snapshot():
            listed, key_ids = map(pl.read_parquet, log.key_table())
            if not listed[KEY].equals(keys):
                raise InputError(f"This job is already running: another process uses {self.checkpoint}.")
            for row, is_good, status, headers, body in log.responses(ids := key_ids.to_series().to_list()):
                if headers and (is_good or macro.unsafe):
                    (replies if is_good else errors)[row] = Reply(body, status, JSON, _read_texts(headers))
                elif macro.unsafe and body not in upgrades.UNKEPT:
                    errors[row] = upgrades.unwrapped(Reply(body, status), is_blob=not self.source.encoding)
            troubled = {row["id"]: (row["state"], row["error"]) for row in unfinished(log)}
        for row in (row for row, reply in enumerate(replies) if reply is None):
            if not (why := troubled.get(ids[row])) and (reply := macro.unstored.get(keys[row])):
                replies[row] = reply
                continue
            error = macro.errors.get(keys[row], errors.get(row))
            if error and macro.expects(error):
                expected.add(ids[row])
            else:
                self.unanswered.setdefault(rows[row].number, why or ("pending", None))
            if ids[row] in expected or self.source.handles_errors:
                replies[row] = error
        self.lost += 0 if result.ok else max(0, result.failed - len(expected))
        return replies

    def _is_it_a_sign_in(self, reason: str, otherwise: str = "") -> str:
        flag = f"--sign-in {self.source.name}"
        return (
            f"this {self.source.method} {reason}, and was not sent.\n"
            f"If it is a sign-in, to be sent in every run and its reply never stored, add {flag}=yes\n"
            f"If it is an ordinary call, to be sent once and its reply kept, {otherwise or f'add {flag}=no'}"
        )

    @cached_property
    def _of_format_1(self) -> dict[int, bytes]:
        with suppress(CheckpointError), Checkpoint.open(self.checkpoint) as log:
            ids = list(self._stored.values())
            return {ids[at]: body for at, _, _, headers, body in log.responses(ids) if headers is None}
        return {}

    def _refuse_unkept(self, requests: list[Masked]) -> None:
        """An unsafe call's reply that format 1 did not keep whole cannot be had again unasked."""
        again, old = f"batchrunner reset {quoted(self.checkpoint)} --state done", self._of_format_1
        if any(old.get(self._stored.get(each.key, 0)) in upgrades.UNKEPT for each in requests):
            otherwise = f"take its row out, or have it sent once more: {again}"
            raise InputError(self._is_it_a_sign_in("has gone out before with no reply kept", otherwise))
        unsettled = old.values() if self._is_of_format_1 and not self._job.run.keep else ()
        if rewritten := sum(upgrades.was_rewritten(body, self._credentials) for body in unsettled):
            raise InputError(
                f"{counted(rewritten, 'stored reply', 'stored replies')} may have {HIDDEN} in place of data. "
                f"To use them as they are, add --keep. To send every {self.source.method} again: {again}"
            )


def _as_stored(key: str) -> str:
    return json.dumps({KEY: key}, ensure_ascii=False, separators=(",", ":"))
