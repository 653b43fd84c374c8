"""Finding a limit that nobody stated, from the history of what was accepted.

A refusal closes the way. When the calls in flight are back, single probes find when it opens again. What was
accepted from one opening to the next is what the API allows in that time, and the closure shows the shape:

    refused only in a crowd    so many calls in flight            Places
    open again soon            so many a second, evenly spread    Rate
    shut for long              so many in each period             Window

Gauge measures the rate, Closure times the probes, and Noise spots refusals that are no limit at all.
All three shapes can hold at once. Callers pass the time, in seconds.
"""

import math
from typing import NamedTuple

from batchrunner.engine.closure import Closure
from batchrunner.engine.gauge import Gauge
from batchrunner.engine.history import CallHistory, Refusal
from batchrunner.engine.permits import LEAST_STEP, SHORT_PERIOD, Places, Rate, Window

_FIRST_REST = 0.2  # lets a bucket refill a little
_LONG_IN_GAPS = 4  # a closure is brief up to so many gaps between calls, or this part of a known period
_ROUND_TRIPS, _JITTER = 1.5, 0.01  # of a refusal: by then any call that is to be refused has been
_CHECKS = 1, 3, 7, 15  # calls into unknown ground, after each of which we wait for any refusal
_UNLIMITED = 1e6  # calls a second: a rate that has leant this far holds nothing back
_UNLIMITED_PLACES = 10_000  # nor do so many calls in flight
_OUTER = 3  # a closure of so many periods is not that window's, but a longer one's
_CROWDED = 0.15  # a limit on calls in flight lets few pass in the crowd in which it refuses others
_WARINESS = 4  # times fewer, once that has proved to be chance
_PAST_A_CROWD = 0.25  # the step by which a rate is then left behind
_RECALLED_STEP = 0.1  # an earlier run's limit may have been raised, so it is soon tried
_RECALLED_BURST = 0.8  # of what went at once in an earlier run, which a faster start would not quite repeat


class Found(NamedTuple):
    """A limit as the next run needs it. Zero stands for none."""

    per_second: float = 0
    burst: float = 0
    places: int = 0
    size: int = 0
    period: float = 0
    used: int = 0
    """Of the size, in the period that was running."""
    age: float = 0
    """Of that period."""


