"""A workflow as a list of steps, each a call of a small function on lazy tables.

Tools never touch data: they ask the flow for a call. The flow makes it at once, which costs little and
tells the next tool its fields, and records it. Running is flushing the writes; converting is printing
the record. Neither knows any tool.
"""

import copy
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from operator import getitem
from pathlib import Path
from typing import Any, Literal

import polars as pl

from batchrunner.alteryx.fields import HIDDEN, FieldType, field_type, visible_names
from batchrunner.alteryx.paths import has_wildcard, name_matches
from batchrunner.model.errors import BatchrunnerError, InputError, did_you_mean

MAX_LAZY_STEPS = 20  # the time that Polars takes to plan grows faster than the plan

Phase = Literal["before", "write", "after"]
DATA_ERRORS = (BatchrunnerError, pl.exceptions.PolarsError, OSError)


class Unforeseeable(InputError):
    """A dry run has come to fields that depend on replies, which it does not have."""


@dataclass(eq=False)
class Table:
    """What flows along one connection."""

    frame: pl.LazyFrame
    label: str  # its variable's name in a script
    text_types: Mapping[str, FieldType] = field(default_factory=dict)  # what a Polars type cannot say
    open: bool = False  # other data could give it other fields
    depth: int = 0  # the lazy steps behind it

    @cached_property
    def types(self) -> dict[str, FieldType]:
        return {
            name: dtype == pl.String and self.text_types.get(name) or field_type(dtype)  # noqa: RUF021
            for name, dtype in self.frame.collect_schema().items()
            if not name.startswith(HIDDEN)
        }

    @cached_property
    def spellings(self) -> dict[str, str]:
        return {name.lower(): name for name in self.types}

    def assume(self, types: Mapping[str, FieldType]) -> None:
        """Take a table without rows to have these fields."""
        self.frame, self.text_types = pl.LazyFrame(schema={n: each.dtype for n, each in types.items()}), types
        for cached in ("types", "spellings"):
            vars(self).pop(cached, None)

    def find(self, name: str) -> str | None:
        """Field names ignore case."""
        return self.spellings.get(name.lower())

    def field(self, name: str) -> str:
        if (found := self.find(name)) is None:
            hint = did_you_mean(name, self.types) or f" Its fields are: {', '.join(list(self.types)[:30])}."
            raise InputError(f"its input has no field {name!r}.{hint}")
        return found

    def fields(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(self.field, names)))


@dataclass(frozen=True)
class Variable:
    """An argument that a script works out as it runs: `value` now, `source` there.

    In a formula, one with no source is a hidden column.
    """

    source: str
    value: Any


@dataclass(frozen=True)
class Block:
    """The tool that some steps belong to."""

    title: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Operation:
    block: Block
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Table | None = None

    def tables(self) -> Iterator[Table]:
        return tables_in([self.args, self.kwargs])


@dataclass(eq=False)
class Routine:
    """Steps that a script holds as a function of its own, such as the body of a loop."""

    name: str
    parameters: list[Table | Variable]
    steps: list[Operation]
    results: dict[str, Table]
    value: Callable[..., Any]  # what does the same work now


def tables_in(value: object) -> Iterator[Table]:
    if isinstance(value, Table):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tables_in(item)


def actual(value: Any) -> Any:
    """An argument as the function takes it."""
    match value:
        case Table():
            return value.frame
        case Variable() | Routine():
            return value.value
        case dict():
            return {key: actual(item) for key, item in value.items()}
        case tuple() if hasattr(value, "_fields"):
            return type(value)(*map(actual, value))
        case list():
            return list(map(actual, value))
    return value


def hold(table: pl.LazyFrame) -> pl.LazyFrame:
    """Work a table out once, because several steps read it."""
    return table.collect().lazy()


def expect_fields(table: pl.LazyFrame, names: list[str]) -> pl.LazyFrame:
    """The next step was written for these fields. With others it would give a wrong table."""
    if changed := set(visible_names(table)) ^ set(names):
        raise InputError(f"The fields {sorted(changed)} have come or gone. Convert the workflow again.")
    return table


@dataclass(frozen=True)
class Write:
    step: Operation
    path: Path | None  # where Alteryx would write, before any redirection
    phase: Phase


