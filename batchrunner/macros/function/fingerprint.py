"""What a function is, for telling whether it has changed: all that it can reach.

That is its code and the value of each name that the code reads, and so on through every function, class and
module of the user's own; and the environment variables that any of these names. When in doubt, it counts.
"""

import ast
import datetime
import dis
import functools
import hashlib
import inspect
import marshal
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path, PurePath
from pickle import PickleBuffer
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from batchrunner.macros.base import Identity
from batchrunner.macros.function import sources
from batchrunner.macros.function.credentials import SHORTEST_PART, Credentials
from batchrunner.model.job import CodeSettings, settings_of
from batchrunner.model.secrets import HIDDEN

_TABLE = 200
"""A container with more items is hashed in one go, and not searched for credentials."""
_LOADS_ANY_FILE = {"import_module", "__import__", "spec_from_file_location", "run_path"}
_SELF_EVIDENT = (type(None), bool, int, float, Decimal, datetime.date, datetime.timedelta)
_OF_THE_RUN = settings_of(CodeSettings)
_ADVICE = 'To decide for yourself when the function has changed, give it a version = "1".'
_OF_EVERY_MODULE = {
    *vars(ModuleType("")),
    "__builtins__",
    "__cached__",
    "__file__",
    "__path__",
    "__annotations__",
}
_BASES: list[Any] = [dict, list, tuple, set, frozenset, bytes, str, int, float]
_OF_A_CLIENT = ("close", "dispose", "__enter__", "__aenter__")
_DESCRIBE_A_CLASS = ("__annotations__", "__pydantic_fields__", "__tablename__")

_left_by_runs: dict[tuple[int, str], tuple[str | None, str | None]] = {}
"""By module and label: a value's hash as a run in this process left it, and as it was before any run."""


class Fingerprint:
    """What a run itself does to a value, as to a cache or a tally, is no change."""

    def __init__(
        self,
        function: Callable[..., Any],
        credentials: Credentials,
        inputs: Mapping[str, Any],
        version: object,
    ) -> None:
        """A `version` stands for the code, but not for the `inputs`. The walk also finds the credentials."""
        self._function, self._credentials = function, credentials
        credentials.note_environment()
        walk = Walk(function, credentials)
        self._module, self.hashes = id(walk.home), {}
        for label, now in walk.hashes().items():
            left, original = _left_by_runs.get((self._module, label), (None, None))
            if (before := original if now == left else now) is not None:
                self.hashes[label] = before
        code = self.hashes if version is None else {"version": str(version)}
        self.identity = Identity(hashed=code | Walk(function, credentials, inputs).hashes())
        self.advice = [_ADVICE] if version is None else []

    def after_calls(self) -> None:
        for label, now in Walk(self._function, self._credentials).hashes().items():
            _left_by_runs[self._module, label] = now, self.hashes.get(label)


