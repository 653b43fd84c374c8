"""Too fast: a refusal slows the job and costs the key nothing, unless it proves to be about that key."""

import math
import time
from time import monotonic

from batchrunner.engine.health import Health, Standing
from batchrunner.engine.pace import Pacer
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import Failure, Overloaded, Retry, Throttled
from batchrunner.model.units import span

_STRIKES = 4
"""Refused so often while others pass, a key is itself the reason."""
_OVERLOADED = 3
"""When so many keys each get a third 503 while others pass, 503 is how this API says 429, as nginx does."""


class Refusals:
    def __init__(self, pacer: Pacer, health: Health) -> None:
        self._pacer = pacer
        self._health = health
        self._refused: set[Standing] = set()
        """The calls that were refused since the last answer."""
        self._since = -math.inf
        self._overloaded = 0

    def is_refusal(self, call: Standing, failure: Failure) -> bool:
        if not isinstance(failure, Overloaded):
            return isinstance(failure, Throttled)
        if self._overloaded < _OVERLOADED:
            self._pacer.not_accepted()
            call.overloads += self._health.newest_answer > call.failed_at
            self._overloaded += call.overloads == 2 and not call.was_troubled
            return False
        return not self._health.down

    async def absorb(self, call: Standing, refusal: Failure, started: float) -> None:
        """Return when the call may go again. Raise Retry if from now on its refusals count."""
        now, health = monotonic(), self._health
        self.check_wait(call, refusal)
        if health.newest_answer > self._since or not self._refused:
            self._refused, self._since = set(), now
        self._refused.add(call)

        others_passed = call.refusals > 0 and health.newest_answer > call.refused_at
        call.strikes += others_passed
        call.refusals, call.refused_at = call.refusals + 1, now
        # With nobody left to compare with: it waited as told, in vain, or a witness passes where it did not.
        alone = (call.strikes or len(self._refused) < 3) and health.has_answered and not others_passed
        if alone and call.refusals > _STRIKES and (refusal.wait is not None or await health.witness()):
            call.strikes = _STRIKES
        if call.strikes >= _STRIKES:
            call.bad, call.attempts = True, max(call.attempts, call.refusals)
            raise Retry(refusal.message, status=refusal.status, detail=refusal.detail, wait=refusal.wait)

        call.attempts -= 1
        health.check_patience(self._since, refusal)
        if call.refusals == 1:
            self._pacer.refused(call.number, started, now, refusal.wait)
        else:  # perhaps it is only this key: it backs off alone, unless the API says that all must
            self._pacer.not_accepted()
            self._pacer.pause(now, refusal.wait or 0)
            await call.rest(refusal.wait or min(15, 0.05 * 2 ** min(call.refusals, 9)))

    def check_wait(self, call: Standing, failure: Failure) -> None:
        """A wait beyond our patience stops the run. If it has before, and others pass, it fails the key."""
        if failure.wait is None or failure.wait <= self._health.patience:
            return
        others_passed = call.was_troubled and self._health.newest_answer > -math.inf
        if others_passed or failure.status == call.bad_status or isinstance(failure, Retry):
            message = f"{failure.message.rstrip('.')}. This key is to wait until {clock(failure.wait)}."
            raise Failure(message, status=failure.status, detail=failure.detail)
        raise too_long(failure.wait)


def too_long(wait: float) -> Stopped:
    return Stopped(
        f"The API asks us to wait {span(wait)}. Run again after {clock(wait)}, "
        "or sit it out with a longer --patience."
    )


def clock(wait: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() + min(wait, 1e9) + 1))
