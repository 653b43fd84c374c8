"""Measuring a rate. At two refusals no permit was left, so what passed between them came back meanwhile."""

import math
from collections import deque

from batchrunner.engine.history import CallHistory, Refusal
from batchrunner.engine.noise import Noise
from batchrunner.engine.permits import JUST_AFTER, MOST_STEP, Rate

_BLIND = 8.0  # calls a second, with nothing to go by: any slower, and the next evidence is long in coming
_EVIDENCE = 8  # fewer accepted calls than this say little about a rate
_FARTHEST = 4  # times: so far may a rate be from what so few calls show
_MARGIN, _MOST_MARGIN = 0.01, 0.5  # below the rate measured; it doubles with each refusal that was a surprise
_AFTER_A_SLIP = 0.9  # of the rate: one early refusal may be jitter, and shows more of our rest than of it
_OF_THE_DOUBT = 0.25  # the first step towards the rate that was refused: the second still falls short of it
_OF_LITTLE_DOUBT = 0.1  # the same for a bucket, whose proven rate is seldom far out
_ALIKE = 0.02  # a bucket proves the same rate at each refusal, to within this share; a window does not
_AGREE = 1.25  # times: a hope so close to what is proven shows a bucket; a window's is about twice that


def _stretches(times: list[float], refusal: Refusal) -> list[tuple[int, float]]:
    """The calls and the seconds from each of those times until then."""
    return [(len(times) - place, refusal.at - at) for place, at in enumerate(times) if at < refusal.at]


