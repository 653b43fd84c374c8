"""Reading from a reply what its call cost."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from batchrunner.macros.documents import error_document
from batchrunner.model.contract import Call
from batchrunner.model.job import HEADER
from batchrunner.model.meters import Prices, declared
from batchrunner.model.outcomes import Failure, Reply
from batchrunner.tables.replies import lookup

_OPTIONAL = ":optional"
_GATEWAY_TIMEOUTS = (504, 524)  # the server behind may have done the work, and billed it


class Meters:
    def __init__(self, meters: Mapping[str, Any]) -> None:
        self._meters = declared(meters)

    def count(self, call: Call, result: object) -> None:
        """Report what came of one try, before any check can discard it. An error is free, unless it says."""
        reply = result.response if isinstance(result, Failure) else result
        if not isinstance(reply, Reply):
            return
        document = None
        with suppress(ValueError, TypeError, RecursionError):
            document = error_document(reply.body.removeprefix(b"\xef\xbb\xbf"))
        is_error = (reply.status or 0) >= 300
        cost = dict.fromkeys(self._meters, 0.0) if is_error and reply.status not in _GATEWAY_TIMEOUTS else {}
        for name, prices in self._meters.items():
            if (total := _total(name, prices, document, reply)) is not None:
                cost[name] = total
        call.spend(cost)


def _total(name: str, prices: Prices, document: Any, reply: Reply) -> float | None:
    """None if a number is missing, since the rest would pass for the whole."""
    parts = []
    for path, price in prices.items():
        if (number := _number(_value(name, path.removesuffix(_OPTIONAL), document, reply))) is not None:
            parts.append(number * price)
        elif not path.endswith(_OPTIONAL):
            return None
    return max(0.0, sum(parts)) if parts else None


def _value(name: str, path: str, document: Any, reply: Reply) -> Any:
    if path == "@call":
        return 1 if (reply.status or 0) < 300 else None
    if path == "@cost":
        return (reply.cost or {}).get(name)
    if path.startswith(HEADER):
        headers = {each.lower(): value for each, value in (reply.headers or {}).items()}
        return headers.get(path.removeprefix(HEADER).lower())
    return lookup(document, path)


def _number(value: Any) -> float | None:
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and 0 <= (number := float(value)) < math.inf:
            return number
    return None
