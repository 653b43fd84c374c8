"""Templates: `{name}` is a column or a param, `${NAME}` a variable or a secret, `{{` a brace.

Templates are split once, before any value is known, so a value is never itself expanded.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from batchrunner.model import variables
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Key
from batchrunner.model.secrets import HIDDEN, Secrets, looks_random, looks_secret

_TOKEN = re.compile(r"\{\{|\}\}|\$\{(?P<variable>\w+)\}|\{(?P<name>[^{}]*)\}|[{}]")
_ONE_TERM = re.compile(r"[\w.$-]*\W{0,3}")  # as in id>{@page}

LOGIN_TOKEN = "{@token}"
TOKEN_MARK = "token" + os.urandom(16).hex()
"""Holds the place of the login's token until each try. No encoding alters it, and no value can guess it."""
FILE_FORMS = ("file", "base64")
FILE_MARK = "file" + os.urandom(16).hex()
PAGE = -1
"""The place of `{@page}`, which follows a key's own values."""


def file_mark(form: str, name: str) -> str:
    """Holds the place of a file's content until each try, as TOKEN_MARK does a token's."""
    return FILE_MARK + f"{form} {name}".encode(errors="surrogateescape").hex() + "x"


def _marked(values: list[str], form: str, optional: bool) -> list[str]:
    if form not in FILE_FORMS:
        return values
    return [file_mark(form, value) if value.strip() or not optional else "" for value in values]


class Position(str):
    """A page's cursor or number as text, which remembers its JSON value. Blank if there is none yet."""

    value: Any

    @classmethod
    def of(cls, value: Any) -> "Position":
        text = cls("" if value is None else value if isinstance(value, str) else json.dumps(value))
        text.value = value
        return text


class Constant(NamedTuple):
    """The value of a param or an environment variable: the same for every key."""

    value: str
    form: str = ""
    optional: bool = False

    def values(self, keys: Sequence[Key]) -> list[str]:
        return _marked([self.value], self.form, self.optional)


class Column(NamedTuple):
    place: int
    """Where in a key its value stands."""
    name: str
    form: str = ""
    """What follows the colon in `{name:number}`."""
    optional: bool = False

    def values(self, keys: Sequence[Key]) -> list[str]:
        """One for each key of a batch, which has only one page."""
        values = [keys[0][PAGE]] if self.place == PAGE else [key[self.place] for key in keys]
        return _marked(values, self.form, self.optional)


Part = str | Constant | Column


def absence(parts: Sequence[Part]) -> Callable[[Sequence[Key]], bool] | None:
    """The test of whether a field is left out: its placeholders are all optional and blank. None: never."""
    placeholders = [part for part in parts if not isinstance(part, str)]
    if not (placeholders and all(part.optional for part in placeholders)):
        return None
    return lambda keys: not any(value.strip() for part in placeholders for value in part.values(keys))


@dataclass(frozen=True)
class Template:
    parts: list[Part]
    shown: str
    """The template as it identifies the job: plain params filled in, and HIDDEN if it is a credential."""

    separator: str = ","

    @property
    def varies(self) -> bool:
        return any(isinstance(part, Column) for part in self.parts)

    def fill(self, key: tuple[str, ...] = ()) -> str:
        """The plain text for one key."""
        return "".join(
            part if isinstance(part, str) else key[part.place] if isinstance(part, Column) else part.value
            for part in self.parts
        )

    def joined(self, keys: Sequence[Key]) -> str:
        """The plain text for a batch."""
        return "".join(
            [part if isinstance(part, str) else self.separator.join(part.values(keys)) for part in self.parts]
        )


