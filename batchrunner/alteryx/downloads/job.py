"""One Download tool's checkpoint through one run. Each time that rows reach the tool is a run of its job."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from batchrunner.alteryx.downloads.identity import BODY, KEY, MARK, ROW, Named, Namer, fields_in
from batchrunner.alteryx.downloads.macro import (
    REPEATABLE_MARK,
    SPENT_MARK,
    Access,
    DownloadMacro,
    is_expected,
)
from batchrunner.alteryx.downloads.messages import Answer, Answers, Source, Want
from batchrunner.alteryx.downloads.repeats import Repeats, secrets_flags
from batchrunner.driver import run_job
from batchrunner.engine.loop import Execute
from batchrunner.job.error_log import unfinished
from batchrunner.job.files import checkpoint_errors
from batchrunner.job.identity import is_of_format_1, stored_parts
from batchrunner.job.result import Result
from batchrunner.job.rows import InputRows
from batchrunner.job.watch import Watcher
from batchrunner.model.errors import InputError
from batchrunner.model.secrets import HIDDEN
from batchrunner.model.units import counted, per_second, quoted, seconds
from batchrunner.tables.columns import unique_names
from checkpoints import Checkpoint, CheckpointError, locked

_FACTS = ("ending", "ambiguous", "written_from", "key_salt", "origins", "shared")
_read_answer = msgspec.json.Decoder(Answer | bool | None).decode
_read_key = msgspec.json.Decoder(dict[str, str]).decode


def facts_in(checkpoint: Path) -> dict[str, Any]:
    """One that cannot be read is for the driver to mend or report."""
    with suppress(CheckpointError), Checkpoint.open(checkpoint) as log:
        tool = (stored_parts(log) or {}).get("tool")
        facts = {name: log.recall(name) for name in _FACTS}
        return facts | {"tool": tool and tool.shown, "format_1": is_of_format_1(log)}
    return dict.fromkeys([*_FACTS, "tool", "format_1"])


class DownloadJob:
    def __init__(
        self, source: Source, checkpoint: Path, access: Access, watcher: Watcher, execute: Execute
    ) -> None:
        self.source, self.checkpoint = source, checkpoint
        self.results: list[Result] = []
        self.lost = 0
        """The requests that have failed, and whose error replies the workflow does not expect."""
        self.unanswered: dict[int, tuple[str, str | None]] = {}
        self._access, self._watcher, self._execute = access, watcher, execute
        given = access.job
        self._settings = given.changed(
            checkpoint=checkpoint,
            timeout=given.macro.timeout or source.timeout,
            rate=given.pace.rate or (f"{source.per_minute:f}/min" if source.per_minute else None),
            refresh=given.run.refresh if source.in_batch_macro else None,
        )
        self._past = facts_in(checkpoint)
        self._stored: dict[str, int] = {}
        """The id of each request that earlier runs have named."""
        sent = set()
        with suppress(CheckpointError), Checkpoint.open(checkpoint) as log:
            for row in log.keys(listed_only=False) if self._past["tool"] else ():
                self._stored[key := _read_key(row["key"])[KEY]] = row["id"]
                sent.update([key] if row["sent"] else [])
        # The names hold the salt too, because those that were sent outlast a --fresh, and the facts may not.
        salts = (mark["salt"] for key in self._stored if (mark := MARK.search(key)))
        salt = self._past["key_salt"] or next(salts, os.urandom(4).hex())
        self._namer = Namer(access.secrets, access.vault, salt, self._past["ambiguous"] or ())
        self._repeats = Repeats(self._namer, self._past, self._stored, sent)
        self._doubtful: dict[int, bool] = {}
        """The ids of the replies that were not stored as they came, and whether nothing of them was."""
        self._is_renamed = False
        self._tables: list[pl.DataFrame] = []
        self._lapsed: list[int] = []
        self._is_unsafe = False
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
        named = self._namer.name(want)
        former = self._former_names(want, named)
        table, macro = self._prepared(want, named._replace(keys=[former.get(key, key) for key in named.keys]))
        if macro.unsafe and macro.may_sign_in:
            return f"A run would stop here: {self._is_it_a_sign_in('looks like a sign-in')}"
        anew = not (self.source.in_batch_macro or self._resumes or self._access.job.run.refresh)
        settings = self._settings.changed(keys=table)
        settings = settings.changed(refresh=0) if anew else settings
        return str(run_job(settings, self._watcher, self._execute, macro))

    def fetch(self, want: Want) -> Answers:
        named, access = self._namer.name(want), self._access
        table, macro = self._prepared(want, named)
        keys, self._is_unsafe = named.keys, macro.unsafe
        if macro.unsafe and macro.may_sign_in:
            raise InputError(self._is_it_a_sign_in("looks like a sign-in"))
        self._rename(self._former_names(want, named))
        if macro.unsafe and access.doubts and not self._stored.keys() >= set(keys):
            raise InputError(" ".join([*access.doubts, "These calls cannot be undone, so none was sent."]))
        if macro.unsafe:
            self._repeats.check(want, named, access.vault.heard, access.signed_in, self._settings.run.keep)
        self._drop_lapsed_replies(macro, keys)
        macro.facts = self._facts() | {"ending": "stopped"}  # until `finish` says otherwise
        self._tell_of_unmatched(named)
        time.sleep(max(0, self._next_call_at - time.monotonic()))
        result = run_job(self._settings.changed(keys=table), self._watcher, self._execute, macro)
        self._advance(table, result)

        answers: Answers = [None] * len(keys)
        with checkpoint_errors(), Checkpoint.open(self.checkpoint) as log, log.snapshot():
            listed, key_ids = map(pl.read_parquet, log.key_table())
            if not listed[KEY].equals(table[KEY]):
                raise InputError(f"This job is already running: another process uses {self.checkpoint}.")
            ids = key_ids.to_series().to_list()
            for row, *_, body in log.replies(ids):
                if answer := _read_answer(body):
                    answers[row] = answer
                elif body == REPEATABLE_MARK:
                    self._lapsed.append(ids[row])
            for row, key in enumerate(keys) if macro.unkept else ():
                answers[row] = macro.unkept.get(key, answers[row])
            if None in answers or not result.ok:
                expected = self._hand_over_errors(log, macro, want, keys, ids, answers)
                self.lost += 0 if result.ok else max(0, result.failed - expected)
        return answers

    def _hand_over_errors(
        self,
        log: Checkpoint,
        macro: DownloadMacro,
        want: Want,
        keys: list[str],
        ids: list[int],
        answers: Answers,
    ) -> int:
        """Fill in the error replies that the workflow may look at. Gives the number that it surely does."""
        troubled = {row["id"]: (row["state"], row["error"]) for row in unfinished(log)}
        stored = log.stored_replies() if macro.unsafe else ()
        kept = {each.key_id: _read_answer(each.reply["body"]) for each in stored if not each.is_good}
        expected = set()
        for row in (row for row, answer in enumerate(answers) if answer is None):
            if isinstance(error := macro.refusals.get(keys[row], kept.get(ids[row])), Answer):
                if is_expected(error, self.source, self._settings.macro):
                    expected.add(ids[row])
                if ids[row] in expected or self.source.handles_errors:
                    answers[row] = error
            if ids[row] not in expected:
                self.unanswered.setdefault(want.rows[row], troubled.get(ids[row], ("pending", None)))
        return len(expected)

    def finish(self, ending: str, wrote_files: bool) -> Result:
        """Leave the checkpoint listing every request of this run."""
        last = self.results[-1]
        if len(self.results) > 1:
            table = pl.concat(self._tables, how="diagonal")
            settings = self._settings.changed(keys=table, limit=0, refresh=None)
            macro = DownloadMacro(self.source, {}, {}, settings.changed(idempotent=True).macro, self._access)
            last = run_job(settings, Watcher(), self._execute, macro)
        with checkpoint_errors(), locked(self.checkpoint), Checkpoint.open(self.checkpoint) as log:
            log.remember(
                **self._facts(), ending=ending, **({"written_from": last.done} if wrote_files else {})
            )
            if self._is_renamed or self._past["format_1"]:  # the old names may have held credentials
                log.vacuum()
        ages = [moment for each in self.results for moment in each.fetched_between or ()]
        notes = list(dict.fromkeys(note for each in self.results for note in each.notes))
        if last.failed and not self.lost and not self.unanswered:
            notes.append("The workflow looks for errors, so it got the error replies as rows.")
        return replace(
            last,
            ok=not (self.lost or last.in_doubt),
            calls=sum(each.calls for each in self.results),
            reused=sum(each.reused for each in self.results),
            seconds=sum(each.seconds for each in self.results),
            fetched_between=(min(ages), max(ages)) if ages else None,
            cut_short=self.cut_short,
            input_rows=InputRows(),  # only the workflow knows what records a reply has
            notes=notes,
        )

    @property
    def _resumes(self) -> bool:
        return bool(self._past["ending"] == "stopped")

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"ambiguous": sorted(self._namer.ambiguous), "key_salt": self._namer.salt}
        return facts | {"origins": self._repeats.origins, "shared": self._repeats.shared}

    def _prepared(self, want: Want, named: Named) -> tuple[pl.DataFrame, DownloadMacro]:
        context = named.context
        if (details := self._access.row_details) is not None:
            columns = [*details[list(want.rows)], *(each for each in context if each.name in (BODY, ROW))]
            names = unique_names([KEY, *(each.name for each in columns)])[1:]
            context = pl.DataFrame(dict(zip(names, columns, strict=True)))
        asks, private = (dict(zip(named.keys, each, strict=True)) for each in (want.asks, named.private))
        macro = DownloadMacro(want.source, asks, private, self._settings.macro, self._access)  # type: ignore[arg-type]
        return pl.DataFrame([*context, pl.Series(KEY, named.keys)]), macro

    def _is_it_a_sign_in(self, reason: str, otherwise: str = "") -> str:
        flag = f"--sign-in {self.source.name}"
        return (
            f"this {self.source.method} {reason}, and was not sent.\n"
            f"If it is a sign-in, to be sent in every run and its reply never stored, add {flag}=yes\n"
            f"If it is an ordinary call, to be sent once and its reply kept, {otherwise or f'add {flag}=no'}"
        )

    def _former_names(self, want: Want, named: Named) -> dict[str, str]:
        """The stored names that stand for new ones beyond doubt."""
        rows = zip(named.keys, want.asks, named.private, strict=True)
        new = {key: (ask, own) for key, ask, own in rows if key not in self._stored} if self._stored else {}
        if not new or not (gone := self._stored.keys() - named.keys):
            return {}
        is_named = self._access.secrets.named
        declared = {
            self._namer.without_known_marks(key): key
            for key in sorted(gone, key=self._stored.__getitem__)
            if is_named
        }
        heirs: dict[str, list[str]] = {}
        for key, (ask, own) in new.items():
            names = self._namer.former_names(ask, own) if own.suspected or own.sign_ins or own.known else ()
            if former := declared.get(key) or next((name for name in names if name in gone), None):
                heirs.setdefault(former, []).append(key)
        return {keys[0]: former for former, keys in heirs.items() if len(keys) == 1}

    def _rename(self, former: Mapping[str, str]) -> None:
        if not former:
            return
        for new, old in former.items():
            self._stored[new] = self._stored.pop(old)
        self._repeats.renamed(former)
        names = [
            (json.dumps({KEY: new}, ensure_ascii=False, separators=(",", ":")), self._stored[new])
            for new in former
        ]
        with (
            checkpoint_errors(),
            locked(self.checkpoint),
            Checkpoint.open(self.checkpoint) as log,
            log.snapshot(),
        ):
            log.rename_keys(names)
            log.remember(key_salt=self._namer.salt)
        self._is_renamed = True

    def _tell_of_unmatched(self, named: Named) -> None:
        """Format 1 left suspected values out of a request's name, so its reply may be that of another."""
        if not (self._past["format_1"] and self.source.in_batch_macro) or self.results or self._is_unsafe:
            return
        for key, own in zip(named.keys, named.private, strict=True):
            names = sorted({name for name, _ in own.suspected if name})
            if names and key not in self._stored and MARK.sub("", key) in self._stored:
                self._watcher.tell(
                    f"The stored replies do not say which {', '.join(names)} they are for, and are fetched "
                    f"again. If that is a credential, add {secrets_flags(names)} to keep them."
                )
                return

    def _drop_lapsed_replies(self, macro: DownloadMacro, keys: list[str]) -> None:
        """Make pending what was answered but not kept whole and, outside a batch macro, what is old."""
        is_first, unsafe = not self.results, macro.unsafe
        if not (self._lapsed or self._doubtful or (is_first and self._past["tool"])):
            return
        with checkpoint_errors(), locked(self.checkpoint), Checkpoint.open(self.checkpoint) as log:
            for stored in log.stored_replies() if is_first else ():
                is_mark = stored.reply["body"] in (REPEATABLE_MARK, SPENT_MARK)
                if (
                    is_mark
                    or macro.signs_in
                    or (self._past["format_1"] and self._was_rewritten(stored.reply["body"]))
                ):
                    self._doubtful[stored.key_id] = is_mark
            if unsafe:
                self._refuse_unkept(keys)
            else:
                self._lapsed, self._doubtful = [*self._lapsed, *self._doubtful], {}
            age = self._access.job.run.refresh
            anew = not (
                self.source.in_batch_macro or self._settings.run.fresh or (self._resumes and age is None)
            )
            if is_first and anew:
                oldest = time.time() - seconds(age or 0)
                done = log.keys(states=["done"], listed_only=False)
                self._lapsed += [
                    row["id"] for row in done if row["done_at"] < oldest and not (unsafe and row["sent"])
                ]
            log.reset(self._lapsed)
        self._lapsed = []

    def _was_rewritten(self, body: bytes) -> bool:
        """Format 1 masked in a reply whatever was loosely named, also where it was data."""
        if HIDDEN.encode() not in body or not isinstance(answer := _read_answer(body), Answer):
            return False
        rightly = sum(
            HIDDEN in value for name, value in fields_in(answer.data) if self._access.secrets.is_known(name)
        )
        return answer.data.count(HIDDEN) > rightly

    def _refuse_unkept(self, keys: list[str]) -> None:
        again = f"batchrunner reset {quoted(self.checkpoint)} --state done"
        if any(self._doubtful.get(self._stored.get(key, 0)) for key in keys):
            otherwise = f"take its row out, or have it sent once more: {again}"
            raise InputError(self._is_it_a_sign_in("has gone out before with no reply kept", otherwise))
        if (
            rewritten := sum(not is_mark for is_mark in self._doubtful.values())
        ) and not self._settings.run.keep:
            raise InputError(
                f"{counted(rewritten, 'stored reply', 'stored replies')} may have {HIDDEN} in place of data. "
                f"To use them as they are, add --keep. To send every {self.source.method} again: {again}"
            )

    def _advance(self, table: pl.DataFrame, result: Result) -> None:
        """The run's limit and rate span all rounds, and it starts over only once."""
        settings = self._settings
        if result.reused and not self.source.in_batch_macro and not self._resumes and self._is_unsafe:
            held = f"Not sent again, being unsafe to repeat: {counted(result.reused, 'request')}."
            result = replace(result, notes=[*result.notes, f"{held} See --idempotent and batchrunner reset."])
        self.results.append(result)
        self._tables.append(table)
        tried = result.done + result.failed + result.in_doubt - result.reused
        limit = settings.run.limit and (0 if result.cut_short else max(0, settings.run.limit - tried))
        self._settings = settings.changed(fresh=False, limit=limit)
        if settings.pace.rate and result.calls:
            self._next_call_at = time.monotonic() + 1 / per_second(settings.pace.rate)
