"""Print a workflow's steps as a Python script."""

import ast
import datetime as dt
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import requires
from operator import getitem
from pathlib import Path
from typing import Any

from batchrunner.alteryx.document import unpack
from batchrunner.alteryx.flow import Block, Operation, Routine, Table, Variable, tables_in
from batchrunner.alteryx.graph import Graph
from batchrunner.alteryx.sources import PACKAGE, Library
from batchrunner.model.errors import BatchrunnerError

WIDTH = 110
INDENT = "    "
ENGINE = (f"{PACKAGE}.alteryx.downloads", BatchrunnerError.__module__)
ENDING = """if __name__ == "__main__":
    try:
        main()
    except {error} as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
"""


@dataclass
class Brackets:
    """Items that stand on one line if they fit, and otherwise on a line each."""

    opening: str
    items: list["Code"]
    closing: str

    def __str__(self) -> str:
        return self.opening + ", ".join(map(str, self.items)) + self.closing


class Text(str):
    """A string literal, which can be continued over several lines."""

    value: str


Code = str | Brackets


def prefixed(prefix: str, code: Code) -> Code:
    return (
        prefix + code if isinstance(code, str) else Brackets(prefix + code.opening, code.items, code.closing)
    )


def laid_out(code: Code, indent: str, comma: str = "") -> list[str]:
    line = f"{indent}{code}{comma}"
    if len(line) > WIDTH and isinstance(code, Text) and code.value:
        *pieces, last = re.findall(r"(?s).{1,80}(?:\s|\Z)|.{1,80}", code.value)
        return [*(indent + quoted(piece) for piece in pieces), indent + quoted(last) + comma]
    if len(line) <= WIDTH or isinstance(code, str):
        return [line]
    inner = [line for item in code.items for line in laid_out(item, indent + INDENT, ",")]
    return [indent + code.opening, *inner, indent + code.closing + comma]


def quoted(text: str) -> str:
    """A string literal, in the quotes that need the fewest backslashes."""
    if text.isprintable() and not text.endswith("\\"):
        raw = "r" if "\\" in text else ""
        for mark in ('"', "'", '"""', "'''"):
            if mark not in text and not text.endswith(mark[0]):
                return f"{raw}{mark}{text}{mark}"
    return repr(text)


def comment(text: str) -> list[str]:
    """Whatever a workflow says stays a comment."""
    lines = ("".join(c if c.isprintable() else " " for c in line).rstrip() for line in text.splitlines())
    return [f"{INDENT}# {part}" for line in lines for part in textwrap.wrap(line, WIDTH - 6)]


class Printer:
    def __init__(self, folders: dict[str, Path], imported: tuple[str, ...]) -> None:
        self.folders = folders
        self.library = Library(imported)
        self.routines: list[str] = []
        self.names: dict[Table, str] = {}

    def name_of(self, definition: Callable[..., Any]) -> str:
        return self.library.include(definition.__module__, definition.__name__)

    def code(self, value: Any) -> Code:
        match value:
            case Table():
                return self.names[value]
            case Variable():
                return value.source
            case Routine():
                return self.routine(value)
            case str():
                text = Text(quoted(value))
                text.value = value
                return text
            case Path():
                for name, folder in self.folders.items():
                    if value.is_relative_to(folder):
                        return f"{name} / {quoted(value.relative_to(folder).as_posix())}"
                return f"Path({quoted(value.as_posix())})"
            case tuple() if hasattr(value, "_fields"):
                named = dict(list(zip(value._fields, value, strict=True))[1:]) if len(value) > 4 else {}
                return self.call(type(value), value[: len(value) - len(named)], named)
            case list() | tuple():
                return Brackets("[", [self.code(item) for item in value], "]")
            case dict():
                return Brackets(
                    "{", [prefixed(f"{self.code(k)}: ", self.code(v)) for k, v in value.items()], "}"
                )
            case float():
                return repr(value) if abs(value) < float("inf") else f'float("{value}")'
            case None | int():
                return repr(value)
        return self.name_of(value)

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Brackets:
        """A call that leaves out what equals a default."""
        parameters = inspect.signature(function).parameters

        def is_default(name: str, value: object) -> bool:
            default = parameters[name].default if name in parameters else inspect.Parameter.empty
            return bool(value == default or (value, default) in (([], ()), ({}, None)))

        positional = list(args)
        while 0 < len(positional) <= len(parameters) and is_default(
            list(parameters)[len(positional) - 1], positional[-1]
        ):
            positional.pop()
        items = [self.code(value) for value in positional]
        items += [prefixed(f"{k}=", self.code(v)) for k, v in kwargs.items() if not is_default(k, v)]
        return Brackets(f"{self.name_of(function)}(", items, ")")

    def body(
        self, steps: Sequence[Operation], given: Iterable[Table] = (), results: Iterable[Table] = ()
    ) -> list[str]:
        last_use = {table: index for index, step in enumerate(steps) for table in step.tables()}
        last_use |= dict.fromkeys(results, len(steps))
        holders = {self.names[table]: table for table in given}
        lines: list[str] = []
        block: Block | None = None
        for index, step in enumerate(steps):
            if step.block != block:
                block = step.block
                lines += ["", *(line for text in (block.title, *block.notes) for line in comment(text))]
            if step.function is getitem:
                if step.result not in last_use:
                    continue
                code: Code = "{}[{}]".format(*map(self.code, step.args))
            else:
                code = self.call(step.function, step.args, step.kwargs)
            if step.result:
                name = step.result.label
                while name in holders and last_use.get(holders[name], 0) > index:
                    name += "_"
                holders[name], self.names[step.result] = step.result, name
                code = prefixed(f"{name} = ", code)
            lines += laid_out(code, INDENT)
        return lines[1:] or [f"{INDENT}pass"]

    def routine(self, routine: Routine) -> str:
        given = list(tables_in(routine.parameters))
        self.names |= {table: table.label for table in given}
        lines = self.body(routine.steps, given, routine.results.values())
        lines += laid_out(prefixed("return ", self.code(routine.results)), INDENT)
        name = f"{routine.name}_{len(self.routines) + 1}"
        parameters = ", ".join(str(self.code(each)) for each in routine.parameters)
        self.routines.append("\n".join([f"def {name}({parameters}):", *lines]))
        return name


