"""The tools that say when, and whether, other tools run. `ordering.py` works the order out."""

import polars as pl

from batchrunner.alteryx.flow import Flow, Table
from batchrunner.alteryx.tool import Configuration, Outputs, Tool
from batchrunner.model.errors import InputError


def has_rows(tables: list[pl.LazyFrame]) -> bool:
    return any(table.head(1).collect().height for table in tables)


def expect_control(tables: list[pl.LazyFrame], rows: bool) -> None:
    """The script holds a Control Container's tools only if rows reached it when it was converted."""
    if has_rows(tables) != rows:
        change = "no longer reach" if rows else "now reach"
        raise InputError(f"Rows {change} a Control Container. Convert the workflow again, or run it.")


def container_log(tool_id: int, ran: bool = True) -> pl.LazyFrame:
    messages = ["Control Container Activated.", "Control Container Completed."] if ran else []
    schema = pl.Schema({"ToolID": pl.Int32, "MessageType": pl.String, "Message": pl.String})
    return pl.LazyFrame([(tool_id, "Info", message) for message in messages], schema, orient="row")


class BlockUntilDone(Tool):
    """All that hangs on one output has finished, and is on disk, before the next output starts."""

    name, plugins = "Block Until Done", ("BlockUntilDone",)
    outputs = ("Output", "Output2", "Output3")
    order = "passes"

    def plan(self, flow: Flow, table: Table) -> Outputs:
        held = flow.hold(table)
        return dict.fromkeys(self.outputs, lambda: held)


class ControlContainer(Tool):
    """Its tools start when its Control stream has ended, if that had a row. Log follows their files."""

    name, plugins, options = "Control Container", ("ControlContainer",), ".*"
    inputs, optional, many, outputs = ("Control",), ("Control",), True, ("Log",)

    def read(self, settings: Configuration) -> None:
        nodes, edges = self.graph.document.nodes, self.graph.document.edges
        self.members = {int(each.attrib["ToolID"]) for each in self.node.element.iterfind("ChildNodes//Node")}
        self.controls = [
            (edge.origin, edge.output)
            for edge in edges
            if (edge.destination, edge.input) == (self.node.id, "Control")
            and edge.origin in nodes
            and not nodes[edge.origin].disabled
        ]
        self.needs_rows = bool(self.controls)
        self.keeps_iterations_apart = not any(self.node.id in (e.origin, e.destination) for e in edges)
        self.is_open: bool | None = None

    def opens(self, flow: Flow, tables: dict[tuple[int, str], Table]) -> bool:
        if self.controls and self.is_open is None:
            arrived = {key: flow.hold(tables[key]) for key in self.controls if key in tables}
            tables |= arrived
            unseen = flow.dry_run and self.graph.run.unseen and bool(arrived)
            self.is_open = unseen or has_rows([table.frame for table in arrived.values()])
            if self.graph.run.converting:
                flow.defer(expect_control, list(arrived.values()), self.is_open, phase="before")
                flow.flush(execute=False, only="before")
        return self.is_open is not False

    def plan(self, flow: Flow, *tables: Table) -> Outputs:
        ran = self.is_open is not False and not self.settings.flag("Disabled")
        return {"Log": lambda: flow.call(container_log, self.node.id, ran)}


class Detour(Tool):
    """Sends the rows left or right. The tools on the other side do not run."""

    name, plugins, options = "Detour", ("Detour",), "DetourRight"
    outputs = ("Left", "Right")
    row_by_row, order = True, "passes"

    def read(self, settings: Configuration) -> None:
        self.unused = ("Left",) if settings.flag("DetourRight") else ("Right",)

    def plan(self, flow: Flow, table: Table) -> Outputs:
        return dict.fromkeys(self.outputs, lambda: table)


class DetourEnd(Tool):
    """Passes on the side that the Detour took."""

    name, plugins = "Detour End", ("DetourEnd",)
    inputs = optional = ("Left", "Right")
    row_by_row, order = True, "passes"

    def plan(self, flow: Flow, left: Table | None, right: Table | None) -> Table:
        if (table := left or right) is None or (left and right):
            raise InputError("rows must reach exactly one of its sides. Connect both from one Detour.")
        return table
