"""The setting `body`: any text, in which each value is escaped for the body's Content-Type."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from email.message import Message
from functools import partial
from urllib.parse import quote

import msgspec

from batchrunner.macros.http.bodies import json_value
from batchrunner.macros.templates import FILE_FORMS, FILE_MARK, Column, Constant, Scope, Template, file_mark
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, Key
from batchrunner.model.secrets import HIDDEN, replace_fields
from batchrunner.tables.text import read_text

Escape = Callable[[str], str]
Render = Callable[[Sequence[Key]], str]

# A parser would turn a raw line break or tab into another, or into a space.
_XML_ESCAPES = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), *((c, f"&#{ord(c)};") for c in "\"'\r\n\t")]
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DECLARED = re.compile(r"""<\?xml[^>]*encoding=["']([\w-]+)""")
_ENDS_A_CELL = ",;\t\r\n"
_KINDS = {
    "xml": "xml$",
    "json": r"(json|jsonl|jsonlines|json-seq|json-rpc|graphql)(-[\d.]+)?$",
    "form": "urlencoded$",
    "csv": "csv$",
    "tsv": "tab-separated-values$",
}


def body_text(source: str) -> str:
    """The template, which `@request.xml` keeps in a file."""
    if not source.startswith("@"):
        return source
    if not (text := read_text(source[1:])).strip():
        raise InputError(f"{source[1:]} is empty, so each request's body would be. Put the template in it.")
    return text


class BodyType:
    """How text is written in a body of one Content-Type."""

    def __init__(self, content_type: str, text: str = "") -> None:
        header = Message()
        header["Content-Type"] = content_type
        media_type = header.get_content_type()
        self.kind = next((kind for kind, name in _KINDS.items() if re.search(name, media_type)), "text")
        self.escape: Escape = _ESCAPES[self.kind]
        """Goes character by character, so a long text may be escaped in pieces."""
        declared = _DECLARED.match(text)
        self._charset = header.get_content_charset() or (declared[1] if declared else "utf-8")
        try:
            if FILE_MARK.encode(self._charset) != FILE_MARK.encode():
                raise LookupError
        except LookupError:
            raise InputError(f"--body cannot be sent in {self._charset}. Name the charset utf-8.") from None

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self._charset, "xmlcharrefreplace" if self.kind == "xml" else "strict")
        except UnicodeError:
            raise Failure(f"A value cannot be written in {self._charset}. Not sent.") from None


class RawBody:
    def __init__(self, source: str, content_type: str, scope: Scope, *, batched: bool) -> None:
        text = body_text(source)
        if not content_type.strip():
            raise InputError(
                "--body needs a Content-Type, which says how its values are escaped. Add one, as in "
                'headers = { Content-Type = "text/xml" } (-H "Content-Type: text/xml").'
            )
        label = scope.compile(content_type, "The header Content-Type", forms=["optional"])
        self.type = BodyType("" if label.varies else label.fill(), text)
        forms = ["optional", *FILE_FORMS, *(["number", "json"] if self.type.kind == "json" else [])]
        template = scope.compile(text, "--body", forms=forms)
        self.shown = replace_fields(template.shown, partial(_shown, scope))
        self._separator, self._batched, self._lists_texts = template.separator, batched, not scope.separator
        self._pieces: list[str | Render] = []
        match template.parts:
            case [Column() | Constant() as whole] if not batched and whole.form in ("", "file"):
                self._pieces.append(partial(_whole, whole))
                return
        if label.varies:
            raise InputError("A column can give the Content-Type only if --body is one placeholder alone.")
        before = ""
        for part, after in zip(template.parts, [*template.parts[1:], "\n"], strict=False):
            if isinstance(part, str):
                self._pieces.append(part)
            else:
                self._pieces += self._placed(replace(template, parts=[part]), part, before, after)
            before += part if isinstance(part, str) else "x"

    def render(self, keys: Sequence[Key]) -> bytes:
        return self.type.encode("".join([p if isinstance(p, str) else p(keys) for p in self._pieces]))

    def _placed(
        self, alone: Template, part: Column | Constant, before: str, after: object
    ) -> list[str | Render]:
        """The pieces for a placeholder. Its escape also depends on the text around it."""
        kind, escape = self.type.kind, self.type.escape
        if kind == "json" and not re.sub(r"\\.", "", before).count('"') % 2:
            build = json_value(alone, self._batched and self._lists_texts, self._batched)
            return [lambda keys: msgspec.json.format(msgspec.json.encode(build(keys)), indent=-1).decode()]
        if part.form in ("number", "json"):
            raise InputError(f"In --body, {{name:{part.form}}} must have no quotes around it.")
        if kind == "csv" and not before.count('"') % 2:
            is_whole = before[-1:] in _ENDS_A_CELL and isinstance(after, str) and after[0] in _ENDS_A_CELL
            escape = partial(_bare_cell, is_whole)

        def render(keys: Sequence[Key]) -> str:
            return self._separator.join(map(escape, part.values(keys)))

        if kind == "xml" and before.rfind("<![CDATA[") > before.rfind("]]>"):  # where no escape is read
            return ["]]>", render, "<![CDATA["]
        return [render]


def _whole(part: Column | Constant, keys: Sequence[Key]) -> str:
    """A body that is one placeholder is that value, or that file, as it is."""
    (value,) = part.values(keys)
    return value.replace(file_mark("file", "")[:-1], file_mark("bytes", "")[:-1], 1) if part.form else value


def _shown(scope: Scope, name: str, value: str) -> str:
    if "{" in value.replace("{{", ""):  # a placeholder
        return value
    sent = value.replace("{{", "{").replace("}}", "}")
    return HIDDEN if scope.secrets.note(name, sent, is_header=False) else value


def _in_xml(value: str) -> str:
    if found := _NOT_IN_XML.search(value):
        raise Failure(f"A value holds the control character {found[0]!r}, which XML forbids. Not sent.")
    for character, escaped in _XML_ESCAPES:
        value = value.replace(character, escaped)
    return value


def _in_quoted_cell(value: str) -> str:
    return value.replace('"', '""')


def _bare_cell(is_whole: bool, value: str) -> str:
    if FILE_MARK not in value and not re.search(f'["{_ENDS_A_CELL}]', value):
        return value
    if not is_whole:
        raise Failure("A value would break its CSV cell. Put that cell in quotes in --body. Not sent.")
    return f'"{_in_quoted_cell(value)}"'


def _in_tsv(value: str) -> str:
    if re.search("[\t\r\n]", value):
        raise Failure("A value holds a tab or a line break, which would break its cell. Not sent.")
    return value


_ESCAPES: dict[str, Escape] = {
    "xml": _in_xml,
    "json": lambda value: msgspec.json.encode(value)[1:-1].decode(),
    "form": partial(quote, safe=""),
    "csv": _in_quoted_cell,
    "tsv": _in_tsv,
    "text": str,
}
