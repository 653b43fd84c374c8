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

_PARSER = threading.Lock()  # Python 3.11 cannot build two syntax trees at once, as two jobs under `arun` do
_SCRATCH = re.compile(  # all that is assigned to one name, a line each
    r"(time\.)?(monotonic|perf_counter)\(\)\n(.*\n)*|(time\.)?time\(\)\n((time\.)?time\(\)\n|now\n)+"
    r"|(\w*\.?Path\()?(\w+\.)*((Random|default_rng)\(\)|(mkdtemp|TemporaryDirectory)\(.*)\n"
)


class SourceFile:
    """`code` is the whole file but for docstrings, a run's settings and the constants in `secrets`."""

    def __init__(self, file: str, is_secret: Callable[[str], bool]) -> None:
        linecache.checkcache(file)
        self.text, self.code = "".join(linecache.getlines(file)), compile("", file, "exec")
        self.secrets: list[tuple[str, Any]] = []
        self.scratch: dict[str, list[str]] = {}  # by class, or "" for the module
        self.set_up_with: dict[str, set[str]] = defaultdict(set)  # `FILE`, for `db` in `db = connect(FILE)`
        with suppress(SyntaxError, ValueError), _PARSER, warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(tree := ast.parse(self.text)))
            for name, value in (each for node in nodes for each in _bindings(node) if is_secret(each[0])):
                for each in getattr(value, "elts", [value]):  # such as auth=(user, password)
                    if type(each) is ast.Constant:
                        self.secrets.append((name, each.value))
                        each.value = ""
            _strip(nodes, has_prompts=".__doc__" in self.text)
            for node in nodes:
                if isinstance(node, ast.Module | ast.ClassDef):
                    self.scratch[getattr(node, "name", "")] = _scratch(node)
                elif isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr | ast.withitem):
                    names, to = {*_names(node)}, getattr(node, "targets", [None])[0]
                    sets_an_option = type(to) is ast.Attribute  # which "", the module itself, is set up with
                    for name in names | {""} if sets_an_option and "self" not in names else names:
                        self.set_up_with[name] |= names
            self.code = compile(tree, file, "exec", dont_inherit=True)


def _strip(nodes: list[Any], *, has_prompts: bool) -> None:
    """A class with a base or a decorator keeps its docstring, which may go into a schema."""
    settings = set()
    for node in nodes:
        called = ast.unparse(node.func) if type(node) is ast.Call else ""
        if called.rpartition(".")[2] in ("run", "arun"):
            kept = [each for each in node.keywords if each.arg in ("macro", "params")]
            if called.startswith("batchrunner.") or any(each.arg == "macro" for each in kept):
                settings |= {*_names(node)}
                node.args, node.keywords = [], kept
    settings -= {*_names(nodes[0], ast.Load)}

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
            made = ast.unparse(node.value) if isinstance(node.value, ast.Call | ast.Name) else ""
            assigned[_last_word(to)] += f"{made}\n"
    return [name for name, lines in assigned.items() if _SCRATCH.fullmatch(lines)]


def _bindings(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """Each expression that gets a name here, with that name."""
    match node:
        case ast.Dict(names, values) | ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
            yield from zip(map(_last_word, names), values, strict=False)
        case ast.arguments(args=arguments, defaults=values):
            yield from zip(map(_last_word, arguments[::-1]), values[::-1], strict=False)
        case ast.Assign([to, *_], value) | ast.AnnAssign(to, _, value) | ast.keyword(to, value):
            yield _last_word(to), value


def _names(tree: ast.AST, use: type = ast.expr_context) -> Iterator[str]:
    return (node.id for node in ast.walk(tree) if type(node) is ast.Name and isinstance(node.ctx, use))


def _last_word(target: Any) -> str:
    """Of `password`, `self.password` or `login["password"]`."""
    text = ast.unparse(target) if isinstance(target, ast.AST) else str(target)
    return str(["", *re.findall(r"[\w-]+", text)][-1])
