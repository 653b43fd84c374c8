"""Plan a batch macro, in the quickest way that gives Alteryx's result.

at once      its actions only feed values and its tools work row by row: one pass over all control rows
in a loop    a pass for each control row; the passes' requests overlap
written out  for a script, where actions rewrite the tools: a copy of them for each control row
"""

from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import polars as pl

from batchrunner.alteryx.bindings import ParameterBindings, variable_name
from batchrunner.alteryx.document import value_of
from batchrunner.alteryx.fields import ITERATION, TEXT, FieldType, field_type
from batchrunner.alteryx.flow import Flow, Routine, Table, Unforeseeable, Variable
from batchrunner.alteryx.iterations import (
    GROUP,
    Frames,
    completed_iterations,
    control_values,
    expect_types,
    expect_values,
    file_names,
    fill_cells,
    for_all_iterations,
    for_each,
    number_iterations,
    rows_of_group,
    rows_of_iterations,
    rows_written_last,
    stack,
    type_of_values,
    with_group,
)
from batchrunner.alteryx.tool import Tool
from batchrunner.alteryx.tools.control import ControlContainer
from batchrunner.alteryx.tools.download import Download
from batchrunner.alteryx.tools.input import InputData
from batchrunner.alteryx.tools.output import OutputData
from batchrunner.model.errors import InputError

if TYPE_CHECKING:
    from batchrunner.alteryx.graph import Graph
    from batchrunner.alteryx.tools.macro import MacroTool

MAX_ROWS_AT_ONCE = 5_000_000  # of an input that every iteration gets whole
MAX_WRITTEN_OUT = 200


def pairs(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in text.splitlines()) if value}


