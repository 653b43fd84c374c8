"""A function is its code, all of the user's own code that this can reach, and the values and environment
variables that any of it names. A value is what pickle would keep of it. When in doubt, it counts."""

import ast
import dis
import hashlib
import inspect
import marshal
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import cache, partial
from importlib.util import find_spec
from itertools import filterfalse
from pathlib import Path, PurePath
from pickle import PickleBuffer
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from batchrunner.macros.function.credentials import Credentials, bindings
from batchrunner.model.job import CodeSettings, settings_of
from batchrunner.model.secrets import HIDDEN

_BUILT_IN = (str(Path(os.__file__).parent), str(Path(__file__).parents[2]), "built-in", "frozen")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_BOOKKEEPING = re.compile(r"_abc_impl|__(?!annotations|pydantic_fields__|tablename)\w+__")
_IMPORTERS = ("import_module", "__import__", "spec_from_file_location", "run_path")
_COMMAND_LINE = ("argv", "parse_args", "parse_known_args")
_OF_A_CLIENT = ("close", "dispose", "__enter__", "__aenter__")
_OF_ITS_TARGET = ("url", "params", "headers", "kw")
Names = Mapping[str, Any]


class Fingerprint:
    def __init__(self, function: Any, credentials: Credentials) -> None:
        self.home = _globals(inspect.unwrap(getattr(function, "func", function)))
        self._file, self._credentials = Path(self.home.get("__file__") or "x").absolute(), credentials
        self._due: list[tuple[str, Any, Names]] = []  # a label, its value, and the module that defines it
        self._if_named: list[Any] = [(f"what is read by {each}", sys.argv[1:]) for each in _COMMAND_LINE]
        self._seen: dict[Any, Any] = {}
        self._words: set[str] = set()  # every name and text so far
        self._is_opaque = False

    def hashes(self, values: Names) -> dict[str, str]:
        """Of these values and all that they reach, each by a label that ends in its name."""
        found: dict[str, list[str]] = {}
        for gather in (values.items, self._from_outside):
            self._due += [(label, value, {}) for label, value in gather()]
            while self._due:
                label, value, module = self._due.pop(0)
                name, self._is_opaque = re.split("[ .]", label)[-1], False
                found.setdefault(label, []).append(self._named(name, value))
                found[label] += map(self._text, _making_of(name, module) if self._is_opaque else ())
        return {label: HIDDEN if {*texts} == {HIDDEN} else _hash(texts) for label, texts in found.items()}

    def _from_outside(self) -> Iterator[tuple[str, Any]]:
        """What counts only if the code has its name, or one end of it, as in f"RATE_{currency}"."""
        words = self._words
        yield from (each for each in self._if_named if re.split("[ .]", each[0])[-1] in words)
        parts = {w.upper().strip("_") for w in words if w.isupper() or "_" in w or "upper" in words}
        for name, value in os.environ.items() if words & {"environ", "getenv", "expandvars"} else ():
            ends = {end for cut in re.finditer("_", name) for end in (name[: cut.start()], name[cut.end() :])}
            if name in words or parts & ({name, *ends} - {""}):
                self._credentials.secrets.suspect(value)
                yield f"variable {name}", value

    def _named(self, name: object, value: Any) -> str:
        return HIDDEN if type(name) is str and self._credentials.note(name, value) else self._text(value)

    def _text(self, value: Any) -> str:
        """The same in every process, and wherever the user's folder is."""
        if type(value) is str:
            self._words.update(re.findall(r"(?:^|[${}])(\w+)", value[:1000]), [value[:100]])
            here = str(self._file.parent) if len(self._file.parts) > 3 else "."
            return repr(self._credentials.without_known(value).replace(here, "."))
        if value is None or type(value) in (bool, int, float, Decimal, date, timedelta):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = "itself", value
            try:
                self._seen[id(value)] = _hash(self._parts(value)), value
            except Exception:  # it cannot be taken apart, like a lock or a socket
                self._seen[id(value)], self._is_opaque = (type(value).__qualname__, value), True
        return str(self._seen[id(value)][0])

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (dict, list, tuple, set, frozenset) and len(value) > 200:
            with suppress(TypeError, ValueError):  # in one go, in the last format that has no back-references
                return marshal.dumps(sorted(value) if kind in (set, frozenset) else value, 2)
        if kind in (dict, MappingProxyType):
            return [(self._text(name), self._named(name, item)) for name, item in list(value.items())]
        if kind in (list, tuple, CodeType):
            return list(map(self._text, self._steps(value, {}) if kind is CodeType else list(value)))
        if isinstance(value, set | frozenset):
            return sorted(map(self._text, sorted(value, key=lambda each: getattr(each, "__qualname__", ""))))
        return bytes(value) if kind in (bytes, PickleBuffer) else self._text(self._state(value))

    def _state(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, ModuleType | type | FunctionType) and self._is_own(value):
            return self._definition(value)
        if isinstance(value, ModuleType | type | PurePath):
            return getattr(value, "__name__", None) or str(value)
        if self._is_own(kind):
            return _pickled(value), getattr(value, "__dict__", None)
        if name := self._name_in_library(value):
            return name
        if isinstance(value, MethodType | property | staticmethod | classmethod):
            return [getattr(value, part, None) for part in ("fget", "fset", "__func__", "__self__")]
        if kind is Namespace:  # beside the function's arguments it may hold those of the run
            ours = vars(value).keys() & settings_of(CodeSettings)
            self._if_named += [(f"argument {name}", getattr(value, name)) for name in ours]
            return {name: each for name, each in vars(value).items() if name not in ours}
        is_client = any(hasattr(kind, each) for each in _OF_A_CLIENT) or "sqlalchemy.orm" in kind.__module__
        if (is_client or callable(value)) and hasattr(value, "__dict__") and kind is not partial:
            self._is_opaque |= is_client
            return dict(self._settings(vars(value) | _closure(value)))
        if hasattr(value, "hash_rows"):  # a Polars frame, whose pickles vary
            return str(value.schema), value.hash_rows().to_list()
        return (value.pattern, value.flags) if kind is re.Pattern else _pickled(value)

    def _name_in_library(self, value: Any) -> str | None:
        """Of a library's own object, such as `os.environ` or the generator behind `random.uniform`."""
        home = str(getattr(value, "__module__", ""))
        modules = filterfalse(self._is_own, filter(None, map(sys.modules.get, (home.split(".")[0], home))))
        return next((name for m in modules for name, each in list(vars(m).items()) if each is value), None)

    def _settings(self, inside: Names) -> Iterator[tuple[str, Any]]:
        """Of a client or a decorator's wrapper, whose clocks and counters differ in each process."""
        for name, each in inside.items():
            is_text = isinstance(each, str | MappingProxyType) and not name.startswith("__")
            if is_text or callable(each) or self._is_own(each) or name.endswith(_OF_ITS_TARGET):
                yield name, dict(each) if name.endswith("headers") else each

    def _is_own(self, value: Any) -> bool:
        """The macro's package is the user's own wherever it is installed."""
        package, home = (str(each.get("__name__")).partition(".")[0] for each in (_globals(value), self.home))
        return not is_library(_globals(value)) or (package == home and home not in sys.stdlib_module_names)

    def _definition(self, code: Any) -> str:
        """The name of a module, class or function. What it holds gets labels of its own."""
        module = _globals(code)
        where = "definition " + (f"{module.get('__name__')}." if module and module is not self.home else "")
        label = (where + getattr(code, "__qualname__", "").rpartition(">.")[2]).rstrip(". ")
        if isinstance(code, FunctionType):
            steps = self._steps(code.__code__, module)
            read = [name for operation, name in steps if operation in ("LOAD_GLOBAL", "LOAD_NAME")]
            self._add(where, module, module if {"globals", "eval"} & {*read} else read, module)
            self._add(where, closure := _closure(code), closure, module)
            self._if_named.append((f"{label}.__doc__", code.__doc__))
            takes = inspect.signature(code, follow_wrapped=False).parameters
            self._due.append((label, (*steps, {n: p.default for n, p in takes.items()}, vars(code)), {}))
        else:
            self._add(f"{label}.", vars(code), vars(code), module)
            self._due.append((label, getattr(code, "__bases__", ()), {}))
        return label

    def _add(self, where: str, values: Names, names: Iterable[str], module: Names) -> None:
        for name in list(names):
            if name in values and name != "__file__" and (id(values), name) not in self._seen:
                self._seen[id(values), name], value = values, values[name]
                if _BOOKKEEPING.fullmatch(name) and not isinstance(value, FunctionType):
                    self._if_named.append((where + name, value))
                elif not _starts_a_job(value):
                    self._due.append((where + name, value, module))

    def _steps(self, code: CodeType, module: Names) -> list[tuple[str, Any]]:
        """What the code imports only as it runs counts by whole files. None of them is run."""
        steps = list(_instructions(code))
        self._credentials.note_file(code.co_filename, module, [value for _, value in steps])
        names = [name for _, name in steps if name in _IMPORTERS]
        for (_, is_relative), (operation, name) in zip(steps, steps[2:], strict=False):
            if operation == "IMPORT_NAME":
                names.append(module.get("__package__") if is_relative else name)
        for name in filter(None, names):
            for file in _own_files(name, self._file.parent):
                with suppress(OSError, SyntaxError, ValueError):
                    if file != self._file and file not in self._seen:
                        self._seen[file] = inside = compile(file.read_bytes(), file, "exec")
                        self._due.append((f"file {file.name}", inside, {}))
        return steps


