"""Finding a rate limit that nobody stated, with as few refusals as possible.

Limits behave like a bucket of tokens that refills at a steady rate. The calls accepted before the first
refusal show the bucket's size. At each later refusal the bucket is empty, so all that was accepted since
an earlier moment, less what the bucket held then, has flowed in: that is the rate. We resume just under it
and lean on it ever harder, so that the next refusal comes late and corrects the estimate.

Callers pass the time. Where a constant's reason gives only a direction, its value is one with which the
simulated limits in tests/engine/test_pacing.py are found and ridden. Times are in seconds.
"""

import math
from collections import deque
from typing import NamedTuple

# The first refusal. So far we may have spent only the bucket, which often holds a second's worth.
_FIRST_SHARE = 0.8  # of the rate so far, which the bucket flattered
_LEAST_RATE = 4  # calls a second: any slower, and the next evidence is long in coming
_FIRST_REST = 0.3  # lets the bucket refill a little

# Later refusals.
_MARGIN = 0.98  # resume just under the rate that was measured
_EVIDENCE = 8  # fewer accepted calls than this say little about a rate
_OVERSHOOT = 1.25  # refused this far above the measured rate, the limit may lie anywhere between the two
_SHORTEST_REST, _REST_GROWTH, _LONGEST_REST = 0.2, 2.5, 15.0  # nothing passes: a few probes span a minute
_SURPRISE = 1.02  # a refusal below this multiple of a proven rate should not have come
_DOUBT_GROWTH, _MOST_DOUBT = 3, 100  # each surprise suggests a larger bucket, up to minutes' worth
_REFINEMENTS = 6  # the bucket's size and its rate each sharpen the other, and soon settle

# Leaning. The rate stays flat at first, has about doubled after the seconds below, and then shoots up.
_LEAN_POWER = 3  # a cube, as in TCP CUBIC, lingers near the last limit
_SURGE_AFTER, _SURGE_POWER = 1.5, 8  # no refusal well past the doubling: the limit is far higher
_DOUBLING_BLIND, _DOUBLING_GUESSED = 0.3, 1.5  # after a first refusal, without and with enough evidence
_DOUBLING_UNSURE = 3  # after a later one, still without
_DOUBLING_OVERSHOT = 6  # twice this if a refusal brings a wait
_DOUBLING_SURE, _DOUBLING_SURE_AT_MOST = 10, 40  # gently, once the limit is known
_CALLS_A_DOUBLING = 800  # between those two, so that a slow job's refusals stay a small share of its calls
_WAITS_A_DOUBLING, _LONGEST_DOUBLING = 80, 120  # so that imposed waits cost only a few percent
_DOUBLING_INTO_NOISE, _DOUBLING_IN_NOISE = 0.5, 2  # quickly, since slowing down was no cure

# Noise: some APIs refuse a share of calls at any pace.
_SURPRISES, _LIGHT_NOISE = 4, 0.35  # so many surprises in a row are noise, if under this share was refused
_SLOWINGS, _HEAVY_NOISE = 7, (0.25, 0.75)  # so are so many slowings, if such a share of calls caused them
_WARINESS = 4  # noise that proved to be a wall needs this many times the slowings to be believed again
_NOISE_SAMPLE = 16  # refusals, which give a share to within about a quarter
_NOISE_ENDS = 12  # usual gaps with no refusal: by chance, under once in 100,000 times
_RISE, _RISE_SLACK = 2.5, 0.1  # a share this far above the noise is beyond chance, and so a limit
_RISE_AT_MOST = 2 / 3  # of the way from the noise to all calls, so that heavy noise can rise too

# These bound the memory, and the work at each refusal. The marks reach back 40 seconds at the least.
_MARK_EVERY, _MOST_MARKS, _MOST_EMPTIES, _MOST_SLOWINGS = 0.02, 2000, 32, 200
_SHORTEST_STRETCH, _INSTANT = 0.01, 0.001  # shorter times are jitter, and no divisor


class _Mark(NamedTuple):
    at: float
    accepted: int
    refused: int