class Batch:
    def __init__(self, macro: "MacroTool", flow: Flow, connected: Mapping[str, Table]) -> None:
        assert macro.batch is not None
        self.macro, self.flow, self.run = macro, flow, macro.graph.run
        self.mode = value_of(macro.batch.find("OutputMode")) or "AllSame"
        control = connected["Control"]
        self.parameters = {
            n: control.field(f) for n, f in pairs(macro.answers.get("ControlParams", "")).items()
        }
        groups = pairs(macro.answers.get("BatchMacroGroupBy", ""))
        self.group_by = control.field(groups["Control"]) if "Control" in groups else ""
        fields = list(dict.fromkeys(filter(None, [*self.parameters.values(), self.group_by])))
        fields = fields or list(control.types)[:1]  # only to count the rows
        self.values = flow.call(control_values, control, fields)
        self.rows = self.values.frame.collect()
        self.inputs = {}
        for name, table in connected.items():
            if name != "Control":
                if self.group_by and name in groups:
                    table = flow.call(with_group, table, table.field(groups[name]))
                self.inputs[name] = flow.hold(macro.mapped(flow, name, table))

        places = {name: fields.index(field) for name, field in self.parameters.items()}
        self.bindings = ParameterBindings.of(macro.document, places, self.rows)
        self.numbers = {
            n: FieldType("Double" if self.rows[:, n].str.contains(".", literal=True).any() else "Int64")
            for n in sorted(self.bindings.numbers)
        }
        self.cell_types: dict[tuple[int, str], FieldType] = {}
        self.typed_fields = {fields[n]: each.name for n, each in self.numbers.items()}
        self.sample: dict[str, str] = next(self.rows.iter_rows(named=True), dict.fromkeys(fields, ""))

    def plan(self) -> dict[str, Table]:
        body = self.body(None) if self.bindings.only_binds else None
        self.macro.hindrance = self.hindrance(body)
        if self.macro.hindrance is None and body:
            results = self.at_once(body)
        elif self.run.converting and not self.bindings.complete:
            return self.written_out()
        else:
            results = self.in_a_loop()
        if self.run.converting and self.typed_fields:
            self.flow.check_early(self.values, expect_types, self.typed_fields)
        return results

    def hindrance(self, body: "Graph | None") -> str | None:
        """Why the macro cannot run once over all control rows."""
        if body is None:
            return (
                "its control parameters change more than Text Input cells, values in formulas and file names"
            )
        for tool in body.sequence:
            if not (tool.row_by_row or tool.keeps_iterations_apart):
                return f"{tool.title.removeprefix(body.prefix)} does not work row by row"
        for name, table in self.inputs.items():
            whole = 0 if GROUP in table.frame.collect_schema() else table.frame.collect().height
            if whole * self.rows.height > MAX_ROWS_AT_ONCE:
                return f"every iteration gets all {whole:,} rows of {name}"
        return None

    def body(self, control: Mapping[str, str] | None, number: int = 0) -> "Graph":
        """The macro's tools for one control row or, with None, for all at once."""
        variables = {}
        for place, (field, value) in enumerate((control or self.sample).items()):
            source = f"control[{field!r}]" if control else ""
            variables[variable_name("text", place)] = Variable(source, value)
            if place in self.numbers:
                kind = int if self.numbers[place].name == "Int64" else float
                variables[variable_name("number", place)] = Variable(
                    source and f"{kind.__name__}({source})", kind(value or 0)
                )
        answers = dict(self.macro.answers)
        if control and self.rows.height and not self.bindings.complete:
            answers |= {name: control[field] for name, field in self.parameters.items()}
        body = self.macro.configured(answers, Decimal(number), self.bindings.document, variables)
        body.check()
        return body

    def filled(self, flow: Flow, tool: Tool, sample: Table, table: Table, control: object) -> Table:
        """A Text Input with the control values in it. Each field has one type in all iterations."""
        if not (
            cells := [cell for cell in self.bindings.cells[tool.node.id] if cell.column < len(sample.types)]
        ):
            return table
        height, types = len(tool.settings.all("Data/r")), {}
        for column in sorted({cell.column for cell in cells}):
            name = list(sample.types)[column]
            if (tool.node.id, name) not in self.cell_types:
                self.cell_types[tool.node.id, name] = self.type_of_column(tool, sample, name, height)
            types[name] = self.cell_types[tool.node.id, name]
        return flow.call(fill_cells, table, height, cells, types, control, text_types=sample.types | types)

    def type_of_column(self, tool: Tool, sample: Table, name: str, height: int) -> FieldType:
        """Text, if the macro was designed for text: an id such as 10000 then stays what it was."""
        column = list(sample.types).index(name)
        saved = [row[column].text for row in tool.settings.all("Data/r") if len(row) > column]
        if sample.types[name].dtype == pl.String and any(saved):
            return TEXT
        cells = [cell for cell in self.bindings.cells[tool.node.id] if cell.column == column]
        every = for_all_iterations(
            pl.LazyFrame({name: saved}, {name: pl.String}), number_iterations(self.values.frame)
        )
        texts = fill_cells(every, height, [cell._replace(column=0) for cell in cells], {name: TEXT})
        values = (
            texts.select(name).collect().to_series()
            if self.rows.height
            else pl.Series(saved, dtype=pl.String)
        )
        found = type_of_values(values.fill_null(""))
        if found.dtype != pl.String:
            whole = (cell.parts[0] for cell in cells if len(cell.parts) == 1)
            self.typed_fields |= {self.rows.columns[n]: found.name for n in whole if isinstance(n, int)}
        return found

    def at_once(self, body: "Graph") -> dict[str, Table]:
        flow, block = self.flow, self.flow.block
        numbered = flow.call(number_iterations, self.values, self.numbers, self.group_by)
        iterations = flow.hold(numbered)
        outputs: list[tuple[OutputData, Table]] = []
        downloads: list[list[Table]] = []

        def source(tool: Tool, flow: Flow, *nothing: None) -> Table:
            sample = tool.plan(flow, *nothing)
            assert isinstance(sample, Table)
            return self.filled(flow, tool, sample, flow.call(for_all_iterations, sample, iterations), None)

        def download(tool: Download, flow: Flow, table: Table) -> Table:
            downloads.append([table := flow.hold(table), answered := tool.plan(flow, table, self.values)])
            return answered

        def output(tool: OutputData, flow: Flow, table: Table) -> None:
            outputs.append((tool, table))  # which iterations are whole is known only at the end

        for tool in body.sequence:
            if isinstance(tool, ControlContainer):
                continue
            if not body.feeding[tool.node.id]:
                body.stand_ins[tool] = partial(source, tool)
            elif isinstance(tool, Download):
                body.stand_ins[tool] = partial(download, tool)
            elif isinstance(tool, OutputData):
                body.stand_ins[tool] = partial(output, tool)
        results, label = body.plan(flow, self.inputs), flow.label
        flow.label = "completed"
        completed = flow.call(completed_iterations, iterations, downloads)
        flow.label = label
        for tool, table in outputs if flow.dry_run or completed.frame.collect().height else ():
            flow.block = tool.block
            if parts := self.bindings.file_names.get(tool.node.id):
                names = flow.call(file_names, iterations, completed, parts)
                tool.plan(flow, flow.call(rows_of_iterations, table, completed, numbered=True), names, parts)
                self.run.output_names.add(Path(f"*{PureWindowsPath(tool.saved).suffix}"))
            else:
                field = table.field(tool.settings.text("MultiFileField")) if tool.naming else ""
                tool.plan(flow, flow.call(rows_written_last, table, completed, field))
        flow.block = block
        return {
            name: flow.call(rows_of_iterations, table, completed, self.macro.numbered)
            for name, table in results.items()
        }

    def one_pass(
        self, flow: Flow, number: int, control: Mapping[str, str], tables: Mapping[str, Table], shown: object
    ) -> dict[str, Table]:
        def text_input(tool: Tool, flow: Flow) -> Table:
            sample = tool.plan(flow)
            assert isinstance(sample, Table)
            return self.filled(flow, tool, sample, sample, shown)

        body = self.body(control, number)
        for tool in body.sequence:
            if tool.node.id in self.bindings.cells:
                body.stand_ins[tool] = partial(text_input, tool)
        return body.plan(flow, tables)

    def in_a_loop(self) -> dict[str, Table]:
        kinds = {type(tool) for tool in self.macro.body.walk()}
        writes, reads = OutputData in kinds, any(issubclass(kind, InputData) for kind in kinds)
        routine = Routine("macro_iteration", [], [], {}, lambda: None)
        options: dict[str, Any] = {"group_by": self.group_by, "numbered": self.macro.numbered}
        if Download in kinds:
            way = "one_by_one" if writes and reads else "overlapping"  # one may read what another wrote
            options["schedule"] = Variable(f"DOWNLOADS.{way}", getattr(self.run.downloads, way))

        def iteration(
            number: int, control: Mapping[str, str], *frames: pl.LazyFrame, inert: bool = False
        ) -> Frames:
            flow, values = self.flow.branch(inert=inert), Variable("control", control)
            tables = {
                name: Table(frame, f"input_{n}", given.text_types, open=True)
                for n, ((name, given), frame) in enumerate(zip(self.inputs.items(), frames, strict=True), 1)
            }
            results = self.one_pass(flow, number, control, tables, values)
            if writes and "schedule" in options:
                from batchrunner.alteryx.downloads.session import wait_for_earlier_iterations

                flow.defer(wait_for_earlier_iterations, phase="before")
            flow.flush(execute=not flow.dry_run, final=True)
            if inert:  # a script repeats this pass
                routine.parameters = [Variable("iteration", number), values, *tables.values()]
                routine.steps, routine.results = flow.steps, results
            return {name: table.frame for name, table in results.items()}

        def sample_fields() -> dict[str, dict[str, FieldType]]:
            frames = [
                rows_of_group(table.frame, self.sample[self.group_by])
                if GROUP in table.frame.collect_schema()
                else table.frame
                for table in self.inputs.values()
            ]
            return {
                name: {field: field_type(dtype) for field, dtype in frame.collect_schema().items()}
                for name, frame in iteration(0, self.sample, *frames, inert=True).items()
            }

        routine.value = iteration
        options["fields"] = sample_fields() if self.flow.dry_run else None
        results = self.flow.call_many(for_each, routine, self.values, dict(self.inputs), self.mode, **options)
        return results or self.without_rows(sample_fields)

    def without_rows(
        self, fields_of: Callable[[], Mapping[str, Mapping[str, FieldType]]]
    ) -> dict[str, Table]:
        """No iteration has given anything, and still the tools that follow need fields."""
        try:
            outputs = fields_of()
        except Unforeseeable:
            return {}
        schema = {ITERATION: pl.UInt32()} if self.macro.numbered else {}
        return {
            name: Table(pl.LazyFrame(schema=schema | {n: t.dtype for n, t in types.items()}), self.flow.label)
            for name, types in outputs.items()
        }

    def written_out(self) -> dict[str, Table]:
        flow, calls = self.flow, any(isinstance(tool, Download) for tool in self.macro.body.walk())
        if calls or not 0 < self.rows.height <= MAX_WRITTEN_OUT:
            raise InputError(
                f"{self.macro.hindrance}, so a script needs a copy of its tools for each control row. "
                f"That is done for 1 to {MAX_WRITTEN_OUT} rows, and with no Download. Feed the values in "
                "through a Text Input, or use batchrunner run."
            )
        flow.defer(expect_values, self.values, self.rows.rows(), phase="before")
        flow.flush()
        passes = []
        for number, control in enumerate(self.rows.iter_rows(named=True)):
            tables = {
                name: flow.call(rows_of_group, table, control[self.group_by])
                if GROUP in table.frame.collect_schema()
                else table
                for name, table in self.inputs.items()
            }
            passes.append(self.one_pass(flow, number, control, tables, control))
        return flow.call_many(stack, passes, self.mode)
