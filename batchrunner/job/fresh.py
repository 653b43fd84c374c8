"""One `fresh` for several checkpoints. Each starts over in its turn, even if that comes in a later run."""

from collections.abc import Iterable
from contextlib import suppress

from batchrunner.job.files import JobFiles, checkpoint_errors
from batchrunner.model.job import JobOf, OfMacro
from checkpoints import Checkpoint, CheckpointError, Location, locked


def note_fresh_start(checkpoints: Iterable[Location]) -> None:
    """Before the first of them starts over. One that cannot be read is for the driver to report."""
    with checkpoint_errors():
        for path in (each for each in checkpoints if each.exists()):
            with locked(path), suppress(CheckpointError), Checkpoint.open(path, create=True) as log:
                log.remember(is_to_start_over=True)
                log.save()


def with_noted_fresh_start(job: JobOf[OfMacro]) -> JobOf[OfMacro]:
    checkpoint = JobFiles.of(job).checkpoint
    with checkpoint_errors():  # a silent store is an error
        if job.run.keep or not checkpoint.exists():
            return job
    with suppress(CheckpointError), Checkpoint.open(checkpoint) as log:
        if log.recall("is_to_start_over"):
            return job.changed(fresh=True)
    return job