class Walk:
    def __init__(
        self, function: Any, credentials: Credentials, params: Mapping[str, Any] | None = None
    ) -> None:
        """Through the function, or else through its params."""
        inner: Any = inspect.unwrap(getattr(function, "func", function))
        self.home: dict[str, Any] = getattr(inner, "__globals__", None) or sources.globals_of(
            inner if isinstance(inner, type) else type(inner)
        )
        self._folder = Path(self.home.get("__file__") or "x").absolute().parent
        self._credentials, self._prefix = credentials, "the " if params is None else "the given "
        self._due = (
            [("macro", "", function)] if params is None else [(f"param {n}", n, v) for n, v in params.items()]
        )
        self._if_named: list[tuple[str, str, Any]] = []
        """Values that count only if some code has their name."""
        self._found: dict[str, list[str]] = {}
        self._words: set[str] = set()
        self._seen: dict[int, tuple[str, Any]] = {}
        self._constants: dict[str, Mapping[str, Any]] = {}
        """The module of each, by label."""
        self._is_opaque = False

    def hashes(self) -> dict[str, str]:
        """By a label that says where the value stands."""
        found = self._found
        for gather in (list, self._from_files, self._from_outside):
            self._due += gather()
            while self._due:
                label, name, value = self._due.pop(0)
                self._is_opaque = False
                text = self._named(name, value)
                found.setdefault(label, []).append(text)
                if self._is_opaque and label in self._constants:
                    self._due.append((label, "", self._making_of(name, self._constants[label])))
        return {label: HIDDEN if set(texts) == {HIDDEN} else _hash(texts) for label, texts in found.items()}

    def _from_files(self) -> Iterator[tuple[str, str, Any]]:
        """Code that is imported only as the function runs."""
        modules = {word[7:] for word in self._words if word.startswith("import ")}
        picks_any = self._words & _LOADS_ANY_FILE or (modules and {"sys", "path"} <= self._words)
        trees = sources.imported(modules, self._folder if picks_any else None, but=self.home.get("__file__"))
        for label, tree in trees.items():
            self._credentials.note_source(tree)
            yield label, "", [self._text(list(sources.tokens(node))) for node in ast.walk(tree)]

    def _making_of(self, name: str, module: Mapping[str, Any]) -> list[str]:
        """A connection does not say what it is to. The values in `db = connect(FILE)` do."""
        nodes = list(ast.walk(sources.assignments(module.get("__file__"), name)))
        self._words.update(node.attr for node in nodes if isinstance(node, ast.Attribute))
        values = [
            module.get(each.id) if isinstance(each, ast.Name) else getattr(each, "value", None)
            for each in nodes
        ]
        return [str(value) for value in values if isinstance(value, str | PurePath | int | float)]

    def _from_outside(self) -> Iterator[tuple[str, str, Any]]:
        yield from (each for each in self._if_named if each[1] in self._words)
        if self._words & {"argv", "parse_args", "parse_known_args"}:
            yield "command line", "", sys.argv[1:]
        words = {
            word.upper().strip("_")
            for word in self._words
            if word.isupper() or "_" in word or "upper" in self._words
        }
        for name, value in (
            sorted(os.environ.items()) if self._words & {"environ", "getenv", "expandvars"} else ()
        ):
            # A name may be put together, as in f"RATE_{currency}".
            ends = {end for cut in re.finditer("_", name) for end in (name[: cut.start()], name[cut.end() :])}
            if name in self._words or words & ({name, *ends} - {""}):
                self._credentials.secrets.suspect(value)
                yield f"variable {name}", name, value

    def _named(self, name: object, value: Any) -> str:
        is_known = type(name) is str and self._credentials.note(name, value)
        text = self._text(value)
        return HIDDEN if is_known else text

    def _text(self, value: Any) -> str:
        """The same in every process, and wherever the user's folder is."""
        if type(value) in _SELF_EVIDENT:
            return repr(value)
        if type(value) is str:
            return self._string(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = "itself", value
            try:
                parts = self._parts(value)
            except Exception:  # it cannot be taken apart, like a lock or a socket
                parts, self._is_opaque = type(value).__qualname__, True
            self._seen[id(value)] = _hash(parts), value
        return self._seen[id(value)][0]

    def _string(self, text: str) -> str:
        self._words.update(re.findall(r"(?:^|[${}])(\w+)", text[:1000]), [text[:100]])
        if name := self._credentials.names.get(text):  # set apart, so that `secrets` can name it later
            is_known = self._credentials.is_known(text)
            self._found.setdefault(f"{self._prefix}value of {name}", []).append(HIDDEN if is_known else text)
            return HIDDEN if len(text) >= SHORTEST_PART else name
        here = str(self._folder) if len(self._folder.parts) > 2 else "."
        return repr(self._credentials.without_known(text.replace(here, ".")))

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (dict, list, tuple, set, frozenset) and len(value) > _TABLE:
            with suppress(TypeError, ValueError):  # it holds objects
                # The last format in which equal values are equal bytes.
                return marshal.dumps(sorted(value) if kind in (set, frozenset) else value, 2)
        if kind in (dict, MappingProxyType):
            return [(self._text(name), self._named(name, item)) for name, item in list(value.items())]
        if kind in (list, tuple):
            return [self._text(item) for item in list(value)]
        if kind in (set, frozenset):
            return sorted(map(self._text, sorted(value, key=lambda each: getattr(each, "__qualname__", ""))))
        if kind in (bytes, PickleBuffer):
            return bytes(value)
        if value is os.environ or value is os.getenv:
            self._words.add("environ")
            return "environment"
        if isinstance(value, ModuleType | type | FunctionType) and self._is_own(value):
            return self._own_code(value)
        if isinstance(value, ModuleType | type):
            return value.__name__
        if isinstance(value, MethodType):
            return self._text((value.__func__, value.__self__))
        if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            return self._text([getattr(value, part, None) for part in ("fget", "fset", "func", "__func__")])
        return self._text(str(value)) if isinstance(value, PurePath) else self._object(value)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if kind is Namespace:  # beside the function's arguments it may hold those of the run
            self._if_named += [(f"argument {n}", n, v) for n, v in vars(value).items() if n in _OF_THE_RUN]
            return self._text({name: each for name, each in vars(value).items() if name not in _OF_THE_RUN})
        if self._is_own(kind):
            plain = [base(value) for base in _BASES if isinstance(value, base)]
            return self._text((kind, object.__getstate__(value), plain))
        if name := sources.name_in_library(value):
            return name
        if inspect.isbuiltin(value) or kind is functools.partial or kind.__module__ == "operator":
            return self._text(value.__reduce__())
        is_client = any(hasattr(kind, each) for each in _OF_A_CLIENT) or "sqlalchemy.orm" in kind.__module__
        if is_client or callable(value):
            # A client or a decorator's wrapper: its clocks and counters differ in each process.
            self._is_opaque |= is_client
            inside = getattr(value, "__dict__", {}) | _closure(value)
            return self._text(
                {
                    n: dict(v) if n.endswith("headers") else v
                    for n, v in inside.items()
                    if self._is_a_setting(n, v)
                }
            )
        if hasattr(value, "hash_rows"):  # a Polars frame, whose pickles vary
            return str(value.schema), value.hash_rows().to_list()
        if isinstance(value, re.Pattern):
            return self._text((value.pattern, value.flags))
        _, *state = value.__reduce_ex__(5)  # what pickle would keep
        return self._text([kind, *(list(each) if isinstance(each, Iterator) else each for each in state)])

    def _is_a_setting(self, name: str, value: Any) -> bool:
        is_text = isinstance(value, str | MappingProxyType) and not name.startswith("__")
        return (
            is_text
            or callable(value)
            or self._is_own(type(value))
            or name.endswith(("url", "params", "headers"))
        )

    def _is_own(self, code: Any) -> bool:
        """The macro's package is the user's own wherever it is installed."""
        names = sources.globals_of(code)
        package, home = (str(each.get("__name__")).partition(".")[0] for each in (names, self.home))
        return not sources.is_library(names) or (package == home and home not in sys.stdlib_module_names)

    def _own_code(self, code: Any) -> str:
        """Its name. What it holds gets labels of its own."""
        names = sources.globals_of(code)
        where = "" if names is self.home else f"{names.get('__name__')}: "
        if isinstance(code, ModuleType):
            self._read(where, names, list(names))
            return code.__name__
        kind = "class" if isinstance(code, type) else "function"
        label = f"{where}{kind} {code.__qualname__.rpartition('>.')[2]}"
        self._if_named.append((label, "__doc__", code.__doc__))
        if isinstance(code, type):
            members = {
                name: each
                for name, each in vars(code).items()
                if not _starts_a_job(each)
                and (
                    name[:1] != "_"
                    or not name.startswith(("__", "_abc"))
                    or inspect.isfunction(each)
                    or name in _DESCRIBE_A_CLASS
                )
            }
            self._due.append((label, "", (code.__bases__, members)))
            return label
        steps = list(_instructions(code.__code__))
        self._credentials.note_file(code.__code__.co_filename, names, [value for _, value in steps])
        self._words.update(f"import {value}" for operation, value in steps if operation == "IMPORT_NAME")
        read = [value for operation, value in steps if operation in ("LOAD_GLOBAL", "LOAD_NAME")]
        self._read(where, names, list(names) if {"globals", "eval"} & {*read} else read)
        self._due += [(f"{where}constant {name}", name, value) for name, value in _closure(code).items()]
        defaults = {
            name: each.default
            for name, each in inspect.signature(code, follow_wrapped=False).parameters.items()
        }
        self._due.append(
            (label, "", ([[self._text(part) for part in step] for step in steps], defaults, vars(code)))
        )
        return label

    def _read(self, where: str, module: Mapping[str, Any], names: list[str]) -> None:
        for name in filter(module.__contains__, names):
            label = f"{where}constant {name}"
            if not (label in self._constants or name in _OF_EVERY_MODULE or _starts_a_job(module[name])):
                self._constants[label] = module
                self._due.append((label, name, module[name]))


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Code without its comments, docstring or layout. A jump counts in steps, since layout moves offsets."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    for step in steps:
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, CodeType):
            yield from _instructions(value)
        else:
            yield (
                step.opname,
                sum(each.offset < value for each in steps) if step.opcode in dis.hasjrel else value,
            )
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        yield "try", tuple(sum(each.offset < offset for each in steps) for offset in handler[:3])


def _closure(function: Any) -> dict[str, Any]:
    values = {}
    for name, cell in (
        zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        if inspect.isfunction(function)
        else ()
    ):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def _starts_a_job(value: object) -> bool:
    """A `main` beside the function holds the settings of the run, and is no part of the function."""
    names = value.__code__.co_names if isinstance(value, FunctionType) else ()
    return "batchrunner" in names and ("run" in names or "arun" in names)


def _hash(parts: object) -> str:
    return hashlib.sha256(parts if type(parts) is bytes else ascii(parts).encode()).hexdigest()
