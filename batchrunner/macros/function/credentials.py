"""Where a function's credentials stand: in its source, its constants and the environment."""

import ast
import linecache
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchrunner.model.secrets import HIDDEN, SHORTEST, Secrets, looks_secret, without_passwords

_IN_A_QUERY = re.compile(r"(?<=[?&])([\w-]+)=[^&\s'\"{%$][^&\s'\"]*")
_PARSER = threading.Lock()  # Python 3.11 cannot build two syntax trees at once, as two jobs under `arun` do


class Credentials:
    """Tells `Secrets` of each one that it comes across."""

    def __init__(self, named: Sequence[str] = ()) -> None:
        self.secrets, self._known, self._files = Secrets(named), set[str](), set[str]()
        self._scans_left = 5000  # the cells of a table are no credentials, and would slow each mask
        for name, value in os.environ.items():  # a library may read any of them, and quote it in an exception
            self.note(name, None if Path(value).is_absolute() else value)  # such as PWD

    def note(self, name: str, value: Any) -> bool:
        """Learn a named value. True if it is a known credential."""
        if type(value) in (tuple, list) and self._may_name_one(name):  # such as auth=(user, password)
            return {type(part) is str and self.note(name, part) for part in value[:10]} == {True}
        if type(value) not in (str, bytes, int) or not value:
            return False
        text = value.decode(errors="replace") if type(value) is bytes else str(value)
        if is_known := self.secrets.note(name, text, is_header=name.istitle() or name == "authorization"):
            self._known.add(text)
        return is_known

    def note_file(self, file: str, constants: Mapping[str, Any], literals: Sequence[Any] = ()) -> None:
        """A traceback shows whole lines, and a URL may have been built from any of a module's constants."""
        if file not in self._files:
            self._files.add(file)
            for _, text in re.findall(r"""(["']|#)(.*?)(?:\1|\n)""", _source(file)):
                self.secrets.scan(text)
                self.secrets.suspect(os.environ.get(text, ""))
            for name, node in bindings(file):
                with suppress(ValueError, TypeError):  # it is no literal
                    self.note(name, ast.literal_eval(node))
        for name in filter(self._may_name_one, list(constants)):
            self.note(name, constants[name])
        texts = [t for each in literals for t in (each if type(each) is tuple else [each]) if type(t) is str]
        if any(map(self._may_name_one, texts)) and not _source(file):
            for text in texts:  # with no source, any of them may be the credential that it names
                self.secrets.suspect(text)

    def without_known(self, text: str) -> str:
        """A text that stays the same when a known credential in it is renewed."""
        self._scans_left -= 1
        self.secrets.scan(text[: 100_000 if self._scans_left > 0 else 0])
        for value in sorted(self._known, key=len, reverse=True):  # a short one may stand in a text by chance
            text = text.replace(value, HIDDEN) if len(value) >= (SHORTEST if text == value else 8) else text
        return _masked(text, self.secrets.is_known)

    def hide(self, message: str) -> str:
        """Mask also what the function came by as it ran, where its place gives it away."""
        return _masked(self.secrets.hide(message), self._may_name_one)

    def _may_name_one(self, name: str) -> bool:
        return looks_secret(name) or self.secrets.is_known(name)


def _masked(text: str, is_secret: Callable[[str], bool]) -> str:
    return without_passwords(_IN_A_QUERY.sub(lambda m: f"{m[1]}={HIDDEN}" if is_secret(m[1]) else m[0], text))


def _source(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def bindings(file: str) -> Iterator[tuple[str, Any]]:
    """Each expression in a file or a notebook's cell that gets a name, with that name."""
    nodes: list[Any] = []
    with suppress(SyntaxError, ValueError), _PARSER, warnings.catch_warnings(action="ignore"):
        nodes += ast.walk(ast.parse(_source(file)))
    for node in nodes:
        match node:
            case ast.Dict(names, values) | ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                yield from zip(map(_last_word, names), values, strict=False)
            case ast.arguments(args=names, defaults=values):
                yield from zip(map(_last_word, names[::-1]), values[::-1], strict=False)
            case ast.Assign([to, *_], value) | ast.AnnAssign(to, _, value):
                yield _last_word(to), value
            case ast.keyword(to, value) | ast.withitem(value, to):
                yield _last_word(to), value


def _last_word(target: Any) -> str:
    """Of `password`, `self.password` or `login["password"]`."""
    text = ast.unparse(target) if isinstance(target, ast.AST) else str(target)
    return str(["", *re.findall(r"[\w-]+", text)][-1])
