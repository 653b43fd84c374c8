"""The stages of a run, in the order in which the driver takes them."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

from batchrunner.engine.loop import Execute
from batchrunner.job import changes
from batchrunner.job.advice import no_match_advice
from batchrunner.job.calling import Calling
from batchrunner.job.early_table import EarlyTable
from batchrunner.job.error_log import unfinished, write_error_log
from batchrunner.job.export import Written, destination_of
from batchrunner.job.files import JobFiles, places_read_by, refuse_overlap
from batchrunner.job.input_index import InputIndex
from batchrunner.job.keylist import KeyList
from batchrunner.job.output import JobOutput
from batchrunner.job.plan import plan
from batchrunner.job.result import Result
from batchrunner.job.review import conclude
from batchrunner.job.revisions import Revisions
from batchrunner.job.rows import InputRows
from batchrunner.job.storage import Storage
from batchrunner.job.unsafe_keys import refuse_doubtful_keys
from batchrunner.job.updates import catch_up
from batchrunner.macros.base import JobMacro
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.job import Job
from batchrunner.model.secrets import HIDDEN, Secrets
from batchrunner.model.units import counted
from batchrunner.model.urls import place_of, shown
from batchrunner.tables.shape import check_shape
from checkpoints import Checkpoint
from checkpoints.files import already_running


class Run:
    def __init__(self, job: Job, macro: JobMacro, amendment: changes.Amendment, began: float) -> None:
        self._job, self._macro, self._amendment, self._began = job, macro, amendment, began
        self.files = checked_files(job)
        self.keys = KeyList(job.source, macro)
        self._revisions = Revisions(job, self.keys, unsafe=macro.unsafe)
        if macro.opened and (above := job.source.outputs_above):
            for file in above.files:  # a change to one makes the step due, with no question
                macro.opened.note(file, is_written=True)
        if macro.opened:
            macro.opened.begin(
                [job.source.keys, job.sink.output, self.files.error_log, self.files.checkpoint]
            )
        rows = self.keys.rows.filter(~self.keys.is_empty) if self.keys.rows.width else self.keys.rows
        self.output = JobOutput(job.sink, self.keys.table, rows, list(self.keys.names.values()))
        self._storage = _storage(job, macro, self.keys, self.files)
        self._notes = list(self.keys.notes)

    def plan(self) -> Result:
        return plan(
            self._job, self._macro, self.keys, self.files, self._amendment, self._storage, self._revisions
        )

    def open_checkpoint(self) -> contextlib.AbstractContextManager[Checkpoint]:
        macro, checkpoint = self._macro, self.files.checkpoint
        changes.amend(checkpoint, self._amendment, unsafe=macro.unsafe)
        if macro.unsafe and not self._amendment.is_vetted:
            refuse_doubtful_keys(self.keys, checkpoint)
        if self._job.run.fresh and checkpoint.exists():
            self._notes += changes.start_over(macro, self.keys, checkpoint, self._amendment.facts)
        return Checkpoint.open(checkpoint, create=True)

    def refuse_stale_replies(self, log: Checkpoint) -> None:
        """Stop if the job has changed since they were fetched. Otherwise hold them to today's checks."""
        macro, keys, keep = self._macro, self.keys, self._job.run.keep
        if (salt := self._amendment.facts.get("salt")) and log.recall("salt") not in (None, salt):
            raise already_running(log.path)  # it has begun the checkpoint since these keys were made
        if not keep and changes.is_an_outdated_trial(macro, keys, log):
            log.expire(math.inf, unsafe=False)
        edited = changes.refuse_change(macro, keys, log, keep=keep)
        self._revisions.refuse_unknown(log)
        digests, outdated = changes.refuse_changed_files(macro, keys, log, keep=keep)
        if edited:
            log.drop_spare_replies()
        if outdated:  # or new checks could pass the reply to an old file
            log.drop_spare_replies(outdated)
        log.remember(**self._amendment.facts, **digests, **edited)
        if keep:
            log.remember(is_to_start_over=None)
        try:
            changes.adopt(macro, keys, log)
        except Stopped:
            self.write_error_log(log)
            raise

    def list_keys(self, log: Checkpoint, *, for_a_trial: bool = False) -> None:
        """Take on the new key table, and make pending the keys whose replies no longer serve."""
        job = self._job
        if not (for_a_trial or changes.holds_only_a_trial(log)):
            self._notes += catch_up(log, job.sink)
        log.remember(only_tried=None)
        self.keys.enlist(log)
        facts = {name: self._amendment.facts.get(name, own) for name, own in self.files.facts(job).items()}
        log.remember(shape=self.output.form.storable(self._macro.secrets, log), **facts)
        log.remember(workbook=_workbook_facts(job, self._macro, self.keys, self.files))
        if self._amendment.renamed:  # the old keys may hold credentials
            log.vacuum()
        self._storage.take_stock(log)
        self._notes += self._revisions.make_due(log)

    def call(self, log: Checkpoint, calling: Calling, early: EarlyTable, execute: Execute) -> None:
        with self._storage.receiving(log, calling) as prepare:
            if calling.asked:
                with _recorded_as_a_run(log, calling.asked, self._macro.secrets), log.saving():
                    execute(calling.run(prepare, early.saved))
                early.calls_ended()
        calling.failed += conclude(self._macro, log)
        self._revisions.stop_if_overtaken(log)

    def write_output(self, log: Checkpoint, calling: Calling, early: EarlyTable) -> Written:
        try:
            return self.output.write(
                log, early.table(), cut_short=calling.cut_short or self._job.run.is_trial
            )
        except InputError as error:
            if not calling.calls:
                raise
            raise Stopped(f"{error} Every reply is saved, so the next run needs no call for it.") from error

    def write_error_log(self, log: Checkpoint) -> None:
        self._notes += write_error_log(log, self.files.error_log)

    def result(self, log: Checkpoint, calling: Calling, written: Written) -> Result:
        job, keys, files, sink = self._job, self.keys, self.files, self._job.sink
        notes = [*calling.notes(), *self._notes, *self._storage.notes, *written.notes]
        counts, reused = log.counts(), log.reply_stats(before=self._began)
        troubled = counts.failed + counts.in_doubt
        if redacted := log.count_redacted():
            notes.append(
                f"{counted(redacted, 'reply', 'replies')} echoed a credential, which now reads {HIDDEN}."
            )
        spending = calling.ledger.spending if calling.ledger else None
        return Result(
            **counts._asdict(),
            ok=not (calling.failed if calling.cut_short else troubled),
            reused=reused.replies,
            fetched_between=(reused.oldest, reused.newest) if reused.oldest and reused.newest else None,
            calls=calling.calls,
            meters=spending.totals if spending else {},
            unconfirmed=spending.unconfirmed if spending else {},
            rows=written.rows,
            input_rows=InputRows.of(log),
            seconds=time.time() - self._began,
            output=shown(place_of(sink.output)) if sink.output else None,
            server_table=sink.server_table,
            checkpoint=files.checkpoint,
            error_log=shown(files.error_log) if troubled else None,
            first_error=next(unfinished(log))["error"] if troubled else None,
            no_match=no_match_advice(row["error"] for row in unfinished(log)) if troubled else None,
            held=log.count_held() if troubled else 0,
            costs=calling.costs(),
            notes=notes,
            cut_short=calling.cut_short,
            shape=self.output.form,
            input_index=InputIndex.of(job.source.keys, keys.rows, keys.lines, log.key_table_digest()),
        ).excusing(job.run.max_failed, counts.failed)


