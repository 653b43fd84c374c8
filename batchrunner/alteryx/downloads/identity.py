"""The name under which a request is checkpointed.

    https://host/items?api_key=[hidden]&key=[hidden] #headers-and-body key=salt$hash

A known credential is left out, so a new one repeats no request. A suspected one is masked too, but its
hash follows as a mark, so it tells requests apart. A token stands for the sign-in that fetched it.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import repeat
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote, unquote_plus

import polars as pl

from batchrunner.alteryx.downloads.messages import Ask, Want
from batchrunner.model.secrets import HIDDEN, SHORTEST, Secrets, looks_random, looks_secret
from batchrunner.tables.columns import unique_names

KEY, BODY, ROW = "request", "request body", "row"
USER = re.compile(r"^(\s*\w+://)([^/?#]*)@")
MARK = re.compile(r" (?P<name>[\w.%~-]*)=(?P<salt>[0-9a-f]{8})\$[0-9a-f]{16}")
_FIELD = re.compile(
    r"""(?:^|(?<=[?&;]))(?P<pair>[\w.%\[\]-]+)=(?P<encoded>[^&#\s]+)
      | "(?P<member>[\w -]+)"\s*:\s*(?:"(?P<quoted>(?:[^"\\]|\\.)++)"|(?P<number>\d{5,}))
      | <(?P<tag>[\w:-]+)(?:\s[^<>]*)?>(?P<content>[^<]+)""",
    re.VERBOSE,
)
_LONG = 16
_LONG_WORD = re.compile(rf"[A-Za-z0-9_+-]{{{_LONG},}}")
_OF_A_GRANT = ("assertion", "client_assertion", "code", "refresh_token")  # credentials, in OAuth's own words
_FEW = 8  # each value that the run's Secrets hold slows every reply

_looks_random = lru_cache(4096)(looks_random)


def fields_in(text: str) -> Iterator[tuple[str, str]]:
    """The named values in a query, a form, JSON or XML."""
    for found in _FIELD.finditer(text):
        name, value = filter(None, found.groups())
        yield name.rpartition(":")[2], value


@dataclass
class Vault:
    """The values that may be credentials wherever they stand in a request, as in its path."""

    known: dict[str, str] = field(default_factory=dict)
    """Each with the name of the sign-in request that fetched it, if one did."""
    suspected: dict[str, str] = field(default_factory=dict)
    """Each with its name."""
    heard: set[str] = field(default_factory=set)
    """What else the sign-ins have replied."""

    def add(self, value: str, sign_in: str = "") -> None:
        if len(value) >= SHORTEST:
            self.known |= dict.fromkeys((value, quote(value, safe=""), quote_plus(value)), sign_in)


@dataclass(slots=True)
class Private:
    """What one request holds that is never stored."""

    known: list[str] = field(default_factory=list)
    suspected: list[tuple[str, str]] = field(default_factory=list)  # names and values
    sign_ins: list[str] = field(default_factory=list)
    by_value: dict[str, str | None] = field(default_factory=dict)  # a suspect's name, or None if it is known


class Named(NamedTuple):
    keys: list[str]
    private: list[Private]
    context: pl.DataFrame  # fit to store


class Namer:
    """Names the requests of one Download. A checkpoint hands the salt and `ambiguous` to the next run."""

    def __init__(self, secrets: Secrets, vault: Vault, salt: str, ambiguous: Iterable[str]) -> None:
        self.salt, self.ambiguous = salt, set(ambiguous)
        """The names of requests that differ in nothing but known credentials, as two accounts' do."""
        self._secrets, self._vault = secrets, vault
        self._is_known = lru_cache(4096)(secrets.is_known)
        self._first: dict[str, Ask] = {}
        self._taught = 0

    def digest(self, text: str) -> str:
        return hashlib.blake2b(
            text.encode(errors="replace"), digest_size=8, key=self.salt.encode()
        ).hexdigest()

    def name(self, want: Want) -> Named:
        keys, bodies, private = [], [], self._values_in(want)
        for ask, own in zip(want.asks, private, strict=True):
            key, body = _spelt(ask, partial(self._masked, own), partial(self._is_left_out, own))
            if "@" in ask.url and (user := USER.search(ask.url)):
                own.known.append(unquote(user[2].rpartition(":")[2]))
            for name, value in [*own.suspected, *zip(repeat("sign-in"), own.sign_ins)]:
                key += f" {quote(name, safe='')}={self.salt}${self.digest(value)}"
            keys.append(key)
            bodies.append(body[:200])
            if self._first.setdefault(key, ask) != ask:
                self.ambiguous.add(key)
        if self.ambiguous:
            keys = list(map(self._told_apart, keys, want.asks))
        self._teach(private)
        shown = [self._storable(each, private) for each in want.control if not self._is_known(each.name)]
        shown += [pl.Series(BODY, list(map(self._preview, bodies)))] if any(bodies) else []
        if any(own.suspected for own in private):  # so the error log may not show which row is meant
            shown.append(pl.Series(ROW, want.rows, pl.UInt32) + 1)
        return Named(keys, private, _side_by_side(shown))

    def without_known_marks(self, key: str) -> str:
        """A stored name, as it is now that `secrets` may have named some of its suspects."""
        return MARK.sub(lambda mark: "" if self._is_known(unquote(mark["name"])) else mark[0], key)

    def former_names(self, ask: Ask, own: Private) -> Iterator[str]:
        """The names that spell out all of its data, as format 1 did, or a job without `secrets` does."""
        known = {value: None for value, name in own.by_value.items() if name is None}

        def spelling(is_known: Callable[[str], bool], hashes_keys: bool, text: str) -> str:
            def spell(name: str, value: str, is_number: bool) -> str:
                if is_known(name):
                    return HIDDEN
                is_key = (
                    hashes_keys and not is_number and name.lower()[1:].endswith("key") and looks_secret(name)
                )
                return _slow_digest(value, name) if is_key else value

            return _by_value(_with_fields(text, spell), known, Private())

        for is_known in (self._is_known, _is_known_anyway) if self._secrets.named else (self._is_known,):
            for hashes_keys in (False, True):
                name = _spelt(ask, partial(spelling, is_known, hashes_keys), lambda n, _: is_known(n))[0]  # noqa: B023
                yield self._told_apart(name, ask)
        if (name := MARK.sub("", self._name_alone(ask, own))) in self.ambiguous:
            yield self._told_apart(name, ask)

    def without_known(self, text: str, own: Private) -> str:
        return _by_value(text, dict.fromkeys(sorted(own.known, key=len, reverse=True)), Private())

    def _name_alone(self, ask: Ask, own: Private) -> str:
        own = Private(by_value=own.by_value)
        return _spelt(ask, partial(self._masked, own), partial(self._is_left_out, own))[0]

    def _told_apart(self, key: str, ask: Ask) -> str:
        return f"{key} {_slow_digest(repr(ask), key)}" if key in self.ambiguous else key

    def _values_in(self, want: Want) -> list[Private]:
        """For each request, the constants, tokens and fields of its row that it may hold."""
        private, vault = [Private() for _ in want.asks], self._vault
        for column in want.fields:
            name = None if self._is_known(column.name) else column.name
            for own, value in zip(private, column.to_list(), strict=True):
                if value and len(value := value.removeprefix("Bearer ")) >= SHORTEST:
                    own.by_value[value] = name
        if sought := sorted({*vault.known, *vault.suspected}):
            texts = pl.Series([whole_text(ask) for ask in want.asks])
            found = texts.str.extract_many(sought, overlapping=True).to_list()
            for own, values in zip(private, found, strict=True):
                for value in values:
                    if value in vault.known:
                        own.by_value[value] = None
                    else:
                        own.by_value.setdefault(value, vault.suspected[value])
                own.sign_ins = sorted({name for value in values if (name := vault.known.get(value))})
        for own in private:
            if len(own.by_value) > 1:
                own.by_value = dict(sorted(own.by_value.items(), key=lambda item: -len(item[0])))
        return private

    def _is_left_out(self, own: Private, name: str, value: str) -> bool:
        """Whether a header's value is a credential, or may be."""
        if self._is_known(name):
            own.known.append(value)
        elif looks_secret(name):
            self._suspect(own, name, value)
        else:
            return False
        return True

    def _suspect(self, own: Private, name: str, value: str) -> None:
        known = {each: None for each, suspect in own.by_value.items() if suspect is None}
        if (rest := _by_value(value, known, own)) not in (HIDDEN, f"Bearer {HIDDEN}"):
            own.suspected.append((name, rest))

    def _masked(self, own: Private, text: str) -> str:
        def spell(name: str, value: str, is_number: bool) -> str:
            if value.lower() in ("true", "false"):
                return value
            if self._is_known(name) or (name in _OF_A_GRANT and "grant_type" in text):
                # In a text that is no form, data may follow the credential.
                credential, *rest = re.split(r"[;<]|(?<!\\)\"", value, maxsplit=1)
                own.known += credential, unquote_plus(credential)
                own.suspected += [("", each) for each in rest]
                if len(value) < _LONG and own.by_value.get(value, "") is None:
                    own.by_value[value] = (
                        ""  # elsewhere it may be data: a first password is often the user's name
                    )
            elif looks_secret(name):
                self._suspect(own, name, value)
            else:
                return self._masked(own, value) if "?" in value and "=" in value else value
            return HIDDEN

        text = _with_fields(text, spell)
        if own.by_value:
            text = _by_value(text, own.by_value, own)
        for word in _LONG_WORD.findall(text):
            if _looks_random(word):
                own.suspected.append(("", word))
                text = text.replace(word, HIDDEN)
        return text

    def _teach(self, private: Sequence[Private]) -> None:
        """Have the run mask what is few: the known credentials, and the suspects that all requests share."""
        if self._taught < _FEW:
            known = {value for own in private for value in own.known}
            for value in known if len(known) <= _FEW else ():
                self._secrets.add_header(value)
            for name, value in shared_suspects(private):
                self._secrets.note(name, value)
            self._taught += 1

    def _storable(self, column: pl.Series, private: Sequence[Private]) -> pl.Series:
        if looks_secret(column.name):
            return pl.repeat(HIDDEN, len(column), eager=True).alias(column.name)
        masked: dict[str | None, str | None] = {None: None}
        for value, own in zip(values := column.to_list(), private, strict=True):
            if value not in masked:
                text = USER.sub(r"\1", value) if "@" in value else value
                if own.known or own.suspected:  # as when the request has it under a telling name
                    hidden = [*own.known, *(each for _, each in own.suspected)]
                    text = HIDDEN if text in hidden or quote(text, safe="") in hidden else text
                masked[value] = self._secrets.hide(self._masked(Private(by_value=dict(own.by_value)), text))
        return pl.Series(column.name, [masked[value] for value in values], pl.String)

    def _preview(self, body: str) -> str:
        """The start of a body. One that is neither a form, JSON nor XML may still hold a credential."""
        return "" if _UNMASKED.search(body) else body


