"""Write what is done so far."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from batchrunner.job.export import Shape, export
from batchrunner.job.files import inputs_of, refuse_overlap
from batchrunner.macros.documents import split_pages
from batchrunner.macros.replies import ReplyRules
from batchrunner.model.errors import InputError
from batchrunner.model.layers import override
from batchrunner.model.outcomes import Failure
from batchrunner.model.secrets import Secrets
from batchrunner.model.settings import Settings
from batchrunner.model.units import counted
from batchrunner.report.locate import Job, Step, error_log_of
from batchrunner.tables.output import Destination
from batchrunner.tables.scratch import Scratch
from batchrunner.tables.shape import check_shape
from checkpoints import Checkpoint
from checkpoints.reading import is_checkpoint


def export_to(
    job: Job, step: Step, flags: Mapping[str, Any], destination: Destination
) -> tuple[str, list[str]]:
    """Write the result. Give a phrase for how much that was, and any notes on it."""
    with step.open() as log:
        inputs = [log.path.parent / name for name in log.recall("inputs") or ()]
        inputs += [path for each in job.steps if each.settings for path in inputs_of(each.settings)]
        refuse_overlap([destination.path], [log.path, error_log_of(log), *inputs])
        if is_checkpoint(destination.path):
            raise InputError(f"{destination.path} is another job's checkpoint. Choose another --output.")
        destination.check()
        form = _shape(log, step.settings, flags)
        with log.snapshot():
            counts = log.counts()
            written = export(log, form, destination)
    amount = (
        f"{counted(written.rows or 0, 'row')}, with {counts.done:,} of {counted(sum(counts), 'key')} done"
    )
    return amount, [*written.notes, *written.removed]


@contextmanager
def scratch_csv() -> Iterator[Destination]:
    with Scratch() as folder:
        yield Destination(folder / "result.csv")


def _shape(log: Checkpoint, settings: Settings | None, flags: Mapping[str, Any]) -> Shape:
    """The latest run's shape, under what the job file sets, under the flags."""
    remembered: dict[str, Any] = log.recall("shape") or {}
    form = dict(remembered)
    if settings:
        form |= {name: value for name, value in asdict(Shape.of(settings)).items() if value and value != "."}
        # The file's params are only defaults, and the replies were fetched with the run's.
        form = override(form, {"params": remembered.get("params")})
    if flags.get("sql"):
        form["folder"] = "."
    shape = Shape(**override(form, flags))
    check_shape(shape.select, shape.types)
    if settings and shape.records != remembered.get("records"):
        _check_records(log, settings)
    return shape


def _check_records(log: Checkpoint, settings: Settings) -> None:
    """No run has held the replies to this path, and one without it would pass for empty."""
    rules = ReplyRules(
        Settings(records=settings.records, records_optional=settings.records_optional), Secrets()
    )
    try:
        for _, is_good, pages, body in log.stored_replies():
            for page in split_pages(body, pages) if is_good else ():
                rules.accept(page)
    except Failure as failure:
        raise InputError(f"{failure.message} Correct records in {settings.job}.") from None
