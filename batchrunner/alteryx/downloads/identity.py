"""The key under which a request is checkpointed.

    https://host/items?api_key=[hidden]&key=[hidden] #headers-and-body key=$hash

As in any job's identity, a known credential is left out, so a new one repeats no request. A suspected one is
masked too, but its salted hash follows, so it tells requests apart. A token stands for its sign-in.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from urllib.parse import quote, unquote, unquote_plus

import polars as pl

from batchrunner.alteryx.downloads.credentials import FIELD, RunCredentials, Values
from batchrunner.alteryx.downloads.messages import DownloadRow, RowRequest
from batchrunner.model.secrets import HIDDEN, SHORTEST, looks_random, looks_secret

KEY = "request"
USER = re.compile(r"^(\s*\w+://)([^/?#]*)@")
MARK = re.compile(r" (?P<name>[\w.%~-]*)=\$[0-9a-f]{16}")
_LONG = 16
_LONG_WORD = re.compile(rf"[A-Za-z0-9_+-]{{{_LONG},}}")
_OF_A_GRANT = ("assertion", "client_assertion", "code", "refresh_token")  # credentials, in OAuth's own words
_looks_random = lru_cache(4096)(looks_random)


class Masked:
    """A request as it may be stored (`key`, `body`), and what had to be taken out of it."""

    __slots__ = ("_is_known", "body", "key", "known", "request", "suspected", "values")

    def __init__(self, request: RowRequest, values: Values, is_known: Callable[[str], bool]) -> None:
        self.request, self.values, self._is_known = request, values, is_known
        self.known: list[str] = []
        self.suspected: list[tuple[str, str]] = []  # names and values
        url, headers, body, visit = request
        if "@" in url and (user := USER.search(url)):
            self.known.append(unquote(user[2].rpartition(":")[2]))
            url = USER.sub(r"\1", url)
        url, self.body = self.mask(url), self.mask(body.decode("latin-1")) if body else ""
        kept = [
            (name.lower(), self.mask(value)) for name, value in headers if not self.leaves_out(name, value)
        ]
        if kept or self.body or visit:
            url += " #" + hashlib.sha256(repr((kept, self.body, visit)).encode()).hexdigest()[:16]
        self.key = url.strip() or "(no URL)"

    def mask(self, text: str) -> str:
        if "=" in text or '"' in text or "<" in text:
            text = FIELD.sub(self._field, text)
        text = self.by_value(text) if self.values else text
        for word in filter(_looks_random, _LONG_WORD.findall(text)):
            self.suspected.append(("", word))
            text = text.replace(word, HIDDEN)
        return text

    def shown(self, name: str, value: str) -> str:
        """A control value of its row. The request may have it under a more telling name."""
        taken = [*self.known, *(each for _, each in self.suspected)]
        if looks_secret(name) or (taken and (value in taken or quote(value, safe="") in taken)):
            return HIDDEN
        return Masked(RowRequest(value), dict(self.values), self._is_known).key if value.strip() else value

    def by_value(self, text: str, *, only_known: bool = False) -> str:
        """Mask the `values`. A short one counts only as a word of its own."""
        for value, name in self.values.items():
            if value not in text or (only_known and name is not None):
                continue
            masked, *pieces = text.split(value)
            for piece in pieces:
                is_inside = len(value) < 8 and (masked[-1:].isalnum() or piece[:1].isalnum())
                masked += (value if is_inside else HIDDEN) + piece
            if masked != text and name is None:
                self.known.append(value)
            elif masked != text and name is not None:
                self.suspected.append((name, value))
            text = masked
        return text

    def leaves_out(self, name: str, value: str) -> bool:
        """Whether a value is a credential by its name, or may be."""
        if self._is_known(name):
            self.known.append(value)
        elif not looks_secret(name):
            return False
        elif (rest := self.by_value(value, only_known=True)) not in (HIDDEN, f"Bearer {HIDDEN}"):
            self.suspected.append((name, rest))
        return True

    def _field(self, found: re.Match[str]) -> str:
        name, value = filter(None, found.groups())
        return self.spell(name.rpartition(":")[2], value, found).join(found[0].rsplit(value, 1))

    def spell(self, name: str, value: str, found: re.Match[str]) -> str:
        if value.lower() in ("true", "false"):
            return value
        if self._is_known(name) or (name in _OF_A_GRANT and "grant_type" in found.string):
            # In a text that is no form, data may follow the credential.
            credential, *rest = re.split(r"[;<]|(?<!\\)\"", value, maxsplit=1)
            self.known += credential, unquote_plus(credential)
            self.suspected += [("", each) for each in rest]
            if len(value) < _LONG and self.values.get(value, "") is None:
                self.values[value] = ""  # elsewhere it may be data: a first password is often the user's name
        elif not self.leaves_out(name, value):
            return self.mask(value) if "?" in value and "=" in value else value
        return HIDDEN


def identify(rows: Sequence[DownloadRow], credentials: RunCredentials, salt: str) -> list[Masked]:
    """Mask each request by its own names, its row's fields and the run's constants and tokens."""
    sought, accounts, is_known = credentials.values, credentials.accounts, credentials.is_known
    found: Iterable[Sequence[str]] = repeat(())
    if sought:
        texts = pl.Series([row.request.text() for row in rows])
        found = texts.str.extract_many(list(sought), overlapping=True).to_list()
    identified = []
    for row, held in zip(rows, found, strict=False):
        values: Values = {}
        for name, value in (*row.control.items(), *row.fields.items()):
            if (
                value
                and credentials.may_be_one(name)
                and len(value := value.removeprefix("Bearer ")) >= SHORTEST
            ):
                values[value] = None if is_known(name) else name
        marks = []
        if values or held:
            values |= {each: sought[each] for each in held if sought[each] is None or each not in values}
            values = dict(sorted(values.items(), key=lambda item: (-len(item[0]), item[0])))
            marks = sorted({("sign-in", accounts[each]) for each in held if each in accounts})
        identified.append(masked := Masked(row.request, values, is_known))
        for name, value in masked.suspected + marks:
            masked.key += f" {name and quote(name, safe='')}=${salted(value, salt)}"
    return identified


def shared_suspects(requests: list[Masked]) -> set[tuple[str, str]]:
    first = set(requests[0].suspected)
    return first and first.intersection(*(each.suspected for each in requests))


def salted(text: str, salt: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8, key=salt.encode()).hexdigest()


def slow_hash(text: str, salt: str) -> str:
    return "~" + hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), 100).hex()[:16]


def told_apart(key: str, request: RowRequest) -> str:
    """For requests that differ only in known credentials, as two accounts' do. Format 1 fixed the text."""
    return f"{key} {slow_hash('Ask(url={!r}, headers={!r}, body={!r}, turn={!r})'.format(*request), key)}"
