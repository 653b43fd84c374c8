"""What a response that is no success means. The headers outrank the status code."""

from collections.abc import Mapping
from http import HTTPStatus

from batchrunner.macros.documents import quoting
from batchrunner.macros.http.limits import quota, retry_after
from batchrunner.macros.http.messages import Response
from batchrunner.model.outcomes import Denied, Failure, Overloaded, Throttled, Transient
from batchrunner.model.secrets import Secrets

_PASSING = {408, 425, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529}
_CREDENTIALS = {401, 402, 403, 407}
_OR_A_LIMIT = {400, 402, 403}
_NAMES = {status.value: status.phrase for status in HTTPStatus}


def judge(status: int, headers: Mapping[str, str], body: bytes) -> tuple[type[Failure], float | None]:
    """The kind of failure, and the seconds to wait. Headers are looked up in lower case."""
    wait, left = retry_after(headers), quota(headers)
    spent = left is not None and left[0] == 0
    if wait is None and left is not None and spent:
        wait = left[1]

    if status == 429 and b"insufficient_quota" in body:  # spent credit, in a limit's clothes
        return Denied, None
    if status in (420, 429) or (wait is not None and (status in _OR_A_LIMIT or (spent and status == 503))):
        return Throttled, wait or None
    if status in _CREDENTIALS:
        return Denied, None
    if status in _PASSING or (status >= 400 and "retry-after" in headers):
        return Overloaded if status == 503 else Transient, wait or None
    return Failure, None


def failure_for(response: Response, secrets: Secrets) -> Failure:
    status = response.status
    kind, wait = judge(status, response.headers, response.body)
    failure = quoting(kind, f"HTTP {status} {_NAMES.get(status, '')}".strip(), response.body, secrets, status)
    failure.wait = wait
    return failure


def took_no_effect(response: Response) -> bool:
    """Whether this response to an unsafe call proves that it did nothing.

    A bare 503 does not: proxies send it when the server behind them hangs up in mid-call.
    """
    status = response.status
    if status == 503:
        return retry_after(response.headers) is not None
    return 400 <= status < 500 or status in (301, 307, 308, 501, 505)
