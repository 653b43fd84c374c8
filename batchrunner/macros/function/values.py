"""Any value as a text that is the same in every process, under a label that a message can show."""

import contextlib
import datetime
import functools
import hashlib
import inspect
import io
import marshal
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from pathlib import Path, PurePath
from pickle import PickleBuffer, Pickler
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from batchrunner.macros.function import libraries
from batchrunner.macros.function.credentials import Credentials
from batchrunner.model.secrets import HIDDEN, looks_random

_MANY = 200
"""A container with more items is a table: it is hashed in one go, and not searched for credentials."""
_MOST_PARTS = 30
"""Of one value, that get a label of their own. Each label costs a slow hash."""
_LABEL = re.compile(r"[A-Za-z_][\w-]{0,40}|\d{1,3}")
_PICKLED_BADLY = (type, FunctionType, set, frozenset, PurePath)
"""By name alone, in any order, or with the folder."""
_SELF_EVIDENT = (type(None), bool, float, complex, Decimal, datetime.date, datetime.timedelta)


class Values(ABC):
    """Gathers texts under labels such as `lib/calc.py: constant RATES, entry eur`."""

    def __init__(self, function: Callable[..., Any], found: Credentials, *, with_tables: bool) -> None:
        self._found, self._with_tables = found, with_tables
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._holders: dict[str, int] = {}
        self._names: set[str] = set()
        """All that the code mentions."""
        self._words: set[str] = set()
        """From texts: any of them may name an environment variable."""
        self._strings: dict[str, str] = {}
        self._begin("", None)

        inner: Any = inspect.unwrap(function)
        while isinstance(inner, functools.partial):
            inner = inspect.unwrap(inner.func)
        self._home = getattr(inner, "__globals__", None) or libraries.globals_of(type(inner).__module__)
        is_plain = isinstance(inner, FunctionType)  # then its package is the user's, wherever installed
        self._package = str(self._home.get("__name__")).partition(".")[0] if is_plain else None
        file = self._home.get("__file__")
        self._folder = Path(file).absolute().parent if file and self._is_own(self._home) else Path.cwd()

    @abstractmethod
    def _follow(self, value: ModuleType | type | FunctionType) -> str:
        """The name of some code of the user's own, which is to get labels of its own."""

    def digests(self) -> dict[tuple[int, str], str]:
        return {
            (self._holders[label], label): HIDDEN if set(texts) == {HIDDEN} else _digest(repr(texts).encode())
            for label, texts in self._texts.items()
        }

    def add(self, label: str, name: str, value: object, holder: object) -> None:
        self._begin(label, holder)
        self._put(label, self._named(name, value))

    def _begin(self, label: str, holder: Any) -> None:
        self._label, self._holder, self._depth, self._parts = label, holder, 0, 0
        self._inside: dict[int, tuple[str, object]] = {}
        self._is_opaque = False
        """Not all of this value could be seen."""

    def _put(self, label: str, text: str) -> None:
        self._holders.setdefault(label, id(self._holder))
        self._texts[label].append(text)

    def _named(self, name: str, value: object) -> str:
        is_known = self._found.note(name, value) or self._found.is_declared(value)
        return HIDDEN if is_known else self._text(value)

    def _part(self, kind: str, name: object, value: object, *, apart: bool = False) -> str:
        """A part that may be a credential has its own label, so that `secrets` can name it later."""
        if not isinstance(name, str):
            return f"{self._text(name)}: {self._text(value)}"
        text = self._named(name, value)
        if (apart or self._found.may_name_one(name)) and fits_a_label(name):
            label = f"{self._label}, {kind} {name}"
            self._parts += label not in self._texts
            if label in self._texts or self._parts <= _MOST_PARTS:
                self._put(label, text)
                text = ""
        return f"{self._text(name)}: {text}"

    def _is_own(self, module: Mapping[str, Any]) -> bool:
        package = str(module.get("__name__")).partition(".")[0]
        return package == self._package or not libraries.is_library(module)

    def _is_own_class(self, kind: type) -> bool:
        return self._is_own(libraries.globals_of(kind.__module__)) or (
            vars(kind).get("__module__") == "builtins"  # made by exec
        )

    def _text(self, value: Any) -> str:
        if type(value) in _SELF_EVIDENT:
            return repr(value)
        if type(value) is int:
            return hex(value)
        if type(value) is str:
            return self._strings.get(value) or self._strings.setdefault(value, self._string(value))
        if id(value) not in self._inside:
            self._inside[id(value)] = f"circle {self._depth}", value
            self._depth += 1
            try:
                text = self._contents(value)
            except Exception:  # it cannot be taken apart, like a lock or a socket
                text, self._is_opaque = type(value).__qualname__, True
            self._depth -= 1
            self._inside[id(value)] = _digest(text.encode(errors="backslashreplace")), value
        return self._inside[id(value)][0]

    def _string(self, text: str) -> str:
        if len(text) > 100_000:
            return _digest(text.encode(errors="backslashreplace"))
        self._found.secrets.scan(text)
        self._words.update(re.findall(r"(?:^|[${}])(\w+)", text))
        for folder, mark in ((self._folder, "."), (self._folder.parent, "..")):  # it may be moved
            if len(folder.parts) > 2 and folder != Path.home() and str(folder) in text:
                text = re.sub(rf"{re.escape(str(folder))}(?![^/\\])", mark, text)
        return repr(self._found.without_known(text))

    def _contents(self, value: Any) -> str:
        kind = type(value)
        if kind in (dict, list, tuple, set, frozenset, bytes) and len(value) > _MANY:
            with contextlib.suppress(Exception):  # it must be taken apart after all
                return self._table(value) if self._with_tables else ""
        if kind in (dict, MappingProxyType):
            return self._parts_of("entry", value.items())
        if kind in (list, tuple):
            return repr([self._text(item) for item in list(value)])
        if kind in (set, frozenset):
            return self._set(value)
        if kind is bytes:
            return f"bytes {self._string(value.decode('latin-1'))}"
        if kind is PickleBuffer:
            return _digest(value.raw()) if self._with_tables else ""
        if value is os.environ or value is os.getenv:
            self._names.add("environ")
            return "environment"
        return self._callable(value) or self._object(value)

    def _table(self, value: Any) -> str:
        with contextlib.suppress(ValueError):  # it holds objects
            return _digest(marshal.dumps(value, 2))  # the last format in which equal values are equal bytes
        if isinstance(value, set | frozenset):
            return self._set(value)
        describe = self._text

        class Describer(Pickler):
            def persistent_id(self, part: object) -> str | None:
                return describe(part) if isinstance(part, _PICKLED_BADLY) else None

        pickler = Describer(file := io.BytesIO(), 5)
        pickler.fast = True  # for the same reason
        pickler.dump(value)
        return _digest(file.getbuffer())

    def _set(self, items: Iterable[Any]) -> str:
        by_name = sorted(items, key=lambda item: getattr(item, "__qualname__", ""))
        return f"set {sorted(map(self._text, by_name))}"

    def _parts_of(self, kind: str, parts: Iterable[tuple[Any, Any]], *, apart: bool = False) -> str:
        return repr([self._part(kind, name, value, apart=apart) for name, value in list(parts)])

    def _callable(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            return self._follow(value) if self._is_own(vars(value)) else value.__name__
        if isinstance(value, type):
            library = value.__module__.partition(".")[0]
            return self._follow(value) if self._is_own_class(value) else f"{library}.{value.__qualname__}"
        if isinstance(value, FunctionType) and self._is_own(value.__globals__):
            return self._follow(value)
        if isinstance(value, functools.partial):
            arguments = self._parts_of("argument", value.keywords.items(), apart=True)
            return f"{self._text(value.func)} {self._text(value.args)} {arguments}"
        if isinstance(value, property):
            return self._text((value.fget, value.fset))
        if isinstance(value, MethodType):
            owner = value.__self__
            return f"{self._text(value.__func__)} of {self._callable(owner) or self._object(owner)}"
        if isinstance(value, staticmethod | classmethod):
            return self._text(value.__func__)
        if isinstance(value, functools.cached_property):
            return self._text(value.func)
        return None

    def _object(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, PurePath):
            return self._text(str(value))
        text = self._text(kind)
        if self._is_own_class(kind):
            state: Any = object.__getstate__(value)
            for names in state if isinstance(state, tuple) else [state]:  # its dict, then its slots
                text += self._parts_of("attribute", (names or {}).items(), apart=self._depth == 1)
            base = next(each for each in kind.__mro__ if each.__module__ == "builtins" and each is not kind)
            if base in (dict, list, tuple, set, frozenset, str, int, float, bytes):
                return text + self._text(base(value))
            if all(self._is_own_class(each) or each is object for each in kind.__mro__):
                return text
        if name := libraries.name_in_library(value):
            return name
        if inspect.isbuiltin(value):  # such as RATES.get
            return f"{value.__qualname__} of {self._text(value.__self__)}"
        if libraries.is_live(value):
            self._is_opaque = True
            parts = libraries.parts_of(value)
            kept = [(n, v) for n, v in parts if libraries.is_setting(n, v) or self._is_own_class(type(v))]
            return text + getattr(value, "__qualname__", "") + self._parts_of("attribute", kept)
        if kind.__module__.startswith("polars.") and kind.__name__ in ("DataFrame", "Series"):
            frame = value.to_frame() if kind.__name__ == "Series" else value  # whose pickles vary
            return f"{frame.schema} {frame.width and _digest(frame.hash_rows().to_numpy().tobytes())}"
        if isinstance(value, re.Pattern):
            return self._text((value.pattern, value.flags))
        try:
            reduced = value.__reduce_ex__(5)  # what pickle would keep
        except TypeError:
            self._is_opaque = True
            return text
        if isinstance(reduced, str):
            return reduced
        _, arguments, state, items, entries = (*reduced, None, None, None)[:5]
        return text + self._text((arguments, state, list(items or ()), dict(entries or ())))


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def fits_a_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(name)) and not looks_random(name)
