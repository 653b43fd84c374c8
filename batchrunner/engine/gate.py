"""The way out for every request: pace, retries and outages, in that order."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from batchrunner.engine.call_state import CallState
from batchrunner.engine.health import Health
from batchrunner.engine.pace import Clock, Pacer
from batchrunner.engine.refusals import Refusals, time_in, too_long
from batchrunner.engine.waits import asks_to_wait
from batchrunner.model.outcomes import Denied, Failure, InDoubt, Retry, Transient, Unfit

if TYPE_CHECKING:
    from batchrunner.engine.ledger import Ledger

T = TypeVar("T")
Request = Callable[..., Awaitable[T]]

_LONGEST_NAP = 0.25  # a reply may shorten a wait, so the head of the queue looks again this often
_BETWEEN_VERDICTS = 0.05  # about a round trip, in which other keys may show whether the API works
_WORTH_ANNOUNCING = 20.0  # a longer silence looks like a hang


@dataclass
class Traffic:
    retried: int = 0
    throttled: int = 0
    seconds_in_calls: float = 0


class Gate:
    def __init__(
        self, pacer: Pacer, health: Health, retries: int, tell: Callable[[str], None], now: Clock
    ) -> None:
        self.pacer, self.health, self.traffic = pacer, health, Traffic()
        self.in_flight = self._queued = 0
        self.closed = False
        self.ledger: Ledger | None = None
        self.on_unfit: Callable[[Any, Unfit], None] = lambda call, failure: None
        self._retries, self._tell, self._now = retries, tell, now
        self._refusals = Refusals(pacer, health, now)
        self._queue = asyncio.Lock()
        self._newcomers = asyncio.Lock()
        """Held on the way into the queue, except by refused calls, which thus go first."""
        self._announced_until = -math.inf

    async def send(self, call: CallState, request: Request[T], arguments: tuple[Any, ...]) -> T:
        failing_since = None
        if self.ledger:
            self.ledger.refuse_nesting()
            request = partial(self.ledger.metered, call, request)
        while True:
            try:
                try:
                    return await self._try(call, request, arguments)
                except Transient as first:
                    from batchrunner.engine.retry import retry

                    failing_since = failing_since or self._now()
                    again = partial(self._try, call, request, arguments)
                    return await retry(first, again, self._retries, call.rest)
            except Failure as failure:
                if isinstance(failure, Unfit):
                    self._refusals.waits.ended(call, passed=False)
                    raise
                if await self._is_to_blame(call, failure):
                    if not (failing_since and call.deadline and isinstance(failure, Transient)):
                        self._refusals.waits.ended(call, passed=False)
                        raise
                    await self.health.bear_with(call, failure, failing_since)
            finally:
                if self.health.prober is call:  # it must not keep the others waiting for its next probe
                    self.health.free_the_probe()

    async def _try(self, call: CallState, request: Request[T], arguments: tuple[Any, ...]) -> T:
        """Send until there is an answer, or a failure that counts against the key."""
        pacer, health, now = self.pacer, self.health, self._now
        while True:
            if pacer.engaged or health.down or self.closed:
                await self._await_permit(call)
            pacer.sent += 1
            call.sending(pacer.sent)
            self.in_flight += 1
            started = now()
            try:
                result = await request(*arguments)
            except Failure as error:
                call.failed(failure := error)
            else:
                health.answered(started)
                if call.last_failure is not None:  # its next page starts with a clean record
                    call.forget_refusals()
                    self._refusals.waits.ended(call, passed=True)
                return result
            finally:
                self.in_flight -= 1
                self.traffic.seconds_in_calls += now() - started
            await self._absorb(call, failure, started)

    async def _await_permit(self, call: CallState) -> None:
        self._queued += 1
        try:
            while True:
                await self.health.wait(call)
                async with nullcontext() if call.refusals else self._newcomers, self._queue:
                    while (delay := await self._delay(call)) > 0:
                        now = self._now()
                        if delay > 1 / self.pacer.rate(now):  # not just the user's own slow rate
                            self._announce_wait(delay, now)
                        await asyncio.sleep(min(delay, _LONGEST_NAP))
                    self.pacer.take(self._now())
                if self.closed:
                    await asyncio.Event().wait()  # until the pool cancels us
                if not self.health.down or self.health.prober is call:
                    return
        finally:
            self._queued -= 1

    async def _delay(self, call: CallState) -> float:
        if self.ledger and not self.closed:
            await self.ledger.room(call)
        return self.pacer.delay(self._now())

    async def _absorb(self, call: CallState, failure: Failure, started: float) -> None:
        """Return if the failure is not the key's, and raise it otherwise."""
        if isinstance(failure, Unfit):  # the API works, so there is nothing to wait for or slow down
            self.health.answered(started)
            if isinstance(failure, Transient):  # any other is to be saved before the run may stop
                self.traffic.retried += 1
                self.on_unfit(call, failure)
            raise failure
        if self._refusals.is_refusal(call, failure):
            self.traffic.throttled += 1
            self.health.free_the_probe()
            return await self._refusals.absorb(call, failure, started)
        if not isinstance(failure, Transient | Denied | InDoubt):
            await self.health.answered_badly(call, failure, started)
            raise failure
        self.traffic.retried += isinstance(failure, Transient)
        self._refusals.check_wait(call, failure)
        if failure.wait is not None and not isinstance(failure, Retry):
            self.pacer.pause(self._now(), failure.wait)
        if await self.health.excuses(call, failure, started) and not isinstance(failure, InDoubt):
            return None
        raise failure

    async def _is_to_blame(self, call: CallState, failure: Failure) -> bool:
        """For a call that is out of tries. It waits until other keys show, or none is left to."""
        alone, since = False, self._now()
        while (verdict := await self._verdict(call, failure, since, alone)) is None:
            await call.rest(_BETWEEN_VERDICTS)
            alone = not (self.in_flight or self._queued)
        if not verdict and asks_to_wait(failure):
            await call.rest(failure.wait or 0)
        return verdict

    async def _verdict(self, call: CallState, failure: Failure, since: float, alone: bool) -> bool | None:
        if asks_to_wait(call.last_failure) and not (call.convicted or call.past):  # the first of many?
            if await self._refusals.waits.spares(call):
                return False
            return True if alone or self.health.newest_answer > since else None
        return self.health.verdict(call, failure, alone) if isinstance(failure, Transient | Denied) else True

    def _announce_wait(self, wait: float, now: float) -> None:
        if wait > self.health.patience:
            raise too_long(wait)
        if wait > _WORTH_ANNOUNCING and now > self._announced_until:
            self._announced_until = now + wait
            self._tell(f"The rate limit holds the next call until {time_in(wait)}.")
