"""A sign-in is sent in every run, and its reply is never stored. Looking like one makes no call a sign-in."""

import re
from collections.abc import Collection
from urllib.parse import unquote

from batchrunner.alteryx.downloads.identity import fields_in
from batchrunner.alteryx.downloads.messages import Answer, Ask
from batchrunner.model.secrets import Secrets, looks_secret

_OAUTH_GRANT = re.compile(r"\w+_credentials|\w+_token|password|authorization_code|(urn|https?):.+")
_PATH = re.compile(r"/(\w*token|log[-_]?[io]n|sign[-_]?in|oauth2?|authenticate)(\.\w+)?/?$", re.IGNORECASE)
_VAGUE_PATH = re.compile(r"/(auth\w*|sessions?|tokens)(\.\w+)?/?$", re.IGNORECASE)
_PASSWORD = re.compile(r"passw(or)?d|pwd|secret(?!ar)", re.IGNORECASE)
_TOKEN = re.compile(r".*(token|jwt|ticket|session(.?id|.?key)?)|sid", re.IGNORECASE)
_ACCESS_TOKEN = re.compile(r'access_?token"?\s*[:=]', re.IGNORECASE)
_LONGEST_TOKEN_REPLY = 16_000
_FEW_FIELDS = 3  # a user, a password and perhaps a tenant: a new account has more


def _fields(ask: Ask) -> dict[str, str]:
    return dict([*fields_in(ask.url), *fields_in((ask.body or b"").decode("latin-1"))])


def has_grant_type(ask: Ask) -> bool:
    """As OAuth means it, and not as a list of research grants does."""
    return bool(_OAUTH_GRANT.fullmatch(unquote(_fields(ask).get("grant_type", ""))))


def look_like_sign_ins(asks: Collection[Ask]) -> bool:
    def looks_like_one(ask: Ask) -> bool:
        fields, path, is_lone = _fields(ask), ask.url.partition("?")[0], len(asks) == 1
        if any(map(_PASSWORD.search, fields)):
            is_bare = is_lone and len(fields) <= _FEW_FIELDS and ask.body is not None
            return bool(is_bare or _PATH.search(path) or _VAGUE_PATH.search(path))
        return bool(_PATH.search(path) and (is_lone or "grant_type" in fields))

    return bool(asks) and all(map(looks_like_one, asks))


def may_be_token(name: str) -> bool:
    return looks_secret(name) and bool(_TOKEN.fullmatch(name))


def gives_a_token(ask: Ask, answer: Answer) -> bool:
    """Whether the reply to a call that is safe to repeat had better be fetched again than kept."""
    if len(data := answer.data) > _LONGEST_TOKEN_REPLY:
        return False
    if "oken" in data and _ACCESS_TOKEN.search(data):
        return True
    return bool(_PATH.search(ask.url.partition("?")[0])) and any(
        may_be_token(n) for n, _ in named_values(answer)
    )


def named_values(answer: Answer) -> list[tuple[str, str]]:
    """Those of a sign-in's reply, with its headers. A body that is one word is named `token`."""
    found = [
        (name, value.replace("\\/", "/")) for name, value in fields_in(answer.data[:_LONGEST_TOKEN_REPLY])
    ]
    if not found:
        found = [("token", word) for word in re.findall(r'^\s*"?([^\s"{}]{8,})"?\s*$', answer.data)]
    return found + [
        each for each in re.findall(r"(?m)^([\w-]+): (\S+)\r$", answer.headers) if looks_secret(each[0])
    ]


def tokens_among(values: Collection[tuple[str, str]], secrets: Secrets) -> list[str]:
    """An account's key is no token, where something else is named as one."""
    tokens = [value for name, value in values if secrets.is_known(name) or _TOKEN.fullmatch(name)]
    return tokens or [value for name, value in values if looks_secret(name)]
