"""Too fast: a refusal slows the job and costs the key nothing, unless it proves to be about that key."""

import math
import time
from collections import deque

from batchrunner.engine.call_state import CallState
from batchrunner.engine.health import FEW_KEYS, PROBE_BACKOFF, Health, Unavailable
from batchrunner.engine.pace import Clock, Pacer, doubling
from batchrunner.engine.waits import Waits, asks_to_wait
from batchrunner.model.outcomes import Failure, Overloaded, Retry, Throttled
from batchrunner.model.units import span

_STRIKES = 4  # refused so often while others pass, a key is itself the reason
# When so many keys each meet an overload so often again while others pass, that is how the API says
# "too fast", as nginx does. Chance failures seldom hit the same key three times.
_OVERLOADED_KEYS, _OVERLOADS_AGAIN = 3, 2
# Sooner than that we slow down, though each overload still costs its key a try: when so many have come among
# so many calls. Either many calls meet one, or more do for long than we would let a limit refuse.
_SIGNS_OF_A_LIMIT = (5, 12), (30, 1000)
_BACKOFF = 0.05, 15.0  # a key that is refused again waits from about a round trip, up to a few tries a minute
_LAST_CHANCE = 70.0  # for the last key or two, with no canary left: it outlasts a quota by the minute
_FARTHEST_DATE = 1e9  # seconds from now; the platform cannot print much later ones


class Refusals:
    def __init__(self, pacer: Pacer, health: Health, now: Clock) -> None:
        self.waits = Waits(pacer, health)
        self._pacer, self._health, self._now = pacer, health, now
        self._refused: set[CallState] = set()
        """The calls that were refused since the last answer."""
        self._outrun: set[CallState] = set()
        """Those that a canary has passed once, which under a limit may be luck."""
        self._since = -math.inf
        self._overloaded = 0
        self._overloads: deque[int] = deque(maxlen=max(_SIGNS_OF_A_LIMIT)[0])
        self._minds_overloads = False

    def is_refusal(self, call: CallState, failure: Failure) -> bool:
        """An overload or a key's wish to wait is one only if enough keys meet it."""
        if isinstance(failure, Overloaded):
            if self.overloads_are_a_limit and not self._health.down:
                return True
            again = call.overloaded(self._health.newest_answer)
            self._overloaded += again == _OVERLOADS_AGAIN and not call.past
            if self._is_sign_of_a_limit(call):
                self._slow_down(call, failure)
        elif asks_to_wait(failure):
            if self.waits.is_refusal(call):
                return True
            if self.waits.is_on_trial:
                self._slow_down(call, failure)
        else:
            return isinstance(failure, Throttled)
        self._pacer.history.strike(call.number)
        return False

    @property
    def overloads_are_a_limit(self) -> bool:
        return self._overloaded >= _OVERLOADED_KEYS or (
            self._minds_overloads and self._pacer.limit.is_evident
        )

    def _is_sign_of_a_limit(self, call: CallState) -> bool:
        if not (self._minds_overloads or call.bad or call.past):
            (numbers := self._overloads).append(call.number)
            self._minds_overloads = any(
                len(numbers) >= some and abs(call.number - numbers[-some]) < among
                for some, among in _SIGNS_OF_A_LIMIT
            )
        return self._minds_overloads and (self._health.down or not call.bad)

    def _slow_down(self, call: CallState, failure: Failure) -> None:
        rest = math.inf
        if isinstance(failure, Overloaded):  # it may be an outage, whose alarm and probes must not be held up
            rest = PROBE_BACKOFF[self.overloads_are_a_limit]
        self._pacer.refused(call.number, self._now(), failure.wait, rest)

    async def absorb(self, call: CallState, refusal: Failure) -> None:
        """Return when the call may go again. Raise Retry if from now on its refusals count."""
        now, health = self._now(), self._health
        self.check_wait(call, refusal)
        if health.newest_answer > self._since or not self._refused:
            self._refused, self._since = set(), now
        self._refused.add(call)

        others_passed = call.refused(now, health.newest_answer)
        if call.convicted or (call.strikes > 1 and not asks_to_wait(refusal)):  # perhaps it is only this key
            self._pacer.history.strike(call.number)
        else:
            self._slow_down(call, refusal)
        if call.convicted or await self._is_singled_out(call, refusal, others_passed):
            call.convict()
            raise refusal.recast(Retry)

        call.excuse()
        health.check_patience(self._since, refusal)
        if call.refusals > 1 and not asks_to_wait(refusal):  # it backs off, so that another key goes next
            self._pacer.pause(now, refusal.wait or 0)
            await call.rest(refusal.wait or doubling(*_BACKOFF, call.refusals))

    async def _is_singled_out(self, call: CallState, refusal: Failure, others_passed: bool) -> bool:
        struck_out, few = call.strikes >= _STRIKES, len(self._refused) < FEW_KEYS
        alone = (call.strikes or few) and self._health.has_answered and not others_passed
        if not (struck_out or (alone and call.refusals > _STRIKES)):
            return False
        if isinstance(refusal, Retry):  # a function's wait may be far too short, so it proves nothing
            if (passed := await self._health.canary()) and call not in self._outrun:
                self._outrun.add(call)
                passed = False
            if passed is False:
                call.forget_refusals()
            return few and self._now() - self._since > _LAST_CHANCE if passed is None else passed
        # With nobody left to compare with: it waited as told, in vain, or a canary passes where it did not.
        return struck_out or refusal.wait is not None or bool(await self._health.canary())

    def check_wait(self, call: CallState, failure: Failure) -> None:
        """A wait beyond our patience stops the run. If it has before, and others pass, it fails the key."""
        if failure.wait is None or failure.wait <= self._health.patience:
            return
        others_passed = call.past and self._health.newest_answer > -math.inf
        is_its_own = asks_to_wait(failure) and not self.waits.are_refusals
        if others_passed or call.repeats(failure) or is_its_own:
            until = time_in(failure.wait)
            raise failure.recast(Failure, f"{failure.sentence} This key is to wait until {until}.")
        raise too_long(failure.wait)


def too_long(wait: float) -> Unavailable:
    return Unavailable(
        f"The API asks us to wait {span(wait)}. Run again after {time_in(wait)}, or wait for it with a "
        "longer --patience."
    )


def time_in(wait: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + min(wait, _FARTHEST_DATE) + 1))