def dependencies(packages: set[str]) -> list[str]:
    """Each package with the version bounds that batchrunner itself asks for."""
    lines = [line.partition(";")[0] for line in requires(PACKAGE) or [] if "extra ==" not in line]
    bounds = {re.split(r"[^\w-]", line)[0]: line for line in lines}
    return [bounds.get(name, name) for name in sorted(name.replace("_", "-") for name in packages)]


def print_script(steps: Sequence[Operation], source: Path, graph: Graph) -> str:
    folder = graph.document.path.parent
    folders = {"OUTPUT_FOLDER": graph.run.output_dir or Path(), "WORKFLOW_FOLDER": folder}
    printer = Printer(folders, ENGINE if graph.run.has_downloads else ())
    library = printer.library
    main = "\n".join(["def main() -> None:", *printer.body(steps)])
    code = "\n\n\n".join([main, *printer.routines])
    location = f"Path({quoted(folder.as_posix())})"
    if graph.run.package:
        inside = graph.document.path.relative_to(graph.run.package)
        location = f"{printer.name_of(unpack)}(Path({quoted(source.as_posix())}))"
        location += f" / {quoted(inside.parent.as_posix())}"
    constants = [f"WORKFLOW_FOLDER = {location}", "OUTPUT_FOLDER = Path()"]
    library.imports |= {("", "sys"), ("pathlib", "Path")}
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    if "os" in used:
        library.imports.add(("", "os"))
    if "STARTED" in used:
        library.imports.add(("", f"{dt.__name__} as dt"))
        constants.append("STARTED = dt.datetime.now().replace(microsecond=0)")
    if graph.run.has_downloads:
        downloads = graph.run.downloads
        checkpoint = f"OUTPUT_FOLDER / {quoted(downloads.checkpoint.name)}"
        constants.append(
            '# This takes a job\'s settings too, such as concurrency=8, rate="600/min" or fresh=True.'
        )
        constants.append(
            f"DOWNLOADS = {printer.name_of(type(downloads))}({checkpoint}, tools={downloads.tools})"
        )
    guarding = []
    if "FILES" in used:
        guard = printer.call(type(graph.run.guard), [list(graph.run.guard.needed)], {})
        guarding = [
            "# No file that is named by data replaces one of these.",
            *laid_out(prefixed("FILES = ", guard), ""),
        ]
    ending = ENDING.format(error=printer.name_of(BatchrunnerError))
    listed = "".join(f'#     "{each}",\n' for each in dependencies(library.packages))
    header = f'# /// script\n# requires-python = ">=3.11"\n# dependencies = [\n{listed}# ]\n# ///\n'
    title = re.sub(r"[^\w .()-]", "_", source.name)
    header += f'"""{title}, converted from Alteryx. Each block of main() is one tool."""'
    rule = "# What the tools do, by Alteryx's rules. " + "-" * (WIDTH - 41)
    top = "\n\n".join([header, *filter(None, library.import_lines())])
    late = graph.run.package is not None  # unpacking needs the definitions
    settings = "\n".join(constants)
    parts = [
        top if late else f"{top}\n\n{settings}",
        code,
        rule,
        *library.definitions,
        settings if late else "",
        "\n".join(guarding),
        ending,
    ]
    return "\n\n\n".join(filter(None, parts))
