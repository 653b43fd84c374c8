"""A document's tools, read, checked and put in order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from batchrunner.alteryx.plan import FILES, Block
from batchrunner.alteryx.planning.ordering import Ordering
from batchrunner.alteryx.read.actions import configure
from batchrunner.alteryx.read.document import Edge
from batchrunner.alteryx.read.interface import as_number, constants_of
from batchrunner.alteryx.tools.catalog import DECORATIONS, tool_for, why_not
from batchrunner.alteryx.tools.control import ControlContainer
from batchrunner.alteryx.tools.macro import MacroInput, MacroOutput, MacroTool
from batchrunner.alteryx.tools.tool import Context, Tool
from batchrunner.model.errors import InputError

MAX_MACRO_DEPTH = 32


@dataclass(frozen=True)
class Site:
    """A tool in its graph. Its neighbours may be inside or outside a macro."""

    graph: "Graph"
    tool: Tool

    @property
    def block(self) -> Block:
        caller, node = self.graph.caller, self.tool.node
        macro = node.plugin if isinstance(self.tool, MacroTool) else ""
        return Block(self.tool.title, node.annotation, caller.block if caller else None, macro)

    def callers(self) -> Iterator["Site"]:
        """The macros around it, from the innermost."""
        if caller := self.graph.caller:
            yield caller
            yield from caller.callers()

    def inner(self) -> list["Site"]:
        body = self.graph.bodies.get(self.tool.node.id)
        return list(body.walk()) if body else []

    def readers(self) -> list["Site"]:
        graph, edges = self.graph, self.graph.fed_by[self.tool.node.id]
        if isinstance(self.tool, MacroOutput) and (caller := graph.caller):
            graph = caller.graph
            edges = [edge for edge in graph.fed_by[caller.tool.node.id] if edge.output == self.tool.anchor]
        return [graph.site(edge.destination) for edge in edges]

    def feeders(self, anchor: str = "") -> list["Site"]:
        edges = (edge for edge in self.graph.feeding[self.tool.node.id] if anchor in ("", edge.input))
        return [self.graph.site(edge.origin) for edge in edges if edge.origin in self.graph.tools]

    def downstream(self) -> list["Site"]:
        return self.reached(lambda site: [*site.readers(), *site.inner()])

    def reached(self, neighbours: Callable[["Site"], list["Site"]]) -> list["Site"]:
        found, seen = [self], {self}
        for site in found:
            new = [each for each in dict.fromkeys(neighbours(site)) if each not in seen]
            seen.update(new)
            found += new
        return found[1:]


class Graph:
    """`macro_constants` are set in the macros that it calls."""

    def __init__(
        self, context: Context, caller: Site | None = None, macro_constants: Mapping[str, str] | None = None
    ) -> None:
        self.context, self.caller, self.document = context, caller, context.configured.document
        self.root: Graph = caller.graph.root if caller else self
        self.prefix = f"{caller.block} > " if caller else ""
        self.problems: list[str] = []
        self.skipped: list[str] = []
        self.bodies: dict[int, Graph] = {}  # of its macros
        self._macro_constants = macro_constants or {}
        if caller and len(list(caller.callers())) >= MAX_MACRO_DEPTH:
            raise InputError(f"macros call each other more than {MAX_MACRO_DEPTH} deep.")
        if self.document.has_events:
            self.problems.append(
                f"{self.prefix}Events (commands and emails) are never executed. Switch them off."
            )
        self.tools = self.read_tools()
        context.configured.fix_unread()
        self.feeding: dict[int, list[Edge]] = defaultdict(list)
        self.fed_by: dict[int, list[Edge]] = defaultdict(list)
        self.sequence = self.connect()
        self.mark_ordered()
        self.mark_varying_types()

    def body_of(self, macro: MacroTool, answers: Mapping[str, Any], iteration: Any = Decimal(0)) -> "Graph":
        """A macro's tools, once its questions have these answers."""
        outer = self.context.configured.constants
        constants = constants_of(macro.document, outer["engine.started"].value)
        for name, value in self._macro_constants.items():
            constants[name] = as_number(value, name) if isinstance(constants[name], Decimal) else value
        constants |= {
            name: outer[name.lower()] for name in ("Engine.WorkflowDirectory", "Engine.WorkflowFileName")
        }
        folder = macro.document.path.parent
        context = replace(
            self.context,
            configured=configure(macro.document, answers, constants | {"Engine.IterationNumber": iteration}),
            files=FILES if folder == self.root.context.folder else FILES.within(folder),
            in_macro=True,
            in_batch_macro=self.context.in_batch_macro or macro.batch is not None,
        )
        return Graph(context, Site(self, macro))

    def site(self, number: int) -> Site:
        return Site(self, self.tools[number])

    def walk(self) -> Iterator[Site]:
        """Its tools, and those of its macros."""
        for tool in self.sequence:
            yield (site := Site(self, tool))
            yield from site.inner()

    def read_tools(self) -> dict[int, Tool]:
        tools = {}
        for number, node in sorted(self.document.nodes.items()):
            if node.disabled or node.plugin in DECORATIONS:
                continue
            if (kind := tool_for(node)) is None:
                self.problems.append(f"{self.prefix}Tool {number} ({node.plugin}): {why_not(node)}")
                continue
            tool = tools[number] = kind(node, self.context)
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
        self.problems += [self.prefix + each for each in ordering.problems]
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
                self.skipped.append(self.prefix + tool.title)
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
        if isinstance(tool, MacroTool) and not problems:
            try:
                body = self.bodies[tool.node.id] = self.body_of(tool, tool.answers)
                self.problems += body.problems
            except InputError as error:
                problems.append(str(error))
        self.problems += [f"{self.prefix}{tool.title}: {each}" for each in problems]

    def mark_ordered(self) -> None:
        """Sorting by key is most of a Join's work, so find the outputs whose order nothing can see."""
        for tool in reversed(self.sequence):
            for edge in self.fed_by[tool.node.id]:
                reader = self.tools[edge.destination]
                if reader.order == "needs" or (reader.order == "passes" and reader.ordered):
                    tool.ordered.add(edge.output)

    def mark_varying_types(self) -> None:
        for site in (Site(self, tool) for tool in self.sequence):
            is_source = site.tool.typed_by_data or isinstance(site.tool, MacroTool | MacroInput)
            site.tool.types_vary = is_source or any(each.tool.types_vary for each in site.feeders())

    def check(self) -> None:
        if problems := list(dict.fromkeys(self.problems)):
            listed = "".join("\n  " + problem.replace("\n", "\n    ") for problem in problems)
            raise InputError(
                f"{self.document.path.name} cannot be run:{listed}\nFix these, or put the tools in a "
                "disabled container. See `batchrunner list-tools`."
            )
