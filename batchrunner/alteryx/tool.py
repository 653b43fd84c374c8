"""What every tool is, and how it reads its settings."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal
from xml.etree.ElementTree import Element

from batchrunner.alteryx.document import Node, is_on, value_of
from batchrunner.alteryx.fields import DTYPES, TEXT, TEXT_TYPES, FieldType, distinct_names
from batchrunner.alteryx.flow import Block, Flow, Table
from batchrunner.alteryx.formula import Formula
from batchrunner.model.errors import InputError

if TYPE_CHECKING:
    from batchrunner.alteryx.graph import Graph
    from batchrunner.alteryx.tools.macro import MacroTool

UNKNOWN = "*Unknown"
UNBOUNDED = 1_073_741_823

# Each output is planned only if something reads it.
Outputs = Mapping[str, Callable[[], Table]]


class Tool:
    """A tool works in two phases. `read` sees only its settings, so that all that is unsupported can be
    listed before anything runs. `plan` sees its inputs' fields, and asks the flow for steps.

    A subclass's docstring is its entry in `list-tools`.
    """

    name: ClassVar[str]
    plugins: ClassVar[tuple[str, ...]]
    options: ClassVar[str] = ""  # its known settings; any other that is switched on is refused

    inputs: tuple[str, ...] = ("Input",)  # the anchors, in the order that `plan` takes them
    optional: Collection[str] = ()  # inputs that `plan` may get as None
    many = False  # its one input takes several connections, named in `connections`
    outputs: tuple[str, ...] = ("Output",)
    unused: Collection[str] = ()  # outputs that its settings switch off

    # Each input row gives its output rows alone, in order, and they keep its hidden columns.
    row_by_row = False
    # Otherwise: it can still take the rows of all iterations of a batch macro at once.
    keeps_iterations_apart = False
    # Whether its inputs' row order shows: always, only in its outputs' order, or never.
    order: Literal["needs", "passes", "ignores"] = "needs"
    # Its fields are known only once rows have been read.
    shaped_by_data = False
    # A dry run must give it rows all the same.
    needs_rows = False

    def __init__(self, node: Node, graph: "Graph") -> None:
        self.node = node
        self.graph = graph
        self.connections: list[str] = []
        self.ordered: set[str] = set()  # the outputs whose row order shows in some result
        self.settings = Configuration(node.configuration, graph, node.id)

    @property
    def title(self) -> str:
        return f"{self.graph.prefix}Tool {self.node.id} ({self.name})"

    @property
    def block(self) -> Block:
        annotation = self.node.element.findtext("Properties/Annotation/AnnotationText") or ""
        return Block(self.title, tuple(filter(None, [annotation, *self.settings.notes])))

    def saved_fields(self) -> dict[str, FieldType]:
        """Its output's fields when Designer last ran it, if they were saved."""
        known = (*DTYPES, *TEXT_TYPES, "FixedDecimal")
        return {
            each.get("name", ""): self.settings.field_type(
                each.get("type", ""), each.get("size"), each.get("scale")
            )
            for each in self.node.element.iterfind("Properties/MetaInfo[1]/RecordInfo/Field")
            if each.get("type") in known
        }

    def inner_tools(self) -> Iterator["Tool"]:
        return iter(())

    def callers(self) -> Iterator["MacroTool"]:
        """The macros around it, from the innermost."""
        if caller := self.graph.caller:
            yield caller
            yield from caller.callers()

    def readers(self) -> list["Tool"]:
        return [self.graph.tools[edge.destination] for edge in self.graph.fed_by[self.node.id]]

    def feeders(self) -> list["Tool"]:
        tools = self.graph.tools
        return [tools[edge.origin] for edge in self.graph.feeding[self.node.id] if edge.origin in tools]

    def downstream(self) -> list["Tool"]:
        return self._reached(lambda tool: [*tool.readers(), *tool.inner_tools()])

    def upstream(self) -> list["Tool"]:
        """Back to the sources, but not past a tool of its own kind."""
        return self._reached(lambda tool: tool.feeders() if tool is self or tool.name != self.name else [])

    def _reached(self, neighbours: Callable[["Tool"], list["Tool"]]) -> list["Tool"]:
        found, seen = [self], {self}
        for tool in found:
            new = [each for each in dict.fromkeys(neighbours(tool)) if each not in seen]
            seen.update(new)
            found += new
        return found[1:]

    def by_connection(self, tables: Sequence[Table]) -> dict[str, Table]:
        """The tables at an input that takes many, by name, in the order that their connections were saved."""
        return dict(zip(distinct_names(self.connections), tables, strict=True))

    def read(self, settings: "Configuration") -> None:
        pass

    def protect(self) -> None:
        """Name to the run's guard the files that it will need."""

    def plan(self, flow: Flow, *tables: Any, **kwargs: Any) -> Table | Outputs | None:
        raise NotImplementedError


