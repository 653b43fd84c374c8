"""What can be known of a named function without running its module.

A module may read an earlier step's output as it loads, so it must not load before its own step's turn.
"""

import ast
import re
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path


def required_parameters(name: str) -> list[str]:
    """Those of `file.py:function` or `module:function`, if the source tells. Refuses what cannot load."""
    where, _, function = name.rpartition(":")
    try:
        if (source := _source(where)) is None:
            return []
        module = ast.parse(source)
    except (OSError, ImportError, SyntaxError, ValueError):
        source, module = b"", ast.Module([], [])
    if not (function.isidentifier() and re.search(rb"\b%b\b|import\s*\*" % function.encode(), source)):
        from batchrunner.macros.function.loading import load_function

        load_function(name)  # all but sure to fail, and it says why
    definitions = [
        node
        for node in module.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function
    ]
    assigned = {n.id for n in ast.walk(module) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    if not definitions or definitions[-1].decorator_list or function in assigned:
        return []
    takes = definitions[-1].args
    positional = [*takes.posonlyargs, *takes.args]
    by_keyword = [
        each for each, default in zip(takes.kwonlyargs, takes.kw_defaults, strict=True) if not default
    ]
    return [each.arg for each in positional[: len(positional) - len(takes.defaults)] + by_keyword]


def _source(where: str) -> bytes | None:
    """None for a module within a package, since looking for it would run the package."""
    if where.endswith(".py"):
        return Path(where).read_bytes()
    top = where.partition(".")[0]
    spec = PathFinder.find_spec(top, [str(Path.cwd())]) or find_spec(top)
    if spec is None:
        raise ImportError(where)
    return (
        Path(spec.origin).read_bytes()
        if top == where and spec.origin and spec.origin.endswith(".py")
        else None
    )
