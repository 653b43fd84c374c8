"""A document's tools, checked, put in order, and planned one after another."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from batchrunner.alteryx.catalog import DECORATIONS, tool_for, why_not
from batchrunner.alteryx.document import Document, Edge
from batchrunner.alteryx.flow import DATA_ERRORS, Flow, Table, Unforeseeable
from batchrunner.alteryx.ordering import Ordering
from batchrunner.alteryx.run import WorkflowRun
from batchrunner.alteryx.tool import Tool
from batchrunner.alteryx.tools.control import ControlContainer
from batchrunner.model.errors import InputError

if TYPE_CHECKING:
    from batchrunner.alteryx.tools.macro import MacroTool

MAX_MACRO_DEPTH = 32

Tables = dict[tuple[int, str], Table]


class Graph:
    def __init__(
        self,
        document: Document,
        constants: Mapping[str, Any],
        run: WorkflowRun,
        caller: "MacroTool | None" = None,
    ) -> None:
        self.document = document
        self.constants = {name.lower(): value for name, value in constants.items()}
        self.run = run
        self.caller = caller
        self.depth: int = caller.graph.depth + 1 if caller else 0
        self.prefix: str = f"{caller.title} > " if caller else ""
        self.problems: list[str] = []
        self.skipped: list[str] = []
        self.given: Mapping[str, Table] = {}  # for Macro Input tools, while planning
        self.results: dict[str, Table] = {}  # from Macro Output tools
        self.stand_ins: dict[Tool, Callable[..., Table | None]] = {}  # for some tools' `plan`
        self.unforeseen: list[str] = []  # the tools that a dry run could not check
        if self.depth > MAX_MACRO_DEPTH:
            raise InputError(f"macros call each other more than {MAX_MACRO_DEPTH} deep.")
        if document.has_events:
            self.problems.append(
                f"{self.prefix}Events (commands and emails) are never executed. Switch them off."
            )
        self.tools = self.read_tools()
        self.feeding: dict[int, list[Edge]] = defaultdict(list)
        self.fed_by: dict[int, list[Edge]] = defaultdict(list)
        self.sequence = self.connect()
        self.mark_ordered()

    def child(self, document: Document, constants: Mapping[str, Any], caller: "MacroTool") -> "Graph":
        return Graph(document, constants, self.run, caller)

    def fill(self, text: str) -> str:
        """Put constants in place of %User.name% and its like."""

        def constant(found: re.Match[str]) -> str:
            value = self.constants.get(found[1].lower(), found[0])
            return str(getattr(value, "value", value))

        return re.sub(r"%((?:User|Question|Engine)\.[^%]+)%", constant, text, flags=re.IGNORECASE)

    @property
    def shaped_by_data(self) -> bool:
        return any(tool.shaped_by_data for tool in self.sequence)

    def walk(self) -> Iterator[Tool]:
        """Its tools, and those of its macros."""
        for tool in self.sequence:
            yield tool
            yield from tool.inner_tools()

    def read_tools(self) -> dict[int, Tool]:
        tools = {}
        for number, node in sorted(self.document.nodes.items()):
            if node.disabled or node.plugin in DECORATIONS:
                continue
            if (kind := tool_for(node)) is None:
                self.problems.append(f"{self.prefix}Tool {number} ({node.plugin}): {why_not(node)}")
                continue
            tool = tools[number] = kind(node, self)
            tool.settings.refuse_unknown(tool.options)
            try:
                tool.read(tool.settings)
            except InputError as error:
                tool.settings.problems.append(str(error))
        return tools

    def connect(self) -> list[Tool]:
        """Order the tools as Alteryx runs them: each source in ToolID order, and all that it unblocks."""
        nodes = self.document.nodes
        wired = [
            edge
            for edge in self.document.edges
            if edge.destination in self.tools
            and edge.origin in nodes
            and nodes[edge.origin].plugin not in DECORATIONS
        ]
        waiting = Counter(edge.destination for edge in wired if edge.origin in self.tools)
        onward, arriving = defaultdict(list), defaultdict(list)
        for edge in wired:
            onward[edge.origin].append(edge.destination)
            arriving[edge.destination].append(edge)
        ordering = Ordering(self.tools, wired)
        self.waits_for = dict(ordering.waits_for)
        self.problems += ordering.problems
        for number, earlier in self.waits_for.items():
            waiting[number] += len(earlier)
            for each in earlier:
                onward[each].append(number)
        ready = sorted((number for number in self.tools if not waiting[number]), reverse=True)
        sequence: dict[int, Tool] = {}
        while ready:
            tool = self.tools[number := ready.pop()]
            # What an unsupported tool feeds is still checked, so that the list of problems is whole.
            live = [e for e in arriving[number] if self.gives(e, sequence) or self.is_unsupported(e.origin)]
            needed = {anchor for anchor in tool.inputs if anchor not in tool.optional}
            unfed = arriving[number] and not live and not isinstance(tool, ControlContainer)
            if needed - {edge.input for edge in live} or unfed:
                self.skipped.append(tool.title)
            else:
                sequence[number] = tool
                self.attach(tool, live)
            for destination in sorted(onward[number], reverse=True):
                waiting[destination] -= 1
                if not waiting[destination]:
                    ready.append(destination)
        if stuck := sorted(+waiting):
            self.problems.append(f"{self.prefix}Tools {stuck} are in or after a loop of connections.")
        return list(sequence.values())

    @staticmethod
    def gives(edge: Edge, running: Mapping[int, Tool]) -> bool:
        return edge.origin in running and edge.output not in running[edge.origin].unused

    def is_unsupported(self, number: int) -> bool:
        return number not in self.tools and not self.document.nodes[number].disabled

    def attach(self, tool: Tool, edges: list[Edge]) -> None:
        problems = tool.settings.problems
        for edge in edges:
            origin = self.tools.get(edge.origin)
            if not problems and edge.input not in tool.inputs:
                problems.append(f"it has no input named {edge.input!r}.")
            if origin and not origin.settings.problems and edge.output not in origin.outputs:
                problems.append(f"it reads {edge.output!r}, which tool {edge.origin} does not give.")
            self.feeding[edge.destination].append(edge)
            self.fed_by[edge.origin].append(edge)
        if not tool.many and len({edge.input for edge in edges}) < len(edges):
            problems.append("two connections end at the same input.")
        self.problems += [
            each if each.startswith(tool.title) else f"{tool.title}: {each}" for each in problems
        ]

    def mark_ordered(self) -> None:
        """Sorting by key is most of a Join's work, so find the outputs whose order nothing can see."""
        for tool in reversed(self.sequence):
            for edge in self.fed_by[tool.node.id]:
                reader = self.tools[edge.destination]
                if reader.order == "needs" or (reader.order == "passes" and reader.ordered):
                    tool.ordered.add(edge.output)

    def check(self) -> None:
        if problems := list(dict.fromkeys(self.problems)):
            listed = "".join("\n  " + problem.replace("\n", "\n    ") for problem in problems)
            raise InputError(
                f"{self.document.path.name} cannot be run:{listed}\n"
                "Mend these, or put the tools in a disabled container. See `batchrunner list-tools`."
            )

    def plan(self, flow: Flow, given: Mapping[str, Table] | None = None) -> dict[str, Table]:
        """Plan every tool. `given` feeds the Macro Inputs by name; the Macro Outputs are returned."""
        self.given, self.results = given or {}, {}
        self.run.guard.protect(self.document.path)
        for tool in () if self.caller else self.sequence:
            tool.protect()
        tables: Tables = {}
        outer = flow.block, flow.label
        containers = [tool for tool in self.sequence if isinstance(tool, ControlContainer)]
        for tool in self.sequence:
            flow.block, number = tool.block, tool.node.id
            try:
                if number in self.waits_for:
                    flow.flush()
                opened = {c: c.opens(flow, tables) for c in containers if c is tool or number in c.members}
                if all(opened[c] or c is tool for c in opened) and self.is_fed(tool, tables):
                    self.plan_tool(flow, tool, tables)
                elif not (self.caller or flow.dry_run):
                    flow.tell.value(f"{tool.title} is skipped: no rows reach it, or its Control Container.")
            except Unforeseeable as error:
                if self.caller or self.run.converting:
                    raise flow.blame(error, tool.block) from error
                self.unforeseen.append(tool.title)
            except DATA_ERRORS as error:
                raise flow.blame(error, tool.block) from error
        flow.block, flow.label = outer
        return self.results

    def is_fed(self, tool: Tool, tables: Tables) -> bool:
        """Whether its inputs have come, which they do not from a Control Container that stayed shut."""
        edges = self.feeding[tool.node.id]
        live = {edge.input for edge in edges if (edge.origin, edge.output) in tables}
        enough = all(anchor in live or anchor in tool.optional for anchor in tool.inputs)
        return enough and (bool(live) or not edges or isinstance(tool, ControlContainer))

    def plan_tool(self, flow: Flow, tool: Tool, tables: Tables) -> None:
        number, started = tool.node.id, time.perf_counter()
        flow.label = label = re.sub(r"\W+", "_", f"{tool.name.lower()}_{number}")
        readers = Counter(edge.output for edge in self.fed_by[number])
        verbose = self.run.verbose and not flow.dry_run and not self.caller
        wanted = [anchor for anchor in tool.outputs if readers[anchor] or verbose]
        named = [(edge, edge.name or f"#{n}") for n, edge in enumerate(self.feeding[number], 1)]
        edges = [edge for edge, _ in named if (edge.origin, edge.output) in tables]
        tool.connections = [name for edge, name in named if edge in edges]
        arrived = [tables[edge.origin, edge.output] for edge in edges]
        if flow.dry_run and self.run.unseen:
            self.foresee(tool, edges, arrived)
        if len(wanted) > 1:
            arrived = [flow.hold(table) for table in arrived]
        by_anchor = dict(zip((edge.input for edge in edges), arrived, strict=True))
        planned = self.stand_ins.get(tool, tool.plan)(
            flow, *(arrived if tool.many else map(by_anchor.get, tool.inputs))
        )
        makers: Mapping[str, Callable[[], Table]] = (
            {tool.outputs[0]: lambda: planned} if isinstance(planned, Table) else planned or {}
        )
        for anchor in (wanted := [anchor for anchor in wanted if anchor in makers]):
            flow.label = re.sub(r"\W+", "_", f"{label}_{anchor.lower()}") if len(makers) > 1 else label
            table = makers[anchor]()
            table.open |= tool.shaped_by_data
            if patterns := [name for name in table.types if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL)]:
                raise InputError(
                    f"Polars would take the field name {patterns[0]!r} for a pattern. Rename it."
                )
            tables[number, anchor] = flow.hold(table) if readers[anchor] > 1 or verbose else table
        if verbose:
            counts = [f"{anchor} {tables[number, anchor].frame.collect().height:,} rows" for anchor in wanted]
            flow.tell.value(f"{tool.title}: {', '.join([*counts, f'{time.perf_counter() - started:.3f} s'])}")

    def foresee(self, tool: Tool, edges: list[Edge], arrived: list[Table]) -> None:
        """A dry run has no replies to learn fields from, but Designer may have saved the last ones."""
        for edge, table in zip(edges, arrived, strict=True):
            origin = self.tools[edge.origin]
            if not origin.shaped_by_data or origin.node.macro or origin.name == "Auto Field":
                continue
            if saved := origin.saved_fields():
                table.assume(saved)
            elif tool.name not in ("Output Data", "Browse"):
                raise Unforeseeable(
                    f"its fields depend on the replies that reach tool {edge.origin} ({origin.name}). Run "
                    "the workflow in Designer and save it, which records them, or use batchrunner run."
                )