_UNMASKED = re.compile(r"""(?i)(?:passw\w*|secret|key|token)(?:'\s*:|"\r?\n|\s*:|\\")""")
_is_known_anyway = lru_cache(4096)(Secrets().is_known)


def shared_suspects(private: Sequence[Private]) -> set[tuple[str, str]]:
    return set(private[0].suspected).intersection(*(own.suspected for own in private if private[0].suspected))


def whole_text(ask: Ask) -> str:
    return "\n".join([ask.url, *(value for _, value in ask.headers), (ask.body or b"").decode("latin-1")])


def _spelt(ask: Ask, mask: Callable[[str], str], is_left_out: Callable[[str, str], bool]) -> tuple[str, str]:
    """A request's name without marks, and its masked body."""
    url = mask(USER.sub(r"\1", ask.url) if "@" in ask.url else ask.url)
    body = mask(ask.body.decode("latin-1")) if ask.body else ""
    headers = [(name.lower(), mask(value)) for name, value in ask.headers if not is_left_out(name, value)]
    if headers or body or ask.turn:
        url += " #" + hashlib.sha256(repr((headers, body, ask.turn)).encode()).hexdigest()[:16]
    return url.strip() or "(no URL)", body


def _with_fields(text: str, spell: Callable[[str, str, bool], str]) -> str:
    def respelt(found: re.Match[str]) -> str:
        name, value = filter(None, found.groups())
        return spell(name.rpartition(":")[2], value, bool(found["number"])).join(found[0].rsplit(value, 1))

    return _FIELD.sub(respelt, text) if "=" in text or '"' in text or "<" in text else text


def _by_value(text: str, values: Mapping[str, str | None], found: Private) -> str:
    """Mask these values. A short one counts only as a word of its own."""
    for value, name in values.items():
        if len(value) < SHORTEST or value not in text:
            continue
        masked, *pieces = text.split(value)
        for piece in pieces:
            is_inside = len(value) < 8 and (masked[-1:].isalnum() or piece[:1].isalnum())
            masked += (value if is_inside else HIDDEN) + piece
        if masked != text and name is None:
            found.known.append(value)
        elif masked != text and name is not None:
            found.suspected.append((name, value))
        text = masked
    return text


def _slow_digest(text: str, salt: str) -> str:
    return "~" + hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), 100).hex()[:16]


def _side_by_side(columns: Sequence[pl.Series]) -> pl.DataFrame:
    names = unique_names([KEY, *(column.name for column in columns)])[1:]
    return pl.DataFrame(dict(zip(names, columns, strict=True)))
