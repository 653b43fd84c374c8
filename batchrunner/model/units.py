"""Durations, rates and sizes, as people type them and as they like to read them."""

import math
import re
from collections.abc import Sequence

Duration = float | str
Rates = float | str | Sequence[float | str] | None
CALLS = "calls"
"""The meter that every job has."""
METER_NAME = re.compile(r"[^\W\d]\w*")

_SECONDS = {
    name: length
    for names, length in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
    )
    for name in names.split()
}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = r"\s*(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*"


def seconds(duration: Duration) -> float:
    """`30s`, `7d`, `1h30m`, or a bare number of seconds."""
    text = str(duration).lower()
    parts = re.findall(_AMOUNT, text)
    if not parts or re.sub(_AMOUNT, "", text) or any((unit or "s") not in _SECONDS for _, unit in parts):
        raise ValueError("a duration such as 30s, 5m, 2h or 7d")
    return sum(float(number) * _SECONDS[unit or "s"] for number, unit in parts)


def allowance(text: str) -> tuple[str, float]:
    """The meter and the amount of `5 usd`. A bare number is of calls."""
    number, *name = text.split(maxsplit=1) or [""]
    if not 0 < float(number) < math.inf or (name and not METER_NAME.fullmatch(name[0].strip())):
        raise ValueError("an amount such as 5 usd or 1000 calls")
    return name[0].strip() if name else CALLS, float(number)


def rates(given: Rates) -> list[tuple[str, float, float]]:
    """The meter, amount and period of each: `600/min`, `90000 tokens/15m`, or a number of calls a second."""
    found = []
    for rate in [] if given is None else [given] if isinstance(given, str | float | int) else given:
        most, slash, period = str(rate).partition("/")
        period = period.strip() if slash else "s"
        if not (length := seconds(period if period[:1].isdigit() else f"1{period}" if period else "")):
            raise ValueError("a rate such as 10/s, 600/min or 5000/hour")
        found.append((*allowance(most), length))
    return found


def per_second(given: Rates) -> float:
    """The calls a second that these rates allow; infinite if none is of calls."""
    return min((most / period for name, most, period in rates(given) if name == CALLS), default=math.inf)


def byte_count(size: int | str) -> int:
    """`64MB`, or a bare number of bytes."""
    match = re.fullmatch(_AMOUNT, str(size).lower())
    if not match or match[2] not in _BYTES:
        raise ValueError("a size such as 500kB or 64MB")
    return int(float(match[1]) * _BYTES[match[2]])


def tolerated(limit: float | str, total: int) -> int:
    """How many of so many keys a limit allows: `20`, or a share, as `1%` or `0.01`."""
    text = str(limit).strip()
    if text.isdecimal():
        return int(text)
    share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not (0 <= share < 1 or text == "100%"):
        raise ValueError("a count such as 20, or a share such as 1%")
    return math.floor(round(share * total, 6))  # 0.29 * 100 is just under 29


def span(length: float) -> str:
    """A length of time in its largest fitting unit."""
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if length >= 2 * size:
            return f"{length / size:.0f} {unit}"
    return f"{length:.1f} s" if length < 10 else f"{length:.0f} s"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def amount(number: float, meter: str) -> str:
    """Of a meter, with at least three figures: 0.00412 usd, 12.50 usd, 90,000 tokens."""
    if meter == CALLS:
        return counted(int(number), "call")
    places = 0 if number == int(number) or number >= 1000 else max(2, 2 - math.floor(math.log10(number)))
    return f"{number:,.{places}f} {meter}"


def quoted_key(key: str) -> str:
    """A key is foreign text, so it goes into a command that we suggest only if no shell would act on it."""
    return quoted(key) if re.fullmatch(r"\w[\w .,:=@/-]*", key) else "KEY"


def quoted(path: object) -> str:
    """A path as part of a command that we suggest."""
    return str(path) if re.fullmatch(r"[\w./\\:-]+", str(path)) else f'"{path}"'
