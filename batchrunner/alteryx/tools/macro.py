"""Macros that users wrote: standard, iterative and batch."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import polars as pl

from batchrunner.alteryx.batch import Batch, pairs
from batchrunner.alteryx.document import Document
from batchrunner.alteryx.flow import Flow, Routine, Table, Variable
from batchrunner.alteryx.interface import RUNTIME, answered, constants_of, number, unsupported_actions
from batchrunner.alteryx.iterations import Frames, stack
from batchrunner.alteryx.paths import find
from batchrunner.alteryx.tool import Configuration, Outputs, Tool
from batchrunner.alteryx.tools.select import select_fields
from batchrunner.alteryx.tools.text_input import plan_rows
from batchrunner.model.errors import InputError

if TYPE_CHECKING:
    from batchrunner.alteryx.graph import Graph


def iterate(
    body: Callable[..., Frames],
    inputs: Frames,
    loop_input: str,
    loop_output: str,
    limit: int,
    mode: str,
    fail_at_limit: bool,
) -> Frames:
    """Run a macro, feeding one of its outputs back, until that is empty."""
    passes = []
    for iteration in range(limit):
        results = body(iteration, *inputs.values())
        frames = dict(zip(results, pl.collect_all(results.values()), strict=True))
        left_over = frames.pop(loop_output, pl.DataFrame())
        passes.append({name: frame.lazy() for name, frame in frames.items()})
        if left_over.is_empty():
            break
        if loop_input in inputs:
            inputs = inputs | {loop_input: left_over.lazy()}
    if fail_at_limit and not left_over.is_empty():
        raise InputError(f"the macro has not finished after {limit:,} iterations. Raise its limit.")
    return stack(passes, mode) | {loop_output: left_over.lazy()}


class MacroInput(Tool):
    """What the caller gives, or else its own sample rows."""

    name, plugins, options = "Macro Input", ("MacroInput",), ".*"
    inputs, keeps_iterations_apart = (), True

    def plan(self, flow: Flow) -> Table:
        if table := self.graph.given.get(self.settings.text("Name")):
            return table
        if self.settings.flag("UseFileInput"):
            raise InputError("nothing is connected to it, and its sample is a file. Connect its input.")
        sample = plan_rows(self.settings, flow, "TextInput/Configuration")
        # An optional input that is not connected has its fields, and no rows.
        return flow.call(no_rows, sample) if self.graph.caller else sample


def no_rows(table: pl.LazyFrame) -> pl.LazyFrame:
    return table.clear()


class MacroOutput(Tool):
    """Hands a table to the caller."""

    name, plugins, options = "Macro Output", ("MacroOutput",), ".*"
    outputs, keeps_iterations_apart = (), True

    def readers(self) -> list[Tool]:
        if (caller := self.graph.caller) is None:
            return []
        edges = caller.graph.fed_by[caller.node.id]
        return [caller.graph.tools[e.destination] for e in edges if e.output == self.settings.text("Name")]

    def plan(self, flow: Flow, table: Table) -> None:
        self.graph.results[self.settings.text("Name")] = table


class MacroTool(Tool):
    """Standard, iterative and batch macros, nested, with their questions, actions and field maps."""

    name, plugins, options = "Macro", (), ".*"
    numbered = False  # a batch macro's rows keep the number of their control row
    hindrance: str | None = None  # why it was not run over all control rows at once

    def read(self, settings: Configuration) -> None:
        self.inputs = self.outputs = ()
        self.document = Document.load(self.find_file())
        self.iterative = self.document.root.find(f"{RUNTIME}/IterativeMacro")
        self.batch = self.document.root.find(f"{RUNTIME}/BatchMacro")
        self.answers = {
            item.get("name", ""): settings.graph.fill(item.text or "") for item in settings.all("Value")
        }
        nodes = [
            settings.within(node.configuration)
            for node in self.document.nodes.values()
            if node.plugin == "MacroInput"
        ]
        self.inputs = (
            *(each.text("Name") for each in nodes),
            *(["Control"] if self.batch is not None else []),
        )
        self.optional = [each.text("Name") for each in nodes if each.flag("Optional")]
        self.outputs = tuple(
            node.configuration.findtext("Name", "")
            for node in self.document.nodes.values()
            if node.plugin == "MacroOutput"
        )
        self.body = self.configured(self.answers)
        self.shaped_by_data = self.body.shaped_by_data or self.batch is not None or self.iterative is not None
        settings.problems += [*unsupported_actions(self.document), *self.body.problems]

    def find_file(self) -> Path:
        """Designer also looks in the user's macro folders, so look anywhere below the workflow's."""
        saved, folder = self.node.macro or "", self.graph.document.path.parent
        try:
            return find(saved, folder, self.graph.run.folder_mappings)
        except InputError as error:
            found = [
                path
                for path in folder.rglob("*.yxmc")
                if path.name.lower() == PureWindowsPath(saved).name.lower()
            ]
            if len(found) == 1:
                return found[0]
            raise InputError(
                f"the macro {self.node.plugin} is not built in, and batchrunner {error}"
            ) from None

    def configured(
        self,
        answers: Mapping[str, str],
        iteration: Decimal | Variable = Decimal(0),
        document: Document | None = None,
        variables: Mapping[str, Variable] | None = None,
    ) -> "Graph":
        constants = constants_of(self.document, self.graph.constants["engine.started"].value)
        constants |= {"Engine.IterationNumber": iteration, **(variables or {})}
        for name, value in () if self.graph.caller else self.graph.run.macro_constants.items():
            constants[name] = number(value, name) if isinstance(constants[name], Decimal) else value
        constants |= {
            name: self.graph.constants[name.lower()]
            for name in ("Engine.WorkflowDirectory", "Engine.WorkflowFileName")
        }
        return self.graph.child(*answered(document or self.document, answers, constants), self)

    def inner_tools(self) -> Iterator[Tool]:
        return self.body.walk() if hasattr(self, "body") else iter(())

    def plan(self, flow: Flow, *tables: Table | None) -> Outputs:
        connected = {name: table for name, table in zip(self.inputs, tables, strict=True) if table}
        if self.batch is not None:
            results = Batch(self, flow, connected).plan()
        else:
            given = {name: self.mapped(flow, name, table) for name, table in connected.items()}
            results = self.body.plan(flow, given) if self.iterative is None else self.plan_loop(flow, given)
        return {name: partial(results.__getitem__, name) for name in results}

    def mapped(self, flow: Flow, name: str, table: Table) -> Table:
        """A field map gives the caller's fields the names that the macro knows them by."""
        mapping = pairs(self.answers.get(f"Input.{name}", ""))
        rename = {table.field(theirs): ours for ours, theirs in mapping.items() if theirs.lower() != "(none)"}
        if all(theirs == ours for theirs, ours in rename.items()):
            return table
        return flow.call(
            select_fields,
            table,
            rename=rename,
            text_types={rename.get(n, n): t for n, t in table.types.items()},
        )

    def plan_loop(self, flow: Flow, given: Mapping[str, Table]) -> dict[str, Table]:
        assert self.iterative is not None
        loop = self.settings.within(self.iterative)
        given = {name: flow.hold(table) for name, table in given.items()}
        names = list(given)
        routine = Routine("macro_pass", [], [], {}, lambda: None)

        def one_pass(iteration: int, *frames: pl.LazyFrame) -> Frames:
            counter = Variable("iteration", iteration)
            tables = {
                name: Table(frame, f"input_{n}", open=True)
                for n, (name, frame) in enumerate(zip(names, frames, strict=True), 1)
            }
            with flow.apart() as steps:
                results = self.configured(self.answers, counter).plan(flow, tables)
            if iteration == 0:  # a script repeats the first pass
                routine.parameters, routine.steps, routine.results = (
                    [counter, *tables.values()],
                    steps,
                    results,
                )
            return {name: table.frame for name, table in results.items()}

        routine.value = one_pass
        arguments = loop.text("Input"), loop.text("Output"), loop.integer("IterationLimit", 100, least=1)
        fail = loop.text("LimitBehavior", "Error") == "Error"
        return flow.call_many(
            iterate, routine, dict(given), *arguments, loop.text("OutputMode", "AllSame"), fail_at_limit=fail
        )
