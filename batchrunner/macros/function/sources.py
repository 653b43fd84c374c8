"""The user's own Python files, as opposed to those of libraries."""

import ast
import importlib.util
import linecache
import re
import sys
import sysconfig
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_PARSER = threading.Lock()
"""Python 3.11 cannot build two syntax trees at once, as two jobs under `arun` would."""


def globals_of(code: Any) -> dict[str, Any]:
    """Of a module, a function or a class. One that `exec` made has none."""
    if isinstance(code, type):
        is_made = vars(code).get("__module__") == "builtins"
        return {} if is_made else getattr(sys.modules.get(code.__module__), "__dict__", {})
    return vars(code) if isinstance(code, ModuleType) else code.__globals__


def is_library(module: Mapping[str, Any]) -> bool:
    """Of a module's globals. An editable install is the user's own, and so is a notebook."""
    file = module.get("__file__") or next(iter(module.get("__path__") or ()), None)
    return _is_library_file(file) if file else getattr(module.get("__spec__"), "origin", None) is not None


def _is_library_file(file: object) -> bool:
    return bool(_INSTALLED.search(str(file))) or any(map(Path(str(file)).is_relative_to, _LIBRARIES))


def name_in_library(value: object) -> str | None:
    """Of a library's own object, such as `requests.get` or the generator behind `random.uniform`."""
    home = str(getattr(value, "__module__", ""))
    modules = (getattr(sys.modules.get(each), "__dict__", {}) for each in (home.partition(".")[0], home))
    names = (
        name for each in filter(is_library, modules) for name, item in list(each.items()) if item is value
    )
    return next(names, None)


def parsed(file: object) -> ast.Module:
    """A file or a notebook's cell, without its docstrings. One that cannot be read is empty."""
    linecache.checkcache(str(file))
    with suppress(SyntaxError, ValueError), _PARSER, warnings.catch_warnings(action="ignore"):
        tree = ast.parse("".join(linecache.getlines(str(file))))
        for node in ast.walk(tree):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                del node.body[0]
        return tree
    return ast.Module([], [])


def tokens(node: ast.AST) -> Iterator[object]:
    """What one node says, apart from its children."""
    yield type(node).__name__
    for _, value in ast.iter_fields(node):
        items = value if type(value) is list else [value]
        yield from (None if isinstance(each, ast.AST) else each for each in items)


def assignments(file: object, name: str) -> ast.Module:
    """The statements of a file that give this name a value."""
    found: Any = []
    for node in ast.walk(parsed(file)):
        targets = getattr(node, "targets", [getattr(node, "optional_vars", getattr(node, "target", None))])
        if not isinstance(node, ast.For) and name in (getattr(each, "id", None) for each in targets):
            found.append(node)
    return ast.Module(found, [])


def imported(names: Iterable[str], folder: Path | None, but: object) -> dict[str, ast.Module]:
    """The user's own packages of these names, all that those import, and all in the folder. None is run."""
    places, trees = [folder] if folder else [], {}
    due = sorted(names)
    while due or places:
        for name in due:
            with suppress(ImportError, ValueError):
                if spec := importlib.util.find_spec(name.partition(".")[0]):
                    places += map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))
        files = [
            (each, place)
            for place in places
            for each in (sorted(place.glob("**/*.py")) if place.is_dir() else [place])
            if not _is_library_file(place)
        ]
        due, places = [], []
        for file, place in files:
            label = file.relative_to(place if place == folder else place.parent).as_posix()
            is_ours = file.suffix == ".py" and not (_is_library_file(file) or "/." in f"/{label}")
            if is_ours and label not in trees and file.absolute() != Path(str(but)).absolute():
                trees[label] = parsed(file)
                for node in ast.walk(trees[label]):
                    due += [each.name for each in node.names] if isinstance(node, ast.Import) else []
                    due += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
    return trees
