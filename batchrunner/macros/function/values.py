"""A value's hash: of what pickle would keep of it, but the same in every process and in every folder."""

import ast
import hashlib
import marshal
import re
import sys
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from itertools import filterfalse
from pathlib import Path, PurePath
from pickle import PickleBuffer
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from batchrunner.macros.function import bytecode
from batchrunner.macros.function.credentials import Credentials
from batchrunner.macros.function.origins import Names, globals_of, is_library, package_of
from batchrunner.macros.function.statements import is_notebook, spelling
from batchrunner.model.job import CodeSettings, settings_of
from batchrunner.model.secrets import HIDDEN

_OF_A_CLIENT = ("close", "dispose", "__enter__", "__aenter__")
_OF_ITS_TARGET = ("url", "params", "headers", "kw")
_IN_A_QUERY = re.compile(r"(?i)(?:@|\b(?:from|join)\s+)(\w+)")  # pandas and DuckDB look such a name up
_IS_A_QUERY = re.compile(r"(?i)@|select\b|^\s*from\s")


class Hasher(ABC):
    def __init__(self, home: Names, credentials: Credentials) -> None:
        self.home, self.credentials = home, credentials
        self.file = Path(home.get("__file__") or "x").absolute()
        self.words: set[str] = set()  # every name and text so far
        self.texts: set[str] = set()  # of values and functions, not of whole files
        self.queried: set[str] = set()
        self.if_named: list[tuple[str, Any]] = []  # what counts only if its name is among the words
        self.opaque: set[int | str] = set()  # what was not read in full: values by id, libraries by name
        self.connections: list[Any] = []
        self._seen: dict[int, tuple[str, Any]] = {}
        self._path: list[int] = []

    @abstractmethod
    def reach_definition(self, code: Any) -> str:
        """The label of one of the user's modules, classes or functions. What it holds is hashed apart."""

    @abstractmethod
    def reach_code(self, code: CodeType, steps: bytecode.Steps) -> None: ...

    def named(self, name: object, value: Any) -> str:
        return HIDDEN if type(name) is str and self.credentials.note(name, value) else self._text(value)

    def is_own(self, value: Any) -> bool:
        """The macro's package is the user's own wherever it is installed."""
        module = globals_of(value)
        package, home = (str(each.get("__name__")).partition(".")[0] for each in (module, self.home))
        return not is_library(module) or (package == home and home not in sys.stdlib_module_names)

    def name_in_library(self, value: Any) -> str | None:
        """Of a library's own object, such as `os.environ` or the generator behind `random.uniform`."""
        homes = map(sys.modules.get, (package_of(value), str(getattr(value, "__module__", ""))))
        modules = filterfalse(self.is_own, filter(None, homes))
        return next((name for m in modules for name, each in list(vars(m).items()) if each is value), None)

    def skip_scratch(self, values: Names, module: Names, owner: str = "") -> None:
        """It differs in each process, so only the code that makes it counts."""
        for value in map(values.get, self.credentials.note_module(module).scratch.get(owner, ())):
            if not isinstance(value, int | None):  # which other names share
                self._seen[id(value)] = "scratch", value

    def _text(self, value: Any, *, is_in_a_file: bool = False) -> str:
        if id(value) in self._seen:
            if id(value) in self.opaque or self._seen[id(value)][0] == "scratch":
                self.opaque.update(self._path, [id(value)])
            return self._seen[id(value)][0]
        if type(value) is str:
            self.queried.update(_IN_A_QUERY.findall(value) if _IS_A_QUERY.search(value) else ())
            self.words.update(re.findall(r"(?:^|[${}])(\w+)", value[:1000]), [value[:100]])
            self.texts.update([] if is_in_a_file or len(self.texts) > 2000 else [value[:5000]])
            here = str(self.file.parent) if len(self.file.parts) > 3 else "."
            return repr(self.credentials.without_known(value).replace(here, "."))
        if value is None or type(value) in (bool, int, float, Decimal, date, timedelta):
            return repr(value)
        self._seen[id(value)] = "itself", value
        self._path.append(id(value))
        try:
            self._seen[id(value)] = digest(self._parts(value)), value
        except Exception:  # it cannot be taken apart, like a lock or a socket
            self._seen[id(value)] = type(value).__qualname__, value
            self.opaque.update(self._path, [package_of(value)])
            self.connections += [value] if hasattr(value, "cursor") else []
        return self._seen[self._path.pop()][0]

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict and len(self._path) > 1 and is_notebook(value):
            return "notebook"  # which a library keeps, as pydantic does, only to look up types
        if kind in (dict, list, tuple, set, frozenset) and len(value) > 200:
            with suppress(TypeError, ValueError):  # in one go, in the last format that has no back-references
                return marshal.dumps(sorted(value) if kind in (set, frozenset) else value, 2)
        if kind in (dict, MappingProxyType):
            return [(self._text(name), self.named(name, item)) for name, item in list(value.items())]
        if kind in (list, tuple):
            return list(map(self._text, list(value)))
        if isinstance(value, set | frozenset):
            return sorted(map(self._text, sorted(value, key=lambda each: getattr(each, "__qualname__", ""))))
        if kind is CodeType:
            self.reach_code(value, steps := list(bytecode.instructions(value)))
            return [
                (operation, self._text(each) if "CONST" in operation else each) for operation, each in steps
            ]
        if isinstance(value, ast.AST):
            return spelling(value, partial(self._text, is_in_a_file=kind is ast.Module))
        if kind in (bytes, PickleBuffer):
            return bytes(value)
        return self._text(self._own_state(value) if self.is_own(value) else self._library_state(value))

    def _own_state(self, value: Any) -> Any:
        if isinstance(value, ModuleType | type | FunctionType):
            return self.reach_definition(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        for base in filter(self.is_own, type(value).__mro__):
            self.skip_scratch(getattr(value, "__dict__", {}), globals_of(base), base.__name__)
        with suppress(Exception):  # its class and attributes count even if pickle cannot take it
            return _pickled(value), getattr(value, "__dict__", None)
        self.opaque.update(self._path)
        return type(value), object.__getstate__(value)

    def _library_state(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, PurePath):
            return str(value)
        if name := value.__name__ if isinstance(value, ModuleType | type) else self.name_in_library(value):
            self.opaque.add(package_of(value))
            return package_of(value), name
        if isinstance(value, MethodType | property | staticmethod | classmethod):
            return [getattr(value, part, None) for part in ("fget", "fset", "__func__", "__self__")]
        if kind is Namespace:  # beside the function's arguments it may hold those of the run
            ours = vars(value).keys() & settings_of(CodeSettings)
            self.if_named += [(f"argument {name}", getattr(value, name)) for name in sorted(ours)]
            return {name: each for name, each in vars(value).items() if name not in ours}
        is_client = any(hasattr(kind, each) for each in _OF_A_CLIENT) or "sqlalchemy.orm" in kind.__module__
        if (is_client or callable(value)) and hasattr(value, "__dict__") and kind is not partial:
            self.opaque.update(self._path, [package_of(value)])
            self.opaque.update(id(part) for part in vars(value).values() if hasattr(part, "__setitem__"))
            return dict(self._settings(vars(value) | bytecode.closure(value)))
        if hasattr(value, "hash_rows"):  # a Polars frame, whose pickles vary
            return str(value.schema), value.hash_rows().to_list()
        if hasattr(kind, "collect_schema"):  # a lazy one, which may scan a file
            self.opaque.update(self._path)
        return (value.pattern, value.flags) if kind is re.Pattern else _pickled(value)

    def _settings(self, inside: Names) -> Iterator[tuple[str, Any]]:
        """Of a client or a decorator's wrapper, whose clocks and counters differ in each process."""
        for name, each in inside.items():
            is_text = isinstance(each, str | MappingProxyType) and not name.startswith("__")
            if is_text or callable(each) or self.is_own(each) or name.endswith(_OF_ITS_TARGET):
                yield name, dict(each) if name.endswith("headers") else each


def _pickled(value: Any) -> list[Any]:
    _, *state = value.__reduce_ex__(5)
    return [type(value), *(list(each) if isinstance(each, Iterator) else each for each in state)]


def digest(parts: object) -> str:
    return hashlib.sha256(parts if type(parts) is bytes else ascii(parts).encode()).hexdigest()
