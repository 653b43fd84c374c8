"""Where a function's credentials stand: in its source, its constants and the environment."""

import ast
import linecache
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchrunner.macros.function.sources import parsed
from batchrunner.model.secrets import HIDDEN, SHORTEST, Secrets, looks_secret, without_passwords

_IN_A_QUERY = re.compile(r"(?<=[?&])([\w-]+)=([^&\s'\"{%$][^&\s'\"]*)")
SHORTEST_PART = 8
"""A shorter credential may stand inside another text by chance."""


class Credentials:
    """Tells `Secrets` of each one that it comes across."""

    def __init__(self, named: Sequence[str] = ()) -> None:
        self.secrets = Secrets(named)
        self._known: set[str] = set()
        self.names: dict[str, str] = {}
        """The name under which each value that may be a credential was first seen."""
        self._files: set[str] = set()
        self._scans_left = 5000

    def note(self, name: str, value: Any) -> bool:
        """Learn a named value. True if it is a known credential."""
        if type(value) in (tuple, list) and self.may_name_one(name):  # such as auth=(user, password)
            return {type(part) is str and self.note(name, part) for part in value[:10]} == {True}
        if type(value) not in (str, bytes, int):
            return False
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        if is_known := bool(text) and self.secrets.note(
            name, text, is_header=name.istitle() or name == "authorization"
        ):
            self._known.add(text)
        if len(text) >= SHORTEST and self.may_name_one(name):
            self.names.setdefault(text, name)
        return is_known

    def note_environment(self) -> None:
        """All of it, since a library may read any variable and quote it in an exception."""
        for name, value in os.environ.items():
            if not Path(value).is_absolute():  # such as PWD
                self.note(name, value)

    def note_file(self, file: str, names: Mapping[str, Any], mentioned: Sequence[Any] = ()) -> None:
        """A traceback shows whole lines, and a URL may have been built from any of a module's constants."""
        if file not in self._files:
            self._files.add(file)
            self.note_source(parsed(file))
            self.secrets.scan("\n".join(re.findall("#.*", "".join(linecache.getlines(file)))))
        texts = [
            text
            for each in mentioned
            for text in (each if type(each) is tuple else [each])
            if type(text) is str
        ]
        if not linecache.getlines(file) and any(map(self.may_name_one, texts)):
            for text in texts:  # with no source, any of them may be the credential that it names
                self.secrets.suspect(text)
        for name, value in list(names.items()):
            if type(value) is str and self.may_name_one(name):
                self.note(name, value)

    def note_source(self, tree: ast.AST) -> None:
        for name, literal in _literals(tree):
            self.note(name, literal.value)
            if isinstance(literal.value, str) and literal.value.isidentifier():
                self.secrets.suspect(os.environ.get(literal.value, ""))

    def is_known(self, value: str) -> bool:
        return value in self._known

    def without_known(self, text: str) -> str:
        """A text that stays the same when a known credential in it is renewed."""
        if (
            scans := self._scans_left
        ) > 0:  # the cells of a table are no credentials, and would slow each mask
            self._scans_left = scans - 1
            self.secrets.scan(text[:100_000])
        for value in sorted(self._known, key=len, reverse=True):
            text = text.replace(value, HIDDEN) if len(value) >= SHORTEST_PART else text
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


def _literals(tree: ast.AST) -> list[tuple[str, ast.Constant]]:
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
