"""A function is the whole of each file of the user's own that it reaches, and the values and environment
variables that its code names. A value is what pickle would keep of it. When in doubt, it counts."""

import dis
import hashlib
import inspect
import marshal
import os
import re
import sys
from argparse import Namespace
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import cache, partial
from importlib.util import find_spec
from itertools import accumulate, filterfalse, pairwise
from operator import truediv
from pathlib import Path, PurePath
from pickle import PickleBuffer
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from batchrunner.macros.function.credentials import Credentials
from batchrunner.macros.function.source import SourceFile
from batchrunner.model.job import CodeSettings, settings_of
from batchrunner.model.secrets import HIDDEN

_BUILT_IN = (str(Path(os.__file__).parent), str(Path(__file__).parents[2]), "built-in", "frozen")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_BOOKKEEPING = re.compile(r"_abc_impl|__(?!annotations|pydantic_fields__|tablename)\w+__")
_IMPORTERS = ("import_module", "__import__", "spec_from_file_location", "run_path")
_ENVIRONMENT = {"environ", "getenv", "expandvars"}
_COMMAND_LINE = ("argv", "parse_args", "parse_known_args")
_OF_A_CLIENT = ("close", "dispose", "__enter__", "__aenter__")
_OF_ITS_TARGET = ("url", "params", "headers", "kw")
_OF_A_SETUP = (str, PurePath, int, float, dict, Namespace)
_IN_A_QUERY = re.compile(r"(?i)(?:@|\b(?:from|join)\s+)(\w+)")  # pandas and DuckDB look such a name up
_IS_A_QUERY = re.compile(r"(?i)@|select\b|^\s*from\s")
Names = Mapping[str, Any]


class Fingerprint:
    def __init__(self, function: Any, credentials: Credentials, *, whole_files: bool = True) -> None:
        self._whole_files = whole_files
        self.home = _globals(inspect.unwrap(getattr(function, "func", function)))
        self._file, self._credentials = Path(self.home.get("__file__") or "x").absolute(), credentials
        self._due: list[tuple[str, Any, Names]] = []  # a label, its value, and the module that defines it
        self._if_named: list[Any] = [(f"what is read by {each}", sys.argv[1:]) for each in _COMMAND_LINE]
        self._seen: dict[Any, Any] = {}
        self._words: set[str] = set()  # every name and text so far
        self._queried: set[str] = set()
        self._modules: dict[int, Names] = {}
        self._is_opaque = False

    def hashes(self, values: Names) -> dict[str, str]:
        """Of these values and all that they reach, each by a label that ends in its name."""
        found: dict[str, list[str]] = {}
        for gather in (values.items, self._from_outside):
            self._due.extend([(label, value, {}) for label, value in gather()])
            while self._due:
                label, value, module = self._due.pop(0)
                name, self._is_opaque = re.split("[ .]", label)[-1], False
                found.setdefault(label, []).append(self._named(name, value))
                if self._is_opaque:
                    self._add_setup(module, name)
        return {label: HIDDEN if {*texts} == {HIDDEN} else _hash(texts) for label, texts in found.items()}

    def _from_outside(self) -> Iterator[tuple[str, Any]]:
        """What counts only if the code has its name, or one end of it, as in f"RATE_{currency}"."""
        words = self._words
        for module in list(self._modules.values()):
            self._add(module, sorted(self._queried))
        yield from (each for each in self._if_named if re.split("[ .]", each[0])[-1] in words)
        parts = {w.upper().strip("_") for w in words if w.isupper() or "_" in w}
        for name, value in os.environ.items() if words & _ENVIRONMENT else ():
            ends = {end for cut in re.finditer("_", name) for end in (name[: cut.start()], name[cut.end() :])}
            if name in words or {"upper", name.lower()} <= words or parts & ({name, *ends} - {""}):
                self._credentials.secrets.suspect(value)
                yield f"variable {name}", value

    def _named(self, name: object, value: Any) -> str:
        return HIDDEN if type(name) is str and self._credentials.note(name, value) else self._text(value)

    def _text(self, value: Any) -> str:
        """The same in every process, and wherever the user's folder is."""
        if id(value) in self._seen:
            return str(self._seen[id(value)][0])
        if type(value) is str:
            self._queried.update(_IN_A_QUERY.findall(value) if _IS_A_QUERY.search(value) else ())
            self._words.update(re.findall(r"(?:^|[${}])(\w+)", value[:1000]), [value[:100]])
            here = str(self._file.parent) if len(self._file.parts) > 3 else "."
            return repr(self._credentials.without_known(value).replace(here, "."))
        if value is None or type(value) in (bool, int, float, Decimal, date, timedelta):
            return repr(value)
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
            return list(map(self._text, self._steps(value) if kind is CodeType else list(value)))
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
            for base in filter(self._is_own, kind.__mro__):
                self._skip_scratch(getattr(value, "__dict__", {}), _globals(base), base.__name__)
            with suppress(Exception):  # its class and attributes count even if pickle cannot take it
                return _pickled(value), getattr(value, "__dict__", None)
            return kind, object.__getstate__(value)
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
        label = (self._where(module) + getattr(code, "__qualname__", "").rpartition(">.")[2]).rstrip(". ")
        if id(module) not in self._modules:
            self._modules[id(module)] = module
            self._skip_scratch(module, module)
            self._add_setup(module, "")
            self._add_files([Path(module["__file__"])] if module.get("__file__") else [])
        if isinstance(code, FunctionType):  # as it was loaded, which may not be as its file is now
            steps = list(_instructions(code.__code__))
            self._credentials.note_file(code.__code__.co_filename, module, [value for _, value in steps])
            read = [name for operation, name in steps if operation in ("LOAD_GLOBAL", "LOAD_NAME")]
            self._words.update(name for _, name in steps if type(name) is str)
            self._add(module, module if {"globals", "eval"} & {*read} else read)
            self._add(module, closure := _closure(code), closure)
            self._if_named.append((f"{label}.__doc__", code.__doc__))
            takes = inspect.signature(code, follow_wrapped=False).parameters
            self._due.append(
                (label, (code.__code__, {n: p.default for n, p in takes.items()}, vars(code)), {})
            )
        else:
            self._add(module, vars(code), vars(code), f"{label}.")
            in_a_schema = code.__doc__ if hasattr(code, "model_json_schema") else None
            self._due.append((label, (getattr(code, "__bases__", ()), in_a_schema), {}))
        return label

    def _where(self, module: Names) -> str:
        return "definition " + (f"{module.get('__name__')}." if module and module is not self.home else "")

    def _add(self, module: Names, names: Iterable[str], values: Names | None = None, where: str = "") -> None:
        values, where = module if values is None else values, where or self._where(module)
        for name in list(names):
            if name in values and name != "__file__" and (id(values), name) not in self._seen:
                self._seen[id(values), name], value = values, values[name]
                if _BOOKKEEPING.fullmatch(name) and not isinstance(value, FunctionType):
                    self._if_named.append((where + name, value))
                elif not _starts_a_job(value):
                    self._due.append((where + name, value, module))

    def _add_setup(self, module: Names, name: str) -> None:
        """A connection does not say what it is to. The values that stand beside its name do."""
        names = sorted(self._source(module).set_up_with[name])
        self._add(module, [each for each in names if isinstance(module.get(each), _OF_A_SETUP)])

    def _skip_scratch(self, values: Names, module: Names, owner: str = "") -> None:
        """It differs in each process, so only the code that makes it counts."""
        for value in map(values.get, self._source(module).scratch.get(owner, ())):
            if not isinstance(value, int | None):  # which other names share
                self._seen[id(value)] = "scratch", value

    def _source(self, module: Names) -> SourceFile:
        return self._credentials.note_file(module.get("__file__") or "", module)

    def _add_files(self, files: Iterable[Path]) -> None:
        for file in map(Path.absolute, files) if self._whole_files else ():
            if file not in self._seen and file.suffix == ".py" and file.is_file():
                self._seen[file] = source = self._credentials.note_file(str(file), {})
                label = "the macro's file" if file == self._file else f"file {file.name}"
                self._due.append((label, source.code, {}))
                self._due += [(f"definition {name}", value, {}) for name, value in source.secrets]

    def _steps(self, code: CodeType) -> list[Any]:
        """The code's constants, and a hash of the rest. The files that it imports become due."""
        steps, file = list(_instructions(code)), Path(code.co_filename).absolute()
        names = {name for operation, name in steps if "CONST" not in operation and type(name) is str}
        self._words |= names & {*_ENVIRONMENT, "upper"}
        if names & {*_IMPORTERS}:
            self._add_files(filterfalse(_is_installed, sorted(self._file.parent.rglob("*.py"))))
        for (_, level), (_, parts), (operation, name) in zip(steps, steps[1:], steps[2:], strict=False):
            if operation == "IMPORT_NAME":
                self._add_files(_imported(name, parts or (), level, file, {"sys", "path"} <= names))
        rest = _hash([(operation, "CONST" in operation or value) for operation, value in steps])
        return [rest.encode(), *(value for operation, value in steps if "CONST" in operation)]