class Scope:
    """Gives the names in one job's templates their meaning, and notes what they used."""

    def __init__(
        self, params: Mapping[str, str], secrets: Secrets, *, secrets_elsewhere: bool = False
    ) -> None:
        self._secrets_elsewhere = secrets_elsewhere
        """Only a cluster's workers need the credentials, and they read their own."""
        self.columns: list[str] = []
        self.required: set[str] = set()
        """The columns, in lower case, that stand somewhere without `:optional`."""
        self.pages = 0
        """How often a template has held `{@page}`."""
        self.first_page: str | None = None
        """The cursor that `{@page=FIRST}` names."""
        self.lost_with_the_page: str | None = None
        """A field that would be left out with a first page's cursor, although it says more than that."""
        self.files = 0
        """How often one has held a file's content."""
        self.separator: str | None = None
        """The setting `batch_separator`."""
        self.joined: set[Column] = set()
        """The columns whose values a batch joins into one text."""
        self.variables: dict[str, str] = {}
        """The environment variables, and the params that may be credentials. A known one is HIDDEN."""
        self.credentials = 0
        """How often a template has held a value that is a credential, or may be."""
        self.secrets = secrets
        self._params = {name.strip().casefold(): value for name, value in params.items()}
        for name, value in params.items():
            secrets.note(name, value, is_header=False)

    def compile(self, text: str, where: str, *, name: str = "", forms: Collection[str] = ()) -> Template:
        """Split a template. `name` is that of the header or field whose value it is."""
        is_header = where.startswith("The header")
        in_credential = self.secrets.is_known(name, is_header=is_header) and text.lower() not in (
            "true",
            "false",
        )
        parts: list[Part] = []
        shown: list[str] = []
        end = 0
        for token in _TOKEN.finditer(text):
            literal, end = text[end : token.start()], token.end()
            part, label = self._part(token, where, forms, in_credential)
            parts += literal, part
            shown += literal, label
        parts = [part for part in [*parts, text[end:]] if part != ""]
        template = Template(parts, "".join(shown) + text[end:], self.separator or ",")
        if name and "{@page}" in text and absence(parts) and not _ONE_TERM.fullmatch(_TOKEN.sub("", text)):
            self.lost_with_the_page = name
        if where != "--json":  # which may list them instead
            self.note_joined(template)
        if not template.varies:
            self.secrets.note(name, template.fill(), is_header=is_header)
        self.secrets.scan(_TOKEN.sub("{}", text))
        is_suspected = looks_secret(name) and not template.varies
        self.credentials += in_credential or is_suspected or self.secrets.hide(text) != text
        return replace(template, shown=HIDDEN) if in_credential and not template.varies else template

    def note_joined(self, template: Template) -> None:
        columns = (part for part in template.parts if isinstance(part, Column) and part.place != PAGE)
        self.joined.update(column for column in columns if column.form in ("", "path"))

    def setting(self, text: str, where: str) -> str:
        """An auth setting with its environment variables filled in. A brace in a password is just a brace."""
        return re.sub(r"\$\{(\w+)\}", lambda match: self._variable(match[1], where, secret=True), text)

    def _part(
        self, token: re.Match[str], where: str, forms: Collection[str], secret: bool
    ) -> tuple[Part, str]:
        if token[0] in ("{{", "}}"):
            return token[0][0], token[0]
        if variable := token["variable"]:
            is_known = secret or self.secrets.is_known(variable, is_header=False)
            value = self._variable(variable, where, secret=is_known)
            is_known |= isinstance(value, variables.StoredSecret)
            # A credential that was pasted or read from a file often ends in a line break.
            value = value.strip() if is_known or looks_secret(variable) else value
            self.secrets.suspect(value)
            self.secrets.note(variable, value, is_header=False)
            return Constant(self._set_apart(token[0], value, is_known)), token[0]

        if token[0] == LOGIN_TOKEN:
            return Constant(self._set_apart(LOGIN_TOKEN, TOKEN_MARK, True)), LOGIN_TOKEN

        name, form, optional = _name_and_forms(token["name"], where, forms)
        folded, suffix = name.casefold(), (f":{form}" if form else "") + ":optional" * optional
        self.files += form in FILE_FORMS
        if folded.partition("=")[0] == "@page":
            if "optional" not in forms or form in FILE_FORMS:
                raise InputError(f"{{@page}} cannot be used there in {where}: it is for a request's values.")
            self.pages += 1
            _, is_given, first = name.partition("=")
            self.first_page = first if is_given else self.first_page
            return Column(PAGE, "@page", form, optional=not is_given), f"{{@page{is_given}{first}{suffix}}}"
        if folded in self._params:
            value, is_known = self._params[folded], secret or self.secrets.is_known(name, is_header=False)
            if is_known or looks_secret(name):
                self._set_apart(f"{{{folded}}}", value, is_known)
                return Constant(value, form, optional), f"{{{folded}{suffix}}}"
            self.credentials += looks_random(value)
            return Constant(value, form, optional), value + suffix
        known = [column.casefold() for column in self.columns]
        if folded not in known:
            self.columns.append(name)
        if not optional:
            self.required.add(folded)
        return Column([*known, folded].index(folded), name, form, optional), f"{{{folded}{suffix}}}"

    def _set_apart(self, label: str, value: str, is_known: bool) -> str:
        """Keep a value out of the template's own identity, so that `secrets` can later name it alone."""
        self.credentials += 1
        if is_known:
            self.secrets.add_header(value)
            self.variables.setdefault(label, HIDDEN)
        else:
            self.variables[label] = value
        return value

    def _variable(self, name: str, where: str, *, secret: bool) -> str:
        try:
            value = variables.variable(name, f"{where} uses")
        except InputError:
            if secret and self._secrets_elsewhere and name not in os.environ:
                return "-"
            raise
        if (secret or looks_secret(name)) and re.fullmatch(r"""(["']).+\1""", value.strip()):
            self.secrets.in_quotes.add(name)
        return value


def _name_and_forms(inside: str | None, where: str, allowed: Collection[str]) -> tuple[str, str, bool]:
    """The name, its form if any, and whether it is optional."""
    name, forms = inside or "", set[str]()
    while ":" in name and (last := name.rpartition(":")[2].strip()) in _FORMS:
        name = name.rpartition(":")[0]
        forms.add(last)
    if not name.strip() or '"' in name:
        raise InputError(
            f"{where} has a brace that opens or closes no placeholder. "
            "Write {{ and }} for literal braces."
        )
    for form in sorted(forms.difference(allowed)):
        raise InputError(f"{{{inside}}} cannot be used there in {where}: :{form} is for {_FORMS[form]}.")
    form, *others = sorted(forms - {"optional"}) or [""]
    if others:
        raise InputError(f"{{{inside}}} in {where} cannot be both :{form} and :{others[0]}. Choose one.")
    return name.strip(), form, "optional" in forms


_FORMS = {
    "number": "a whole string of a JSON body",
    "json": "a whole string of a JSON body",
    "path": "a URL's path",
    "repeat": "a query or form value",
    "optional": "a request's values",
    "file": "a request's body",
    "base64": "a request's body",
}
