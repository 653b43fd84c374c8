"""What an API's headers say about its rate limit."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from batchrunner.model.units import seconds

# The header for what is left, and those that may say when it is renewed.
_FAMILIES = {
    "x-ratelimit-remaining": ("x-ratelimit-reset-after", "x-ratelimit-reset"),
    "x-rate-limit-remaining": ("x-rate-limit-reset",),
    "ratelimit-remaining": ("ratelimit-reset",),
    "x-ratelimit-remaining-requests": ("x-ratelimit-reset-requests",),
    "anthropic-ratelimit-requests-remaining": ("anthropic-ratelimit-requests-reset",),
    "ratelimit": (),
}
_STRUCTURED = re.compile(r"\b(?:r|remaining)=(\d+)[^,]*?,?\s*\b(?:t|resets?)=(\d+)")
_FIRST_TIMESTAMP = 1e9
"""A number beyond this (31 years) is a moment, not a wait."""


def quota(headers: Mapping[str, str]) -> tuple[int, float] | None:
    """The calls that are left under the tightest of the limits, and the seconds until there are more."""
    for name in _FAMILIES:
        if name in headers:
            break
    else:
        return None
    return min(_quotas(headers), key=lambda each: (each[0], -each[1]), default=None)


def _quotas(headers: Mapping[str, str]) -> Iterator[tuple[int, float]]:
    """A reply may state several: in two families, on two lines, or one for its endpoint beside them."""
    for name, value in headers.items():
        if "limit" not in (name := name.lower()):
            continue
        if resets := _FAMILIES.get(name):
            reset_in = next((_wait(headers[each], headers) for each in resets if each in headers), None)
            if reset_in is not None and (left := re.match(r"\d+", value)):
                yield int(left[0]), reset_in
        elif "ratelimit" in name:
            yield from ((int(r), float(t)) for r, t in _STRUCTURED.findall(value))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the API asks us to wait; None if it does not say, or says nonsense."""
    if "retry-after-ms" in headers:
        return _wait(headers["retry-after-ms"] + "ms", headers)
    return _wait(headers["retry-after"], headers) if "retry-after" in headers else None


def _wait(text: str, headers: Mapping[str, str]) -> float | None:
    """Seconds, a duration such as 6m0s, a Unix time in seconds or milliseconds, or a date."""
    number: float | None
    try:
        number = seconds(text)
    except ValueError:
        if (number := _moment(text)) is None:
            return None
    if number < _FIRST_TIMESTAMP:
        return number
    moment = number / 1000 if number > 1000 * _FIRST_TIMESTAMP else number
    # A moment is on the server's clock. Its Date header is coarse, so ours serves while the two agree.
    ours, theirs = time.time(), _moment(headers.get("date", ""))
    wait = moment - (ours if theirs is None or -0.1 < ours - theirs < 2 else theirs)
    return max(0.0, wait) if math.isfinite(wait) else None


def _moment(text: str) -> float | None:
    for read in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            moment = read(text)
        except (ValueError, OverflowError):
            continue
        return max(_FIRST_TIMESTAMP, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return None