class Flow:
    def __init__(self, tell: Callable[[str], None], *, dry_run: bool) -> None:
        self.tell = Variable("print", tell)
        self.dry_run = dry_run  # or a conversion: nothing outside may change
        self.without_rows = False  # a dry run in which no field depends on the data
        self.inert = False  # a dry run within a run, only to learn a macro's fields
        self.steps: list[Operation] = []
        self.block = Block("")
        self.label = "table"
        self.writes: list[Write] = []
        self.files_written: dict[Path, Path] = {}  # from Alteryx's path to the actual one
        self.browsed: dict[int, Table] = {}

    def call(
        self,
        function: Callable[..., pl.LazyFrame],
        /,
        *args: Any,
        text_types: Mapping[str, FieldType] | None = None,
        **kwargs: Any,
    ) -> Table:
        """Take one step. Text fields keep the sizes of the first input's, unless `text_types` is given."""
        inputs = list(tables_in([args, kwargs]))
        frame = function(*actual(list(args)), **actual(kwargs))
        if text_types is None:
            text_types = inputs[0].types if inputs else {}
        sized = {name: each for name, each in text_types.items() if each.dtype == pl.String}
        table = Table(frame.clear() if self.without_rows else frame, self.label, sized)
        table.open = any(each.open for each in inputs)
        table.depth = 0 if function is hold else 1 + max((each.depth for each in inputs), default=0)
        self.steps.append(Operation(self.block, function, args, kwargs, table))
        return self.hold(table) if table.depth >= MAX_LAZY_STEPS else table

    def call_many(
        self, function: Callable[..., Mapping[str, pl.LazyFrame]], /, *args: Any, **kwargs: Any
    ) -> dict[str, Table]:
        """Take a step that gives several tables by name."""
        whole = Table(pl.LazyFrame(), f"{self.label}_outputs")
        frames = function(*actual(list(args)), **actual(kwargs))
        self.steps.append(Operation(self.block, function, args, kwargs, whole))
        tables = {name: Table(frame, self.label, open=True, depth=1) for name, frame in frames.items()}
        self.steps += [
            Operation(self.block, getitem, (whole, name), {}, table) for name, table in tables.items()
        ]
        return tables

    def check_early(self, table: Table, check: Callable[..., None], /, *args: Any) -> None:
        """Put a check right after the step that gave a table, now that it is known what the rest assumes."""
        place = next(place for place, step in enumerate(self.steps) if step.result is table)
        self.steps.insert(place + 1, Operation(self.steps[place].block, check, (table, *args), {}))

    def branch(self, *, inert: bool = False) -> "Flow":
        """A flow for one iteration of a macro. It shares only the record of the files written."""
        branch = copy.copy(self)
        branch.steps, branch.writes = [], []
        branch.inert, branch.dry_run = self.inert or inert, self.dry_run or inert
        return branch

    @contextmanager
    def apart(self) -> Iterator[list[Operation]]:
        """Gather the steps of one pass of a macro by themselves. Its writes are done when the pass ends."""
        outer = self.steps, self.writes
        self.steps, self.writes = [], []
        try:
            yield self.steps
            self.flush(execute=not self.dry_run, final=True)
        finally:
            self.steps, self.writes = outer

    def hold(self, table: Table) -> Table:
        if table.depth:
            label, table = table.label, self.call(hold, table)
            table.label = label
        return table

    def pin(self, table: Table) -> Table:
        """Say that the coming steps depend on the table's whole list of fields."""
        if table.open:
            table = self.call(expect_fields, table, list(table.types))
            table.open = False
        return table

    def defer(
        self,
        function: Callable[..., list[Path] | None],
        /,
        *args: Any,
        writes: Path | None = None,
        phase: Phase = "write",
        **kwargs: Any,
    ) -> None:
        """Put a step with effects off until `flush`, so that a mistake further on leaves no file behind."""
        self.writes.append(Write(Operation(self.block, function, args, kwargs), writes, phase))

    def flush(self, *, execute: bool = True, final: bool = False, only: Phase | None = None) -> None:
        """Take the deferred steps. What they write is on disk when this returns."""
        phases = (only,) if only else ("before", "write", "after") if final else ("before", "write")
        due = [each for phase in phases for each in self.writes if each.phase == phase]
        self.writes = [each for each in self.writes if each.phase not in phases]
        for write in due:
            self.steps.append(step := write.step)
            if execute and not self.inert:
                try:
                    paths = step.function(*actual(list(step.args)), **actual(step.kwargs))
                except DATA_ERRORS as error:
                    raise self.blame(error, step.block) from error
                for path in paths or []:
                    self.files_written[write.path.with_name(path.name) if write.path else path] = path

    def written_to(self, pattern: Path) -> list[Path]:
        """Where this run has put what Alteryx would have written to a path, which may hold * or ?."""

        def beside(path: Path | None) -> bool:
            return path is not None and str(path.parent).lower() == str(pattern.parent).lower()

        if any(
            beside(each.path) and each.path and each.path.suffix == pattern.suffix for each in self.writes
        ):
            self.flush()
        found = (
            to for path, to in self.files_written.items() if beside(path) and name_matches(path, pattern)
        )
        return list(
            dict.fromkeys(to.with_name(pattern.name) if has_wildcard(pattern) else to for to in found)
        )

    def blame(self, error: Exception, block: Block) -> BatchrunnerError:
        """Name the tool at fault. Tables are lazy, so it may be far before the one that met the error."""
        if getattr(error, "names_tool", False) and isinstance(error, BatchrunnerError):
            return error
        modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
        for step in self.steps if any(name.startswith("polars.lazyframe") for name in modules) else ():
            try:
                if step.result:
                    step.result.frame.collect()
            except DATA_ERRORS as earlier:
                error, block = earlier, step.block
                break
        cause = str(error).partition("\n\n")[0]
        if "not specified in schema" in cause or "more fields than defined" in cause:
            cause = "a line has more fields than the first. Check the delimiter and the quotes."
        kind = type(error) if isinstance(error, BatchrunnerError) else InputError
        blamed = kind(f"{block.title}: {cause}")
        vars(blamed)["names_tool"] = True
        return blamed
