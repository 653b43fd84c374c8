"""Which values of a request stay out of the job file, and the variables that stand in for them."""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote_plus

from batchrunner.model.secrets import is_token, looks_secret, replace_fields

VARIABLE = re.compile("\ue000(\\w+)\ue001")
"""How a word holds an environment variable: between two private characters, which no quoting touches."""

_ID = re.compile(r"[-\d.]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_STAND_IN = re.compile(r"(?i)your[_ -].*|<.*>|\{.*\}|\[.*\]|[x.*…]+|(api[_-]?)?(key|token)")


def variable(name: str) -> str:
    return f"\ue000{name}\ue001"


def is_credential(label: str, value: str) -> bool:
    """By its field's name, or by looking random."""
    is_random = is_token(value.rpartition(" ")[2]) and not _ID.fullmatch(value)
    return bool(value) and (looks_secret(label) or is_random)


def is_real(value: str) -> bool:
    """Unlike what an API's docs show in a credential's place."""
    return bool(value.strip()) and not (VARIABLE.search(value) or _STAND_IN.fullmatch(value))


def variable_name(url: str, label: str, taken: Collection[str], *, secret: bool = True) -> str:
    words = re.sub(r"^x[-_]|(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]", " ", label.removeprefix("X-")).upper()
    stem = "_".join(dict.fromkeys([_service(url), *words.replace("AUTHORIZATION", "TOKEN").split()]))
    stem, _, last = (stem if looks_secret(stem) or not secret else f"{stem}_TOKEN").rpartition("_")
    name, number = f"{stem}_{last}".lstrip("_"), 1
    while name in taken:
        name = f"{stem}_{(number := number + 1)}_{last}"
    return name


def without_credentials(
    url: str, templates: Mapping[str, Any], taken: Collection[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """A request's settings with a variable for each credential that was typed in, and their values."""
    found: dict[str, str] = {}

    def hidden(label: str, typed: str, plain: str | None = None) -> str:
        if "{" in typed or not is_credential(label, plain or typed):
            return typed
        name = variable_name(url, label, {*taken, *found})
        found[name] = plain or typed
        return f"${{{name}}}"

    def header(label: str, typed: str) -> str:
        scheme = re.match(r"[A-Za-z]+ +(?=\S)|", typed)
        assert scheme
        return scheme[0] + hidden(label, typed[scheme.end() :])

    def in_text(text: str) -> str:
        return replace_fields(text, lambda label, typed: typed if typed.isdecimal() else hidden(label, typed))

    ways: dict[str, Any] = {
        "url": lambda text: replace_fields(text, lambda n, typed: hidden(n, typed, unquote_plus(typed))),
        "headers": lambda pairs: {label: header(label, str(typed)) for label, typed in pairs.items()},
        "form": lambda pairs: {label: hidden(label, str(typed)) for label, typed in pairs.items()},
        "json": in_text,
        "body": in_text,
    }
    return {n: ways[n](value) if value and n in ways else value for n, value in templates.items()}, found


def _service(url: str) -> str:
    """STRIPE for api.stripe.com, so that one service's variable is never sent to another."""
    host = re.match(r"\w+://(?:[^/]*@)?([A-Za-z0-9.-]+)", url)
    labels = [
        each for each in (host[1] if host else "").split(".")[:-1] if each not in ("co", "com", "gov", "org")
    ]
    return labels[-1].upper().replace("-", "_") if labels and labels[-1][:1].isalpha() else "API"
