"""JSON Lines: a list with an item for each line."""

from typing import Any

import msgspec

from batchrunner.macros.documents import decode
from batchrunner.macros.signs.errors import is_only_an_error, reported_error

_skim_lines = msgspec.json.Decoder(msgspec.Raw).decode_lines


def as_json(page: bytes, media_type: str, records: str | None) -> bytes:
    try:
        return msgspec.json.encode(_skim_lines(page))
    except msgspec.DecodeError:  # find the line, which may only hold a NaN
        lines = page.split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            decode(line.strip() or b"null")
        except ValueError:
            raise ValueError(f"The reply is not JSON Lines, or is cut off, at line {number:,}") from None
    return b"[%b]" % b",".join(line for line in lines if line.strip())


def reports_error(document: Any, has_records: bool | None) -> bool:
    """An error may stand in place of the lines, or end them when the server fails halfway."""
    items = (
        msgspec.json.decode(document, type=list[msgspec.Raw]) if type(document) is msgspec.Raw else document
    )
    if not items:
        return False
    last = decode(bytes(items[-1])) if type(items[-1]) is msgspec.Raw else items[-1]
    return bool(reported_error(last, has_records=None)) and (len(items) == 1 or is_only_an_error(last))
