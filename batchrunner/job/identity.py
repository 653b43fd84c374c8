"""What a job is, as its checkpoint keeps it, and how that differs from what it was."""

import difflib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from batchrunner.macros.base import SOLE_HOST, Identity
from batchrunner.model.secrets import HIDDEN, Secrets, looks_secret
from checkpoints import Checkpoint

_HASHED_IN_FORMAT_1 = "hash:"
_encode = msgspec.json.Encoder(decimal_format="number").encode
_MOST_LINES = 40
_VARIABLE = re.compile(r"\$?\{(.+)\}")


class Part(NamedTuple):
    """One value that identifies a job: its URL, a parameter, a header, a function's code."""

    shown: str
    """With all that may be a credential masked."""
    digest: str | None
    """None for a known credential, whose value does not matter."""


Parts = dict[str, Part]


def digest(log: Checkpoint, text: str) -> str:
    return salted(text, bytes.fromhex(log.recall("salt") or ""), rounds=1000)


def salted(text: str, salt: bytes, *, rounds: int = 1) -> str:
    """What is kept in place of a value that may be a credential."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), salt, rounds).hex()[:16]


def parts_of(identity: Identity, secrets: Secrets, log: Checkpoint) -> Parts:
    shown = {label: _masked(label, text, secrets) for label, text in _split(identity.shown).items()}
    return {
        label: Part(shown.get(label, HIDDEN), None if text == HIDDEN else digest(log, text))
        for label, text in (_split(identity.shown) | identity.hashed).items()
    }


def is_of_format_1(log: Checkpoint) -> bool:
    return any(type(value) is str for value in (log.recall("identity") or {}).values())


def stored_parts(log: Checkpoint, now: Identity | None = None) -> Parts | None:
    """The job that filled the checkpoint. The job as it is `now` fills the gaps that format 1 left."""
    stored = log.recall("identity")
    if stored is None or not is_of_format_1(log):
        return stored and {label: Part(*part) for label, part in stored.items()}
    return _from_format_1(stored, now or Identity(), log)


def changed(old: Parts, new: Parts) -> list[str]:
    """The labels of the parts that differ."""
    waived = {label for label, part in new.items() if part.digest is None}
    waived.add("text")  # of format 1. Stored replies are read again in the job's new format
    if "paginate" not in old:  # each stored reply is reviewed, and stays only if it is its key's one page
        waived |= {"paginate", "stop_if"}
    nothing = Part("", None)
    labels = [label for label in old | new if label not in waived]
    return [label for label in labels if old.get(label, nothing).digest != new.get(label, nothing).digest]


def difference(old: Parts, new: Parts) -> str:
    lines: list[str] = []
    for label in changed(old, new):
        before, after = (parts[label].shown if label in parts else "" for parts in (old, new))
        if before == after or HIDDEN in (before, after):
            how = "is new" if label not in old else "has changed" if label in new else "is gone"
            lines.append(f"  {label} {how}")
        elif label.startswith("url"):
            lines += [] if "  url" in lines else ["  url", f"    - {url_of(old)}", f"    + {url_of(new)}"]
        else:
            changes = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0))[2:]
            lines += [f"  {label}", *(f"    {c[0]} {c[1:]}" for c in changes if not c.startswith("@@"))]
    return "\n".join(lines[:_MOST_LINES] + ["  ..."] * (len(lines) > _MOST_LINES))


def name_in(label: str) -> str:
    """The name of a part's header, parameter, field, param or variable."""
    return re.split(r"[\s.]", label)[-1].strip("${}")


def url_of(parts: Parts) -> str:
    query = [
        f"{label.removeprefix('url parameter ')}={value}"
        for label, part in parts.items()
        if label.startswith("url parameter ")
        for value in part.shown.split("\n")
    ]
    return f"{parts['url'].shown}?{'&'.join(query)}".removesuffix("?") if "url" in parts else ""


def _split(shown: Mapping[str, str]) -> dict[str, str]:
    """Each parameter and field by itself, so that one can be masked, or be a credential, without the rest."""
    parts: dict[str, str] = {}
    for label, text in shown.items():
        for inner, value in _pieces(label, text):
            is_repeat = inner in parts and value != HIDDEN
            parts[inner] = f"{parts[inner]}\n{value}" if is_repeat else value
    return parts


def _pieces(label: str, text: str) -> Iterator[tuple[str, str]]:
    if label == "json":
        try:
            yield from _leaves(json.loads(text, parse_float=Decimal), "")
            return
        except ValueError:
            pass
    if label == "form":
        kind, query = "form field", text
    else:
        address, _, query = text.partition("?") if label.endswith("url") else (text, "", "")
        kind = f"{label} parameter"
        yield label, address
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        yield f"{kind} {unquote(name)}", value


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if type(value) in (dict, list) and value:
        for name, item in value.items() if type(value) is dict else enumerate(value):
            yield from _leaves(item, f"{path}[{name}]" if type(value) is list else f"{path}.{name}")
    else:
        yield f"json {path.lstrip('.')}".strip(), HIDDEN if value == HIDDEN else _encode(value).decode()


def _is_named_like_a_secret(label: str) -> bool:
    return label != "key columns" and any(map(looks_secret, re.split(r"[\s.]", label)[1:] or [label]))


def _masked(label: str, text: str, secrets: Secrets) -> str:
    secrets.scan(text)
    return HIDDEN if _is_named_like_a_secret(label) and "{" not in text else secrets.hide(text)


def _from_format_1(stored: Mapping[str, str], now: Identity, log: Checkpoint) -> Parts:
    """Format 1 left out, or wrote as HIDDEN, whatever was loosely named. Those parts count as unchanged."""
    hashed = {
        n: v.removeprefix(_HASHED_IN_FORMAT_1) for n, v in stored.items() if v.startswith(_HASHED_IN_FORMAT_1)
    }
    texts = _split({label: text for label, text in stored.items() if label not in hashed})
    current, secrets = _split(now.shown), Secrets()
    parts = {label: Part(HIDDEN, value) for label, value in hashed.items()}
    for label, text in texts.items():
        if text == "{}" and label not in current and any(each.startswith(label) for each in current):
            continue  # it held nothing but credentials
        fits = re.fullmatch(".+".join(map(re.escape, text.split(HIDDEN))), current.get(label, ""), re.DOTALL)
        shown = HIDDEN if "function" in stored else _masked(label, text, secrets)
        parts[label] = Part(shown, digest(log, fits[0] if fits else text))
    for label, text in (current | now.hashed).items():
        variable = _VARIABLE.fullmatch(text.strip('"'))
        was_left_out = _VARIABLE.fullmatch(label) or _is_named_like_a_secret(label) or label == SOLE_HOST
        if label not in parts and (was_left_out or (variable and looks_secret(variable[1]))):
            parts[label] = Part(HIDDEN, None if text == HIDDEN else digest(log, text))
    return parts
