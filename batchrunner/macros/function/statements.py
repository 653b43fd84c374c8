"""The statements that a file or an IPython session has run, and what each of them may have changed."""

import ast
import builtins
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from batchrunner.macros.function.origins import Names

Place = tuple[str, ...]
"""Such as `lib.session.headers`."""
_SETS = re.compile(r"set|\w*seed|execute|(to_)?sql|register|update|patch")  # even if the result is used
_OF_THE_PROCESS = re.compile(r"(\w+\.)*(environ\.|putenv|chdir|patch\b)")
_ONLY_SHOWS = re.compile(
    r"""(?i)(time\.sleep|json\.dump|os\.makedirs)\(|[^=]*(\bdisplay\.|rcParams|\(f?['"](\s|\\n)*select\s)"""
)


class SourceStatement(NamedTuple):
    node: Any
    scope: str
    cell: int
    changes: list[tuple[str, Place]]
    """It `binds` a name, `stores` into an object, `calls` for an effect, or `asks` for a result."""
    reads: dict[str, "SourceStatement | None"]
    """Each name that it reads. If that was bound anew or deleted since, the statement that had bound it."""

    def overrides(self, place: Place) -> bool:
        """A definition does, and `a.b = 1`, but not `a[b] = 1` or `a = wrap(a)`."""
        if type(self.node) is not ast.Assign:
            return hasattr(self.node, "name")
        return path_of(to := self.node.targets[0]) == place and all(
            each == place[0] and each not in names_in(self.node.value) for each in names_in(to)
        )


def statements_of(tree: ast.Module) -> list[SourceStatement]:
    found, bound = [], dict[str, SourceStatement]()
    for node, scope, cell in (
        (*each, getattr(top, "cell", 0)) for top in tree.body for each in _flattened([top])
    ):
        sized = [
            each.args for each in ast.walk(node) if path_of(each) == ("len", "()") and type(each) is ast.Call
        ]
        names = {*names_in(node, ast.Load)} - {
            last_word(given[0]) for given in sized if given
        }  # a mere total
        names -= {*names_in(node, ast.Store)} if hasattr(node, "body") else set()
        found.append(
            each := SourceStatement(
                node, scope, cell, [*_changes(node)], {n: bound.get(n) for n in sorted(names)}
            )
        )
        bound |= {place[0]: each for kind, place in each.changes if kind == "binds"}
    for each in found:
        for name, then in each.reads.items():
            is_current = then and (then is bound[name] or spelling(then.node) == spelling(bound[name].node))
            each.reads[name] = None if is_current or hasattr(each.node, "name") else then
    return found


def spelling(tree: ast.AST, constant: Callable[[Any], str] = repr) -> str:
    """Code without its layout. `ast.dump` would recurse, and fail on a long sum or many an `elif`."""

    def shape(field: Any) -> object:
        return [*map(shape, field)] if type(field) is list else "." if isinstance(field, ast.AST) else field

    return " ".join(
        f"<{constant(node.value)}>"
        if type(node) is ast.Constant
        else f"{type(node).__name__}{[shape(field) for _, field in ast.iter_fields(node)]}"
        for node in ast.walk(tree)
    )


def is_run(node: Any) -> bool:
    return (
        type(node) is ast.Call
        and last_word(node.func) in ("run", "arun")
        and (path_of(node.func)[:1] == ("batchrunner",) or any(k.arg == "macro" for k in node.keywords))
    )


def _flattened(body: list[Any], scope: str = "<module>") -> Iterator[tuple[Any, str]]:
    """A block is one statement, unless it starts a job."""
    for node in body:
        if not any(map(is_run, ast.walk(node))):
            yield node, scope
            continue
        if items := getattr(node, "items", None):
            yield ast.copy_location(ast.With(items, [ast.Pass()]), node), scope
        inner = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt)]
        yield from _flattened(inner, getattr(node, "name", scope))


