"""One run of one job: keys → anti-join → pool → log → output."""

import time

from batchrunner.engine.descriptors import LIMIT, affordable_concurrency
from batchrunner.engine.loop import Execute
from batchrunner.job.calling import Calling
from batchrunner.job.changes import Amendment
from batchrunner.job.early_table import EarlyTable
from batchrunner.job.files import checkpoint_errors
from batchrunner.job.result import Result
from batchrunner.job.run import Run
from batchrunner.job.watch import Watcher
from batchrunner.macros.base import JobMacro
from batchrunner.macros.kinds import build_macro
from batchrunner.model.job import Job
from checkpoints import locked


def run_job(
    job: Job,
    watcher: Watcher,
    execute: Execute,
    macro: JobMacro | None = None,
    amendment: Amendment | None = None,
) -> Result:
    """Run the job that the settings describe, or the given macro under those settings."""
    began = time.time()
    macro = macro or build_macro(job.macro)
    for name in sorted(macro.secrets.in_quotes):
        watcher.tell(
            f"The value of {name} has quotes around it, and they are sent too. "
            f"In cmd, leave them out: set {name}=VALUE"
        )
    job = _with_a_feasible_pace(job, macro, watcher)
    run = Run(job, macro, amendment or Amendment(), began)  # reads the keys, and checks the output
    for warning in run.output.warnings:
        watcher.tell(warning)

    with checkpoint_errors():
        if job.run.dry_run:
            return run.plan()
        with locked(run.files.checkpoint, watcher.tell), run.open_checkpoint() as log:
            run.refuse_stale_replies(log)
            run.list_keys(log)
            calling = Calling(macro, run.keys, log, job.pace, job.run, watcher)  # the anti-join
            is_wanted = bool(job.sink.output) and job.sink.write != "beside"
            early = EarlyTable(log, run.output.form, calling.key_ids, is_wanted=is_wanted)
            try:
                with early:  # builds the table while the calls run
                    run.call(log, calling, early, execute)
                    written = run.write_output(log, calling, early)
            finally:
                run.write_error_log(log)
            return run.result(log, calling, written)


def _with_a_feasible_pace(job: Job, macro: JobMacro, watcher: Watcher) -> Job:
    if (fitting := affordable_concurrency(job.pace.concurrency)) < job.pace.concurrency:
        watcher.tell(f"Concurrency is lowered to {fitting}, to fit {LIMIT}.")
        job = job.changed(concurrency=fitting)
    if (job.pace.workers or job.pace.cluster) and not macro.portable:
        watcher.tell(f"These calls stay in this process: {macro.why_not_portable}.")
        job = job.changed(workers=None, cluster=None)
    return job
