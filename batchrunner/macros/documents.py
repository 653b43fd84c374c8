"""Looking into a JSON reply: its outline, its paths and excerpts."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from batchrunner.macros.formats import JSON_LINES, PART_OF_XML, XML, format_of
from batchrunner.model.outcomes import BINARY, JSON, Failure
from batchrunner.model.secrets import Secrets
from batchrunner.tables.replies import parse

_SMALL = 2048
"""Bytes. Below this, building every object costs less than choosing which to build."""
_WIDEST_OPENED, _DEEPEST_OPENED = 100, 6

_decode = msgspec.json.Decoder().decode
_skim = msgspec.json.Decoder(Raw).decode
_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_FILLED_LIST = re.compile(rb"\s*\[\s*[^\s\]]")
_OBJECT = re.compile(rb"\s*\{")


def decode(body: bytes) -> Any:
    """Raises ValueError unless the body is JSON in UTF-8, give or take the NaN that Python servers write."""
    try:
        return _decode(body)
    except msgspec.DecodeError:
        return json.loads(body.decode())


def error_document(body: bytes) -> Any:
    """A body that has passed no check: JSON, or else the text as `body`, beside any XML's root."""
    try:
        return decode(body)
    except (ValueError, RecursionError):
        text = {"body": body.decode(errors="replace")}
    with suppress(ValueError, RecursionError):
        return decode(as_json(body, XML)) | text if body.lstrip().startswith(b"<") else text
    return text


def is_json(body: bytes) -> bool:
    try:
        outline(body)
    except (ValueError, RecursionError):
        return False
    return True


def redacted(body: bytes, media_type: str, secrets: Secrets) -> bytes:
    """A reply without the known credentials in it: the very same object, if it has none."""
    if media_type in (JSON, JSON_LINES, PART_OF_XML):
        return secrets.redact(body)
    if media_type == BINARY or not secrets.redacts:
        return body
    clean = secrets.redact_text(text := body.decode(errors="surrogateescape"))
    return body if clean == text else clean.encode(errors="surrogateescape")


def outline(body: bytes) -> Any:
    """`decode`, but a long list stays `Raw`: checked, and not built. That takes a tenth of the time."""
    try:
        return _decode(body) if len(body) < _SMALL else _outline(body, 0)
    except msgspec.DecodeError:
        return decode(body)


def _outline(text: Any, depth: int) -> Any:
    if len(text) >= _SMALL and _FILLED_LIST.match(text):
        return text if depth else _skim(text)
    if len(text) >= _SMALL and depth < _DEEPEST_OPENED and _OBJECT.match(text):
        fields = _fields(text)
        if len(fields) <= _WIDEST_OPENED:
            return {name: _outline(value, depth + 1) for name, value in fields.items()}
    return _decode(text)


def reader_for(path: str | None) -> Callable[[bytes], Any]:
    """The quicker of `outline` and `decode` that reaches this path."""
    return decode if any(step.isdecimal() or step == "*" for step in (path or "").split(".")) else outline


def is_list(value: Any) -> bool:
    """In an outline."""
    return type(value) is list or type(value) is Raw


def length(items: Any) -> int:
    """Of a list in an outline."""
    return len(_items(items) if type(items) is Raw else items)


def items_of(items: Any) -> Any:
    """Of a list in an outline."""
    return decode(bytes(items)) if type(items) is Raw else items


@lru_cache(4096)
def squashed(name: str) -> str:
    """One spelling for `next_page`, `nextPage` and `Next-Page`."""
    return re.sub(r"[\W_]", "", name).lower()


@lru_cache(4096)
def is_named(name: str, pattern: str) -> bool:
    """In any spelling."""
    return bool(re.fullmatch(pattern, squashed(name)))


def split_pages(body: bytes, pages: int, media_type: str = JSON) -> list[bytes]:
    """The pages of a stored reply. Several of text are an array of strings."""
    if pages == 1:
        return [body]
    if media_type != JSON:
        return [page.encode() for page in decode(body)]
    try:
        return list(map(bytes, _items(body)))
    except msgspec.DecodeError:
        return list(map(msgspec.json.encode, parse([body])[0]))


def as_json(page: bytes, media_type: str, records: str | None = None) -> bytes:
    """A page as the tests and the table see it. BINARY is in Base64, and all else must be UTF-8.

    Raises ValueError if it is not in its format. The path of the `records` tells XML what is a list.
    """
    if media_type in (JSON, PART_OF_XML):
        return page
    if form := format_of(media_type):
        return form.as_json(page, media_type, records)  # type: ignore[no-any-return]
    return msgspec.json.encode({"body": page if media_type == BINARY else page.decode()})


def paths(document: Any, most: int = 12, *, enters_lists: bool = False) -> str:
    """The paths that exist, those of lists first."""

    def walk(value: Any, path: str, depth: int) -> Iterator[tuple[bool, str]]:
        if path:
            yield not is_list(value), path
        if enters_lists and type(value) is list and value and type(value[0]) is dict:
            path, value = f"{path}.*".lstrip("."), value[0]
        if type(value) is dict and depth < 5:
            for name, item in islice(value.items(), 100):
                yield from walk(item, f"{path}.{name}" if path else name, depth + 1)

    found = sorted(islice(walk(document, "", 0), 1000), key=lambda each: each[0])
    return ", ".join(excerpt(path, 80) for _, path in found[:most]) + (", ..." if len(found) > most else "")


def excerpt(text: str, length: int = 200) -> str:
    """The start of a text on one line, with nothing that a terminal would obey."""
    line = "".join(c if c.isprintable() else " " for c in " ".join(text[: 4 * length].split()))
    return line if len(line) <= length and len(text) <= 4 * length else f"{line[:length]}..."


def quoting(
    kind: type[Failure], what: str, body: bytes, secrets: Secrets, status: int | None = None
) -> Failure:
    """A failure that shows the start of the body."""
    # Hidden before it is cut short, or half a credential could remain.
    text = secrets.hide(body[:20_000].decode(errors="replace"))
    message = f"{what}: {excerpt(text)}" if text.strip() else what
    return kind(message, status=status, detail=text[:4000] if len(text) > 200 else None)
