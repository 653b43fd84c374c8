"""What a workflow does, as data: statements that give tables or write files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from batchrunner.alteryx.code import Alias, Code, Global, Variable, call, walk
from batchrunner.alteryx.rules import fields
from batchrunner.alteryx.rules.fields import FieldType, expect_fields
from batchrunner.model.errors import InputError, did_you_mean

UNKNOWN = "*Unknown"

# What the reader of a plan provides.
FILES, DOWNLOADS, STARTED = Variable("files"), Variable("downloads"), Variable("started")
TELL, RUN = Variable("print"), Variable("batchrunner.run")

CONTROL_COLUMNS = Global("CONTROL", fields.CONTROL, fields.__name__)

Fields = Mapping[str, FieldType]


@dataclass(frozen=True, eq=False)
class Table(Alias):
    """Code that gives a LazyFrame, and its fields.

    Of a table that a tool returns, only the sizes of text are taken on trust, as Polars has none. There,
    UNKNOWN stands for the fields that `types` does not name.
    """

    types: Fields
    open: bool = False  # other data could give it other fields
    has_control: bool = False  # its rows are of all iterations of a batch macro, and have hidden columns
    by_position: bool = False  # the data names its fields, and `types` has their sizes in order
    descriptions: Code | None = None  # gives a dict by field name, once a tool has set some

    def __bool__(self) -> bool:  # type: ignore[override]
        return True

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {name.lower(): name for name in self.types}

    def find(self, name: str) -> str | None:
        """Field names ignore case."""
        return self._spellings.get(name.lower())

    def field(self, name: str) -> str:
        if (found := self.find(name)) is None:
            hint = did_you_mean(name, self.types) or f" Its fields are: {', '.join(list(self.types)[:30])}."
            raise InputError(f"its input has no field {name!r}.{hint}")
        return found

    def fields(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(self.field, names)))

    @property
    def hidden(self) -> list[Code]:
        """What a row-by-row tool must add to a `select`."""
        return [CONTROL_COLUMNS] * self.has_control

    def pinned(self, types_vary: bool = False) -> "Table":
        """For code that depends on the whole list of fields. A script stops if that changes."""
        if not (self.open or types_vary):
            return self
        return Table(call(expect_fields, self, list(self.types)), self.types, has_control=self.has_control)


def tables_in(code: Any) -> list[Table]:
    return [each for each in walk(code, Table) if isinstance(each, Table)]


def typed(code: Code, types: Fields, *, open: bool | None = None, by_position: bool = False) -> Table:
    """A table made from others, with its fields. It is open if one of them is, unless `open` is given."""
    inputs = tables_in(code)
    is_open = any(each.open for each in inputs) if open is None else open
    return Table(code, types, is_open, any(each.has_control for each in inputs), by_position)


@dataclass(frozen=True)
class Deferred:
    """It is put off until the run ends, so that a mistake further on leaves no file behind."""

    code: Code
    phase: Literal["before", "write", "after"] = "write"
    writes: Any = None  # code for its path, if there is one. A write gives the list of its files
    replaces: Any = None  # code for the pattern of old files that it would replace
    unless: Code | None = None
    branches = ("code", "writes", "replaces", "unless")


@dataclass(frozen=True)
class Steps:
    """All that one tool does."""

    outputs: Mapping[str, Code] = field(default_factory=dict)
    effects: Sequence[Deferred] = ()
    branches = ("outputs", "effects")


@dataclass(frozen=True)
class Block:
    """The tool that some statements belong to."""

    title: str
    annotation: str = ""
    caller: "Block | None" = None  # the macro that it is in
    macro: str = ""  # its own file's name, if it is one

    def __str__(self) -> str:
        return f"{self.caller} > {self.title}" if self.caller else self.title


@dataclass(frozen=True, eq=False)
class Statement:
    block: Block
    code: Any
    result: Variable | None = None
    unless: Code | None = None
    branches = ("code", "unless")


@dataclass(frozen=True, eq=False)
class Routine(Code):
    """One pass of a macro, as a function."""

    block: Block
    parameters: tuple[Variable, ...]
    statements: Sequence[Statement]
    outputs: Any
    branches = ("statements", "outputs")