def _changes(top: Any) -> Iterator[tuple[str, Place]]:
    """A statement may change what it assigns to. A call may change its object and its arguments."""
    nodes: list[Any] = list(ast.walk(top))
    dropped = [n.value.value if type(n.value) is ast.Await else n.value for n in nodes if type(n) is ast.Expr]
    dropped += [node.context_expr for node in nodes if type(node) is ast.withitem]
    local = {
        name
        for node in nodes
        if type(node) in (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        for name in names_in(node, ast.Store)
    }
    local -= {name for node in nodes if type(node) is ast.Global for name in node.names}
    if hasattr(top, "name"):
        yield "binds", (top.name,)
    for node in nodes:
        kind, parts = "binds" if type(node) is ast.Name else "stores", [node]
        if type(node) is ast.Call:
            verb = last_word(node.func)
            if type(node.func) is ast.Name and hasattr(builtins, verb) and verb not in ("setattr", "next"):
                continue
            kind = "calls" if node in dropped or _SETS.match(verb) else "asks"
            kind = "stores" if _OF_THE_PROCESS.match(_start_of(node)) else kind
            given = [*node.args, *(each.value for each in node.keywords)]
            parts = [node.func, *(each for each in given if type(each) in (ast.Name, ast.Attribute))]
        elif type(getattr(node, "ctx", None)) not in (ast.Store, ast.Del):
            continue
        if not _ONLY_SHOWS.match(_start_of(node)):
            yield from ((kind, place) for place in map(path_of, parts) if place and place[0] not in local)


def _start_of(node: Any) -> str:
    """Of the first call in a chain, no more than the text that its first argument starts with."""
    if type(node) is not ast.Call:
        return ".".join(path_of(node))
    while type(inner := getattr(node.func, "value", None)) is ast.Call:
        node = inner
    texts = (each.value for first in node.args[:1] for each in ast.walk(first) if type(each) is ast.Constant)
    return f"{'.'.join(path_of(node.func))}({next(texts, None)!r:.80}"


def is_notebook(module: Names) -> bool:
    return {"_ih", "_oh", "get_ipython"} <= module.keys()


def history(notebook: Names) -> ast.Module:
    """What stands for the file of an IPython session. To show a table is to use a result."""
    tree = ast.Module([], [])
    for number, cell in enumerate(notebook["_ih"]):
        for node in (body := _parsed(cell)):
            node.cell = number + 1
        if body and type(body[-1]) is ast.Expr and hasattr(type(notebook["_oh"].get(number)), "columns"):
            body[-1].value = ast.Tuple([body[-1].value], ast.Load())
        tree.body += body
    return tree


def _parsed(cell: str) -> list[Any]:
    found = []
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.parse(cell).body:
            match getattr(node, "value", None):
                case ast.Call(
                    ast.Attribute(attr=how), [ast.Constant(magic), *_, ast.Constant(str(text))]
                ) if "_magic" in how:
                    if magic in ("env", "set_env") and (name := re.match(r"(\w+)[= ]", text)):
                        text = f"environ[{name[1]!r}] = None"
                    found += _parsed(re.sub(r"(?m)^[%!].*", "", text))  # such as %%time
                case _:
                    found.append(node)
    return found


def path_of(node: Any) -> Place:
    parts = []
    while type(node) in (ast.Attribute, ast.Subscript, ast.Call):
        match node:
            case ast.Attribute(node, part) | ast.Subscript(node, ast.Constant(part)):
                parts.append(str(part))
            case ast.Subscript(node, index):
                parts.append(spelling(index))
            case ast.Call(node):
                parts.append("()")
    return (node.id, *parts[::-1]) if type(node) is ast.Name else ()


def names_in(tree: ast.AST, use: type = ast.expr_context) -> Iterator[str]:
    return (node.id for node in ast.walk(tree) if type(node) is ast.Name and isinstance(node.ctx, use))


def last_word(target: Any) -> str:
    """Of `password`, `self.password` or `login["password"]`."""
    return (
        path[-1]
        if (path := path_of(target))
        else str(getattr(target, "value", getattr(target, "arg", target)))
    )
