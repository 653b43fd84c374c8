"""What a function is, for telling whether it has changed.

That is its code without comments or credentials, the user's own functions that it uses, and the constants
that any of them reads, by name or as an attribute. Lists and dicts count as their source wrote them, because
their contents are often a cache or a tally; with no source, by their contents if they are only read.
"""

import ast
import contextlib
import copy
import datetime
import dis
import functools
import inspect
import os
import re
import textwrap
import threading
from collections.abc import Callable, Iterator
from decimal import Decimal
from enum import Enum
from itertools import islice, pairwise
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from batchrunner.macros.protocol import Identity
from batchrunner.model.secrets import HIDDEN, Secrets, looks_secret

_PLAIN = (bool, int, float, type(None), Decimal, Enum, datetime.date, datetime.timedelta)
_CONSTANT = (*_PLAIN, str, bytes, PurePath, tuple)
_SURELY_A_CREDENTIAL = re.compile(
    "access|api|app|auth|client|licen|private|secret|subscription", re.IGNORECASE
)
_PARSER = threading.Lock()
"""Python 3.11 cannot build two syntax trees at once, as two jobs under `arun` would."""
_IN_A_QUERY = re.compile(r"(?<=[?&])([\w-]+)=([^&\s]+)")


class Fingerprint:
    def __init__(self, function: Callable[..., Any], secrets: Secrets) -> None:
        self.identity = Identity()
        self._secrets = secrets
        self._seen: set[object] = set()
        self.environment = {n: value for n, value in os.environ.items() if looks_secret(n) and n != "PWD"}
        """The credentials among the environment variables."""
        self._module_body = functools.cache(_module_body)
        with _PARSER:
            self._add_callable("function", function)

    def add_value(self, name: str, value: object) -> None:
        """Note a constant that the function reads. Text may be an unnamed secret, so it is only hashed."""
        if _is_secret(name, value) or (isinstance(value, str) and value in self.environment.values()):
            if isinstance(value, str):
                self._secrets.add_header(value)
        elif isinstance(value, _PLAIN):
            self.identity.shown[name] = repr(value)
        elif isinstance(value, str | bytes | PurePath):
            self.identity.hashed[name] = repr(value)
        elif isinstance(value, tuple):
            for place, item in enumerate(value[:100]):
                self.add_value(f"{name}[{place}]", item)

    def _add_callable(self, label: str, function: Any) -> None:
        if isinstance(function, functools.partial):
            names = [*inspect.signature(function.func).parameters, *range(len(function.args))]
            for name, value in [*zip(names, function.args, strict=False), *function.keywords.items()]:
                self.add_value(str(name), value)
            return self._add_callable(label, function.func)
        owner = getattr(function, "__self__", None)
        function = inspect.unwrap(getattr(function, "__func__", function))
        if not isinstance(function, FunctionType):
            owner, function = function, type(function).__call__
        if not isinstance(function, FunctionType) or function in self._seen:
            return None
        self._seen.add(function)
        self._add_code(label, function)
        for name, parameter in inspect.signature(function).parameters.items():
            self.add_value(name, parameter.default)
        for name, value in _outer_values(function):
            self._add_outer(name, value, function)
        if owner is not None and function.__code__.co_argcount:
            self._add_attributes(function.__code__.co_varnames[0], owner, function)
        for step in _steps(function.__code__):
            if isinstance(step.argval, str) and step.argval in self.environment:
                self._secrets.add(self.environment[step.argval])
        return None

    def _add_attributes(self, name: str, holder: object, user: FunctionType) -> None:
        """What the function reads as `self.year`, `args.year` or `helpers.clean`."""
        if isinstance(holder, ModuleType) and not _is_beside(vars(holder).get("__file__") or "", user):
            return
        read = _attributes_read(name, user)
        for attribute in sorted(read and read - _attributes_assigned(holder, user)):
            value = inspect.getattr_static(holder, attribute, ...)
            is_method = isinstance(value, FunctionType) and hasattr(type(holder), attribute)
            if function := _as_function(value):
                if _is_the_users_own(function, user):
                    bound = MethodType(function, holder) if is_method else function
                    self._add_callable(f"function {name}.{attribute}", bound)
            else:
                self.add_value(f"{name}.{attribute}", value)

    def _add_code(self, label: str, function: FunctionType) -> None:
        with contextlib.suppress(OSError, SyntaxError):
            if function.__name__ != "<lambda>":  # whose source is the whole statement around it
                self.identity.shown[label] = self._clean(
                    ast.parse(textwrap.dedent(inspect.getsource(function)))
                )
                return
        steps = [
            # The order of a set differs from one process to the next.
            (step.opname, sorted(map(repr, step.argval)) if type(step.argval) is frozenset else step.argval)
            for step in _steps(function.__code__)
            if not isinstance(step.argval, CodeType)
        ]
        self.identity.hashed[label] = repr(steps)

    def _add_outer(self, name: str, value: Any, user: FunctionType) -> None:
        if inner := _as_function(value):
            if _is_the_users_own(inner, user):
                self._add_callable(f"function {name}", inner)
        elif isinstance(value, _CONSTANT) or looks_secret(name):
            self.add_value(name, value)
        else:
            self._add_attributes(name, value, user)
            self._add_definition(name, value, user)

    def _add_definition(self, name: str, value: Any, user: FunctionType) -> None:
        body = self._module_body(user.__code__.co_filename)
        if statements := [node for node in body if name in _defines(node)]:
            self.identity.shown[name] = self._clean(ast.Module(copy.deepcopy(statements), []))
            for item_name, item in value.items() if type(value) is dict else ():
                if isinstance(item_name, str) and _is_secret(item_name, item):
                    self.add_value(item_name, item)
        elif name in user.__globals__ and _only_reads(name, user):  # as in a notebook, with no file to read
            self._add_contents(name, value)

    def _add_contents(self, name: str, value: Any, depth: int = 3) -> None:
        if type(value) not in (dict, list):
            return self.add_value(name, value)
        items = value.items() if type(value) is dict else enumerate(value)
        for label, item in islice(items, 100 if depth else 0):
            self._add_contents(f"{name}[{label!r}]", item, depth - 1)
        return None

    def _clean(self, tree: ast.AST) -> str:
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and ast.get_docstring(
                node
            ):
                node.body = node.body[1:] or [ast.Pass()]
            for name, value in _named_values(node):
                for inner in ast.walk(value) if _is_literal(value) else ():
                    text = inner.value if isinstance(inner, ast.Constant) else None
                    if isinstance(inner, ast.Constant) and isinstance(text, str) and _is_secret(name, text):
                        self._secrets.add_header(text)
                        inner.value = HIDDEN
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value = _IN_A_QUERY.sub(self._hide_parameter, node.value)
        return ast.unparse(tree)

    def _hide_parameter(self, match: re.Match[str]) -> str:
        if not looks_secret(match[1]) or match[2][0] in "{%":
            return match[0]
        self._secrets.add(match[2])
        return f"{match[1]}={HIDDEN}"


