"""When the next call to a host may go: its announced quota and pauses, its hidden limit, and its queue."""

import math
from collections.abc import Callable

from batchrunner.engine.crowding import Crowding
from batchrunner.engine.history import CallHistory
from batchrunner.engine.limit import Found, HiddenLimit

Clock = Callable[[], float]
"""Seconds that pass as the event loop's do. Not `loop.time` itself: uvloop's counts whole milliseconds.
Nor `time.monotonic`, which on Windows before Python 3.13 moves in steps of 16."""

_UNKNOWN_PERIOD = 1.0  # how long to keep to a renewed quota until a reply says when it ends
_DARING = 8  # how much more each such period allows, so that a quota that is no longer stated soon lifts
_MOST_DOUBLINGS = 30  # beyond any concurrency or wait, and short of an overflow


def doubling(first: float, most: float, times: float) -> float:
    return min(most, first * 2.0 ** min(times, _MOST_DOUBLINGS))


class Pacer:
    def __init__(self, timeout: float) -> None:
        self.engaged = False
        """While this is false, callers may skip `hold`, `delay` and `take`."""
        self.history = CallHistory()
        self.limit, self.crowding = HiddenLimit(self.history), Crowding(self.history, timeout)
        self._paused_until = -math.inf
        self._allowed, self._allowed_until = math.inf, math.inf
        self._quota = self._newest_announcement = 0
        self._daring = 1.0

    @property
    def has_quota(self) -> bool:
        return self._quota > 0

    @property
    def was_paused(self) -> bool:
        """By a refusal, or by a wait that the API asked for."""
        return self._paused_until > -math.inf

    def hold(self, now: float) -> float:
        """The seconds for which the next call waits, unless one in flight ends first."""
        return math.inf if self.history.in_flight >= self.crowding.most else self.limit.hold(now)

    def delay(self, now: float, patience: float) -> float:
        """The seconds until the next call may go, once nothing holds it."""
        sent = self.history.sent
        if now >= self._allowed_until:  # a new period, whose size we know and whose end we do not
            self._allowed, self._allowed_until = sent + self._quota * self._daring, now + _UNKNOWN_PERIOD
            self._daring *= _DARING
        spent_until = self._allowed_until if sent >= self._allowed else now
        if (due := self.limit.due(now)) - now > patience and due > self._paused_until:
            self.forget_limit()  # a guess of ours is no reason to stop the run
            due = now
        return max(due, self._paused_until, spent_until) - now

    def take(self, now: float) -> None:
        self.limit.take(now)
        self.engaged = self.limit.holds or self.crowding.most < math.inf or self._allowed < math.inf

    def pause(self, now: float, wait: float) -> None:
        self.engaged = True
        self._paused_until = max(self._paused_until, now + wait)

    def announced(self, number: int, remaining: int, now: float, reset_in: float) -> None:
        """The reply to call `number` said that `remaining` more may go in the next `reset_in` seconds."""
        self._quota, self._daring = max(self._quota, remaining + 1), 1.0
        if number > self._newest_announcement:
            self.engaged, self._newest_announcement = True, number
            self._allowed, self._allowed_until = number + remaining, now + reset_in

    def timed(self, number: int, started: float, seconds: float) -> None:
        """Callers may skip this for calls that took no longer than `crowding.notable`."""
        self.crowding.timed(number, started, seconds)
        self.engaged |= self.crowding.most < math.inf

    def recall(self, found: Found, now: float) -> None:
        self.engaged = True
        self.limit.recall(found, now)

    def forget_limit(self) -> None:
        self.limit = HiddenLimit(self.history)

    def refused(self, number: int, now: float, wait: float | None, longest_rest: float = math.inf) -> None:
        """Call `number` was one too many. The API may have said how long to wait."""
        self.limit.refused(number, now, wait or 0, longest_rest)
        self.pause(now, wait or 0)
