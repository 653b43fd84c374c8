"""How a reply reports an error, although its status says success. Its data is never looked into."""

import re
from functools import lru_cache
from typing import Any

from batchrunner.macros.documents import squashed

_ERROR = re.compile(r"(odata)?errors?|err|fault")
_ABOUT_AN_ERROR = re.compile(
    r"err(or)?(code|no|msg|messages?|description|text|type)|incompleteresults|timedout"
)
_VERDICT = re.compile(r"(is)?(success|ok)")
_STATUS = re.compile(r"(http|response)?(status|code|statuscode)|stat|result|message")
_BAD_STATUS = re.compile(
    r"error|fail(ed|ure)?|notok|.*(denied|notprocessed)|over.*limit|invalidrequest|unknownerror|unauthori[sz]ed"
    r"|[4-6]\d\d"
)
_ABOUT_THE_REPLY = re.compile(r"(?i)_?(response_?)?(status|info|meta|header)|response_?metadata")
_EXPLANATION = re.compile(r"messages?|msg|reason|detail|body")
_NO_ERROR = {
    *("", "none", "null", "false", "no", "ok", "success", "successful", "succeeded", "noerror", "noerrors")
}
_FIELDS_OF_A_RECORD = 8
"""With an id and more fields than this, an `error_code` tells of the thing that was asked for."""


@lru_cache(4096)
def may_report_error(name: str) -> bool:
    return any(each.fullmatch(squashed(name)) for each in (_ERROR, _ABOUT_AN_ERROR, _VERDICT, _STATUS))


def reported_error(document: Any, *, has_records: bool | None) -> str | None:
    """The field that reports an error. `has_records` is None if the job does not say where they are."""
    if type(document) is list and len(document) == 1 and type(only := document[0]) is dict:
        is_wrapped = all(map(may_report_error, only)) and _is_explained(only)  # [{"message", "errorCode"}]
        return reported_error(only, has_records=False) if is_wrapped else None
    for name, value in document.items() if type(document) is dict else ():
        if type(value) is dict and _ABOUT_THE_REPLY.fullmatch(name):
            if _reports_within(name, document, has_records):
                return str(name)
        elif may_report_error(name) and _reports(name, document, has_records):
            return str(name)
    return None


def is_only_an_error(document: Any) -> bool:
    """It has no field that could be data."""
    names = document if type(document) is dict else ()
    return all(may_report_error(n) or n == "type" or _EXPLANATION.fullmatch(squashed(n)) for n in names)


def _reports(field: str, document: dict[str, Any], has_records: bool | None) -> bool:
    name, value = squashed(field), document[field]
    if _ERROR.fullmatch(name):
        is_count = name == "errors" and type(value) is int and not _is_explained(document)
        return not is_count and _is_error(value)
    if _ABOUT_AN_ERROR.fullmatch(name):
        return _is_error(value) and not (len(document) > _FIELDS_OF_A_RECORD and _is_a_record(document))
    if _VERDICT.fullmatch(name):
        is_bad = value is False
    else:
        may_be_a_code = type(value) is str or (type(value) is int and name != "result")
        is_bad = may_be_a_code and bool(_BAD_STATUS.fullmatch(squashed(str(value)[:40])))
    if not is_bad:
        return False
    # A payment or a launch may have failed, and be just the record that was asked for.
    is_bare = not any(each for other, each in document.items() if not may_report_error(other))
    is_bare &= len(document) > 1 or not str(value).isdigit()  # {"code": 404} may be what was looked up
    return has_records is False or is_bare or (_is_explained(document) and not _is_a_record(document))


def _reports_within(field: str, document: dict[str, Any], has_records: bool | None) -> bool:
    """The fields of an object such as `status` or `info` count as if they stood at the top."""
    inner = document[field]
    # A reply that is nothing but a message and a small code of the API's own. 0 and 1 may mean success.
    if len(document) == 1 and _is_explained(inner) and inner.get("value", inner.get("code")) in range(2, 100):
        return True
    lifted = document | {field: None} | inner
    reports = any(_reports(name, lifted, has_records) for name in filter(may_report_error, inner))
    return reports and not _is_a_record(document)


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
    return any(_EXPLANATION.fullmatch(squashed(name)) and value for name, value in document.items())


def _is_a_record(document: dict[str, Any]) -> bool:
    return any(squashed(name) in ("id", "sid", "uuid") for name in document)
