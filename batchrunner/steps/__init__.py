"""Jobs in order: a step starts only when every step above it has finished and its output is on disk."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

import polars as pl

from batchrunner.engine.loop import Execute
from batchrunner.job.files import JobFiles, checkpoint_errors, checkpoints_of_downloads, refuse_overlap
from batchrunner.job.fresh import note_fresh_start, with_noted_fresh_start
from batchrunner.job.result import Result, totals
from batchrunner.job.shape import Shape
from batchrunner.job.table import result_table
from batchrunner.job.time_limit import TimeLimit
from batchrunner.job.watch import Watcher
from batchrunner.model.errors import InputError, Stopped, in_step
from batchrunner.model.job import Job, OutputsAbove
from batchrunner.model.urls import shown
from batchrunner.steps.checks import check_output_and_sql, check_steps
from batchrunner.steps.links import Step, by_name, linked
from batchrunner.steps.order import blocker, can_be_tried, leaves_a_part
from batchrunner.steps.queries import write_query
from batchrunner.steps.results import StepsResult
from batchrunner.tables.columns import with_text
from checkpoints import Checkpoint

Results = Mapping[str, Result]
RunJob = Callable[[Job, Watcher, Execute], Result]


def run_steps(jobs: Sequence[Job], watcher: Watcher, execute: Execute, run_job: RunJob) -> Result:
    began, results, notes = time.time(), dict[str, Result](), []
    # An Alteryx macro's Downloads look for their own notes.
    steps = linked([job if job.macro.takes_tables else with_noted_fresh_start(job) for job in jobs])
    check_steps(steps, watcher, execute)
    if not (dry_run := jobs[0].run.dry_run):
        for job in (job for job in jobs if job.run.fresh and not job.is_query):
            own = JobFiles.of(job).checkpoint
            note_fresh_start([own, *checkpoints_of_downloads(own)])
    in_trial = False
    for number, step in enumerate(steps, 1):
        step = replace(step, job=step.job.changed(is_trial=in_trial))
        is_announced = len(steps) > 1 and not (step.job.run.quiet or dry_run)
        watcher.step_began(step.name, f"Step {number} of {len(steps)}: {step.name}" if is_announced else None)
        try:
            with in_step(step.name):
                result = results[step.name] = _run(step, results, watcher, execute, run_job)
        except InputError as error:
            if not any(above.calls for above in results.values()):
                raise
            raise Stopped(
                f"{error}\nThe steps above it are saved, and the next run needs no call for them."
            ) from error
        if number == len(steps) or dry_run:
            continue
        tries_next = (in_trial or leaves_a_part(result)) and can_be_tried(steps[number])
        if why := blocker(step, result, tries_next=tries_next):
            notes.append(why)
            break
        in_trial = tries_next
    if in_trial:
        notes.append("This was a trial, on part of the keys. Run again without --limit for the whole result.")
    combined = _combined(steps, results, notes, time.time() - began)
    return replace(combined, plan=str(combined)) if dry_run else combined


def run_query(job: Job) -> Result:
    """A job that is nothing but its SQL."""
    step = Step(job)
    check_output_and_sql(step)
    refuse_overlap(step.output.files, step.inputs)
    return write_query(job, step.output)


def _run(step: Step, results: Results, watcher: Watcher, execute: Execute, run_job: RunJob) -> Result:
    """Run one step, or in a dry run plan it."""
    job = step.job
    if job.is_query and job.run.dry_run:
        return write_query(job, step.output)
    if job.is_query:  # any other step stops by itself, if it has calls to make
        TimeLimit(job.run, watcher).check()
    sources = [step.upstream] if step.upstream else step.tables
    with ExitStack() as reading:
        tables = {above.name: _table(above, results[above.name], reading) for above in sources}
        empty = [name for name, table in tables.items() if table.head(1).collect().is_empty()]
        if empty and job.run.dry_run:
            plan = f"Its keys will be known when {' and '.join(empty)} has run."
            return Result(done=0, checkpoint=JobFiles.of(job).checkpoint, plan=plan)
        job = job.changed(tables=tables)
        if job.is_query:
            return write_query(job, step.output)
        if step.upstream and empty:
            job = job.changed(keys_sql=None, keys=tables[step.upstream.name].collect())
        elif step.upstream and not _file_will_do(step.upstream, results[step.upstream.name]):
            job = by_name(job, step.upstream)
        if job.source.has_keys:
            return run_job(job, watcher, execute)
    return _run_once(replace(step, job=job), results, watcher, execute, run_job)


def _run_once(step: Step, results: Results, watcher: Watcher, execute: Execute, run_job: RunJob) -> Result:
    """A step with no keys, which is due again when an output above it has changed."""
    job = step.job
    is_watching = step.above and not (job.run.dry_run or job.macro.takes_tables)
    job = job.changed(refresh_on=None, outputs_above=_outputs_above(step, results) if is_watching else None)
    result = run_job(job, watcher, execute)
    if step.above and job.run.dry_run and result.done:
        return replace(
            result, plan=f"{result.plan}\nIf it is safe, it runs again when an output above changes."
        )
    return result


def _outputs_above(step: Step, results: Results) -> OutputsAbove:
    """Their content, in any order of rows: a query writes its output anew in every run."""
    contents, times = [], [0.0]
    for above in step.above:
        result = results[above.name]
        with ExitStack() as reading:
            table = with_text(_table(above, result, reading, records_only=False), unless=_is_flat)
            rows = pl.struct(pl.all()).hash().sum() if (names := table.collect_schema().names()) else pl.len()
            contents.append([names, table.select(rows).collect(engine="streaming").item()])
        times += [time.time()] if result.calls else result.fetched_between or ()
    files = tuple(str(file) for above in step.above for file in above.output.files)
    return OutputsAbove(hashlib.sha256(repr(contents).encode()).hexdigest(), max(times), files)


def _is_flat(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def _table(step: Step, result: Result, reading: ExitStack, *, records_only: bool = True) -> pl.LazyFrame:
    """A finished step's rows that have a record, with the types that a text format would lose."""
    if result.plan is not None:  # a dry run goes by what earlier runs have left
        if result.pending or not step.output.exists():
            return pl.LazyFrame()
        if step.job.macro.takes_tables or not result.checkpoint.exists():
            with suppress(InputError):  # a database may lack the table
                return step.output.scan()
            return pl.LazyFrame()
    if result.table is not None:
        return result.table
    if step.writes_one_parquet_file and (_file_will_do(step, result) or not records_only):
        return step.output.scan()
    with checkpoint_errors(), Checkpoint.open(result.checkpoint) as log:
        return reading.enter_context(
            result_table(log, Shape.of(step.job.sink), records_only=records_only)
        ).frame


def _file_will_do(step: Step, result: Result) -> bool:
    """Whether its output is this run's, and holds no row that stands for no record."""
    if result.rows is None and result.plan is None:
        return False
    rows = "records" if step.job.is_query else step.job.sink.rows
    is_known = any(result.input_rows) and not result.failed
    return rows == "records" or (rows == "answered" and is_known and not result.input_rows.empty)


def _combined(steps: Sequence[Step], results: Results, notes: list[str], seconds: float) -> StepsResult:
    last, waiting = list(results.values())[-1], [step.name for step in steps[len(results) :]]
    return StepsResult(
        **totals(results.values()),
        ok=all(result.ok for result in results.values()),
        rows=None if waiting else last.rows,
        seconds=seconds,
        output=shown(steps[-1].output.place),
        checkpoint=last.checkpoint,
        error_log=next((result.error_log for result in results.values() if result.error_log), None),
        notes=notes,
        steps=results,
        waiting=waiting,
    )
