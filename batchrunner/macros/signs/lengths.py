"""What lists say by their lengths, when their replies say nothing: a page's size shows as a ceiling."""

from collections import Counter
from collections.abc import Iterable

from batchrunner.macros.signs.request import SMALLEST_PAGE

_LOWEST_CAP, _ROUND, VERY_ROUND = 20, 5, 50
"""An API's own limit is a round number. The rounder, the fewer lists it takes to show it."""


def ceiling_of(lengths: Iterable[int], asked: int | None) -> int | None:
    """The length at which the longest lists seem to be cut off, if a request may have `asked` for so many."""
    seen = Counter(lengths)
    longest = max(seen, default=0)
    if longest < SMALLEST_PAGE or longest > (asked or longest):
        return None
    just_below = sum(seen[longest - step] for step in range(1, _ROUND))
    piles_up = longest >= _LOWEST_CAP and longest % _ROUND == 0 and seen[longest] > 1 + just_below
    is_very_round = longest % VERY_ROUND == 0 and seen[longest] > just_below
    return longest if longest == asked or piles_up or is_very_round else None
