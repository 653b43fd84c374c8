"""Parse replies so that no digit and no character is lost."""

import gc
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

import msgspec
from msgspec import Raw

from batchrunner.model.errors import InputError

SmallInt = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]  # one that a double holds
MISSING: Any = object()

# A number with a fraction or an exponent stays as it was spelt, until its whole column is known.
_decode = msgspec.json.Decoder(float_hook=Raw).decode
_decode_numbers = msgspec.json.Decoder(list[SmallInt | float | None]).decode
_encode = msgspec.json.Encoder().encode
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def joined(replies: Sequence[bytes]) -> bytes:
    """One JSON array, since one call of the parser is much quicker than many."""
    parts = list(replies) or [b""]
    parts[0] = b"[" + parts[0]  # rather than copy the whole once more
    parts[-1] += b"]"
    return b",".join(parts)


def parse(replies: Sequence[bytes]) -> list[Any]:
    """The replies as Python values, in which each float is a `Raw` of its spelling."""
    try:
        values: list[Any] = _decode(joined(replies))
    except (ValueError, RecursionError):
        return [_parse_odd(reply) for reply in replies]
    return values


def _parse_odd(reply: bytes) -> Any:
    """Parse what msgspec refuses. Half a surrogate pair, which no file can hold, keeps its escape."""
    text = _ESCAPE.sub(
        lambda match: "\\" + match[1] if match[1] else match[0], reply.decode(errors="replace")
    )
    try:
        return json.loads(
            text,
            parse_float=Raw,
            parse_int=lambda digits: int(digits) if len(digits) < 100 else Raw(digits),
            parse_constant=str,
        )
    except RecursionError:
        raise InputError("A reply is nested about 1,000 levels deep, which is too deep to read.") from None


def lookup(value: Any, path: str | None, missing: Any = MISSING) -> Any:
    """What the value holds at a dotted path: None below a null or past a list's end, or else `missing`."""
    while path and value is not None:
        if type(value) is dict and path in value:  # the last name may hold dots, as @odata.count does
            return value[path]
        step, _, path = path.partition(".")
        if type(value) is dict and step in value:
            value = value[step]
        elif type(value) is list and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif type(value) in (list, Raw) and step in ("@", "[@]"):  # as in JMESPath: itself, or a list of it
            value = value if step == "@" else [value]
        else:
            return missing
    return value


def grouped(found: list[Any]) -> list[Sequence[Any]]:
    """Each reply's records: an array is many, null is none, and anything else is one."""
    return [each if type(each) is list else () if each is None else (each,) for each in found]


def as_texts(values: list[Any]) -> list[str | None]:
    """Text as it is, and anything else as JSON."""
    return [value if value is None or type(value) is str else _encode(value).decode() for value in values]


def as_floats(values: list[Any]) -> list[Any] | None:
    """Numbers and nulls as plain Python values, or None unless a double holds each of them."""
    spelt = _encode(values)
    try:
        numbers = _decode_numbers(spelt)
    except msgspec.ValidationError:
        return None
    if (written := _encode(numbers)) == spelt:
        return numbers
    pairs = zip(spelt[1:-1].split(b","), written[1:-1].split(b","), strict=True)
    # A double holds any 15 digits, so only long numbers and exponents need a closer look.
    doubtful = (sent for sent, kept in pairs if sent != kept and (len(sent) > 15 or b"e" in sent.lower()))
    return numbers if all(survives(each.decode()) for each in doubtful) else None


def survives(spelling: str) -> bool:
    """Whether this is a way in which programs print a double, so that the double loses nothing of it."""
    try:
        exact, double = Decimal(spelling), float(spelling)
    except InvalidOperation:  # an exponent of 19 digits or more
        return False
    shortest = Decimal(repr(double))
    if exact == shortest:
        return True
    _, digits, last_place = exact.as_tuple()
    if len(digits) > 20 or not double or not shortest.is_finite():
        return False
    if abs(exact - Decimal(double)) * 2 <= Decimal(10) ** int(last_place):  # rounded, with a tie either way
        return True
    # Grisu, which C++ libraries use, prints any 16 or 17 digits that lead back to the double. In a large
    # number, such as an amount or a time, the last digit is likelier to be meant.
    is_measure = abs(double) < 1e6 or "e" in spelling.lower()
    return is_measure and len(digits) <= 17 and len(shortest.as_tuple().digits) >= 15


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Parsed JSON has no cycles, and looking for them in it doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
