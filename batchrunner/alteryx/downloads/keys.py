"""The key under which a request is checkpointed.

    https://host/items?api_key=[hidden]&key=[hidden] #headers-and-body key=$hash

As in any job, a known credential is left out, so a new one repeats no request. A suspected one is masked too,
but its salted hash follows, so it tells requests apart. A token stands for the sign-in that fetched it.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from batchrunner.alteryx.downloads.credentials import RunCredentials, Values
from batchrunner.alteryx.downloads.messages import RowRequest
from batchrunner.job.identity import salted
from batchrunner.model.secrets import (
    HIDDEN,
    MAY_HOLD_ONE,
    SHORTEST,
    random_words,
    replace_fields,
    suspects_in,
)

KEY = "request"
USER = re.compile(r"^(\s*\w+://)([^/?#]*)@")
_MARK = re.compile(r" (?P<name>[\w.%~-]*)=\$[0-9a-f]{16}")
ACCOUNT = re.compile(r" ~[0-9a-f]{16}$")
_RUNS_ON = re.compile(r'[;<"]')  # in a text that is no form, data may follow the credential
_OF_A_GRANT = ("assertion", "client_assertion", "code", "refresh_token")  # credentials, in OAuth's own words
_SHORT, _LONG = 6, 16

Named = list[tuple[str, str]]


class Keyed(NamedTuple):
    """A request, and what its key leaves out."""

    key: str
    request: RowRequest
    values: Values
    known: tuple[str, ...] = ()
    suspected: Sequence[tuple[str, str]] = ()

    def suspects(self) -> set[str]:
        """By their names, or by their looks."""
        found = suspects_in(self.request.text())
        unknown = {each for each in found if not any(each in known or known in each for known in self.known)}
        return unknown | {value for _, value in self.suspected}

    def origin(self, control: Sequence[str | None]) -> list[str]:
        """What it is for: its control values or, outside a batch macro, the request itself."""
        texts = list(filter(None, control)) or [self.request.text("utf-8")]
        for value in sorted((each for each in self.known if len(each) >= SHORTEST), key=len, reverse=True):
            texts = [text.replace(value, HIDDEN) for text in texts]
        return list(map(unquote, texts))


def keyed(request: RowRequest, values: Values, credentials: RunCredentials, salt: bytes) -> Keyed:
    """A request is masked by its own names, and by the `values` that it holds."""
    if not (values or any(request[1:]) or MAY_HOLD_ONE.search(request.url)):
        return Keyed(request.url.strip() or "(no URL)", request, values)
    url, rest, by_name, by_value = masked(request, values, credentials.may_be_one, _hidden)
    known = [value for name, value in by_name if credentials.is_known(name)]
    # Elsewhere, a short one may be data: a year, or a first password that is the user's name.
    certain = [
        value
        for value, name in values.items()
        if credentials.is_known(name)
        and (value in credentials.accounts or len(value) >= (_LONG if value in known else _SHORT))
    ]
    suspected, accounts = [], credentials.accounts
    for name, value in [each for each in by_name if not credentials.is_known(each[0])] + by_value:
        for each in certain:
            value = value.replace(each, HIDDEN)
        if value.removeprefix("Bearer ") != HIDDEN:
            suspected.append((name, value))
    for word in random_words(url):
        suspected.append(("", word))
        url = url.replace(word, HIDDEN)
    for name, value in suspected + [("sign-in", accounts[each]) for each in certain if each in accounts]:
        rest += f" {name and quote(name, safe='')}=${salted(value, salt)}"
    return Keyed((url + rest).strip() or "(no URL)", request, values, (*known, *certain), suspected)


def _hidden(name: str, value: str) -> str:
    return value if value.lower() in ("true", "false") else HIDDEN  # reset_password=true


def masked(
    request: RowRequest,
    values: Values,
    is_secret: Callable[[str], bool],
    stand_in: Callable[[str, str], str],
) -> tuple[str, str, Named, Named]:
    """Its URL and a hash of the rest; and what was taken out of them, for its name or as one of `values`."""
    url, headers, body, visit = request
    by_name, by_value = [header for header in headers if is_secret(header[0])], []
    if "@" in url and (user := USER.search(url)):
        by_name.append(("password", unquote(user[2].rpartition(":")[2])))
        url = USER.sub(r"\1", url)

    def field(name: str, value: str) -> str:
        if name in _OF_A_GRANT and "grant_type" in request.text():
            name = "password"
        if not is_secret(name):
            return replace_fields(value, field) if "?" in value else value  # it may be a URL itself
        if (shown := stand_in(name, value)) != value:
            by_name.append(("" if _RUNS_ON.search(value) else name, value))
        return shown

    def mask(text: str) -> str:
        text = replace_fields(text, field)
        for value, name in values.items():
            if value in text:
                by_value.append((name, value))
                text = text.replace(value, HIDDEN)
        return text

    kept = [(name.lower(), mask(value)) for name, value in headers if not is_secret(name)]
    rest = kept, mask(body.decode("latin-1")) if body else "", visit
    digest = f" #{hashlib.sha256(repr(rest).encode()).hexdigest()[:16]}" if any(rest) else ""
    return mask(url), digest, by_name, by_value


def unmark(key: str, named: Sequence[str]) -> str:
    """A stored key as it would be, had these suspects been known."""
    return _MARK.sub(lambda mark: "" if unquote(mark["name"]).casefold() in named else mark[0], key)


def told_apart(key: str, request: RowRequest) -> str:
    """For requests that differ only in known credentials, as two accounts' do. Format 1 fixed the text."""
    text = "Ask(url={!r}, headers={!r}, body={!r}, turn={!r})".format(*request)
    return f"{key} ~{salted(text, key.encode(), rounds=100)}"