class Gauge:
    def __init__(self, history: CallHistory) -> None:
        self.noise = Noise()
        self.measured = self.burst = 0.0
        """Calls a second, and the calls that were accepted before the first refusal."""
        self.empties: deque[Refusal] = deque(maxlen=_EVIDENCE)
        self.saves = False
        """A rate may pass for a while on permits that were saved up, as in a bucket."""
        self.proven = 0.0
        """The rate that the limit surely allows. `measured` may hope for more."""
        self._history = history
        self._a_second = math.inf
        """The size of the limit if it is a window of one second, the commonest; 0 once it is not."""
        self._first: list[tuple[int, float]] = []
        """The stretches of the first burst."""
        self._trickle = 0.0
        """The calls a second that passed in between the latest refusals."""

    def recall(self, per_second: float, burst: float) -> None:
        self.measured, self.proven, self.burst, self.saves = per_second, per_second, burst, True

    def ran_out(self, refusals: list[Refusal]) -> None:
        """Those calls were in flight together."""
        history, first, last = self._history, refusals[0], refusals[-1]
        self._a_second = min(self._a_second, *(history.lately(each, 1) for each in (first, last)))
        self._first = self._first or _stretches(history.times(1, first.number), first)
        self.burst = self.burst or len(self._first)
        calls, seconds = len(history.accepted(first.number, last.number)), last.at - first.at
        self._trickle = calls / seconds if seconds and 2 * calls >= _EVIDENCE else 0

    def guess(self, calls: int, period: float, shut: float, cost: float) -> Rate:
        """So many calls were accepted, and the next was after `period` but not after `shut`."""
        self.burst = max(self.burst, calls)
        if self._trickle:
            return Rate(self._trickle, _OF_THE_DOUBT, calls, cost)
        if shut < 1 < period and self._a_second >= max(_EVIDENCE, calls / period * JUST_AFTER):
            return Rate(self._a_second / JUST_AFTER, MOST_STEP, calls, cost)
        if calls and shut:
            return Rate(calls / period, (period / shut - 1) / 2, calls, cost)
        return Rate(max(calls / period, _BLIND), MOST_STEP, calls, cost)

    def measure(self, rate: Rate | None, refusal: Refusal, times: list[float], cost: float) -> Rate:
        """`times` are those of the calls that were accepted since the way last opened."""
        # The limit lies between `least` and `most`. `passed` is the rate before we last leant, if we did.
        most, passed = rate.at(refusal.at) if rate else (math.inf, 0)
        refused = most if rate else 0
        least, sure = self._since_empty(refusal, most)
        # While we were slower than the limit its permits went unused, so a later stretch may show more.
        stretches = _stretches(times, refusal)
        if stretches:
            calls, seconds = stretches[-min(len(stretches), max(_EVIDENCE, int(self.burst)))]
            if calls >= max(_EVIDENCE, int(self.burst)) or not rate:  # fewer may have come in a lull
                most = min(most, calls / seconds * (_FARTHEST if rate and calls > self.burst else 1))
            least = self._beyond_the_burst(stretches, least)
        least = least or (most / 2 if most < math.inf else _BLIND)
        most = most if most < math.inf else 2 * least

        margin, is_confirmed = _MARGIN, False
        if passed:
            self.noise.expected(most)
            self.saves &= least < (1 + _ALIKE) * self.proven
        elif self.measured > self.proven:  # we had hoped for more than was proven
            self.saves = abs(len(times) - self.burst) > 1  # else just a window's worth passed again
            self.proven = self.proven if self.saves else _AFTER_A_SLIP * most
            is_exact = _ALIKE * self.burst > 1  # in a smaller burst, one call makes more difference than that
            is_confirmed = self.saves and is_exact and abs(least - self.proven) < _ALIKE * self.proven
        else:
            self.noise.surprised(self._history.sent, self._history.struck, most, sure)
            margin = min(_MOST_MARGIN, _MARGIN * 2 ** min(self.noise.surprises, _EVIDENCE))
            is_a_slip = self.noise.surprises == 1 and len(times) < _EVIDENCE and self.measured
            self.proven = _AFTER_A_SLIP * most if is_a_slip else 0
        self.proven = min(most, max(least, self.proven))
        # A window saves nothing up, so there any pace that has passed is right.
        average = stretches[0][0] / stretches[0][1] if stretches and passed else 0
        self.measured = min(most, max(self.proven, average, 0 if self.saves else passed))
        if self.saves or max(self.proven, passed, self.burst / 2, _EVIDENCE) > (1 + _ALIKE) * self._a_second:
            self._a_second = 0
        else:
            self.measured = refused = min(most, self._a_second)
        is_a_bucket = is_confirmed or self.proven < self.measured < _AGREE * self.proven
        step = ((refused or most) / self.measured - 1) * (_OF_LITTLE_DOUBT if is_a_bucket else _OF_THE_DOUBT)
        return Rate(self.measured * (1 - margin), max(step, margin / 2), self.burst, cost)

    def _beyond_the_burst(self, stretches: list[tuple[int, float]], least: float) -> float:
        """The rate that they show. A bucket was refilled even during the first burst, so it holds less."""
        refill = max(least, self.proven)
        held = max((calls - refill * seconds for calls, seconds in self._first), default=math.inf)
        size = min(self.burst, held + 1)
        # Within a second it may be a window, which lets its whole burst by.
        rates = ((calls - (size if seconds > 1 else self.burst)) / seconds for calls, seconds in stretches)
        return max(least, *rates)

    def _since_empty(self, refusal: Refusal, most: float) -> tuple[float, float]:
        """The rate since an earlier refusal, and one that was surely accepted."""
        spans = []
        for empty in reversed(self.empties):
            if empty.at < refusal.at:
                spans.append(
                    (len(self._history.accepted(empty.number, refusal.number)), refusal.at - empty.at)
                )
                if spans[-1][0] >= _EVIDENCE:
                    break
        if not spans:
            return 0, 0
        (latest, lately), (calls, seconds) = spans[0], spans[-1]
        rate = min(calls / seconds, (latest + 1) / lately)  # the limit may have fallen in between
        if calls < _EVIDENCE < self.burst and len(spans) == 1 and most < math.inf:  # it may be bad luck
            rate = max(rate, most / _FARTHEST)
        return rate, min(latest / lately, calls / seconds)
