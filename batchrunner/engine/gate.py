"""The way out for every request to one host: pace, retries and outages, in that order."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from batchrunner.engine.call_state import CallState
from batchrunner.engine.health import Health, Unavailable
from batchrunner.engine.pace import Pacer
from batchrunner.engine.refusals import Refusals, time_in, too_long
from batchrunner.engine.traffic import Traffic
from batchrunner.engine.waits import asks_to_wait
from batchrunner.model.outcomes import (
    Denied,
    Failure,
    InDoubt,
    Overloaded,
    Retry,
    Throttled,
    Transient,
    Unfit,
)

T = TypeVar("T")
Request = Callable[..., Awaitable[T]]

_LONGEST_NAP = 0.25  # a reply may shorten a wait, so the head of the queue looks again this often
_BETWEEN_VERDICTS = 0.05  # about a round trip, in which other keys may show whether the API works
_OF_THE_WAIT, _LONGEST_WATCH = 0.1, 1.0  # later the looks grow rarer, since thousands of keys may be waiting
_WORTH_ANNOUNCING = 20.0  # a longer silence looks like a hang


class Gate:
    def __init__(self, traffic: Traffic, health: Health) -> None:
        self.traffic, self.health, self.pacer = traffic, health, Pacer(traffic.timeout)
        self.waiting: set[CallState] = set()
        """For a permit."""
        self.seconds_held = 0.0
        self.fault: Unavailable | None = None
        """Why this host is given up for the run."""
        self._now = traffic.now
        self._refusals = Refusals(self.pacer, health, traffic.now)
        self._queue = asyncio.Lock()
        self._newcomers = asyncio.Lock()
        """Held on the way into the queue, except by refused calls, which thus go first."""
        self._call_ended = asyncio.Event()
        self._announced_until = -math.inf

    def judge_by(self, health: Health) -> None:
        self.health, self._refusals = health, Refusals(self.pacer, health, self._now)

    async def send(self, call: CallState, request: Request[T], arguments: tuple[Any, ...]) -> T:
        failing_since = None
        if ledger := self.traffic.ledger:
            ledger.refuse_nesting()
            request = partial(ledger.metered, call, request)
        while True:
            try:
                try:
                    return await self._try(call, request, arguments)
                except Transient as first:
                    from batchrunner.engine.retry import retry

                    failing_since = failing_since or self._now()
                    again = partial(self._try, call, request, arguments)
                    retries = (
                        0 if call.is_to_be_halved and not isinstance(first, Retry) else self.traffic.retries
                    )
                    return await retry(first, again, retries, call.rest)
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
                if call.probes:  # it must not keep the others waiting for its next probe
                    call.probes.free_the_probe(call)

    async def send_once(self, call: CallState, request: Request[T], arguments: tuple[Any, ...]) -> T:
        """One try that the host's pace does not hold. The user's own limits do."""
        traffic, history = self.traffic, self.pacer.history
        await traffic.await_turn(call)
        traffic.take(started := self._now())
        if traffic.ledger:
            request = partial(traffic.ledger.metered, call, request)
        traffic.calls += 1
        call.sending(history.begin(started))
        try:
            return await request(*arguments)
        except (Transient, Throttled):
            history.strike(call.number)
            raise
        finally:
            history.in_flight -= 1
            self.pacer.timed(call.number, started, self._now() - started)

    async def _try(self, call: CallState, request: Request[T], arguments: tuple[Any, ...]) -> T:
        """Send until there is an answer, or a failure that counts against the key."""
        traffic, pacer, history, now = self.traffic, self.pacer, self.pacer.history, self._now
        while True:
            if pacer.engaged or self.health.down or traffic.engaged:
                await self._await_permit(call)
            traffic.calls += 1
            traffic.in_flight += 1
            call.sending(number := history.begin(started := now()))
            try:
                result = await request(*arguments)
            except Failure as error:
                call.failed(failure := error)
            else:
                self.health.answered(started)
                if call.last_failure is not None:  # its next page starts with a clean record
                    call.forget_refusals()
                    self._refusals.waits.ended(call, passed=True)
                return result
            finally:
                traffic.in_flight -= 1
                history.in_flight -= 1
                traffic.seconds_in_calls += (seconds := now() - started)
                if seconds > pacer.crowding.notable:
                    pacer.timed(number, started, seconds)
                if self.waiting:
                    self._call_ended.set()
            await self._absorb(call, failure, started)

    async def _await_permit(self, call: CallState) -> None:
        traffic = self.traffic
        traffic.queued += 1
        self.waiting.add(call)
        try:
            while True:
                self._joined(call)
                await self.health.wait(call)
                async with contextlib.nullcontext() if call.refusals else self._newcomers, self._queue:
                    await self._await_host()
                    while await call.step_in() | await traffic.await_turn(call) and await self._await_host():
                        pass
                    traffic.take(now := self._now())
                    self.pacer.take(now)
                if not self.health.down or self.health.prober is call:
                    return
        finally:
            traffic.queued -= 1
            self.waiting.remove(call)

    def _joined(self, call: CallState) -> None:
        """It is about to queue. Only a job with several hosts has any use for its place meanwhile."""

    async def _await_host(self) -> bool:
        """For the head of the queue. True if it had to wait."""
        pacer, has_waited = self.pacer, False
        while not self.fault:
            hold = pacer.hold(now := self._now())
            if hold <= 0 and (delay := pacer.delay(now, self.health.patience)) <= 0:
                return has_waited
            self._holding()
            if hold > 0:
                self._call_ended.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(hold, _LONGEST_NAP)):
                        await self._call_ended.wait()
            else:
                self._announce_wait(delay, now)
                await asyncio.sleep(min(delay, _LONGEST_NAP))
            self.seconds_held, has_waited = self.seconds_held + self._now() - now, True
        raise self.fault

    def _holding(self) -> None:
        """The calls in the queue are about to wait for this host."""

    async def _absorb(self, call: CallState, failure: Failure, started: float) -> None:
        """Return if the failure is not the key's, and raise it otherwise."""
        if isinstance(failure, Unfit):  # the API works, so there is nothing to wait for or slow down
            self.health.answered(started)
            if isinstance(failure, Transient):  # any other is to be saved before the run may stop
                self.traffic.retried += 1
                self.traffic.on_unfit(call, failure)
            raise failure
        if self._refusals.is_refusal(call, failure):
            self.traffic.throttled += 1
            self.health.free_the_probe()
            return await self._refusals.absorb(call, failure)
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
            await call.rest(max(_BETWEEN_VERDICTS, min(_LONGEST_WATCH, _OF_THE_WAIT * (self._now() - since))))
            alone = self._is_alone()
        if not verdict and asks_to_wait(failure):
            await call.rest(failure.wait or 0)
        return verdict

    def _is_alone(self) -> bool:
        """No call is under way that could show whether the API works."""
        return not (self.traffic.in_flight or self.traffic.queued)

    async def _verdict(self, call: CallState, failure: Failure, since: float, alone: bool) -> bool | None:
        if asks_to_wait(call.last_failure) and not (call.convicted or call.past):  # the first of many?
            if await self._refusals.waits.spares(call):
                return False
            return True if alone or self.health.newest_answer > since else None
        if isinstance(failure, Overloaded) and self._refusals.overloads_are_a_limit and not call.bad:
            return False  # it came before that was known
        return self.health.verdict(call, failure, alone) if isinstance(failure, Transient | Denied) else True

    def _announce_wait(self, wait: float, now: float) -> None:
        if wait > self.health.patience:
            raise too_long(wait)
        if wait > _WORTH_ANNOUNCING and now > self._announced_until:
            self._announced_until = now + wait
            self.traffic.tell(f"Because of the rate limit, the next call waits until {time_in(wait)}.")
