"""Is it the key, or is it the API?

A key is bad when it fails, others are answered, and it fails again. When everything fails, the API is
down: all calls wait, one probes gently, and no failure counts. A long stretch of bad keys looks just like
that, so now and then a failed probe is followed by a witness: one call for a key that should pass.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from time import monotonic

from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import (
    Denied,
    Failure,
    InDoubt,
    Misaddressed,
    RecordsMissing,
    Retry,
    Throttled,
    Unreachable,
)
from batchrunner.model.units import span

PATIENCE = 15 * 60.0
PATIENCE_WITH_A_STRANGER = 30.0
"""An API that has never answered this job is more likely mistyped than down."""

_ALARM = 10
"""So many different keys failing, with no answer between, is an outage."""
_ALARM_AT_THE_END = 3
_ALARM_FOR_CREDENTIALS = 5
_ALARM_FOR_UNUSABLE_REPLIES = 25
_LONGEST_BETWEEN_PROBES = 3.0
_PROBES_A_TURN = 6


class Standing:
    """What the gate knows of one call. The defaults are on the class, so that a new call costs little."""

    attempts = 0
    number = 0
    """The place of its latest request among all that were sent."""
    last_failure: Failure | None = None
    failed_at = refused_at = math.inf
    refusals = strikes = overloads = 0
    bad = False
    was_troubled = False
    """It failed in an earlier run, or was failing when that run stopped."""
    bad_status: int | None = -1
    """The status with which it was found bad in an earlier run."""

    async def rest(self, seconds: float) -> None:
        """Wait without holding up any other key."""
        raise NotImplementedError


class Health:
    def __init__(
        self,
        patience: float | None,
        has_answered: bool,
        witness: Callable[[], Awaitable[bool | None]],
        tell: Callable[[str], None],
    ) -> None:
        self.down = False
        self.prober: Standing | None = None
        self.patience = patience or PATIENCE
        self.newest_answer = -math.inf
        """When the most recently started of the answered requests began."""
        self._first_patience = patience or PATIENCE_WITH_A_STRANGER
        self._answered_before = has_answered
        self.witness = witness
        self._tell = tell
        self._suspects: set[Standing] = set()
        self._up = asyncio.Event()
        self._down_at = self._tipped_by = -math.inf
        self._probes = self._unusable = 0
        self._unusable_alarm, self._newest_unusable = _ALARM_FOR_UNUSABLE_REPLIES, math.inf
        self._told = False
        self._last = Failure()

    @property
    def has_answered(self) -> bool:
        return self._answered_before or self.newest_answer > -math.inf

    def answered(self, started: float) -> None:
        if started > self.newest_answer:
            self.newest_answer = started
        # A straggler from before the outage does not end it.
        if self._suspects and (not self.down or started >= self._tipped_by):
            self._recover()

    async def answered_badly(self, call: Standing, failure: Failure, started: float) -> None:
        """An answer that fails its key. A login page or a spent quota can do so for all, with status 200."""
        in_a_row = self.newest_answer == self._newest_unusable
        self.answered(started)
        if (
            not failure.came_as_success
            or failure.status == call.bad_status
            or isinstance(failure, RecordsMissing)
        ):
            return
        self._unusable, self._newest_unusable = self._unusable + 1 if in_a_row else 1, self.newest_answer
        if self._unusable == self._unusable_alarm:
            if not await self.witness():
                raise Stopped(
                    f"{self._unusable} replies in a row were of no use: {_sentence(failure)} "
                    "Mend the cause, then run again. The other keys are pending."
                )
            self._unusable_alarm *= 2

    async def excuses(self, call: Standing, failure: Failure, started: float) -> bool:
        """Take note of a failure. True if the API is down, so that it does not count against the key."""
        if isinstance(failure, Retry):
            call.bad = True
            return False
        if isinstance(failure, Unreachable):
            call.bad = False
        elif self.newest_answer > call.failed_at or failure.status == call.bad_status:
            call.bad = True
        call.failed_at = monotonic()
        if self.down or not call.bad:
            self._suspects.add(call)
            self._last = failure
        if not self.down and len(self._suspects) >= (_ALARM_FOR_CREDENTIALS if _denied(failure) else _ALARM):
            self._sound_alarm(started)
        if self.down and call is self.prober:
            await self._consider_failed_probe(failure)
        return self.down

    def verdict(self, call: Standing, failure: Failure, alone: bool) -> bool | None:
        """For a call that is out of tries: is the key to blame? None if it is too early to say."""
        if self.down or (self._down_at >= call.failed_at and not call.bad):
            return False
        if call.bad or self.newest_answer > call.failed_at:
            return True
        if not alone:
            return None
        of_the_job = isinstance(failure, Unreachable) or (_denied(failure) and not self.has_answered)
        if not of_the_job and len(self._suspects) < _ALARM_AT_THE_END:
            return True
        self._suspects.add(call)
        self._sound_alarm(monotonic())
        return False

    async def wait(self, call: Standing) -> None:
        """Return when the API is back, or when it is this call's turn to probe it."""
        while self.down and self.prober not in (None, call):
            await self._sleep(0.5)
        if self.down:
            self.prober = call
            await self._sleep(min(_LONGEST_BETWEEN_PROBES, 0.1 * 2 ** min(self._probes, 8)))

    def check_patience(self, since: float, failure: Failure) -> None:
        waited = monotonic() - since
        trusted = self.has_answered or isinstance(failure, Throttled)
        if waited > (self.patience if trusted else self._first_patience):
            raise Stopped(
                f"Every call has failed for {span(waited)}: {_sentence(failure)} "
                "Run again when the API is back, or wait longer with --patience."
            )

    async def _consider_failed_probe(self, failure: Failure) -> None:
        self._probes += 1
        hopeless = _denied(failure) or (isinstance(failure, Misaddressed) and not self.has_answered)
        witness_due = _denied(failure) or self._probes == 3 or self._probes % 12 == 0
        if witness_due and not isinstance(failure, Unreachable) and await self._others_pass():
            for suspect in self._suspects:
                suspect.bad = True
            self._recover()
        elif _denied(failure) and self.down:
            raise Stopped(
                f"The API refuses every call: {_sentence(failure)} "
                "Check the credentials and the account's credit, then run again. "
                "If only some keys are forbidden, just run again: they go last."
            )
        elif hopeless and self._probes >= 3:
            raise Stopped(_sentence(failure))
        elif self.down:
            self.check_patience(self._down_at, failure)
            if self._probes >= 3 and not self._told:
                self._told = True
                self._tell(f"Every call is failing: {_sentence(failure)} Waiting for the API to come back.")
            if self._probes % _PROBES_A_TURN == 0:  # the prober may itself be a bad key
                self.prober = None
                await self._sleep(0.6)

    async def _others_pass(self) -> bool:
        if (answer := await self.witness()) is not None:
            return answer
        # With no other key to ask for: those that have held up an earlier run too are bad keys.
        return self.has_answered and all(suspect.was_troubled for suspect in self._suspects)

    def _sound_alarm(self, started: float) -> None:
        if isinstance(self._last, InDoubt):
            raise Stopped(
                f"{len(self._suspects)} calls in a row are in doubt: {_sentence(self._last)} Each further "
                "call would be too, so the run has stopped. Run again when the API is back."
            )
        self.down, self._down_at, self._tipped_by, self._probes = True, monotonic(), started, 0
        self._up.clear()

    def _recover(self) -> None:
        if self._told:
            self._tell(f"The API is back after {span(monotonic() - self._down_at)}.")
        self._suspects.clear()
        self.down, self.prober, self._told = False, None, False
        self._up.set()

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._up.wait()


def _denied(failure: Failure) -> bool:
    return isinstance(failure, Denied)


def _sentence(failure: Failure) -> str:
    return failure.message.rstrip(".") + "."
