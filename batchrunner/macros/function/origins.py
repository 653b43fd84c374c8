"""Where a piece of code comes from: the user, or a library."""

import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

_BUILT_IN = (str(Path(os.__file__).parent), str(Path(__file__).parents[2]), "built-in", "frozen")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
Names = Mapping[str, Any]


def globals_of(value: Any) -> dict[str, Any]:
    """Of a module, a function, a class or its instance. A class that `exec` made has none."""
    if isinstance(value, ModuleType | FunctionType | MethodType):
        return vars(value) if isinstance(value, ModuleType) else getattr(value, "__globals__", {})
    kind = value if isinstance(value, type) else type(value)
    is_made = vars(kind).get("__module__") == "builtins"
    return {} if is_made else getattr(sys.modules.get(kind.__module__), "__dict__", {})


def package_of(value: Any) -> str:
    """`random`, for that module, for `random.seed` and for a `Random`."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    module = getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__
    return str(module).partition(".")[0].lstrip("_")


def is_library(module: Names) -> bool:
    """Of a module's globals. An editable install is the user's own, and so is a notebook."""
    origin = getattr(module.get("__spec__"), "origin", "")
    return is_installed(module.get("__file__") or next(iter(module.get("__path__", ())), origin or ""))


@cache
def is_installed(file: str | Path) -> bool:
    return bool(_INSTALLED.search(str(file))) or any(map(Path(file).is_relative_to, _BUILT_IN))
