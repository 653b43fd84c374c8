"""What an exception from the user's code means. Libraries are known by their shape: we import none."""

import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from batchrunner.macros.documents import excerpt
from batchrunner.macros.http.statuses import judge
from batchrunner.model.errors import Stop
from batchrunner.model.outcomes import Denied, Failure, Reply, Retry, Throttled, Transient, Unfit, Unreachable
from batchrunner.model.secrets import without_suspects

# The name must end in what went wrong: a ConnectionStringError or an InvalidTimeoutValue will not pass.
_PASSING = re.compile(
    r"(?!Invalid)\w*(Timeout(Expired)?|Connect(or|ion(Closed|Failure|Lost|Reset)?)?|Disconnected|Network)"
    r"(Error|Exception)?|gaierror|IncompleteRead|RemoteProtocolError|ClientPayloadError"
)
# AWS answers 400 to much, and says the rest in a code.
_AWS_CODES = {
    429: re.compile(r"Throttl|SlowDown|RequestLimitExceeded|ProvisionedThroughputExceeded"),
    401: re.compile(r"ExpiredToken|UnrecognizedClient|InvalidSignature|AccessDeniedException"),
}
_MOST_TEXT = 20_000


def failure_from(error: BaseException, hide: Callable[[str], str]) -> Failure | Stop:
    """What to raise in place of an exception that the caller has caught. `hide` masks credentials."""
    if isinstance(error, Unfit) or (
        isinstance(error, Failure) and not isinstance(error, Retry)
    ):  # a macro's own verdict
        error.took_no_effect = isinstance(error, Throttled | Denied | Unreachable)
        return error
    kind, status, wait, body, headers = Failure, None, None, b"", dict[str, str]()
    for cause in _causes(error):
        if isinstance(cause, Stop):
            return Stop(hide(str(cause)) or "The function raised Stop.")
        if response := _response(cause):
            status, headers, body = response
            kind, wait = judge(status, headers, body)
            break
        if any(_PASSING.fullmatch(each.__name__) for each in type(cause).__mro__):
            kind = Transient
    if isinstance(error, Retry):  # its cause may show that the trouble is not this key's
        kind = kind if issubclass(kind, Throttled | Transient) else Retry
        wait = wait if error.wait is None else error.wait

    theirs = error.__traceback__.tb_next if error.__traceback__ else None
    detail = hide("".join(traceback.format_exception(type(error), error, theirs)))[-_MOST_TEXT:]
    detail += without_suspects(hide(body[:_MOST_TEXT].decode(errors="replace")))[:4000]
    message = f"{type(error).__name__}: {excerpt(hide(str(error)), 300)}".removesuffix(": ")
    failure = kind(message, status=status, detail=detail, wait=wait)
    failure.response = Reply(body, status, headers=headers) if status else None
    # No status can tell: the request that failed may have followed one that worked.
    failure.took_no_effect = isinstance(error, Retry)
    return failure


def _causes(error: BaseException) -> list[BaseException]:
    """The exception and all that it wraps, outermost first."""
    causes = [error]
    for each in causes:
        wrapped = [each.__cause__, *each.args, *(each.exceptions if isinstance(each, ExceptionGroup) else ())]
        # Libraries translate without `from`. A KeyError in someone's except block is no translation.
        if not each.__suppress_context__ and (context := each.__context__) and context.__traceback__:
            catcher = context.__traceback__.tb_frame.f_globals.get("__name__", "")
            if isinstance(each, Retry) or catcher.split(".")[0] == type(each).__module__.split(".")[0]:
                wrapped.append(context)
        for inner in wrapped:
            if isinstance(inner, BaseException) and not any(inner is seen for seen in causes):
                causes.append(inner)
    return causes


def _response(error: BaseException) -> tuple[int, dict[str, str], bytes] | None:
    """The status, headers and body of the HTTP error that an exception holds."""
    if type(error).__module__ == "aiohttp.http_exceptions":  # a broken reply: its `code` is no status of it
        return None
    with suppress(Exception):  # any attribute may be anything
        response: Any = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            code, about = response["Error"].get("Code") or "", response["ResponseMetadata"]
            meant = (status for status, codes in _AWS_CODES.items() if codes.match(code))
            return next(meant, about["HTTPStatusCode"]), dict(about["HTTPHeaders"]), b""
        if spent := re.fullmatch(r"too many (\d{3}) error responses", str(error)):  # urllib3's own retries
            return int(spent[1]), {}, b""
        for holder in (response, error):
            # With no headers beside it, a `status` or a `code` need not be HTTP's.
            names = ("status_code", "http_status", *(("status", "code") * hasattr(holder, "headers")))
            for status in (getattr(holder, name, None) for name in names):
                if isinstance(status, int) and 300 <= status < 600:
                    headers = getattr(holder, "headers", None) or {}
                    return int(status), {n.lower(): str(v) for n, v in headers.items()}, _body(holder)
    return None


def _body(response: Any) -> bytes:
    for name in ("content", "text", "data", "body", "read"):
        with suppress(Exception):  # there is none, or its stream is closed
            body = response.read(_MOST_TEXT) if name == "read" else getattr(response, name)
            return body if isinstance(body, bytes) else bytes(body, "utf-8")
    return b""
