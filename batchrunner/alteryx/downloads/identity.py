"""The name under which a request is checkpointed. It holds no credential, and outlasts a new one."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

import polars as pl

from batchrunner.alteryx.downloads.messages import Ask
from batchrunner.model.secrets import HIDDEN, SHORTEST, Secrets, looks_secret

BODY = "request body"
USER = re.compile(r"^(\s*\w+://)([^/?#]*)@")
_FIELD = re.compile(
    r"""(?:^|(?<=[?&;]))(?P<pair>[\w.%\[\]-]+)=(?P<encoded>[^&#\s]+)
      | "(?P<member>[\w -]+)"\s*:\s*(?:"(?P<quoted>(?:[^"\\]|\\.)++)"|(?P<number>\d{5,}))
      | <(?P<tag>[\w:-]+)(?:\s[^<>]*)?>(?P<content>[^<]+)""",
    re.VERBOSE,
)
_SIGN_IN = re.compile(r"/(\w*token|log-?[io]n|sign-?in|o?auth2?|authenticate)(\.\w+)?/?$", re.IGNORECASE)
_PASSWORD = re.compile(rb'(?:passw(?:or)?d|pwd|secret)\w*(?:=|"\s*:|>)', re.IGNORECASE)
_SURELY_SECRET = re.compile(r"api|access|app|auth|client|private|secret|subscription")
_FEW = 8  # each value that is hidden in every spelling slows every reply

named_like_credential = lru_cache(4096)(looks_secret)


def may_be_data(name: str) -> bool:
    """`key` and `product_key` are credentials only if every row has the same; `api_key` always is."""
    return name.lower().endswith("key") and not _SURELY_SECRET.search(name.lower())


def signs_in(asks: Collection[Ask]) -> bool:
    """Whether these ask for tokens, which is safe to do again, and must be.

    A path for each row, as in /payments/17/auth, is no sign-in unless the body is like one.
    """
    others = [ask for ask in asks if b"grant_type" not in (ask.body or b"")]
    if not all(_SIGN_IN.search(ask.url.partition("?")[0]) for ask in others):
        return False
    paths = {ask.url.partition("?")[0] for ask in others if ask.body is not None and not gives_password(ask)}
    return bool(asks) and len(paths) <= 1


def gives_password(ask: Ask) -> bool:
    return bool(_PASSWORD.search(ask.body or b""))


def _digest(text: str, salt: str) -> str:
    return "~" + hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), 100).hex()[:16]


class Named(NamedTuple):
    keys: list[str]
    context: pl.DataFrame  # fit to store
    credentials: dict[str, set[str]]  # by key, those that the run's Secrets do not know


class Namer:
    """Names the requests of one Download. A checkpoint hands what it has learnt to the next run."""

    def __init__(
        self, secrets: Secrets, data_fields: Iterable[str], ambiguous: Iterable[str], incremental: bool
    ) -> None:
        self.data_fields = set(data_fields)
        self.ambiguous = set(ambiguous)
        """The names of requests that differ in nothing but their credentials, as two accounts' do."""
        self._secrets, self._incremental = secrets, incremental
        self._first: dict[str, Ask] = {}

    def name(self, asks: Sequence[Ask], context: pl.DataFrame) -> Named:
        texts = [(ask.url, ask.body.decode("latin-1") if ask.body else "") for ask in asks]
        private = self._learn(asks, texts, context)
        keys, bodies, credentials = [], [], dict[int, set[str]]()
        for row, (ask, (url, body)) in enumerate(zip(asks, texts, strict=True)):
            found: set[str] = set()
            if "@" in url and (user := USER.search(url)):
                url = USER.sub(r"\1", url)
                found.add(unquote(user[2].rpartition(":")[2]))
            own = [column[row] for column in private]
            url, body = self._masked(url, own, found), body and self._masked(body, own, found)
            headers = []
            for name, value in ask.headers:
                if named_like_credential(name) and name.lower() not in self.data_fields:
                    found.add(value.rpartition(" ")[2])
                else:
                    headers.append((name.lower(), self._masked(value, own, found)))
            if headers or body or ask.turn:
                url += " #" + hashlib.sha256(repr((headers, body, ask.turn)).encode()).hexdigest()[:16]
            keys.append(key := url.strip() or "(no URL)")
            bodies.append(body[:200])
            if found:
                credentials[row] = found
            if self._first.setdefault(key, ask) != ask:
                self.ambiguous.add(key)
        for row, key in enumerate(keys) if self.ambiguous else ():
            if key in self.ambiguous:
                keys[row] += f" {_digest(repr(asks[row]), key)}"
        if len(distinct := set[str]().union(*credentials.values())) <= _FEW:
            credentials = {}
            for value in distinct:
                self._secrets.add(value)
        shown = [self._storable(column) for column in context if not self._is_secret(column.name)]
        shown += [pl.Series(BODY, bodies)] if any(bodies) else []
        return Named(keys, pl.DataFrame(shown), {keys[row]: found for row, found in credentials.items()})

    def _is_secret(self, name: str) -> bool:
        return named_like_credential(name) and name.lower() not in self.data_fields

    def _always_tells_apart(self, name: str) -> bool:
        """A run over one `product_key` cannot see that it is data, and the next run may bring others."""
        return (
            self._incremental and name.lower() != "key" and named_like_credential(name) and may_be_data(name)
        )

    def _learn(
        self, asks: Sequence[Ask], texts: Sequence[tuple[str, str]], context: pl.DataFrame
    ) -> list[list[str]]:
        """Tell data from credentials. Gives the fields in which each row has a credential of its own."""
        values = defaultdict(set)
        for text in (text for pair in texts for text in pair if "key" in text.lower()):
            for name, value in (filter(None, found.groups()) for found in _FIELD.finditer(text)):
                values[name].add(value)
        for name, value in {header for ask in asks for header in ask.headers}:
            values[name].add(value)
        self.data_fields |= {name.lower() for name in values if may_be_data(name) and len(values[name]) > 1}
        private = []
        for column in filter(lambda column: named_like_credential(column.name), context):
            varies = column.n_unique() > 1
            if may_be_data(column.name):
                self.data_fields |= {column.name.lower()} if varies else set()
            elif varies:
                private.append(column.fill_null("").to_list())
            else:
                self._secrets.add_header(column[0] or "")
        return private

    def _masked(self, text: str, own: Sequence[str], found: set[str]) -> str:
        def mask(field: re.Match[str]) -> str:
            name, value = filter(None, field.groups())
            name = name.rpartition(":")[2]
            if field["number"] and may_be_data(name):
                return field[0]
            if is_secret := self._is_secret(name):
                found.update([value, unquote_plus(value)] if field["pair"] else [value])
            shown = _digest(value, name) if self._always_tells_apart(name) else HIDDEN if is_secret else value
            return shown.join(field[0].rsplit(value, 1))

        if "=" in text or '"' in text or "<" in text:
            text = _FIELD.sub(mask, text)
        for value in own:
            text = text.replace(value, HIDDEN) if len(value) >= SHORTEST else text
        return self._secrets.hide(text)

    def _storable(self, column: pl.Series) -> pl.Series:
        values = column.drop_nulls().unique().to_list()
        masked = (self._masked(USER.sub(r"\1", v) if "@" in v else v, (), set()) for v in values)
        return column.replace({old: new for old, new in zip(values, masked, strict=True) if old != new})
