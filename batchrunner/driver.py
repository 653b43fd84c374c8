"""One run of one job: keys → anti-join → pool → log → output."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path

from batchrunner.engine.descriptors import affordable_concurrency
from batchrunner.engine.loop import Execute
from batchrunner.job import changes
from batchrunner.job.calling import Calling
from batchrunner.job.error_log import unfinished, write_error_log
from batchrunner.job.export import Shape, Written, destination_of, write_output
from batchrunner.job.files import JobFiles, checkpoint_errors, folder_of, inputs_of, refuse_overlap
from batchrunner.job.keylist import KeyList
from batchrunner.job.plan import plan
from batchrunner.job.result import Result
from batchrunner.job.review import fail_stray_web_pages
from batchrunner.job.rows import InputRows
from batchrunner.job.unsafe_keys import refuse_doubtful_keys
from batchrunner.job.watch import Watcher
from batchrunner.macros import build_macro
from batchrunner.macros.base import JobMacro
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.secrets import HIDDEN, Secrets
from batchrunner.model.settings import Settings
from batchrunner.model.units import counted
from batchrunner.tables.shape import check_shape
from checkpoints import Checkpoint, locked


def run_job(settings: Settings, watcher: Watcher, execute: Execute, macro: JobMacro | None = None) -> Result:
    """Run the job that the settings describe, or the given macro under those settings."""
    began = time.time()
    if (fitting := affordable_concurrency(settings.concurrency)) < settings.concurrency:
        watcher.tell(f"Concurrency is lowered to {fitting}, to fit the limit on open files (ulimit -n).")
        settings = replace(settings, concurrency=fitting)
    given, macro = macro, macro or build_macro(settings)
    if (settings.workers or settings.cluster) and not macro.portable:
        watcher.tell("These calls stay in this process: a lost worker must not make them twice.")
        return run_job(replace(settings, workers=None, cluster=None), watcher, execute, given)
    files = _checked_files(settings)
    keys = KeyList(settings, macro)

    with checkpoint_errors():
        if settings.dry_run:
            return plan(settings, macro, keys, files)
        with locked(files.checkpoint):
            notes = list(keys.notes)
            if macro.unsafe:
                refuse_doubtful_keys(keys, files.checkpoint)
            if settings.fresh and files.checkpoint.exists():
                notes += changes.start_over(macro, keys, files.checkpoint)
            with Checkpoint.open(files.checkpoint, create=True) as log:
                changes.refuse_change(macro, keys, log, keep=settings.keep)
                try:
                    changes.adopt(macro, keys, log)
                except Stopped:
                    write_error_log(log, files.error_log)
                    raise
                keys.enlist(log)
                log.remember(shape=Shape.of(settings).storable(macro.secrets, log), **files.facts(settings))

                calling = Calling(settings, macro, keys, log, watcher)
                try:
                    _call(calling, log, execute, macro.secrets)
                    if settings.text and not settings.errors_are_data:
                        calling.failed += fail_stray_web_pages(log)
                    written = _write(settings, log, calling)
                finally:
                    notes += write_error_log(log, files.error_log)
                notes += written.notes
                return _result(settings, files, log, calling, written, notes, began)


def _checked_files(settings: Settings) -> JobFiles:
    """Refuse before any call what could only go wrong after the last."""
    if settings.dry_run and not (settings.output or settings.checkpoint):
        return JobFiles.around(Path("(none)"))
    files, destination = JobFiles.of(settings), destination_of(settings)
    written = [files.checkpoint, files.error_log, *([destination.path] if destination else [])]
    refuse_overlap(written, inputs_of(settings))
    check_shape(settings.select, settings.types)
    if settings.sql:
        from batchrunner.tables.sql import check_query

        folder = folder_of(settings)
        check_query(
            settings.sql, params=settings.param_texts, folder=folder, setting="--sql", tables=["result"]
        )
    if destination:
        destination.check()
    return files


def _call(calling: Calling, log: Checkpoint, execute: Execute, secrets: Secrets) -> None:
    if not calling.asked:
        return
    log.begin_run(calling.asked)
    try:
        execute(calling.run())
    except (InputError, Stopped, KeyboardInterrupt) as error:
        error.args = (secrets.hide(str(error)),) if error.args else ()
        with contextlib.suppress(Exception):  # the disk may be the reason
            log.end_run("stopped" if isinstance(error, Exception) else "interrupted", str(error) or None)
        raise
    log.end_run("finished")


def _write(settings: Settings, log: Checkpoint, calling: Calling) -> Written:
    destination = destination_of(settings)
    if destination is None:
        return Written(None)
    try:
        return write_output(log, Shape.of(settings), destination, cut_short=calling.cut_short)
    except InputError as error:
        if not calling.calls:
            raise
        raise Stopped(f"{error} Every reply is saved, so the next run needs no call for it.") from error


def _result(
    settings: Settings,
    files: JobFiles,
    log: Checkpoint,
    calling: Calling,
    written: Written,
    notes: list[str],
    began: float,
) -> Result:
    counts, reused = log.counts(), log.reply_stats(before=began)
    troubled = counts.failed + counts.in_doubt
    if redacted := log.count_redacted():
        notes.append(
            f"{counted(redacted, 'reply', 'replies')} echoed a credential, which now reads {HIDDEN}."
        )
    return Result(
        **counts._asdict(),
        ok=not (calling.failed if calling.cut_short else troubled),
        reused=reused.replies,
        fetched_between=(reused.oldest, reused.newest) if reused.oldest and reused.newest else None,
        calls=calling.calls,
        rows=written.rows,
        input_rows=InputRows.of(log),
        seconds=time.time() - began,
        output=Path(settings.output) if settings.output else None,
        checkpoint=files.checkpoint,
        error_log=files.error_log if troubled else None,
        first_error=next(unfinished(log))["error"] if troubled else None,
        held=log.count_held() if troubled else 0,
        notes=notes,
        cut_short=calling.cut_short,
        shape=Shape.of(settings),
    )