def _imported(name: str, parts: Iterable[str], level: int, file: Path, sets_path: bool) -> Iterator[Path]:
    """The user's own files that `from name import parts` may run."""
    top, *rest = name.split(".")
    places = [file.parents[min(level, len(file.parents)) - 1] / top] if level else []
    with suppress(ImportError, ValueError):
        if not level and (spec := find_spec(top)):
            places = list(map(Path, spec.submodule_search_locations or [str(spec.origin)]))
    if sets_path and not places:
        places = sorted(each for each in file.parent.rglob(f"{top}*") if each.stem == top)
    for place in filterfalse(_is_installed, places):
        for path in [*accumulate(rest, truediv, initial=place), *(place.joinpath(*rest, p) for p in parts)]:
            yield from (path, Path(f"{path}.py"), path / "__init__.py")


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Code without its comments or layout. A jump counts in steps, since layout moves offsets."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    place = partial(bisect_left, [step.offset for step in steps])
    for step, following in zip(steps, [*steps[1:], steps[0]], strict=True):
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, CodeType):
            yield from _instructions(value)
        elif following.argval != "__firstlineno__":
            yield step.opname, place(value) if step.opcode in dis.hasjrel else value
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        yield "try", tuple(map(place, handler[:3]))


def _closure(value: Any) -> dict[str, Any]:
    names = value.__code__.co_freevars if isinstance(value, FunctionType) else ()
    cells = zip(names, value.__closure__ if names else (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}  # which is an empty one


def _pickled(value: Any) -> list[Any]:
    _, *state = value.__reduce_ex__(5)
    return [type(value), *(list(each) if isinstance(each, Iterator) else each for each in state)]


def _starts_a_job(value: object) -> bool:
    """A `main` beside the function holds the settings of the run, and is no part of the function."""
    if not (isinstance(value, FunctionType) and "batchrunner" in value.__code__.co_names):
        return False
    names = [name for _, name in _instructions(value.__code__)]
    return any(one == "batchrunner" and other in ("run", "arun") for one, other in pairwise(names))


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
