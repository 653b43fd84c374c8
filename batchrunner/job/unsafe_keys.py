"""Nothing unsafe is sent on a guess about the key file, or again because Excel has respelt its key.

A key that was sent and has gone, and a new key, are twins if they share a likeness: they may be one call.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from batchrunner.job.identity import is_of_format_1
from batchrunner.job.keylist import KeyList
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted, quoted, quoted_key
from checkpoints import Checkpoint, Location, local
from checkpoints.reading import is_checkpoint

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_MONTHS)})[a-z]{{0,6}}[-. ]?")
_DAY = r"(\d{1,4})(?:[-/ ](\d\d?)(?:[-/ ](\d{1,4}))?|\.(\d\d?)\.(\d{2,4}))-?"
_MOMENT = re.compile(rf"(?:{_DAY})?[t ]*(?:(\d\d?):(\d\d)[\d:.]* ?([ap]m)?[-+z\d:]*)?")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
_PERCENT = re.compile(r"(?<![\w.,])(\d+(?:[.,]\d+)?)\s?%")
_DECORATION = re.compile(r"[\s$€£¥%')]|(?<=\d),(?=\d{3}(?!\d))|(?<=\d)\.(?=\d{3},)")
_ANY_DAY = re.compile(r"\b\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(?!\d)")
_IN_A_TEXT = re.compile(
    rf"({_ANY_DAY.pattern}(?:[ T]\d\d?(?::\d\d)+)?|-?\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?%?|[^\0-\x7f]+)"
)
"""The values that a text may have been made of: dates, numbers, and words in other scripts."""
_MOST_IN_A_TEXT = 200  # or an upload would take longer to compare than to send
_EXCEL_DIGITS = 15


class Likeness(NamedTuple):
    """What is left of a call's values when their format is taken away."""

    gist: str
    """In a date's, day and month may have changed places."""
    notation: str
    days: str
    """Dates that differ in one and the same `notation` are other days, whatever their gist."""


def likenesses(values: Sequence[str], was_sent: bool, dates: re.Pattern[str] = _ISO_DAY) -> set[Likeness]:
    """`dates` are those whose notation says which part is the day."""
    spellings = {tuple(values), tuple(map(_as_a_fraction, values))}
    spellings |= {tuple(map(_as_excel_keeps_it, values))} if was_sent else set()
    days = " ".join(dates.findall("\0".join(values)))
    notation, days = (re.sub(r"\d\d?", "0", days), re.sub(r"\b0", "", days)) if days else ("", "")
    return {Likeness("\0".join(map(_gist, each)), notation, days) for each in spellings}


def likenesses_in(texts: list[str], hashed: Callable[[str], str], was_sent: bool) -> list[Likeness]:
    """Of the values within texts that a program may have built, in a form that may be stored."""
    parts = [part for text in texts for part in _IN_A_TEXT.split(text, _MOST_IN_A_TEXT) if _gist(part)]
    found = likenesses(parts, was_sent, _ANY_DAY)
    if parts != texts and not any("://" in text for text in texts):  # so they may be plain values too
        found |= likenesses(texts, was_sent, _ANY_DAY)
    return [Likeness(*map(hashed, each)) for each in sorted(found)]


def twins(gone: Iterable[tuple[str, Likeness]], new: Iterable[tuple[str, Likeness]]) -> dict[str, str]:
    """For each new key that has one, a key that has gone and may be the same call."""
    by_gist = defaultdict(list)
    for key, then in gone:
        by_gist[then.gist].append((key, then))
    return {
        key: old
        for key, now in (new if by_gist else ())
        for old, then in by_gist.get(now.gist, ())
        if then.notation != now.notation or then.days == now.days
    }


def refuse_doubtful_keys(keys: KeyList, checkpoint: Location) -> None:
    sent: set[str] = set()
    is_old = False
    if is_checkpoint(local(checkpoint)):
        with Checkpoint.open(checkpoint) as log:
            sent, is_old = set(log.sent_keys()), is_of_format_1(log)
    if not (sent or keys.table.doubts):
        return
    listed = dict.fromkeys(keys.stored_form().filter(~keys.is_empty))
    if not (unsent := [key for key in listed if key not in sent]):
        return
    refuse_guesses(keys.table.doubts)
    gone = {key: _values(key) for key in sent - listed.keys()}
    cuts = {(), *map(_cuts_to, gone.values() if is_old else ())}
    found = twins(
        ((key, each) for key, values in gone.items() for each in likenesses(values, was_sent=True)),
        ((key, each) for key in unsent for cut in cuts for each in likenesses(_values(key, cut), False)),
    )
    if found:
        first = next(iter(found))
        old, new = (
            ", ".join(f"{keys.names.get(n, n)}={v}" for n, v in json.loads(key).items())
            for key in (found[first], first)
        )
        raise InputError(
            f"{counted(len(found), 'key')} that went out in unsafe calls seem{'s' * (len(found) == 1)} to "
            f"be spelt differently now, as when Excel saves a file: {old} has gone, and {new} has come. "
            "Nothing was sent. Put the old spelling back, or take those rows out. If it really is another "
            f"call, forget the old one first: batchrunner reset {quoted(checkpoint)} --key {quoted_key(old)}"
        )


def refuse_guesses(doubts: Sequence[str]) -> None:
    """Before an unsafe call for a key from a file about which there are these."""
    if doubts:
        raise InputError(" ".join([*doubts, "These calls cannot be undone, so none was sent."]))


def _cuts_to(old: Sequence[str]) -> tuple[int | None, ...]:
    """Format 1 left the lower rows of a merged cell empty, and had 7 for a cell that shows ID007."""
    return tuple(len(text) if text.isdecimal() or not text else None for text in old)


def _values(key: str, cuts: Sequence[int | None] = ()) -> list[str]:
    """A cut is how many of a value's last digits to keep. None keeps it whole."""
    texts = list(json.loads(key).values())
    for at, cut in enumerate(cuts[: len(texts)]):
        if cut == 0 or (cut and not _NUMBER.fullmatch(texts[at])):
            texts[at] = re.sub(r"\D", "", texts[at])[-cut:] if cut else ""
    return texts


def _as_excel_keeps_it(text: str) -> str:
    return text[:_EXCEL_DIGITS].ljust(len(text), "0") if text.isdecimal() else text


def _as_a_fraction(text: str) -> str:
    """15% is how a cell shows 0.15."""
    if "%" not in text:
        return text
    return _PERCENT.sub(lambda share: f"{Decimal(share[1].replace(',', '.')) / 100:f}", text)


@lru_cache(256)
def _gist(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    numbered = _MONTH.sub(lambda month: f"{_MONTHS.index(month[1]) + 1}-", text).replace(",", "")
    if text and (moment := _MOMENT.fullmatch(numbered)):
        *day, hour, minute, half = moment.groups("")
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
        return f"{sorted(int(part) % 100 for part in day if part)} at {hours}:{int(minute or 0)}"
    bare = _DECORATION.sub("", text).replace(",", ".").replace("(", "-")
    if not _NUMBER.fullmatch(bare):
        # Another encoding loses or garbles the accents.
        bare = re.sub(r"[^a-z0-9]", "", text) if re.search(r"[a-z]|^[ -~]*$", text) else text
    if not _NUMBER.fullmatch(bare):
        return bare
    if len(bare.partition(".")[2]) > 4:
        bare = f"{Decimal(bare):.8g}"  # a cell shows no more
    plain = f"{Decimal(bare) or Decimal():f}"
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
