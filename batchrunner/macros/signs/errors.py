"""How a reply reports an error, although its status says success. Only its top level counts."""

import re
from functools import lru_cache
from typing import Any

from batchrunner.macros.documents import squashed

_ERROR = re.compile(r"(odata)?errors?|err(or)?(code|no|msg|messages?|description|text)|err|fault")
_VERDICT = ("success", "ok")
_BAD_STATUS = re.compile(
    r"error|fail(ed|ure)?|.*denied|over.*limit|invalidrequest|unknownerror|unauthori[sz]ed"
)
_EXPLANATION = ("message", "msg", "reason", "detail")
_NO_ERROR = {
    "",
    "none",
    "null",
    "false",
    "no",
    "ok",
    "success",
    "successful",
    "succeeded",
    "noerror",
    "noerrors",
}


@lru_cache(4096)
def may_report_error(name: str) -> bool:
    name = squashed(name)
    return bool(_ERROR.fullmatch(name)) or name in (*_VERDICT, "status")


def reported_error(document: Any, *, has_records: bool | None) -> str | None:
    """The field that reports an error. `has_records` is None if the job does not say where they are."""
    if type(document) is not dict:
        return None
    for field in filter(may_report_error, document):
        name, value = squashed(field), document[field]
        if _ERROR.fullmatch(name):
            is_count = name == "errors" and type(value) is int and not _is_explained(document)
            if not is_count and _is_error(value):
                return str(field)
        elif (value is False) if name in _VERDICT else _BAD_STATUS.fullmatch(squashed(str(value)[:40])):
            # A payment or a launch may have failed, and be just the record that was asked for.
            is_bare = has_records is False or not any(v for n, v in document.items() if n != field)
            if is_bare or (_is_explained(document) and not _is_a_record(document)):
                return str(field)
    return None


def _is_error(value: Any) -> bool:
    if type(value) is dict:
        return any(map(_is_error, value.values()))
    if type(value) is str:
        return squashed(value[:40]).strip("0") not in _NO_ERROR and value != "200" and not _is_fraction(value)
    if type(value) is list:
        return any(map(_is_error, value[:10])) and not all(type(item) is float for item in value[:10])
    return type(value) is not float and bool(value) and value != 200  # a fraction is a margin of error


def _is_fraction(text: str) -> bool:
    return bool(re.fullmatch(r"[-+±]?\d*\.\d+ ?%?", text))


def _is_explained(document: dict[str, Any]) -> bool:
    return any(squashed(name) in _EXPLANATION and value for name, value in document.items())


def _is_a_record(document: dict[str, Any]) -> bool:
    return any(squashed(name) == "id" for name in document)
