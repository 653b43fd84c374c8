"""What the syntax tree of one of the user's own files tells. Nothing here runs it."""

import ast
import linecache
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from batchrunner.macros.function.origins import Names
from batchrunner.macros.function.statements import (
    history,
    is_run,
    last_word,
    names_in,
    path_of,
    statements_of,
)

_PARSER = threading.Lock()  # Python 3.11 cannot build two syntax trees at once, as two jobs under `arun` do
_SCRATCH = re.compile(  # all that is assigned to one name, a line each
    r"(time\.)?(monotonic|perf_counter)\(\)\n(.*\n)*|(time\.)?time\(\)\n((time\.)?time\(\)\n|now\n)+"
    r"|(\w*\.?Path\()?(\w+\.)*((Random|default_rng)\(\)|(mkdtemp|TemporaryDirectory)\(.*)\n"
)


class SourceFile:
    """`tree` is the whole file but for docstrings, a run's settings and the constants in `secrets`."""

    def __init__(self, file: str, notebook: Names | None, is_secret: Callable[[str], bool]) -> None:
        linecache.checkcache(file)
        self.text = "\n".join(notebook["_ih"]) + "\n" if notebook else "".join(linecache.getlines(file))
        self.tree, self.code = ast.Module([], []), compile("", file, "exec")
        with (
            suppress(SyntaxError, ValueError, RecursionError),
            _PARSER,
            warnings.catch_warnings(action="ignore"),
        ):
            self.tree = history(notebook) if notebook else ast.parse(self.text)
            self.code = compile("" if notebook else self.text, file, "exec", dont_inherit=True)
        self.secrets: dict[ast.AST, tuple[str, Any]] = {}
        nodes = list(ast.walk(self.tree))
        for name, value in (each for node in nodes for each in _bindings(node) if is_secret(each[0])):
            for each in getattr(value, "elts", [value]):  # such as auth=(user, password)
                if type(each) is ast.Constant:
                    self.secrets.setdefault(each, (name, each.value))
                    each.value = ""
        _strip(nodes, has_prompts=".__doc__" in self.text)
        self.statements = statements_of(self.tree)
        scopes = [node for node in nodes if isinstance(node, ast.Module | ast.ClassDef)]
        self.scratch = {getattr(scope, "name", ""): _scratch(scope) for scope in scopes}  # "" is the module


def _strip(nodes: list[Any], *, has_prompts: bool) -> None:
    """A class with a base or a decorator keeps its docstring, which may go into a schema."""
    settings = set()
    for node in filter(is_run, nodes):
        settings |= {*names_in(node)}
        node.args, node.keywords = [], [each for each in node.keywords if each.arg in ("macro", "params")]
    if settings:
        settings -= {*names_in(nodes[0], ast.Load)}

    def counts(statement: ast.stmt, parent: Any) -> bool:
        is_class = type(parent) is ast.ClassDef
        match statement:
            case ast.Expr(ast.Constant()):
                return has_prompts or (is_class and any(parent.bases + parent.decorator_list))
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                return name not in settings or is_class
        return True

    nothing = [ast.Pass(lineno=1, col_offset=0)]
    for node in nodes:
        if type(getattr(node, "body", None)) is list:
            node.body = [each for each in node.body if counts(each, node)] or nothing


def _scratch(scope: ast.Module | ast.ClassDef) -> list[str]:
    """The globals or attributes that can hold no input: a throttle's clock, jitter, a temporary folder."""
    assigned: dict[str, str] = defaultdict(str)
    for node in (each for each in ast.walk(scope) if isinstance(each, ast.Assign | ast.AnnAssign)):
        to = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
        is_global = type(to) is ast.Name and (node.col_offset == 0 or to.id in assigned)
        if is_global if type(scope) is ast.Module else type(to) is ast.Attribute:
            made = _call(node.value)
            assigned[last_word(to)] = (assigned[last_word(to)] if node.col_offset else "") + f"{made}\n"
    return [name for name, lines in assigned.items() if _SCRATCH.fullmatch(lines)]


def _call(node: Any) -> str:
    """Such as `Path(tempfile.mkdtemp(...))`."""
    if type(node) is not ast.Call:
        return ".".join(path_of(node)) or "..."
    return f"{'.'.join(path_of(node.func))}({','.join(map(_call, node.args + node.keywords))})"


def _bindings(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """Each expression that gets a name here, with that name."""
    match node:
        case ast.Dict(names, values) | ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
            yield from zip(map(last_word, names), values, strict=False)
        case ast.arguments(args=arguments, defaults=values):
            yield from zip(map(last_word, arguments[::-1]), values[::-1], strict=False)
        case ast.Assign([to, *_], value) | ast.AnnAssign(to, _, value) | ast.keyword(to, value):
            yield last_word(to), value
