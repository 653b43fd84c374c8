"""From what the user names (a job file, an output, a checkpoint, or nothing) to the job's checkpoints."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from batchrunner.job.files import (
    JobFiles,
    checkpoint_errors,
    checkpoints_in,
    checkpoints_of_downloads,
    recalled,
)
from batchrunner.jobfile.loading import load_steps, with_macro_as_setting
from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.job import WORKFLOW_SUFFIXES, Job, MacroSettings
from batchrunner.model.paths import CHECKPOINT_ENDING, fill_paths
from batchrunner.model.settings import StrPath
from batchrunner.model.units import quoted
from batchrunner.model.urls import Place, Url, as_url
from checkpoints import Checkpoint, Location, local, locked
from checkpoints.files import ForeignError
from checkpoints.reading import is_checkpoint


@dataclass(frozen=True)
class FoundStep:
    """A plain job, or one step of a job that has several."""

    name: str
    checkpoint: Location | None
    """None for a SQL step."""
    arguments: str
    """What names it in a command that we suggest."""
    job: Job | None = None
    """Known only from a job file."""

    @property
    def has_run(self) -> bool:
        with checkpoint_errors():
            return self.checkpoint is not None and local(self.checkpoint).is_file()

    @contextmanager
    def open(self, *, to_write: bool = False) -> Iterator[Checkpoint]:
        if self.checkpoint is None:
            raise InputError(f"The step {self.name} is a query: it has no keys. Name another with --step.")
        lock = locked(self.checkpoint) if to_write and self.has_run else nullcontext()
        with checkpoint_errors(), lock, Checkpoint.open(self.checkpoint) as log:
            yield log


@dataclass(frozen=True)
class FoundJob:
    path: Path
    """Its job file, or else its checkpoint."""
    steps: Sequence[FoundStep]

    @property
    def name(self) -> str:
        return self.steps[0].name if len(self.steps) == 1 else self.path.stem

    def chosen(self, name: str | None) -> Sequence[FoundStep]:
        """The step of this name, or all."""
        names = [step.name for step in self.steps]
        if name is None:
            return self.steps
        if name not in names:
            raise InputError(
                f"{self.path} has no step {name!r}.{did_you_mean(name, names)} It has: {', '.join(names)}."
            )
        return [self.steps[names.index(name)]]

    def started(self, name: str | None) -> Sequence[FoundStep]:
        """The step of this name, or all that have a checkpoint."""
        return [step for step in self.chosen(name) if name or step.has_run]

    def one(self, name: str | None) -> FoundStep:
        """The step of this name, or the only one that has keys."""
        steps = [step for step in self.chosen(name) if name or step.checkpoint]
        if len(steps) > 1:
            names = ", ".join(step.name for step in steps)
            raise InputError(f"{self.path} has several steps. Name one with --step: {names}.")
        return steps[0]


def find_job(
    job: StrPath | None, table: str | None, params: Mapping[str, Any] | None, *, unrun_too: bool = False
) -> FoundJob:
    """The job, of which at least one step has been run. With `unrun_too`, a job file is enough."""
    path = Path(named := os.fspath(job or "."))
    if url := as_url(named):
        found = _of_url(url, named, table)
    elif path.suffix.lower() == ".toml":
        found = _with_downloads(_of_job_file(path, {"params": params or None}))
    elif path.suffix.lower() in WORKFLOW_SUFFIXES:
        found = _of_workflow(path)
    elif path.name.endswith(CHECKPOINT_ENDING) or is_checkpoint(path):
        found = _of_checkpoint(path)
    elif path.is_dir() and not (path.name and _checkpoint_of(path, table).exists()):
        found = _in_folder(path, params)
    else:
        found = _with_downloads(_of_checkpoint(_checkpoint_of(path, table)))

    if not any(step.has_run or (unrun_too and step.job) for step in found.steps):
        missing = next((step.checkpoint for step in found.steps if step.checkpoint), None)
        if missing is None:
            raise InputError(f"Every step of {path} is a query, so it has no keys to show.")
        beside = checkpoints_in(missing.parent) if isinstance(missing, Path) else []
        near = did_you_mean(missing.name, [each.name for each in beside])
        raise InputError(f"There is no checkpoint {missing}.{near or ' Has the job been run yet?'}")
    return found


def job_of_run(job: str | None, flags: Mapping[str, Any]) -> FoundJob:
    """The job that `run` was given, whether or not it came to have a checkpoint."""
    file, flags = with_macro_as_setting(job, flags)
    if not (file and (path := Path(file)).suffix.lower() in WORKFLOW_SUFFIXES):
        return _with_downloads(_of_job_file(Path(file) if file else None, flags))
    flags = fill_paths(flags)
    home = (path.resolve() if path.is_symlink() else path).parent
    beside = Path(flags.get("output_dir") or home, path.stem + CHECKPOINT_ENDING)
    found = JobFiles.of(Job.of({"checkpoint": flags.get("checkpoint") or beside}, MacroSettings))
    downloads = _with_downloads(_of_checkpoint(found.checkpoint))
    return replace(downloads, steps=downloads.started(None))


def error_log_of(log: Checkpoint) -> Place:
    remembered: str | None = log.recall("error_log")
    return recalled(log.path, remembered) if remembered else JobFiles.around(log.path).error_log


def _of_job_file(file: Path | None, flags: Mapping[str, Any]) -> FoundJob:
    loaded, steps, path = load_steps(file, flags), [], file or Path()
    for job in loaded:
        if not (job.sink.output or job.run.checkpoint):
            raise InputError(f"{path} names no output. Name the output that you ran it with instead.")
        name = job.name or path.stem
        checkpoint = None if job.is_query else JobFiles.of(job).checkpoint
        arguments = f"{quoted(path)} --step {quoted(name)}" if len(loaded) > 1 else quoted(path)
        if checkpoint and flags.get("params"):  # the file alone may lead to another day's checkpoint
            arguments = quoted(checkpoint)
        steps.append(FoundStep(name, checkpoint, arguments, job))
    return FoundJob(path, steps)


def _of_url(url: Url, named: str | None, table: str | None) -> FoundJob:
    """An output, or a checkpoint in a store. One that ends in .db could be either."""
    from batchrunner.tables.sinks.formats import FORMATS

    if url.is_object and url.name.endswith(".errors.csv"):
        named = str(url := url.with_name(url.name.removesuffix(".errors.csv") + CHECKPOINT_ENDING))
    job = Job.of(fill_paths({"output": named, "table": table}), MacroSettings)
    found = _of_checkpoint(JobFiles.of(job).checkpoint)
    if not url.is_object or url.suffix.lower() in FORMATS:
        return found
    itself = JobFiles.of(job.changed(checkpoint=job.sink.output)).checkpoint
    if not url.name.endswith(CHECKPOINT_ENDING):
        if found.steps[0].has_run:
            return found
        if _is_something_else(itself):
            raise InputError(
                f"{url} is not a checkpoint, and there is no {found.steps[0].checkpoint}. If a job writes a "
                "table in it, name that with --table."
            )
    return _of_checkpoint(itself)


def _is_something_else(checkpoint: Location) -> bool:
    with checkpoint_errors():
        try:
            return checkpoint.exists() and not is_checkpoint(local(checkpoint))
        except ForeignError:
            return True


def _of_checkpoint(path: Location) -> FoundJob:
    return FoundJob(
        path if isinstance(path, Path) else Path(path.name), [FoundStep(_name(path), path, quoted(path))]
    )


def _of_workflow(path: Path) -> FoundJob:
    """Its checkpoints are beside it, or in the folder that --output-dir named."""
    name = f"{path.stem}{CHECKPOINT_ENDING}"
    below = [each for top in (path.parent, Path()) for each in top.glob("*") if each.is_dir()]
    for folders in ([path.parent], [Path()], below):
        jobs = {each.resolve(): _with_downloads(_of_checkpoint(each / name)) for each in folders}
        found = [job for job in jobs.values() if job.steps[0].has_run]
        if len(found) > 1:
            places = ", ".join(quoted(job.path.with_name(path.name)) for job in found)
            raise InputError(f"{path} has been run into several folders. Name one: {places}.")
        if found:
            return found[0]
    raise InputError(
        f"No Download tool of {path} has been run. After --output-dir FOLDER, name FOLDER/{path.name}."
    )


def _with_downloads(job: FoundJob) -> FoundJob:
    """Where an Alteryx workflow or macro has several Download tools, each has a checkpoint of its own."""
    steps = []
    for step in job.steps:
        found = checkpoints_of_downloads(step.checkpoint) if step.checkpoint else []
        steps += [step] if step.has_run or not found else []
        steps += [FoundStep(_name(each).rpartition(".")[2], each, quoted(each)) for each in found]
    return replace(job, steps=steps)


def _checkpoint_of(output: Path, table: str | None) -> Path:
    if output.name.endswith(".errors.csv"):
        output = output.with_suffix("")
    checkpoint = local(JobFiles.of(Job.of({"output": output, "table": table}, MacroSettings)).checkpoint)
    if table or checkpoint.exists():
        return checkpoint
    of_tables = checkpoints_in(output.parent, f"{output.stem}.") if output.is_file() else []
    if len(of_tables) > 1:
        tables = ", ".join(_name(each).removeprefix(f"{output.stem}.") for each in of_tables)
        raise InputError(f"Several jobs write to {output}. Name one with --table: {tables}.")
    return of_tables[0] if of_tables else checkpoint


def _in_folder(folder: Path, params: Mapping[str, Any] | None) -> FoundJob:
    found, job_file = checkpoints_in(folder), folder / "job.toml"
    if job_file.is_file():
        try:
            job = _of_job_file(job_file, {"params": params or None})
        except InputError:
            if not found:
                raise
        else:
            own = {local(step.checkpoint).resolve() for step in job.steps if step.checkpoint and step.has_run}
            others = [each for each in found if each.resolve() not in own]
            if not others:
                return job
            found = [job_file, *others] if own else others
    if len(found) == 1:
        return _of_checkpoint(found[0])
    if len(stems := {_name(each).partition(".download-")[0] for each in found}) == 1:
        return _with_downloads(_of_checkpoint(folder / f"{stems.pop()}{CHECKPOINT_ENDING}"))
    where = "this folder" if folder == Path() else folder
    if found:
        raise InputError(f"There are several jobs in {where}. Name one: {', '.join(map(quoted, found))}.")
    raise InputError(f"There is no job in {where}. Name a job file, an output or a checkpoint.")


def _name(checkpoint: Location) -> str:
    return checkpoint.name.removesuffix(CHECKPOINT_ENDING)
