"""Is it the key, or is it the API?

A key is bad when it fails, others are answered, and it fails again. When everything fails, the API is
down: all calls wait, one probes gently, and no failure counts. A long stretch of bad keys looks just like
that, so now and then a failed probe is followed by a canary: one call for a key that should pass.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable

from batchrunner.engine.call_state import CallState
from batchrunner.engine.pace import Clock, doubling
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import (
    Denied,
    Failure,
    InDoubt,
    Misaddressed,
    RecordsMissing,
    Retry,
    Unreachable,
)
from batchrunner.model.units import span

PATIENCE = 15 * 60.0  # outlasts a restart or a failover, and most windows of a quota
_PATIENCE_WITH_A_STRANGER = 30.0  # an API that has never answered this job is more likely mistyped than down

# So many different keys failing, with no answer between, raise the alarm.
_ALARM = 10  # seldom chance, even where a third of all calls fail
_ALARM_FOR_CREDENTIALS = 5  # sooner, since an account may be locked for more
_ALARM_FOR_UNUSABLE_REPLIES = 25  # later, since such replies often are the keys' own fault
FEW_KEYS = 3  # where no other key is left: one or two may well be bad, but hardly more

PROBE_BACKOFF = 0.1, 3.0  # a blip costs little time, and the end of a long outage is seen within seconds
_PROBES_TO_BE_SURE = 3  # by then it is no blip: try a canary, tell the user, give up on a wrong address
_PROBES_A_CANARY = 12  # seldom after that, since each is one more call to an API in trouble
_PROBES_A_TURN = 6  # the prober may itself be a bad key, so it makes way
_HANDOVER = 0.6  # in which a call that is back from its first retry's wait can take over too


class Unavailable(Stopped):
    """A host cannot be called any more in this run."""


class Outage(Unavailable):
    """Nothing there works, rather than that it has a limit."""

    def __init__(self, message: str, health: "Health | None" = None) -> None:
        super().__init__(message)
        self.health = health
        """The one that found it, which may be one host's or the whole job's."""


class Health:
    def __init__(
        self,
        patience: float | None,
        has_answered: bool,
        canary: Callable[[], Awaitable[bool | None]],
        tell: Callable[[str], None],
        now: Clock,
        whole: "Health | None" = None,
        has_done_keys: Callable[[], bool] = bool,
    ) -> None:
        """`whole` is the job's, if this is one host's."""
        self._whole, self._has_done_keys = whole, has_done_keys
        self.down = self._told = False
        self.prober: CallState | None = None
        self.patience = patience or PATIENCE
        self.newest_answer = -math.inf
        """When the most recently started of the answered requests began."""
        self._first_patience = patience or _PATIENCE_WITH_A_STRANGER
        self._answered_before = has_answered
        self.canary, self._tell, self._now = canary, tell, now
        self._suspects: set[CallState] = set()
        self._up, self._probe_is_free = asyncio.Event(), asyncio.Event()
        self._down_at = self._up_at = self._tipped_by = -math.inf
        self.answers = self._probes = self._unusable = 0
        self._unusable_alarm, self._newest_unusable = _ALARM_FOR_UNUSABLE_REPLIES, math.inf
        self._last = Failure()
        self.usable = 0
        self._usable_elsewhere = whole.usable if whole else 0

    @property
    def has_answered(self) -> bool:
        return self._answered_before or self.newest_answer > -math.inf

    @property
    def is_suspect(self) -> bool:
        """More keys have failed since the last answer than are likely to be bad."""
        return len(self._suspects) >= FEW_KEYS

    def answered(self, started: float, *, is_usable: bool = True) -> None:
        self.answers += 1
        self.usable += is_usable
        if self._whole:
            self._whole.answered(started, is_usable=is_usable)
        if started > self.newest_answer:
            self.newest_answer = started
        # A straggler from before the outage does not end it.
        if self._suspects and (not self.down or started >= self._tipped_by):
            self._recover()

    async def answered_badly(self, call: CallState, failure: Failure, started: float) -> None:
        """An answer that fails its key. A login page or a spent quota can do so for all, with status 200."""
        in_a_row = self.newest_answer == self._newest_unusable
        self.answered(started, is_usable=False)
        if not failure.came_as_success or call.repeats(failure) or isinstance(failure, RecordsMissing):
            return
        self._unusable, self._newest_unusable = self._unusable + 1 if in_a_row else 1, self.newest_answer
        if self._unusable == self._unusable_alarm:
            if not await self._is_no_outage(call):
                raise Outage(
                    f"{self._unusable} replies in a row were of no use: {failure.sentence} Fix the cause, "
                    "then run again. The other keys are pending.",
                    self,
                )
            self._unusable_alarm *= 2

    async def _is_no_outage(self, call: CallState) -> bool:
        """A host that has given nothing of use is a dead link, if the other hosts work."""
        if self.usable or not (whole := self._whole) or self._has_done_keys():
            return bool(await self.canary())
        before, self._usable_elsewhere = self._usable_elsewhere, whole.usable
        # An unsafe call that fails is not sent again, so the rest are better left pending.
        return not call.sent and (whole.usable > before or bool(await whole.canary()))

    async def excuses(self, call: CallState, failure: Failure, started: float) -> bool:
        """Take note of a failure. True if the API is down, so that it does not count against the key."""
        if started < self._up_at and not (call.bad or isinstance(failure, Retry)):
            return True  # a straggler from an outage that has just ended
        call.weigh(failure, self._now(), self.newest_answer)
        if isinstance(failure, Retry):
            return False
        if self.down or not call.bad:
            self._suspects.add(call)
            self._last = failure
        alarm = _ALARM_FOR_CREDENTIALS if isinstance(failure, Denied) else _ALARM
        if not self.down and len(self._suspects) >= alarm:
            self._sound_alarm(started)
        if self.down and call is self.prober:
            await self._consider_failed_probe(failure)
        return self.down

    def verdict(self, call: CallState, failure: Failure, alone: bool) -> bool | None:
        """For a call that is out of tries: is the key to blame? None if it is too early to say."""
        if self.down or self._up_at >= call.failed_at:  # a canary may pass because an outage has just ended
            return False
        if call.bad:
            return True
        if self.newest_answer > call.failed_at:  # with no answer during its retries, that was a short outage
            return call.attempts == 1
        if not alone:
            return None
        of_the_job = isinstance(failure, Unreachable) or (
            isinstance(failure, Denied) and not self.has_answered
        )
        if not of_the_job and not self.is_suspect:
            return None if call.makes_way else True
        self._suspects.add(call)
        self._sound_alarm(self._now())
        return False

    async def bear_with(self, call: CallState, failure: Failure, since: float) -> None:
        """A remote job may have run for hours, so it is not given up before its deadline or our patience."""
        self.check_patience(max(since, self.newest_answer), failure)
        if (waited := self._now() - since) > min(call.deadline, self.patience):
            raise failure
        shortest, longest = PROBE_BACKOFF
        await call.rest(failure.wait or min(longest, shortest + waited))

    async def wait(self, call: CallState) -> None:
        """Return when the API is back, or when it is this call's turn to probe it."""
        while self.down and self.prober not in (None, call):
            await self._probe_is_free.wait()
        if self.down:
            self.prober = call
            call.probing(self)
            self._probe_is_free.clear()
            await self._sleep(doubling(*PROBE_BACKOFF, self._probes))

    def free_the_probe(self, of: CallState | None = None) -> None:
        if of in (None, self.prober):
            self.prober = None
            self._probe_is_free.set()

    def abandon(self) -> None:
        """Let go of the calls that wait for the outage to end."""
        self._told = False
        self._recover()

    def check_patience(self, since: float, failure: Failure, *, trusted: bool = True) -> None:
        waited = self._now() - since
        if waited > (self.patience if trusted else self._first_patience):
            raise Outage(
                f"Every call has failed for {span(waited)}: {failure.sentence} "
                "Run again when the API is back, or wait longer with --patience.",
                self,
            )

    async def _consider_failed_probe(self, failure: Failure) -> None:
        self._probes += 1
        denied, sure = isinstance(failure, Denied), self._probes >= _PROBES_TO_BE_SURE
        due = denied or self._probes == _PROBES_TO_BE_SURE or self._probes % _PROBES_A_CANARY == 0
        if due and not isinstance(failure, Unreachable) and await self._others_pass():
            for suspect in self._suspects:
                suspect.blame()
            self._recover()
        elif denied and self.down:
            raise Outage(
                f"The API refuses every call: {failure.sentence} Check the credentials and the account's "
                "credit, then run again. If only some keys are forbidden, just run again, and they will be "
                "called last.",
                self,
            )
        elif sure and isinstance(failure, Misaddressed) and not self.has_answered:
            raise Outage(failure.sentence, self)
        elif self.down:
            self.check_patience(self._down_at, failure, trusted=self.has_answered)
            if sure and not self._told:
                self._told = True
                self._tell(f"Every call is failing: {failure.sentence} Waiting for the API to come back.")
            if self._probes % _PROBES_A_TURN == 0:
                self.free_the_probe()
                await self._sleep(_HANDOVER)

    async def _others_pass(self) -> bool:
        if (answer := await self.canary()) is not None:
            return answer
        # With no other key to ask for: those that have held up an earlier run too are bad keys.
        return self.has_answered and all(suspect.past for suspect in self._suspects)

    def _sound_alarm(self, started: float) -> None:
        if isinstance(self._last, InDoubt):
            raise Outage(
                f"{len(self._suspects)} calls in a row are in doubt: {self._last.sentence} The run has "
                "stopped, so that no more end up in doubt. Run again when the API is back.",
                self,
            )
        self.down, self._down_at, self._tipped_by, self._probes = True, self._now(), started, 0
        self._up.clear()

    def _recover(self) -> None:
        if self._told:
            self._tell(f"The API is back after {span(self._now() - self._down_at)}.")
        if self.down:
            self._up_at = self._now()
        self._suspects.clear()
        self.down = self._told = False
        self.free_the_probe()
        self._up.set()

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._up.wait()