class HiddenLimit:
    def __init__(self, history: CallHistory) -> None:
        self.rate: Rate | None = None
        self.window: Window | None = None
        self.places: Places | None = None
        self.is_hearsay = False
        """It comes from an earlier run, and has refused nothing in this one."""
        self._history, self._gauge = history, Gauge(history)
        self._refusals: list[Refusal] = []
        """Those that await a review."""
        self._round_trip = self._wait = self._longest_rest = 0.0
        """Of the first of them."""
        self._reviewed = history.sent
        self._closure: Closure | None = None
        """The latest. It goes on if its probe turns out to be refused."""
        self._is_closed = False
        self._was_held = False
        """The next call has waited for replies, which is no lateness to catch up on."""
        self._quiet_until = self._wait_until = self._opened_at = -math.inf
        self._first = self._run_first = history.sent + 1
        """The number of the first call of this period, and of all."""
        self._struck = history.struck
        """The refusals before this period."""
        self._unknown_from = 0
        """The number of the first call after the first closure, or past a window that proved to be none."""
        self._free = 0.0
        """The calls that may yet go at once, of a burst that is remembered."""
        self._crowded = _CROWDED
        self._crowds: list[int] = []
        """Those of the calls that were accepted before the last review."""
        self._least_crowd = 0
        """Of the calls that were refused then."""

    @property
    def per_second(self) -> float:
        by_window = self.window.size / self.window.period if self.window and self.window.periods else math.inf
        return min(by_window, self.rate.per_second if self.rate else math.inf)

    @property
    def is_evident(self) -> bool:
        """It has refused us twice at least, with calls accepted in between."""
        return bool(self._gauge.measured and self.holds) or bool(self.window and self.window.periods)

    @property
    def holds(self) -> bool:
        is_wary = self._unknown_from and self._history.sent <= self._unknown_from + max(_CHECKS)
        return bool(self.rate or self.window or self.places or self._refusals or is_wary)

    @property
    def _place(self) -> int:
        """The calls accepted in this period."""
        return self._history.sent - self._first + 1 - (self._history.struck - self._struck)

    @property
    def _cost(self) -> float:
        """The seconds that a refusal loses: it is awaited, and so is the probe."""
        return self._wait + 2 * _ROUND_TRIPS * self._round_trip

    def refused(self, number: int, now: float, wait: float, longest_rest: float) -> None:
        """That call was one too many."""
        refusal = self._history.strike(number)
        if not refusal or self._gauge.noise.explains(number, self._history.in_flight):
            return
        self.is_hearsay = False
        self._wait_until = max(self._wait_until, now + wait)
        if number > self._reviewed and not (self.places and self.places.explains(refusal.crowd)):
            if not self._refusals:
                self._round_trip, self._wait, self._longest_rest = now - refusal.at, wait, longest_rest
                self._await_replies(now)
            self._refusals.append(refusal)

    def hold(self, now: float) -> float:
        """The seconds for which the next call waits for a reply."""
        in_flight = self._history.in_flight
        if self.places and in_flight >= self.places.most:
            return math.inf
        return self._quiet_until - now if in_flight else 0

    def due(self, now: float) -> float:
        """When the next call may go, once nothing holds it."""
        if self._refusals:
            self._review(now)
        elif self.window and not self._is_closed and self.window.is_full(self._place):
            self._close(now, self.window, is_edge=True)
        if self._closure and self._is_closed:
            return self._closure.probe_at
        by_window = self.window.due(self._place) if self.window else -math.inf
        return max([by_window, *(each.next_at for each in (self.rate, self.places) if each)])

    def take(self, now: float) -> None:
        """The next call goes now."""
        was_held, self._was_held, number = self._was_held, False, self._history.sent + 1
        if self._closure and self._is_closed:
            self._open(self._closure, now)
        elif self.window and self.window.is_refuted(self._place):
            self.window, self._unknown_from = None, number
        elif self.window and self.window.is_near_the_edge(self._place):
            self._await_replies(now)
        if self._unknown_from and number - self._unknown_from in _CHECKS:
            self._await_replies(now)
        if self._free > 0:
            self._free -= 1
        elif self.rate:
            self.rate.take(now, catches_up=not was_held)
            self.rate = self.rate if self.rate.per_second < _UNLIMITED else None
        if self.places:
            self.places.take(now, self._history.in_flight + 1)
            self.places = self.places if self.places.most < _UNLIMITED_PLACES else None

    def found(self, now: float) -> Found:
        """For the next run. Hearsay is not passed on, or runs too short to outgrow it never would."""
        if self.is_hearsay:
            return Found()
        found, gauge = Found(places=self.places.passed if self.places else 0), self._gauge
        if self.rate and not self.places and self.rate.per_second < 2 * gauge.measured:
            found = found._replace(per_second=gauge.measured, burst=gauge.burst)
        if (window := self.window) and (window.periods or window.shut):
            used, age = self._place, max(0, now - self._opened_at)
            found = found._replace(
                size=window.size, period=window.period, used=used, age=min(age, window.period)
            )
        return found

    def recall(self, found: Found, now: float) -> None:
        """Begin with an earlier run's limit, as one that has yet to be borne out."""
        self._round_trip, self.is_hearsay = _FIRST_REST, True
        if found.places:
            self.places = Places(found.places, _RECALLED_STEP, 0)
        if found.per_second:
            self._gauge.recall(found.per_second, found.burst)
            self._free = _RECALLED_BURST * found.burst - SHORT_PERIOD * found.per_second
            self.rate = Rate(found.per_second * (1 - LEAST_STEP), _RECALLED_STEP, found.burst, 0)
        if found.size:
            self.window = Window(found.size, found.period, [], shut=found.period, step=_RECALLED_STEP)
            if found.age < found.period:
                self._struck, self._opened_at = self._struck + found.used, now - found.age

    def _await_replies(self, now: float) -> None:
        self._quiet_until, self._was_held = now + _ROUND_TRIPS * self._round_trip + _JITTER, True

    def _review(self, now: float) -> None:
        """What the refusals mean, now that those which were in flight together are known."""
        history, closure, window = self._history, self._closure, self.window
        refusals, self._refusals = sorted(self._refusals), []
        accepted = history.accepted(max(self._reviewed + 1, self._first), refusals[0].number)
        self._reviewed, self._free = history.sent, 0
        self._gauge.ran_out(refusals)
        if (
            closure
            and refusals[0].number > closure.last
            and not history.accepted(closure.last + 1, history.sent)
        ):
            return self._stay_closed(closure, refusals)
        self._closure, self._is_closed = None, False
        if window and window.explains(self._place):  # it is full, as foreseen
            closure = self._close(refusals[0].at, window.borne_out(self._place), is_edge=True)
            closure.refusals = len(refusals)
        elif window and window.was and not self._wait:  # we had just cut its period
            self.window = window.uncut(len(refusals))
        elif window and window.periods and not self.rate:  # too early for its size: the closure will tell
            self._close(refusals[0].at, window, is_edge=False)
        else:
            behind = history.accepted(refusals[0].number, history.sent)
            self._gauge.noise.followed(len(behind), len(refusals), now - refusals[0].at)
            self._weigh_crowds([crowd for _, crowd in accepted], refusals)
            self._slow_down(refusals[0], [at for at, _ in accepted])
        return None

    def _weigh_crowds(self, crowds: list[int], refusals: list[Refusal]) -> None:
        """It is a limit on calls in flight if, over two reviews, only calls in a crowd were refused."""
        least = min(each.crowd for each in refusals)
        crowd, both = min(least, self._least_crowd), self._crowds + crowds
        self._crowded /= _WARINESS if self.places else 1
        self._least_crowd, self._crowds, self.places = least, crowds, None
        if crowd > 1 and 1 + sum(each >= crowd for each in both) <= self._crowded * len(both):
            self.places = Places(crowd - 1, LEAST_STEP, self._wait + self._round_trip)

    def _slow_down(self, refusal: Refusal, times: list[float]) -> None:
        """Close the way, and measure the rate if there is an earlier refusal to measure from."""
        gauge = self._gauge
        if self.rate or gauge.empties:
            self.rate = gauge.measure(self.rate, refusal, times, self._cost)
            if self.places:  # then the rate may be no limit at all
                self.rate.hurry(_PAST_A_CROWD)
        if gauge.noise.share:
            self.rate = self.window = self.places = None
            gauge.empties.clear()
        else:
            gauge.empties.append(refusal)
            self._close(refusal.at, self.window, is_edge=False)

    def _close(self, at: float, window: Window | None, *, is_edge: bool) -> Closure:
        """Send nothing until the first probe is due."""
        history = self._history
        if self._opened_at == -math.inf:
            self._opened_at = min(history.times(self._first, history.sent), default=at)
        is_first = not (self.rate or is_edge or (window and window.periods))
        closure = Closure(
            self._opened_at, self._first, self._place, history.sent, at, window, is_edge, is_first
        )
        if self._wait and self._wait_until > at:
            closure.probe_at = self._wait_until
        elif window and is_edge:
            closure.probe_at = closure.since + window.first_try()
        else:
            closure.probe_at = at + (1 / self.rate.per_second if self.rate else _FIRST_REST)
        self._closure, self._is_closed = closure, True
        return closure

    def _stay_closed(self, closure: Closure, refusals: list[Refusal]) -> None:
        closure.refused(refusals[-1].at, len(refusals), self._longest_rest)
        if self._wait:
            closure.probe_at = self._wait_until
        gauge = self._gauge
        gauge.empties.append(refusals[-1])
        self._is_closed, gauge.saves = True, False

    def _open(self, closure: Closure, now: float) -> None:
        """Go on as if this probe will pass. If it does not, this is done again for the next."""
        history, window, period = self._history, closure.window, closure.probe_at - closure.since
        self._is_closed = False
        self._await_replies(now)
        if closure.is_first:
            self._unknown_from = history.sent + 1
        is_outer = window and window.periods > 1 and closure.probe_at - closure.began > _OUTER * window.period
        if window and closure.is_edge and not is_outer:
            pattern = history.times(closure.first, closure.last)
            self.window = window.renewed(pattern, period, closure.shut, closure.refusals, self._wait)
            if max(period, window.period) < SHORT_PERIOD or window.size == 1:  # it has no burst to speak of
                rate = Rate(window.size / period, window.cut(), window.size, self._cost)
                self.rate, self.window = rate, None
        elif not self._learn_a_window(closure, self._run_first if is_outer else closure.first):
            if closure.is_first:
                self.rate = self._gauge.guess(closure.calls, period, closure.shut, self._cost)
            elif window and window.periods and not self.rate:  # this period began too soon
                lasted = closure.probe_at - closure.began
                self.window, self._opened_at = window.stretched(lasted, closure.calls), closure.since + lasted
            return
        self._first, self._struck, self._opened_at = history.sent + 1, history.struck, now
        self._gauge.empties.clear()

    def _learn_a_window(self, closure: Closure, first: int) -> bool:
        """False if the closure was too brief for one."""
        rate = None if closure.is_first else self.rate
        window = closure.window
        by_rate = _LONG_IN_GAPS / (self._gauge.proven or rate.per_second) if rate else 0
        by_window = window.period / _LONG_IN_GAPS if window and window.periods else 0
        if closure.probe_at - closure.began <= max(SHORT_PERIOD, by_rate, by_window):
            return False
        pattern = self._history.times(first, closure.last)
        if rate and not window:  # a fixed window that had nearly ended is first taken for a rate
            again = self._history.times(self._unknown_from, closure.last)
            if abs(len(again) - self._gauge.burst) <= 1:
                pattern, rate, closure.first = again, None, self._unknown_from
        if not pattern:
            return False
        shut = closure.shut and closure.since + closure.shut - pattern[0]
        replayed = pattern if closure.refusals or not rate else []  # a penalty says nothing of a pattern
        self.window = Window(
            len(pattern), closure.probe_at - pattern[0], replayed, shut, refusals=closure.refusals
        )
        self.rate = rate
        return True
