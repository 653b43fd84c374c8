"""The path of a key's file, which is the same on Windows, macOS and Linux."""

import hashlib
import itertools
import os
import re
import unicodedata
from pathlib import Path

from batchrunner.macros.templates import Column, Scope, Template
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Key

_LONGEST = 200
"""Bytes. File systems take 255, which leaves room for the ending of a file that is set aside."""
_FORBIDDEN = re.compile(
    r'[%<>:"/\\|?*\x00-\x1f\x7f-\x9f'
    r"\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufffe\uffff]"  # invisible, and macOS ignores some
)
_AT_AN_END = re.compile(r"^[. ]|[. ]$")
_DEVICE = re.compile(r"^(?=(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)).", re.IGNORECASE)
_ENDING = re.compile(r"(?:\.[A-Za-z0-9]{1,8}){0,2}$")


class FileNames:
    """Only the template, with its params and variables, makes folders. A key's value never does."""

    def __init__(self, text: str, scope: Scope) -> None:
        template = scope.compile(text.replace("\\", "/"), "--save")
        self.shown = template.shown
        self._names = [Template([], "")]
        for part in template.parts:
            if isinstance(part, Column):
                self._names[-1].parts.append(part)
                continue
            first, *others = re.split(r"[/\\]", Template([part], "").fill())
            self._names[-1].parts.extend([first] if first else [])
            self._names += [Template([each] if each else [], "") for each in others]
        fixed = next((n for n, name in enumerate(self._names) if name.varies), len(self._names) - 1)
        self.root = "".join(f"{name.fill()}/" for name in self._names[:fixed])
        """The folder that holds all the files."""
        self._names = [name for name in self._names[fixed:-1] if name.parts] + self._names[-1:]

        typed = [name.fill(("x",) * len(scope.columns)) for name in self._names]
        if {"", ".", ".."} & {*typed} or re.search(r"[\x00-\x1f]", self.root + "".join(typed)):
            raise InputError(
                "--save must name a file, as in pdfs/{id}.pdf, with no .. after a column. "
                "In a job file, put a Windows path in single quotes."
            )
        if scope.secrets.holds_known(self.root + "/".join(typed)):
            raise InputError("--save would put a credential in the names of files. Take it out.")
        last = self._names[-1].parts[-1]
        self.ending = "" if isinstance(last, Column) else ending_of("x" + Template([last], "").fill())
        """The one that the template gives every file, if any."""

    def path(self, key: Key) -> str:
        return self.root + "/".join([_name(each, key) for each in self._names])


def _name(template: Template, key: Key) -> str:
    name = _FORBIDDEN.sub(_escape, template.fill(tuple(value or "_" for value in key)))
    name = _DEVICE.sub(_escape, _AT_AN_END.sub(_escape, name))
    if len(name.encode()) <= _LONGEST:
        return name
    ending = _ENDING.findall(name)[0]
    start = name.encode()[: _LONGEST // 2].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(name.encode()).hexdigest()[:16]}{ending}"


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())


def free_name(path: Path, ending: str) -> Path:
    names = (path.with_name(f"{path.name}.{number}.{ending}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def ending_of(path: str) -> str:
    """In lower case, and with no dot."""
    found = re.search(r"\.([A-Za-z0-9]{1,8})$", path)
    return found[1].lower() if found else ""


def folded_path(path: str) -> str:
    """The same for all paths that some file system takes for one. Windows compares in upper case."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).upper().casefold())
