"""The readers that carry a plan out: for real, or with nothing outside changed."""

import tempfile
import traceback
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from batchrunner.alteryx.code import Code, External, Scope, Variable, evaluate, walk
from batchrunner.alteryx.plan import DOWNLOADS, FILES, RUN, STARTED, TELL, Block, Statement
from batchrunner.alteryx.planning.builder import DATA_ERRORS
from batchrunner.alteryx.rules.files import Files
from batchrunner.model.errors import BatchrunnerError, InputError, close_it


@dataclass(frozen=True)
class Machine:
    """What a plan acts on."""

    files: Files
    started: datetime
    tell: Callable[[str], None]
    open_downloads: Callable[[bool], Any]  # told whether the run is dry; the engine is imported only then


class _Bindings(dict[Code, Any]):
    def __init__(self, machine: Machine, *, is_dry: bool) -> None:
        super().__init__({FILES: machine.files, STARTED: machine.started, TELL: machine.tell})
        self[RUN] = lambda macro, **settings: macro.run(**settings)
        self._open_downloads = partial(machine.open_downloads, is_dry)

    def __missing__(self, variable: Code) -> Any:
        if variable is not DOWNLOADS:
            raise KeyError(variable)
        return self.setdefault(variable, self._open_downloads())


class Runner:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.scope: Scope = _Bindings(machine, is_dry=False)
        self.statements: list[Statement] = []

    def take(self, statement: Statement, writes: Any = None) -> Any:
        value = None
        if statement.unless is None or not evaluate(statement.unless, self.scope):
            value = evaluate(statement.code, self.scope)
        if statement.result is not None:
            self.scope[statement.result] = value
        elif isinstance(value, list):
            self.scope[FILES].note(value, writes if isinstance(writes, Path) else None)
        self.statements.append(statement)
        return value

    def finish(self, statement: Statement, writes: Any = None) -> None:
        self.take(statement, writes)

    def knows_rows(self, code: Any) -> bool:
        return True

    def inner(self, bindings: Scope, unknown: Collection[Variable] = ()) -> Self:
        inner = copy(self)
        inner.scope, inner.statements = ChainMap(bindings, self.scope), []
        return inner

    @contextmanager
    def dry(self, keeps_rows: bool = True) -> Iterator["DryRunner"]:
        with tempfile.TemporaryDirectory() as scratch:
            yield DryRunner(self, Path(scratch), keeps_rows)

    def blame(self, error: Exception, block: Block) -> BatchrunnerError:
        """Name the tool at fault. Tables are lazy, so it may be far before the one that met the error."""
        if getattr(error, "names_tool", False) and isinstance(error, BatchrunnerError):
            return error
        modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
        for statement in (
            self.statements if any(name.startswith("polars.lazyframe") for name in modules) else ()
        ):
            try:
                if statement.result is not None and isinstance(
                    frame := self.scope[statement.result], pl.LazyFrame
                ):
                    frame.collect()
            except DATA_ERRORS as earlier:
                error, block = earlier, statement.block
                break
        cause = str(error).partition("\n\n")[0]
        if "not specified in schema" in cause or "more fields than defined" in cause:
            cause = "a line has more fields than the first. Check the delimiter and the quotes."
        elif isinstance(error, RecursionError):
            cause = "its formula is too long. Split it over several fields."
        elif remedy := close_it(error):
            cause = f"{cause}.{remedy}"
        kind = type(error) if isinstance(error, BatchrunnerError) else InputError
        blamed = kind(f"{block}: {cause}")
        vars(blamed)["names_tool"] = True
        return blamed


class DryRunner(Runner):
    """Sends nothing, so it lacks the rows after a Download. What a later tool reads back goes to `scratch`.

    Unless it `keeps_rows`, which only some tools' fields depend on, it has none at all.
    """

    def __init__(self, real: Runner, scratch: Path, keeps_rows: bool) -> None:
        files = real.scope[FILES].gathered_in(scratch)
        own = _Bindings(
            Machine(files, real.machine.started, lambda _: None, real.machine.open_downloads), is_dry=True
        )
        self.machine, self.statements = real.machine, []
        self.scope = ChainMap(own, real.scope)
        self._scratch, self._keeps_rows = scratch, keeps_rows
        self._unknown: set[Code] = {RUN}
        self._passes: list[DryRunner] = []

    def take(self, statement: Statement, writes: Any = None) -> Any:
        self._passes = []
        if isinstance(statement.code, External):
            self._unknown.add(FILES)
            return self.finish(statement)
        value, result = super().take(statement, writes), statement.result
        if not self.knows_rows(statement.code) or any(each._unknown - self._unknown for each in self._passes):
            self._unknown.add(FILES if result is None else result)
        if (
            result is not None
            and isinstance(value, pl.LazyFrame)
            and (result in self._unknown or not self._keeps_rows)
        ):
            self.scope[result] = value = value.clear()
        return value

    def finish(self, statement: Statement, writes: Any = None) -> None:
        self.statements.append(statement)

    def knows_rows(self, code: Any) -> bool:
        parts = list(walk(code))
        reads_back = any(isinstance(each, Path) and each.is_relative_to(self._scratch) for each in parts)
        return self._unknown.isdisjoint(
            [*(each for each in parts if isinstance(each, Variable)), *[FILES] * reads_back]
        )

    def inner(self, bindings: Scope, unknown: Collection[Variable] = ()) -> Self:
        self._passes.append(inner := super().inner(bindings))
        inner._unknown = {*self._unknown, *unknown}
        return inner

    @contextmanager
    def dry(self, keeps_rows: bool = True) -> Iterator["DryRunner"]:
        yield self