class HiddenLimit:
    def __init__(self, now: float) -> None:
        self.refusals = 0
        self._began = now
        self._base = self._proven = math.inf
        self._leaning_since = self._slowed_at = -math.inf
        self._doubles_in = 1.0
        self._empties: deque[_Mark] = deque(maxlen=_MOST_EMPTIES)
        self._trail: deque[_Mark] = deque(maxlen=_MOST_MARKS)
        self._first_stretches: list[tuple[int, float]] = []
        self._rest = 0.0
        self._surprises = 0
        self._doubt = 1.0
        """How much larger than it first seemed the bucket may be."""
        self._slowings: deque[int] = deque(maxlen=_MOST_SLOWINGS)
        self._most_slowings = _SLOWINGS
        self._noise = 0.0
        self._refused_numbers: deque[int] = deque(maxlen=_NOISE_SAMPLE)

    def rate(self, now: float) -> float:
        lean = max(0.0, now - self._leaning_since) / self._doubles_in
        return self._base * (1 + lean**_LEAN_POWER + (lean / _SURGE_AFTER) ** _SURGE_POWER)

    def sending(self, number: int, now: float) -> None:
        if not self._trail or now - self._trail[-1].at > _MARK_EVERY:
            self._trail.append(_Mark(now, number - 1 - self.refusals, self.refusals))

    def refused(self, number: int, started: float, now: float, wait: float) -> float:
        """Call `number`, sent at `started`, was one too many. Returns the seconds to rest."""
        self.refusals += 1
        # The others that were in flight with a refused call tell us nothing new.
        if self._is_noise(number) or started <= self._slowed_at:
            return 0
        empty = _Mark(started, max(0, number - self.refusals), self.refusals)
        if not self._empties:
            self._guess(empty)
        elif empty.accepted <= self._empties[-1].accepted:  # closed until some period ends
            self._rest = min(_LONGEST_REST, max(_SHORTEST_REST, _REST_GROWTH * self._rest))
        else:
            self._correct(empty, wait)
        if not self._empties or empty.accepted > self._empties[-1].accepted:
            self._empties.append(empty)
        self._slowings.append(number)
        if len(self._slowings) >= self._most_slowings and not self._noise:
            # Slowing down again and again, and still every second or third call is refused.
            share = self._most_slowings / max(1, number - self._slowings[-self._most_slowings] + 1)
            if min(_HEAVY_NOISE) < share < max(_HEAVY_NOISE):
                self._take_for_noise(share)
        self._trail.clear()
        self._slowed_at, self._leaning_since = now, now + max(wait, self._rest)
        return self._rest

    def _guess(self, empty: _Mark) -> None:
        self._first_stretches = [(empty.accepted, empty.at - self._began), *self._stretches(empty)]
        self._base = max(_LEAST_RATE, _FIRST_SHARE * empty.accepted / max(1, empty.at - self._began))
        small = empty.accepted < _EVIDENCE
        self._doubles_in, self._rest = (_DOUBLING_BLIND, 0) if small else (_DOUBLING_GUESSED, _FIRST_REST)

    def _correct(self, empty: _Mark, wait: float) -> None:
        current = self.rate(empty.at)
        since = next((e for e in reversed(self._empties) if empty.accepted - e.accepted >= _EVIDENCE), None)
        self._surprises = self._surprises + 1 if current < _SURPRISE * self._proven < math.inf else 0
        self._doubt *= _DOUBT_GROWTH if self._surprises and self._doubt < _MOST_DOUBT else 1
        inflow = min(current, self._inflow(since or self._empties[0], empty))
        self._base, self._proven, self._rest = _MARGIN * inflow, inflow, 0
        if since is None:
            self._doubles_in = _DOUBLING_UNSURE
        elif current > _OVERSHOOT * inflow:
            self._doubles_in = _DOUBLING_OVERSHOT * (2 if wait else 1)
        else:  # lean gently where refusals are dear: among few calls, or with an imposed wait
            by_calls = min(_DOUBLING_SURE_AT_MOST, _CALLS_A_DOUBLING / inflow)
            self._doubles_in = max(_DOUBLING_SURE, by_calls, min(_LONGEST_DOUBLING, _WAITS_A_DOUBLING * wait))

        if self._noise:
            self._doubles_in = _DOUBLING_IN_NOISE
        elif self._surprises >= _SURPRISES:
            start = self._empties[-_SURPRISES]
            refused = empty.refused - start.refused
            if (share := refused / (refused + empty.accepted - start.accepted)) < _LIGHT_NOISE:
                self._take_for_noise(share)

    def _take_for_noise(self, share: float) -> None:
        self._noise, self._surprises, self._proven = share, 0, math.inf
        self._base, self._rest, self._doubles_in = max(_LEAST_RATE, self._base), 0, _DOUBLING_INTO_NOISE
        self._refused_numbers.clear()

    def _inflow(self, since: _Mark, empty: _Mark) -> float:
        inflow = (empty.accepted - since.accepted) / max(_INSTANT, empty.at - since.at)
        # While we were slower than the limit the bucket overflowed, so a later stretch may show more.
        stretches = [(calls, span) for calls, span in self._stretches(empty) if span > _SHORTEST_STRETCH]
        for _ in range(_REFINEMENTS):
            size = max(1, *(calls - inflow * length for calls, length in self._first_stretches)) * self._doubt
            inflow = max([inflow, *((calls - size) / length for calls, length in stretches)])
        return inflow

    def _stretches(self, empty: _Mark) -> list[tuple[int, float]]:
        """The calls accepted, and the seconds passed, from each mark of the trail until now."""
        return [
            (empty.accepted - mark.accepted, empty.at - mark.at)
            for mark in self._trail
            if mark.at <= empty.at
        ]

    def _is_noise(self, number: int) -> bool:
        """Only a rise above the usual share of refusals is a limit."""
        recent = self._refused_numbers
        if recent and (number - recent[-1]) * self._noise > _NOISE_ENDS:
            self._noise = 0
        recent.append(number)
        if not self._noise or len(recent) < _NOISE_SAMPLE:
            return self._noise > 0
        share = len(recent) / max(1, number - recent[0] + 1)
        if share >= 1:  # a wall, not noise
            self._noise, self._most_slowings = 0, _WARINESS * self._most_slowings
        return share < min(_RISE * self._noise + _RISE_SLACK, self._noise + _RISE_AT_MOST * (1 - self._noise))
