"""Where a function's credentials stand: in its source, its constants and the environment."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchrunner.macros.function.source import SourceFile
from batchrunner.macros.function.statements import is_notebook
from batchrunner.model.secrets import HIDDEN, SHORTEST, Secrets, looks_secret, without_passwords

_NOTEBOOK = "<notebook>"
_IN_A_QUERY = re.compile(r"(?<=[?&])([\w-]+)=[^&\s'\"{%$][^&\s'\"]*")


class Credentials:
    """Tells `Secrets` of each one that it comes across."""

    def __init__(self, named: Sequence[str] = ()) -> None:
        self.secrets, self._known, self._files = Secrets(named), set[str](), dict[Path, SourceFile]()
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

    def note_file(self, file: str, constants: Mapping[str, Any], literals: Sequence[Any] = ()) -> SourceFile:
        """A traceback shows whole lines, and a URL may have been built from any of a module's constants."""
        if (path := Path(file).absolute()) not in self._files:  # once: a later edit is no part of this run
            notebook = constants if file == _NOTEBOOK else None
            self._files[path] = source = SourceFile(file, notebook, self._may_name_one)
            for _, text in re.findall(r"""(["']|#)(.*?)(?:\1|\n)""", source.text):
                self.secrets.scan(text)
                self.secrets.suspect(os.environ.get(text, ""))
            for name, value in source.secrets.values():
                self.note(name, value)
        for name in filter(self._may_name_one, list(constants)):
            self.note(name, constants[name])
        texts = [t for each in literals for t in (each if type(each) is tuple else [each]) if type(t) is str]
        if any(map(self._may_name_one, texts)) and not self._files[path].text:
            for text in texts:  # with no source, any of them may be the credential that it names
                self.secrets.suspect(text)
        return self._files[path]

    def note_module(self, module: Mapping[str, Any]) -> SourceFile:
        return self.note_file(_NOTEBOOK if is_notebook(module) else module.get("__file__") or "", module)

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
