"""Telling the user's own code from a library's, and what counts of a library's objects."""

import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import FunctionType, MappingProxyType
from typing import Any

_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])
_OF_A_LIVE_OBJECT = ("close", "dispose", "__enter__", "__aenter__")
_ADDRESS = re.compile(r".*(url|params|headers)")


@cache
def is_library_file(file: str) -> bool:
    return bool(_INSTALLED.search(file)) or any(map(Path(file).is_relative_to, _FOLDERS))


def is_library(module: Mapping[str, Any]) -> bool:
    """Of a module's globals. An editable install is the user's own, and so is a notebook."""
    file = module.get("__file__") or next(iter(module.get("__path__") or ()), None)
    return is_library_file(file) if file else getattr(module.get("__spec__"), "origin", None) is not None


def globals_of(module: object) -> dict[str, Any]:
    return getattr(sys.modules.get(module) if isinstance(module, str) else None, "__dict__", {})


def name_in_library(value: object) -> str | None:
    """Of a library's own object, such as `requests.get` or the generator behind `random.uniform`."""
    home = str(getattr(value, "__module__", ""))
    library = home.partition(".")[0]
    for module in filter(is_library, map(globals_of, (library, home))):
        for name, each in list(module.items()):
            if each is value:
                return f"{library}.{name}"
    return None


def is_live(value: object) -> bool:
    """A client, a connection or a decorator's wrapper. Its clocks and counters differ in each process."""
    is_wrapper = callable(value) and hasattr(value, "__dict__")
    is_orm = type(value).__module__.startswith("sqlalchemy.orm")  # keyed by memory address
    return is_wrapper or is_orm or any(hasattr(type(value), method) for method in _OF_A_LIVE_OBJECT)


def parts_of(live: object) -> Iterator[tuple[str, Any]]:
    for name, value in list(getattr(live, "__dict__", {}).items()):
        yield name, dict(value) if name.endswith("headers") and isinstance(value, Mapping) else value
    if isinstance(live, FunctionType):
        yield from closure_of(live).items()


def is_setting(name: str, value: object) -> bool:
    """Of a part of a live object."""
    is_text = isinstance(value, str) and not name.startswith("__")
    is_table = type(value) is MappingProxyType or hasattr(type(value), "__array__")
    return is_text or is_table or callable(value) or bool(_ADDRESS.fullmatch(name))


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return values