def _as_function(value: Any) -> FunctionType | None:
    """The function itself, or the one under its decorators."""
    inner = inspect.unwrap(value) if inspect.isroutine(value) or hasattr(type(value), "cache_info") else None
    return inner if isinstance(inner, FunctionType) else None


def _is_the_users_own(function: FunctionType, user: FunctionType) -> bool:
    """In the same module, or in a file beside it; not a library's."""
    return function.__globals__ is user.__globals__ or _is_beside(function.__code__.co_filename, user)


def _is_beside(file: str, user: FunctionType) -> bool:
    return (
        file.endswith(".py")
        and Path(file).resolve().parent == Path(user.__code__.co_filename).resolve().parent
    )


def _is_secret(name: str, value: object) -> bool:
    """In code, `key="population"` and `JOIN_KEY = "region_id"` name a field."""
    is_word = isinstance(value, str) and len(value) < 24 and re.fullmatch(r"[A-Za-z_ ]*", value)
    names_a_field = is_word and name.lower().endswith("key") and not _SURELY_A_CREDENTIAL.search(name)
    return looks_secret(name) and not names_a_field


def _only_reads(name: str, function: FunctionType) -> bool:
    steps = [step for step in _steps(function.__code__) if step.opname != "EXTENDED_ARG"]
    stores = any(
        step.argval == name and any(later.opname == "STORE_SUBSCR" for later in steps[place : place + 12])
        for place, step in enumerate(steps)
    )
    return not stores and _attributes_read(name, function) <= {"get", "items", "keys", "values", "copy"}


def _attributes_read(name: str, function: FunctionType) -> set[str]:
    steps = (step for step in _steps(function.__code__) if step.opname != "EXTENDED_ARG")
    return {
        step.argval
        for before, step in pairwise(steps)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        and re.search("LOAD_(FAST|GLOBAL|DEREF)", before.opname)
        # From Python 3.13, one instruction may name two variables.
        and name == (before.argval[-1] if type(before.argval) is tuple else before.argval)
    }


def _attributes_assigned(holder: object, user: FunctionType) -> set[str]:
    """Those that change as the function or the object's methods run are no settings."""
    methods = [
        method
        for kind in type(holder).__mro__
        for name, method in vars(kind).items()
        if isinstance(method, FunctionType) and name not in ("__init__", "__post_init__")
    ]
    steps = (step for function in (user, *methods) for step in _steps(function.__code__))
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def _outer_values(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals and enclosing variables that a function reads, and does not itself assign."""
    steps = list(_steps(function.__code__))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    values = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return ((name, values[name]) for name in sorted(values.keys() - assigned))


def _module_body(file: str) -> list[ast.stmt]:
    try:
        with open(file, "rb") as source:  # noqa: PTH123
            return ast.parse(source.read()).body
    except (OSError, SyntaxError):
        return []


def _defines(node: ast.stmt) -> list[str]:
    return [node.name] if isinstance(node, ast.ClassDef) else [name for name, _ in _named_values(node)]


def _named_values(node: ast.AST) -> list[tuple[str, ast.expr]]:
    """The values that this node gives a name: by assignment, keyword, default or dict entry."""
    pairs: list[tuple[Any, ast.expr | None]] = []
    match node:
        case ast.Assign(targets=targets, value=value):
            pairs = [(target, value) for target in targets]
        case ast.AnnAssign(target=target, value=annotated):
            pairs = [(target, annotated)]
        case ast.keyword(arg=name, value=value):
            pairs = [(name, value)]
        case ast.Dict(keys=keys, values=values):
            pairs = list(zip(keys, values, strict=True))
        case ast.arguments():
            pairs = [*zip(node.args[::-1], node.defaults[::-1], strict=False)]
            pairs += zip(node.kwonlyargs, node.kw_defaults, strict=True)
    return [(_name(target), value) for target, value in pairs if value is not None]


def _name(target: Any) -> str:
    match target:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name) | str(name):
            return name
        case ast.Constant(value=str(name)) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""


def _is_literal(value: ast.expr) -> bool:
    """`"abc"` or `("user", "abc")`, but not `row["id"]` or `f"region-{id}"`."""
    return isinstance(value, ast.Constant) or (
        isinstance(value, ast.Tuple) and all(map(_is_literal, value.elts))
    )
