"""Where a job keeps things."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.job import Job
from batchrunner.model.paths import CHECKPOINT_ENDING
from batchrunner.model.urls import Place, Url, as_url, place_of
from checkpoints import CheckpointError, DiskError, Location


@dataclass(frozen=True)
class JobFiles:
    checkpoint: Location
    error_log: Place

    @classmethod
    def of(cls, job: Job) -> "JobFiles":
        """Beside the output. For a server they are beside the job file, and named for that very place."""
        output = place_of(job.sink.output) if job.sink.output else None
        named = place_of(job.run.checkpoint) if job.run.checkpoint else None
        if isinstance(output, Path) or (output and output.is_object):
            stem = output.stem if job.sink.table in (None, output.stem) else f"{output.stem}.{job.sink.table}"
            name = _checkpoint_name(stem)
            usual = output.parent / name if isinstance(output, Path) else output.with_name(name)
        elif named:
            usual = named
        elif output:
            stem = job.sink.table or output.name.partition(".")[0]
            usual = job.sink.folder / _checkpoint_name(f"{stem}.{output.digest}")
        else:
            raise InputError("Say where the result goes, as in --output result.parquet.")
        # With a checkpoint in a store, the error log too must outlast the machine.
        home = named if isinstance(named, Url) and isinstance(usual, Path) else usual
        return cls(located(named or usual), _error_log_beside(home))

    @classmethod
    def around(cls, checkpoint: Location | Url) -> "JobFiles":
        place = checkpoint if isinstance(checkpoint, Path | Url) else place_of(str(checkpoint))
        return cls(located(place), _error_log_beside(place))

    def facts(self, job: Job) -> dict[str, object]:
        """What the checkpoint keeps of its job's other files, for the commands that start from it."""
        return {
            "error_log": self.relative(self.error_log),
            "inputs": [*map(self.relative, places_read_by(job))],
        }

    def relative(self, place: Place) -> str:
        if isinstance(place, Path) and isinstance(self.checkpoint, Path):
            with suppress(ValueError):  # on another drive
                return os.path.relpath(place, self.checkpoint.parent)
        return str(place.resolve() if isinstance(place, Path) else place)


def checkpoints_in(folder: Path, prefix: str = "") -> list[Path]:
    return sorted(folder.glob(f"{glob.escape(prefix)}*{CHECKPOINT_ENDING}"))


def checkpoints_of_downloads(checkpoint: Location | Url) -> list[Path]:
    """Where a workflow has several Download tools, each has one beside the job's. A store is not searched."""
    stem = checkpoint.name.removesuffix(CHECKPOINT_ENDING)
    return checkpoints_in(checkpoint.parent, f"{stem}.download-") if isinstance(checkpoint, Path) else []


def recalled(checkpoint: Location, name: str) -> Place:
    """A place that `JobFiles.facts` has named."""
    return as_url(name) or (checkpoint.parent / name if isinstance(checkpoint, Path) else Path(name))


def _checkpoint_name(stem: str) -> str:
    return re.sub(r'[\\/:*?"<>|]', "_", stem) + CHECKPOINT_ENDING


def _error_log_beside(checkpoint: Place) -> Place:
    return checkpoint.with_name(f"{checkpoint.name.removesuffix(CHECKPOINT_ENDING)}.errors.csv")


def located(checkpoint: Place) -> Location:
    if isinstance(checkpoint, Path):
        return checkpoint
    from batchrunner.tables.scratch import Scratch
    from batchrunner.tables.store import StoredObject
    from checkpoints.replica import Replica

    return Replica(StoredObject.at(checkpoint), Scratch)


def places_read_by(job: Job) -> list[Place]:
    return [*inputs_of(job), *filter(None, [as_url(job.source.keys)])]


def inputs_of(job: Job) -> list[Path]:
    named = [job.file, job.source.keys, getattr(job.macro, "ca_file", None), job.code]
    named += getattr(job.macro, "client_cert", ())
    named += re.findall(r"^@(.+)", getattr(job.macro, "body", None) or "") if job.code is None else ()
    named.append(getattr(job.macro, "schema", None))
    paths = [Path(each) for each in named if isinstance(each, str | PathLike) and not as_url(each)]
    for literal in re.findall(r"""['"]([^'"]+\.\w+)['"]""", job.source.keys_sql or ""):
        path = job.sink.folder / literal
        if path.suffix not in (".db", ".duckdb", ".sqlite"):  # of which an output replaces just one table
            paths += path.parent.glob(path.name) if "*" in path.name else [path]
    return paths


def refuse_overlap(written: Sequence[Place | Location], read: Sequence[Place | Location]) -> None:
    for place, path in enumerate(written):
        if any(_same_file(path, other) for other in [*read, *written[:place]]):
            raise InputError(f"{path} would be written over, but the job needs it. Choose another --output.")


def _same_file(one: Place | Location, other: Place | Location) -> bool:
    if not (isinstance(one, Path) and isinstance(other, Path)):
        return str(one).removesuffix("/") == str(other).removesuffix("/")
    try:
        return one.samefile(other)
    except OSError:
        return one.resolve() == other.resolve()


@contextmanager
def checkpoint_errors() -> Iterator[None]:
    """The checkpoint's errors as ours."""
    try:
        yield
    except DiskError as error:
        raise Stopped(str(error)) from error
    except CheckpointError as error:
        raise InputError(str(error)) from error
