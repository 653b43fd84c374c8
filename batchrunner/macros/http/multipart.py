"""The setting `files`: a multipart body, of the form's fields and then the files."""

import mimetypes
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from batchrunner.macros.templates import FILE_FORMS, Column, Scope, absence, file_mark
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, Key


class Multipart:
    def __init__(self, form: Mapping[str, str], files: Mapping[str, str], kind: str, scope: Scope) -> None:
        """`kind` is the job's own Content-Type, if it has one."""
        if kind and not re.fullmatch(r"multipart/[\w-]+", kind.strip(), re.IGNORECASE):
            raise InputError("--files sends multipart/form-data. Take the Content-Type header away.")
        self._boundary = os.urandom(16).hex()
        self.content_type = f"{kind.strip() or 'multipart/form-data'}; boundary={self._boundary}"
        forms = ["repeat", "optional", *FILE_FORMS]
        self._fields = {n: scope.compile(v, f"--form {n}", name=n, forms=forms) for n, v in form.items()}
        self._files = {name: _File(name, text, scope) for name, text in files.items()}
        self.shown = {f"file field {name}": file.shown for name, file in self._files.items()}
        if kind:
            self.shown["header content-type"] = kind
        if form:
            self.shown["form"] = "&".join(f"{name}={field.shown}" for name, field in self._fields.items())

    def render(self, keys: Sequence[Key]) -> bytes:
        start = f"--{self._boundary}\r\nContent-Disposition: form-data; name="
        parts = (f"{start}{_quoted(name)}{rest}\r\n" for name, rest in self._parts(keys))
        return f"{''.join(parts)}--{self._boundary}--\r\n".encode(errors="surrogateescape")

    def _parts(self, keys: Sequence[Key]) -> Iterator[tuple[str, str]]:
        for name, field in self._fields.items():
            repeats = any(isinstance(part, Column) and part.form == "repeat" for part in field.parts)
            is_absent = absence(field.parts)
            for some in ([key] for key in keys) if repeats else [keys]:
                if not (is_absent and is_absent(some)):
                    yield name, f"\r\n\r\n{field.joined(some)}"
        for name, file in self._files.items():
            yield from ((name, rest) for rest in file.parts(keys))


class _File:
    """`scans/{id}.pdf`, perhaps with `;type=...` and `;filename=...` as curl has them."""

    def __init__(self, name: str, text: str, scope: Scope) -> None:
        path, *options = re.split(r";\s*(type|filename)=", text)
        where = f"--files {name}"
        self._path = scope.compile(path, where, forms=["optional"])
        self._is_absent = absence(self._path.parts)
        pairs = zip(options[::2], options[1::2], strict=True)
        self._options = {option: scope.compile(value, where) for option, value in pairs}
        self.shown = self._path.shown + "".join(f";{n}={each.shown}" for n, each in self._options.items())

    def parts(self, keys: Sequence[Key]) -> Iterator[str]:
        for key in keys if self._path.varies else keys[:1]:
            if self._is_absent and self._is_absent([key]):
                continue
            path = self._path_for(key)
            given = {option: template.fill(key) for option, template in self._options.items()}
            name = given.get("filename") or PurePath(path).name
            kind = given.get("type") or _media_type(name)
            if not kind.isprintable():
                raise Failure("A file's type holds a line break or a control character. Not sent.")
            yield f"; filename={_quoted(name)}\r\nContent-Type: {kind}\r\n\r\n{file_mark('bytes', path)}"

    def _path_for(self, key: Key) -> str:
        """Only a placeholder that is the whole path, or its leading folder, may name folders."""
        path = self._path.fill(key)
        first, *rest = self._path.parts or [""]
        plain = replace(self._path, parts=rest).fill(("x",) * len(key))
        lead = replace(self._path, parts=[first]).fill(key)
        if isinstance(first, Column) and not (lead and plain[:1] in ("", "/", "\\")):
            lead = "x"
        if _folders(path) != _folders(lead + plain):
            raise Failure(
                f"{path!r} is in another folder than --files names. Not sent. A value may name folders only "
                "as the whole path or its start, as in {path} or {folder}/{name}.pdf."
            )
        return path


def _folders(path: str) -> tuple[str, list[bool]]:
    """Where a path starts, and for each step whether it goes up."""
    return PurePath(path).anchor, [step == ".." for step in re.split(r"[/\\]", path)]


def _media_type(name: str) -> str:
    kind, packing = mimetypes.guess_type(name)
    return kind if kind and not packing else "application/octet-stream"


def _quoted(name: str) -> str:
    """As browsers write it."""
    return '"' + re.sub(r'["\r\n\\]', lambda found: f"%{ord(found[0]):02X}", name) + '"'