def checked_files(job: Job) -> JobFiles:
    """Refuse before any call what could only go wrong after the last."""
    if job.run.dry_run and not (job.sink.output or job.run.checkpoint):
        return JobFiles.around(Path("(none)"))
    files, destination = JobFiles.of(job), destination_of(job.sink)
    written = [files.checkpoint, files.error_log, *([destination.place] if destination else [])]
    refuse_overlap(written, places_read_by(job))
    check_shape(job.sink.select, job.sink.types)
    if job.sink.sql:
        from batchrunner.tables.sql import check_query

        folder = job.sink.folder
        check_query(
            job.sink.sql, params=job.sink.param_texts, folder=folder, setting="--sql", tables=["result"]
        )
    if destination:
        destination.check()
    return files


def _workbook_facts(job: Job, macro: JobMacro, keys: KeyList, files: JobFiles) -> dict[str, object] | None:
    """How `export` can read the key workbook again, to write beside its rows."""
    if not keys.table.sheet or str(job.source.keys) == "-":
        return None
    options = {"wanted": [*keys.table.columns], "links": macro.link_column, **job.source.file_options}
    file = files.relative(place_of(job.source.keys))
    return {"file": file, "options": options, "beside": job.sink.write == "beside"}


def _storage(job: Job, macro: JobMacro, keys: KeyList, files: JobFiles) -> Storage:
    if getattr(job.macro, "save", None) is None:
        return Storage()
    from batchrunner.job.saved_files import SavedFiles

    return SavedFiles(job, macro, keys, files)


@contextlib.contextmanager
def _recorded_as_a_run(log: Checkpoint, asked: int, secrets: Secrets) -> Iterator[None]:
    log.begin_run(asked)
    try:
        yield
    except (InputError, Stopped, KeyboardInterrupt) as error:
        error.args = (secrets.hide(str(error)),) if error.args else ()
        with contextlib.suppress(Exception):  # the disk may be the reason
            log.end_run("stopped" if isinstance(error, Exception) else "interrupted", str(error) or None)
        raise
    log.end_run("finished")
