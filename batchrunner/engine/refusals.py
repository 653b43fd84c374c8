"""Too fast: a refusal slows the job and costs the key nothing, unless it proves to be about that key."""

import math
import time
from collections import deque

from batchrunner.engine.call_state import CallState
from batchrunner.engine.health import FEW_KEYS, Health
from batchrunner.engine.pace import Clock, Pacer, doubling
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import Failure, Overloaded, Retry, Throttled
from batchrunner.model.units import span

_STRIKES = 4  # refused so often while others pass, a key is itself the reason
# When so many keys each meet an overload so often again while others pass, that is how the API says
# "too fast", as nginx does. Chance failures seldom hit the same key three times.
_OVERLOADED_KEYS, _OVERLOADS_AGAIN = 3, 2
# So many keys that ask to wait, among so many new ones, may have met a rate limit. Fewer can take turns
# within the default retries, and a thinner scatter is keys with reasons of their own.
_SOME_WAITING = 5, 25
# Even those may have their own reasons, and to pause for each would take for ever. So we try a slower pace
# only at a share that chance seldom reaches, and give it up if it is no cure.
_MOST_WAITING, _STILL_WAITING = (32, 44), (8, 24)
_BACKOFF = 0.05, 15.0  # a key that is refused again waits from about a round trip, up to a few tries a minute
_FARTHEST_DATE = 1e9  # seconds from now; the platform cannot print much later ones


class Refusals:
    def __init__(self, pacer: Pacer, health: Health, now: Clock) -> None:
        self.waits_are_a_limit = self._waits_may_be_a_limit = self._is_settled = False
        self._pacer, self._health, self._now = pacer, health, now
        self._refused: set[CallState] = set()
        """The calls that were refused since the last answer."""
        self._since = -math.inf
        self._overloaded = self._slowed_after = self.repeats = 0
        """The requests that were not a key's first."""
        self._waiting: deque[int] = deque(maxlen=_MOST_WAITING[0])

    def is_refusal(self, call: CallState, failure: Failure) -> bool:
        """An overload or a key's wish to wait is one only after enough keys have met it."""
        if isinstance(failure, Overloaded):
            if self._overloaded >= _OVERLOADED_KEYS:
                return not self._health.down
            again = call.overloaded(self._health.newest_answer)
            self._overloaded += again == _OVERLOADS_AGAIN and not call.past
        elif asks_to_wait(failure):
            if not call.past and call.asked_to_wait():
                self._note_waiting_key(call.number)
            else:
                self.repeats += 1
            if self.waits_are_a_limit:
                return True
        else:
            return isinstance(failure, Throttled)
        self._pacer.not_accepted()
        return False

    def _note_waiting_key(self, number: int) -> None:
        if number > self._slowed_after:  # those that were in flight by then tell us nothing new
            self._waiting.append(number - self.repeats)
        self._waits_may_be_a_limit |= self._are_waiting(*_SOME_WAITING)
        if self._is_settled:
            return
        if not self.waits_are_a_limit and self._are_waiting(*_MOST_WAITING):
            self.waits_are_a_limit, self._slowed_after = True, self._pacer.sent
            self._waiting.clear()
        elif self.waits_are_a_limit and self._are_waiting(*_STILL_WAITING):
            self.waits_are_a_limit, self._is_settled = False, True
            self._pacer.forget_limit(self._now())

    def _are_waiting(self, keys: int, among: int) -> bool:
        numbers = list(self._waiting)[-keys:]
        return len(numbers) == keys and max(numbers) - min(numbers) < among

    def spare_a_waiting_key(self) -> bool:
        """For a key that is about to fail. True if a limit may be the cause, which from now on it is."""
        if self._waits_may_be_a_limit:
            self.waits_are_a_limit = self._is_settled = True
        return self.waits_are_a_limit

    async def absorb(self, call: CallState, refusal: Failure, started: float) -> None:
        """Return when the call may go again. Raise Retry if from now on its refusals count."""
        now, health = self._now(), self._health
        self.check_wait(call, refusal)
        if health.newest_answer > self._since or not self._refused:
            self._refused, self._since = set(), now
        self._refused.add(call)

        others_passed = call.refused(now, health.newest_answer)
        if call.convicted or await self._is_singled_out(call, refusal, others_passed):
            call.convict()
            raise refusal.recast(Retry)

        call.excuse()
        health.check_patience(self._since, refusal)
        if call.refusals == 1:
            self._pacer.refused(call.number, started, now, refusal.wait)
        else:  # perhaps it is only this key: it backs off alone, unless the API says that all must
            self._pacer.not_accepted()
            self._pacer.pause(now, refusal.wait or 0)
            await call.rest(refusal.wait or doubling(*_BACKOFF, call.refusals))

    async def _is_singled_out(self, call: CallState, refusal: Failure, others_passed: bool) -> bool:
        struck_out, few = call.strikes >= _STRIKES, len(self._refused) < FEW_KEYS
        alone = (call.strikes or few) and self._health.has_answered and not others_passed
        if not (struck_out or (alone and call.refusals > _STRIKES)):
            return False
        if isinstance(refusal, Retry):  # a function's wait may be far too short, so it proves nothing
            passed = await self._health.canary()
            return few and not others_passed if passed is None else passed
        # With nobody left to compare with: it waited as told, in vain, or a canary passes where it did not.
        return struck_out or refusal.wait is not None or bool(await self._health.canary())

    def check_wait(self, call: CallState, failure: Failure) -> None:
        """A wait beyond our patience stops the run. If it has before, and others pass, it fails the key."""
        if failure.wait is None or failure.wait <= self._health.patience:
            return
        others_passed = call.past and self._health.newest_answer > -math.inf
        is_its_own = asks_to_wait(failure) and not self.spare_a_waiting_key()
        if others_passed or call.repeats(failure) or is_its_own:
            until = time_in(failure.wait)
            raise failure.recast(Failure, f"{failure.sentence} This key is to wait until {until}.")
        raise too_long(failure.wait)


def asks_to_wait(failure: Failure | None) -> bool:
    return isinstance(failure, Retry) and failure.wait is not None


def too_long(wait: float) -> Stopped:
    return Stopped(
        f"The API asks us to wait {span(wait)}. Run again after {time_in(wait)}, "
        "or sit it out with a longer --patience."
    )


def time_in(wait: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + min(wait, _FARTHEST_DATE) + 1))
