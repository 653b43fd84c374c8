"""How a step reads the steps above it: as its keys, or as tables in its SQL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from batchrunner.job.export import destination_of
from batchrunner.job.files import inputs_of
from batchrunner.model.errors import InputError
from batchrunner.model.settings import Settings
from batchrunner.tables.sinks.output import Destination
from batchrunner.tables.sql import quoted


@dataclass(frozen=True)
class Step:
    settings: Settings
    above: Sequence["Step"] = ()
    feeder: "Step | None" = None
    """The step whose output is this one's keys."""

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def output(self) -> Destination:
        if (destination := destination_of(self.settings)) is None:
            raise InputError("Say where the result goes, as in --output result.parquet.")
        return destination

    @property
    def writes_one_parquet_file(self) -> bool:
        return self.output.path.suffix.lower() == ".parquet" and not self.output.partition_by

    @property
    def inputs(self) -> list[Path]:
        return inputs_of(self.settings) + inputs_of(
            replace(self.settings, keys=None, keys_sql=self.settings.sql)
        )

    @property
    def tables(self) -> list["Step"]:
        """The steps above that its SQL may name."""
        sql = (self.settings.sql if self.settings.is_query else self.settings.keys_sql) or ""
        return [step for step in self.above if re.search(rf"\b{re.escape(step.name)}\b", sql, re.IGNORECASE)]

    def feeds(self, other: Settings) -> bool:
        if not isinstance(other.keys, str | PathLike):
            return False
        return other.keys == self.name or Path(other.keys).resolve() == self.output.path.resolve()


def linked(all_settings: Sequence[Settings]) -> list[Step]:
    """The steps, with keys that are an earlier step's output in a form that can be read."""
    steps: list[Step] = []
    for place, settings in enumerate(all_settings):
        feeders = [step for step in steps if step.feeds(settings)]
        if len(feeders) > 1:
            raise InputError(
                f"Several steps write to {settings.keys}. Give step {settings.name} one's name as its keys."
            )
        if feeders:
            steps.append(Step(_fed(settings, feeders[0]), tuple(steps), feeders[0]))
        elif later := [other.name for other in all_settings[place:] if Step(other).feeds(settings)]:
            raise InputError(
                f"The keys of step {settings.name} are the output of {later[0]}, which does not come before "
                "it. Reorder the steps, or choose another output."
            )
        else:
            steps.append(Step(settings, tuple(steps)))
    return steps


def _fed(settings: Settings, feeder: Step) -> Settings:
    settings = replace(settings, sheet=None, encoding=None, delimiter=None, header_row=None, quotes=None)
    if feeder.writes_one_parquet_file:
        return replace(settings, keys=feeder.output.path)
    return by_name(settings, feeder)


def by_name(settings: Settings, feeder: Step) -> Settings:
    """The settings of a step whose keys are another's table, rather than its file."""
    return replace(settings, keys=None, keys_sql=f"select * from {quoted(feeder.name)}")