def _own_files(name: str, folder: Path) -> Iterator[Path]:
    """Of the package that holds this module. If none can be found, any file in the folder may be meant."""
    places = [folder]
    with suppress(ImportError, ValueError):
        if spec := find_spec(name.partition(".")[0]):
            places = list(map(Path, spec.submodule_search_locations or [str(spec.origin)]))
    for place in filterfalse(_is_installed, places):
        yield from filterfalse(_is_installed, sorted(place.rglob("*.py")) if place.is_dir() else [place])


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Code without its comments, docstrings or layout. A jump counts in steps, since layout moves offsets."""
    steps: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval in ("__doc__", "__firstlineno__"):
            steps.pop()
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append(step)
    for step in steps:
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        value = sum(each.offset < value for each in steps) if step.opcode in dis.hasjrel else value
        yield from _instructions(value) if isinstance(value, CodeType) else [(step.opname, value)]
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        yield "try", tuple(sum(each.offset < offset for each in steps) for offset in handler[:3])


def _closure(value: Any) -> dict[str, Any]:
    names = value.__code__.co_freevars if isinstance(value, FunctionType) else ()
    cells = zip(names, value.__closure__ if names else (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}  # which is an empty one


def _pickled(value: Any) -> list[Any]:
    _, *state = value.__reduce_ex__(5)
    return [type(value), *(list(each) if isinstance(each, Iterator) else each for each in state)]


def _making_of(name: str, module: Names) -> list[Any]:
    """A connection does not say what it is to. The values in `db = connect(FILE)` do."""
    nodes = [each for to, it in bindings(module.get("__file__", "")) if to == name for each in ast.walk(it)]
    values = (module.get(v, v) if type(n) is ast.Name else v for n in nodes for _, v in ast.iter_fields(n))
    return [value for value in values if isinstance(value, str | PurePath | int | float | dict)]


def _starts_a_job(value: object) -> bool:
    """A `main` beside the function holds the settings of the run, and is no part of the function."""
    names = value.__code__.co_names if isinstance(value, FunctionType) else ()
    return "batchrunner" in names and ("run" in names or "arun" in names)


def _globals(value: Any) -> dict[str, Any]:
    """Of a module, a function, a class or its instance. A class that `exec` made has none."""
    if isinstance(value, ModuleType | FunctionType | MethodType):
        return vars(value) if isinstance(value, ModuleType) else getattr(value, "__globals__", {})
    kind = value if isinstance(value, type) else type(value)
    is_made = vars(kind).get("__module__") == "builtins"
    return {} if is_made else getattr(sys.modules.get(kind.__module__), "__dict__", {})


def is_library(module: Names) -> bool:
    """Of a module's globals. An editable install is the user's own, and so is a notebook."""
    origin = getattr(module.get("__spec__"), "origin", "")
    return _is_installed(module.get("__file__") or next(iter(module.get("__path__", ())), origin or ""))


@cache
def _is_installed(file: str | Path) -> bool:
    return bool(_INSTALLED.search(str(file))) or any(map(Path(file).is_relative_to, _BUILT_IN))


def _hash(parts: object) -> str:
    return hashlib.sha256(parts if type(parts) is bytes else ascii(parts).encode()).hexdigest()
