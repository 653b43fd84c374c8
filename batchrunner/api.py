"""`run` and `arun`."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, ParamSpec, TypeVar, cast

from batchrunner.alteryx.settings import AlteryxMacroSettings, DownloadTool, WorkflowSettings
from batchrunner.engine.loop import Execute, execute, in_thread
from batchrunner.job.progress import watcher_for
from batchrunner.job.result import Result
from batchrunner.job.watch import Watcher
from batchrunner.jobfile import catalog
from batchrunner.jobfile.loading import load_steps, with_macro_as_setting
from batchrunner.model.errors import InputError, in_step
from batchrunner.model.job import WORKFLOW_SUFFIXES, Job
from batchrunner.model.settings import StrPath

P = ParamSpec("P")
T = TypeVar("T")


def _taking(_: Callable[[], Callable[P, object]]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Show editors and type checkers a class's fields as keywords. Only they need the class to exist."""
    return lambda function: function


@_taking(lambda: catalog.Keywords)
def run(job: StrPath | None = None, **settings: Any) -> Result:
    """Run a job: a job file, an Alteryx workflow, or keyword settings, which also override a file's.

    Keys that fail are counted in the result. InputError is raised if nothing could be sent, and Stopped
    if the run ended early. A job with steps has each step's own result in `result.steps`. A workflow
    gives a WorkflowResult. To resume, run it again. This works inside a notebook's event loop too.
    """
    return _run(job, settings, execute)


@_taking(lambda: catalog.Keywords)
async def arun(job: StrPath | None = None, **settings: Any) -> Result:
    """`run`, with the calls made on the running event loop. Cancelling it saves what has finished."""
    return cast(Result, await in_thread(lambda execute_here: _run(job, settings, execute_here)))


def _run(job: StrPath | None, given: Mapping[str, Any], execute: Execute) -> Result:
    if given.get("log") == "json":
        raise InputError(
            "log is for the command. In Python, add a handler to the logger 'batchrunner', "
            "and ask batchrunner.status for the summary."
        )
    if isinstance(tool := given.get("macro"), DownloadTool):
        return cast(Result, tool.run(**{name: value for name, value in given.items() if name != "macro"}))
    job, given = with_macro_as_setting(job, given)
    if job and os.fspath(job).lower().endswith(WORKFLOW_SUFFIXES):
        from batchrunner.alteryx.workflow import run_workflow

        catalog.check_names(given, WorkflowSettings)
        return run_workflow(job, execute=execute, **given)
    steps = load_steps(job, given)
    first, watcher = steps[0], watcher_for(quiet=steps[0].run.quiet)
    if not (first.is_step or first.is_query):
        return _runner_for(first)(first, watcher, execute)
    from batchrunner.steps import run_query, run_steps

    if not first.is_step:
        return run_query(first)
    runners = {step.name: _runner_for(step) for step in steps}  # so each is checked before the first runs
    return run_steps(steps, watcher, execute, lambda job, *rest: runners[job.name](job, *rest))


def _runner_for(job: Job) -> Callable[[Job, Watcher, Execute], Result]:
    if not isinstance(job.macro, AlteryxMacroSettings):
        from batchrunner.driver import run_job  # a workflow with no Download does without the engine

        return run_job
    from batchrunner.alteryx.macro_job import MacroJob

    with in_step(job.name) if job.is_step else nullcontext():
        return MacroJob(cast(Any, job)).run
