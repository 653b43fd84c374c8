"""Where a function's credentials stand: in its source, its constants and the environment."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchrunner.macros.function.code import Source
from batchrunner.model.secrets import HIDDEN, Secrets, looks_secret, without_passwords

_IN_A_QUERY = re.compile(r"(?<=[?&])([\w-]+)=([^&\s'\"{%$][^&\s'\"]*)")
_SHORTEST_PART = 8
"""A shorter credential may stand inside another text by chance."""


class Credentials:
    """Tells `Secrets` of each one that it comes across."""

    def __init__(self, named: Sequence[str] = ()) -> None:
        self.secrets = Secrets(named)
        self._names: dict[str, str] = {}
        """Of the known values."""

    def note(self, name: str, value: Any) -> bool:
        """Learn a named value. True if it is a known credential."""
        if type(value) in (tuple, list) and self.may_name_one(name):  # such as auth=(user, password)
            return {type(part) is str and self.note(name, part) for part in value[:10]} == {True}
        if type(value) not in (str, bytes, int):
            return False
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        return self.secrets.note(name, text)

    def note_names(self, names: Mapping[str, Any]) -> None:
        """Learn a module's globals, from which a URL or a header may have been built."""
        for name, value in list(names.items()):
            if type(value) is str and value and self.may_name_one(name) and self.note(name, value):
                self._names.setdefault(value, name)

    def note_environment(self) -> None:
        """All of it, since a library may read any variable and quote it in an exception."""
        variables = {name: os.environ[name] for name in sorted(os.environ) if name not in ("PWD", "OLDPWD")}
        self.note_names(variables)
        for name, value in variables.items():
            if not Path(value).is_absolute():
                self.note(name, value)

    def note_source(self, source: Source) -> None:
        """A traceback shows whole lines."""
        reads_environment = "environ" in source.text or "getenv" in source.text
        for name, literal in literals(source.tree):
            self.note(name, literal.value)
            if reads_environment and isinstance(literal.value, str) and literal.value.isidentifier():
                self.secrets.suspect(os.environ.get(literal.value, ""))
        for comment in re.findall("#.*", source.text):
            self.secrets.scan(comment)

    def is_declared(self, value: object) -> bool:
        """Whether this is the value of a variable or constant that the setting `secrets` names."""
        return type(value) is str and self._names.get(value, "").casefold() in self.secrets.named

    def without_known(self, text: str) -> str:
        """A text that stays the same when a known credential in it is renewed."""
        if text in self._names:
            return f"${{{self._names[text]}}}"
        for value, name in self._names.items():
            if len(value) >= _SHORTEST_PART and value in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", f"${{{name}}}", text)
        return without_passwords(
            _IN_A_QUERY.sub(lambda pair: pair[1] if self.secrets.is_known(pair[1]) else pair[0], text)
        )

    def hide(self, message: str) -> str:
        """Mask also what the function came by as it ran, where its place gives it away."""
        message = _IN_A_QUERY.sub(
            lambda pair: f"{pair[1]}={HIDDEN}" if self.may_name_one(pair[1]) else pair[0],
            self.secrets.hide(message),
        )
        return without_passwords(message)

    def may_name_one(self, name: str) -> bool:
        return looks_secret(name) or self.secrets.is_known(name)


def literals(tree: ast.AST) -> list[tuple[str, ast.Constant]]:
    """Each literal, with the name that it gets by assignment, keyword, default or dict entry, or none."""
    names = {
        part: _name(target)
        for node in ast.walk(tree)
        for target, value in _bindings(node)
        for part in (value.elts if isinstance(value, ast.Tuple) else [value])
    }
    return [(names.get(node, ""), node) for node in ast.walk(tree) if isinstance(node, ast.Constant)]


def _bindings(node: ast.AST) -> Iterator[tuple[Any, ast.expr | None]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign(targets=[target, *_], value=value):
            yield target, value
        case ast.AnnAssign():
            yield node.target, node.value
        case ast.keyword():
            yield node.arg, node.value
        case ast.Dict():
            yield from zip(node.keys, node.values, strict=True)
        case ast.arguments():
            yield from zip(node.args[::-1], node.defaults[::-1], strict=False)
            yield from zip(node.kwonlyargs, node.kw_defaults, strict=True)


def _name(target: Any) -> str:
    match target:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name) | str(name):
            return name
        case ast.Constant(value=str(name)) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""