@dataclass(frozen=True)
class FieldChoice:
    """A list of fields with check boxes. *Unknown stands for those that it does not name."""

    ticked: list[str]
    unticked: list[str]
    unknown: bool

    def of(self, table: Table) -> list[str]:
        """The chosen fields, in the table's order. One that has gone is passed over, as in Alteryx."""
        listed = {name.lower(): True for name in self.ticked} | {n.lower(): False for n in self.unticked}
        return [name for name in table.types if listed.get(name.lower(), self.unknown)]


class Configuration:
    """A tool's XML. What cannot be used is noted in `problems`, and reading goes on."""

    def __init__(self, element: Element, graph: "Graph", tool: int) -> None:
        self.tool = tool
        self.element = element
        self.graph = graph
        self.problems: list[str] = []
        self.notes: list[str] = []  # for the tool's comment in a script

    def within(self, element: Element) -> "Configuration":
        inner = Configuration(element, self.graph, self.tool)
        inner.problems, inner.notes = self.problems, self.notes
        return inner

    def refuse(self, what: str) -> None:
        self.problems.append(f"{what} is not supported.")

    def refuse_unknown(self, known: str, path: str = ".") -> None:
        for child in self.element.iterfind(f"{path}/*"):
            name = child.get("name", "") if child.tag == "Value" else child.tag
            is_set = len(child) or value_of(child).strip().lower() not in ("", "false", "0")
            if is_set and not re.fullmatch(known.replace(" ", "|"), name):
                self.refuse(f"the option {name}")

    def all(self, path: str) -> list[Element]:
        return self.element.findall(path)

    def text(self, path: str, default: str = "") -> str:
        """The text of an element or, after @, of its attribute, with %constants% filled in."""
        path, _, attribute = path.partition("/@")
        element = self.element.find(path)
        text = element.get(attribute, "") if attribute and element is not None else value_of(element)
        return self.graph.fill(text) or default

    def required(self, path: str) -> str:
        if not (text := self.text(path)):
            self.problems.append(f"its setting {path.replace('/@', ' ')} is empty. Set it in Designer.")
        return text

    def flag(self, path: str, default: bool = False) -> bool:
        return self.text(path, str(default)).strip().lower() in ("true", "1")

    def number(self, path: str, default: float = 0) -> float:
        try:
            if math.isfinite(number := float(self.text(path, str(default)))):
                return number
        except ValueError:
            pass
        self.problems.append(f"its setting {path} should be a number, not {self.text(path)!r}.")
        return default

    def integer(self, path: str, default: int = 0, least: int | None = None) -> int:
        number = int(self.number(path, default))
        if least is not None and number < least:
            self.problems.append(f"its setting {path} should be at least {least}, not {number}.")
        return number

    def choice(self, path: str, choices: Collection[str], default: str = "") -> str:
        if (text := self.text(path, default).strip()) in choices:
            return text
        self.refuse(f"{path} {text!r} (only {', '.join(filter(None, choices))})")
        return next(iter(choices))

    def names(self, path: str) -> list[str]:
        return self.field_choice(path).ticked

    def field_choice(self, path: str) -> FieldChoice:
        states = {
            item.get("field", item.get("name", "")): item.get("selected", "True").lower() == "true"
            for item in self.all(f"{path}/Field")
        }
        unknown = states.pop(UNKNOWN, False)
        return FieldChoice([n for n in states if states[n]], [n for n in states if not states[n]], unknown)

    def field_type(self, name: str, size: str | None = None, scale: str | None = None) -> FieldType:
        """A FixedDecimal's size is saved as `19.6`, or with its scale apart."""
        if name in DTYPES:
            return FieldType(name)
        digits = re.match(r"(\d+)(?:\.(\d+))?", size or "")
        if name in TEXT_TYPES:
            return FieldType(name, int(digits[1]) if digits and 0 < int(digits[1]) < UNBOUNDED else None)
        if name == "FixedDecimal":
            places = int(digits[2] or scale or 0) if digits else 6
            return FieldType(name, int(digits[1]) if digits else 19, min(places, 37))
        self.refuse(f"the field type {name!r}")
        return TEXT

    def formula(self, text: str, purpose: str = "") -> Formula:
        text = self.graph.fill(text)
        self.notes.append(f"{purpose} = {text}" if purpose else text)
        own = f"{self.tool}#"  # the answers to questions that are wired into this tool
        wired = {f"#{k.removeprefix(own)}": v for k, v in self.graph.constants.items() if k.startswith(own)}
        try:
            return Formula(text, self.graph.constants | wired, purpose)
        except InputError as error:
            self.problems.append(str(error))
            return Formula("Null()", {})

    def answer(self, question: str) -> str:
        """What a macro's caller has set."""
        return next(
            (self.graph.fill(v.text or "") for v in self.all("Value") if v.get("name") == question), ""
        )

    def ticked(self, question: str) -> bool:
        return any(v.get("name") == question and is_on(v) for v in self.all("Value"))


def unescape(text: str) -> str:
    """Designer's spellings for white space in delimiters and separators."""
    return re.sub(
        r"\\([tnrs0])", lambda m: {"t": "\t", "n": "\n", "r": "\r", "s": " ", "0": "\0"}[m[1]], text
    )
