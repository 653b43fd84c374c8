"""When the next call may go: the user's rate, the API's announced quota and pauses, and its hidden limit."""

import math
from collections.abc import Callable

from batchrunner.engine.limit import HiddenLimit

Clock = Callable[[], float]
"""Seconds that pass as the event loop's do. Not `loop.time` itself: uvloop's counts whole milliseconds."""

_CATCH_UP = 0.02  # timers fire late, so calls may close up by this many seconds
_UNKNOWN_PERIOD = 1.0  # how long to keep to a renewed quota until a reply says when it ends
_DARING = 8  # how much more each such period allows, so that a quota that is no longer stated soon lifts
_MOST_DOUBLINGS = 30  # beyond any concurrency or wait, and short of an overflow

# The gentle start doubles slowly up to 16 calls, where low limits bite, and then twice as fast.
_FIRST_CALLS, _SLOW_START, _SLOW_DOUBLING, _FAST_DOUBLING = 2, 0.42, 0.14, 0.07
# It also waits for answers, or calls behind a slow handshake would all arrive together. An API that is
# just slow holds it back for only so long, and then less and less.
_WAIT_FOR_ANSWERS, _DOUBLING_WITHOUT_ANSWERS = 1.0, 0.2


def doubling(first: float, most: float, times: float) -> float:
    return min(most, first * 2.0 ** min(times, _MOST_DOUBLINGS))


def concurrency_at(age: float, answers: int) -> int:
    """The gentle start: few calls are in flight when a low limit first bites."""
    slow, overdue = min(age, _SLOW_START), max(0, age - _WAIT_FOR_ANSWERS)
    by_time = doubling(_FIRST_CALLS, math.inf, slow / _SLOW_DOUBLING + (age - slow) / _FAST_DOUBLING)
    return int(doubling(_FIRST_CALLS * (1 + answers), by_time, overdue / _DOUBLING_WITHOUT_ANSWERS))


class Pacer:
    def __init__(self, ceiling: float | None, now: float) -> None:
        self.engaged = ceiling is not None
        """While this is false, callers may skip `delay` and `take`."""
        self.sent = 0
        self._ceiling = ceiling or math.inf
        self._hidden = HiddenLimit(now)
        self._next_at = self._paused_until = -math.inf
        self._allowed, self._allowed_until = math.inf, math.inf
        self._quota = self._newest_announcement = 0
        self._daring = 1.0

    def rate(self, now: float) -> float:
        """The calls a second that we hold ourselves to."""
        return min(self._ceiling, self._hidden.rate(now))

    def delay(self, now: float) -> float:
        """The seconds until the next call may go."""
        if now >= self._allowed_until:  # a new period, whose size we know and whose end we do not
            self._allowed, self._allowed_until = self.sent + self._quota * self._daring, now + _UNKNOWN_PERIOD
            self._daring *= _DARING
        spent_until = self._allowed_until if self.sent >= self._allowed else now
        return max(self._next_at, self._paused_until, spent_until) - now

    def take(self, now: float) -> None:
        due = max(self._next_at, self._paused_until)
        self._next_at = (due if now - due < _CATCH_UP else now) + 1 / self.rate(now)
        self.mark(now)

    def mark(self, now: float) -> None:
        """Note how many calls have gone. Worth doing often at the start, before there is any limit."""
        self._hidden.sending(self.sent + 1, now)

    def pause(self, now: float, wait: float) -> None:
        self.engaged = True
        self._paused_until = max(self._paused_until, now + wait)

    def announced(self, number: int, remaining: int, now: float, reset_in: float) -> None:
        """The reply to call `number` said that `remaining` more may go in the next `reset_in` seconds."""
        self._quota, self._daring = max(self._quota, remaining + 1), 1.0
        if number > self._newest_announcement:
            self.engaged, self._newest_announcement = True, number
            self._allowed, self._allowed_until = number + remaining, now + reset_in

    def forget_limit(self, now: float) -> None:
        self._hidden, self._next_at = HiddenLimit(now), now
        self._hidden.refusals = self.sent  # so that it counts accepted calls from here

    def not_accepted(self) -> None:
        """A call was turned away, which says nothing new about the limit."""
        self._hidden.refusals += 1

    def refused(self, number: int, started: float, now: float, wait: float | None) -> None:
        """Call `number`, sent at `started`, was one too many. The API may have said how long to wait."""
        rest = self._hidden.refused(number, started, now, wait or 0)
        self.pause(now, max(rest, wait or 0, 1 / self.rate(now)))
