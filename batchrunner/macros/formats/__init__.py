"""Replies that are not JSON, as JSON documents. Each format's module is imported when it is first met.

A module has two functions:

    as_json(page, media_type, records)    raises ValueError with the reason, in the user's words
    reports_error(document, has_records)  whether the reply is an error, whatever its status
"""

from functools import cache
from importlib import import_module
from typing import Any

CSV, JSON_LINES, XML = "text/csv", "text/jsonl", "text/xml"
"""What a reply is stored as, in UTF-8. After CSV come its options, as in `;ragged;delimiter=|`."""
PART_OF_XML = "text/x-xml-as-json"
"""One key's share of a batch's XML."""
_MODULES = {CSV: "delimited", JSON_LINES: "lines", XML: "xml"}


@cache
def format_of(media_type: str) -> Any:
    """Its module, or None."""
    name = _MODULES.get(media_type.partition(";")[0])
    return name and import_module(f"{__name__}.{name}")
