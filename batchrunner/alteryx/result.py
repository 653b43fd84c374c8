"""What a run of a workflow, or of a macro over keys, hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from batchrunner.job.result import Result
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted, span

_FILES_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class WorkflowResult(Result):
    """The counts are of requests. `steps` has each Download tool's own result."""

    files: Sequence[Path] = field(default=(), repr=False)
    """Every file that was written, in order."""
    browses: Mapping[int, pl.LazyFrame] = field(default_factory=dict, repr=False)

    def browse(self, tool_id: int | None = None) -> pl.DataFrame:
        """The table that reached a Browse tool. The ToolID may be left out if there is only one."""
        if tool_id is None and len(self.browses) == 1:
            (tool_id,) = self.browses
        if tool_id is None or tool_id not in self.browses:
            raise InputError(f"Name one of the Browse tools that ran: {sorted(self.browses)}.")
        return self.browses[tool_id].collect()

    @cached_property
    def frame(self) -> pl.DataFrame:
        """A macro's output, or a workflow's only Browse."""
        return self.browse() if self.table is None else self.table.collect()

    @cached_property
    def errors(self) -> pl.DataFrame:
        """The requests that are failed or in doubt, with their control values."""
        tables = [result.errors for result in self.steps.values() if result.error_log]
        return pl.concat(tables or [pl.DataFrame()], how="diagonal_relaxed")

    def __str__(self) -> str:
        if self.plan is not None:
            return self.plan
        lines = [
            f"{name}: {result}" if len(self.steps) > 1 else str(result) for name, result in self.steps.items()
        ]
        if any(self.input_rows):
            lines.append(f"{self.input_rows}.")
        if len(self.files) > _FILES_SHOWN:
            lines.append(f"Wrote {counted(len(self.files) - _FILES_SHOWN, 'file')}, and then:")
        lines += [f"Wrote {file}" for file in self.files[-_FILES_SHOWN:]]
        if self.rows is not None:
            lines.append(f"{self.output} holds {counted(self.rows, 'row')}.")
        return "\n".join([*lines, *self.notes]) or f"Finished in {span(self.seconds)}; no file was written."
