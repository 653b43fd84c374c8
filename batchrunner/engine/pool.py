"""A fixed pool of workers that takes keys from a feed and hands outcomes to a journal."""

import asyncio
import contextlib
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import perf_counter
from typing import Any, Protocol, TypeVar

from batchrunner.engine.call_state import CallState, Past
from batchrunner.engine.gate import Gate
from batchrunner.engine.health import Health, Unavailable
from batchrunner.engine.hosts import Batch, HostGate, HostGates
from batchrunner.engine.limit import Found
from batchrunner.engine.pace import Clock
from batchrunner.engine.ramp import ramp
from batchrunner.engine.slots import Slots
from batchrunner.engine.traffic import Pace, Traffic
from batchrunner.model.contract import Arguments, Macro, Safety, T, Workload
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import (
    Denied,
    Failure,
    InDoubt,
    Key,
    Outcome,
    RecordsMissing,
    Throttled,
    Transient,
    Unfit,
    Unsettled,
)

SomeGate = TypeVar("SomeGate", bound=Gate)

_GRACE = 5.0  # for calls in flight once a run is interrupted or stopped: most finish, and nobody waits long
_GRACE_FOR_DEAR_CALLS = 60.0  # to cut one off would leave it in doubt, or waste what it cost
_GRACE_FOR_CANCELLING = 1.0  # a macro that swallows its cancellation must not hold up the exit
_TICK = 0.01  # between looks, at the end of a run: well under a round trip
_ODD_DATA = (ValueError, ArithmeticError, LookupError, TypeError, RecursionError)


@dataclass
class Work:
    batches: Iterator[Batch]
    past: Mapping[int, Past] = field(default_factory=dict)
    canary: Sequence[Key] = ()
    """Keys that are done, and that should pass again if the API works."""
    from_the_end: Iterator[tuple[int, Batch]] = field(default_factory=lambda: iter(()))
    """The same batches with their numbers, the last first."""
    has_answered: bool = False
    done_keys: Callable[[], Sequence[Key]] = tuple
    """Of earlier runs."""
    file_bytes: Callable[[Sequence[Key]], int] = lambda _: 0
    """The size of the files that a call for these keys sends."""
    size: int = 0
    """The number of batches."""
    host_of: Callable[[Key], str] | None = None
    """Set if the keys name their hosts."""
    found: Callable[[str], Found | None] = lambda host: None
    """The limit that an earlier run found there."""


class Journal(Protocol):
    @property
    def full(self) -> bool:
        """The pool must wait for `room` before it takes another key."""

    def room(self) -> Awaitable[None]: ...

    def settle(self, call: "PoolCall", outcomes: Sequence[Outcome]) -> None: ...

    def postpone(self, call: "PoolCall", failure: Failure | None = None) -> None:
        """The keys stay pending, and nothing that was sent for them took effect."""

    async def commit(self, call: "PoolCall") -> None: ...

    def tell(self, notice: str) -> None: ...


class PoolCall(CallState):
    """The engine's side of `model.contract.Call`."""

    note: Any = None
    left_running = _is_aside = False

    def __init__(self, pool: "Pool", ids: Sequence[int], keys: Sequence[Key], gate: Gate) -> None:
        self._pool = pool
        self.gate = gate
        self.ids = ids
        self.keys = keys
        self.turn = pool.turn

    @property
    def deadline(self) -> float:
        return self._pool.deadline if self.ids else 0

    @cached_property
    def size(self) -> int:
        files = self._pool.file_bytes(self.keys) if self.keys else 0
        return files + sum(len(str(value)) for key in self.keys for value in key)

    def resume(self, past: Past) -> None:
        super().resume(past)
        self.sent, self.note = past.note is not None, past.note

    def send(self, request: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> Awaitable[T]:
        return self.gate.send(self, request, arguments)

    async def commit(self, note: Any = None) -> None:
        self.sent, self.note = True, note
        await self._pool.journal.commit(self)

    def withdraw(self) -> None:
        self.sent, self.note = False, None
        self._pool.journal.postpone(self)

    def leave_running(self) -> None:
        self.left_running = self.sent

    def quota(self, remaining: int, reset_in: float) -> None:
        self.gate.pacer.announced(self.number, remaining, self._pool.now(), reset_in)

    def tell(self, notice: str) -> None:
        self._pool.journal.tell(notice)

    async def rest(self, seconds: float) -> None:
        self.step_aside()
        await asyncio.sleep(seconds)
        await self.step_in()

    @property
    def _keeps_place(self) -> bool:
        """What has been started elsewhere does: concurrency caps the unfinished jobs."""
        return self.sent or self._pool.keeps_places

    @property
    def makes_way(self) -> bool:
        return not self._keeps_place and self._pool.has_next_key and self._pool.slots.takes_new_keys

    def step_aside(self) -> None:
        if not (self._is_aside or self._keeps_place):
            self._is_aside = True
            self._pool.slots.lend()

    async def step_in(self) -> bool:
        if was_aside := self._is_aside:
            await self._pool.slots.reclaim()
            self._is_aside = False
        return was_aside

    def go_through(self, gate: Gate) -> None:
        self.gate = gate

    def halves(self, failure: Failure) -> Iterator["PoolCall"]:
        middle = len(self.ids) // 2
        for part in (slice(middle), slice(middle, None)):
            half = PoolCall(self._pool, self.ids[part], self.keys[part], self.gate)
            half.halved_from(self, failure)
            yield half


class _Canary(PoolCall):
    """A key that is called out of turn: one try for each request, past the gate."""

    async def send(self, request: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
        answer = await self.gate.send_once(self, request, arguments)
        if not self.ids:
            raise Failure("This key is done already, so one answer is all that was asked.")
        return answer


class Pool:
    def __init__(
        self, macro: Macro, work: Work, pace: Pace, journal: Journal, now: Clock = perf_counter
    ) -> None:
        self.journal, self.now = journal, now
        self.keeps_places = macro.workload is Workload.REMOTE_JOBS
        self.deadline, self.file_bytes = macro.deadline, work.file_bytes
        self.slots = Slots(self._start_worker)
        self.traffic = Traffic(pace, journal.tell, now)
        self.health = Health(pace.patience, work.has_answered, self._call_canary, journal.tell, now)
        self._found = (lambda host: None) if pace.rate else work.found  # who states a rate knows better
        self.gate = self._recalling(Gate(self.traffic, self.health), "")
        """For a job with one host."""
        self._hosts = HostGates(self._new_gate, self._new_health, pace.concurrency)
        self._macro = macro
        self._call: Callable[[PoolCall], Awaitable[Sequence[Outcome]]] = macro
        self._admits: Callable[[], bool] | None = None
        if ledger := pace.ledger:
            self._call, self._admits = partial(ledger.attend, macro), ledger.admits
        self._work = work
        self._concurrency, self._patience = pace.concurrency, pace.patience
        self._workers: set[asyncio.Task[None]] = set()
        self._exhausted = False
        self._batches = enumerate(work.batches, 1)
        self.turn = 0
        self._out_of_turn: set[int] = set()
        self._put_back: list[Batch] = []
        self._freed: deque[Batch] = deque()
        self._ended = asyncio.Event()
        self._error: BaseException | None = None

    async def run(self) -> None:
        """Settle every key. Cancel once to let calls in flight finish, and twice to stop at once."""
        ramping = asyncio.create_task(self._ramp_up())
        try:
            await self._ended.wait()
        finally:
            ramping.cancel()
            await self._wind_down()
        if self._error is not None:
            raise self._error
        if faults := [gate.fault for gate in self.gates.values() if gate.fault]:
            others = f" The same goes for {len(faults) - 1:,} more." if len(faults) > 1 else ""
            raise Stopped(f"{faults[0]} That host's keys are pending.{others} The rest have been called.")

    @property
    def gates(self) -> Mapping[str, Gate]:
        """By host, which is blank if the job has just one."""
        return self._hosts.gates if self._work.host_of else {"": self.gate}

    @property
    def is_waiting(self) -> bool:
        """For the end of an outage, with nothing else to do."""
        is_idle = self._work.host_of and self.traffic.queued and self.traffic.in_flight <= 1
        return self.health.down or bool(is_idle and any(gate.health.down for gate in self.gates.values()))

    def _new_gate(self, host: str) -> HostGate:
        return self._recalling(HostGate(host, self.traffic, self.health), host)

    def _recalling(self, gate: SomeGate, host: str) -> SomeGate:
        if found := self._found(host):
            gate.pacer.recall(found, self.now())
        return gate

    def _new_health(self, gate: HostGate) -> Health:
        def tell(notice: str) -> None:
            self.journal.tell(f"{gate.host}: {notice}")

        canary, has_done_keys = partial(self._call_canary, gate), lambda: gate.host in self._hosts_that_worked
        return Health(self._patience, False, canary, tell, self.now, self.health, has_done_keys)

    @cached_property
    def _hosts_that_worked(self) -> set[str]:
        return {self._host([key]) for key in self._work.done_keys()}

    async def _ramp_up(self) -> None:
        size, workload = 0, self._macro.workload
        async with contextlib.aclosing(ramp(self.traffic, self._work.size, self._fears_a_queue)) as sizes:
            async for allowed in sizes:
                if workload is Workload.REMOTE_JOBS or (workload is Workload.LOCAL and self.health.answers):
                    allowed = self._concurrency
                self.slots.grow(size := max(size, int(min(self._concurrency, allowed))))
                if size == self._concurrency:
                    return

    def _fears_a_queue(self, answers: int) -> bool:
        """Before any answer it is a mere guess, and worth the time only if a timeout would leave a doubt."""
        is_just_slow = any(gate.pacer.crowding.is_just_slow for gate in self.gates.values())
        return not is_just_slow and (answers > 0 or self._macro.safety is Safety.UNSAFE)

    @property
    def has_next_key(self) -> bool:
        return not (self._exhausted or self.traffic.closed or (self._admits and not self._admits()))

    def _start_worker(self) -> bool:
        if not self.has_next_key:
            return False
        worker = asyncio.create_task(self._work_through())
        self._workers.add(worker)
        worker.add_done_callback(self._worker_ended)
        return True

    def _worker_ended(self, worker: asyncio.Task[None]) -> None:
        self._workers.remove(worker)
        if worker.cancelled():
            error: BaseException | None = (
                None if self.traffic.closed else Stopped("A call cancelled its task.")
            )
        else:
            error = worker.exception()
        if error is not None:
            self._error = self._error or error
            self.traffic.close()
        self.slots.release()
        if self._error is not None or not self._workers:
            self._ended.set()

    async def _work_through(self) -> None:
        journal, traffic, batches, past = self.journal, self.traffic, self._batches, self._work.past
        while not (self.slots.returning or traffic.closed):
            if journal.full:
                await journal.room()
            if self._admits:
                if not self._admits():
                    return
                self.slots.refill()  # the key that has just ended may have left room for several
            if self._freed:
                batch = self._freed.popleft()
            elif numbered := next(batches, None):
                self.turn, batch = numbered
                if self.turn - 1 in self._out_of_turn:
                    continue
            elif self._put_back:
                batch = self._put_back.pop()
            else:
                self._exhausted = True
                return
            call = PoolCall(self, *batch, self.gate)
            if past and (known := past.get(call.ids[0])):
                call.resume(known)
            await (self._settle_at_its_host(call) if self._work.host_of else self._settle(call))
            if call.left_running:
                self.slots.shrink()
                return

    async def _settle_at_its_host(self, call: PoolCall) -> None:
        if not (gate := await self._hosts.enter(self._host(call.keys), (call.ids, call.keys))):
            return
        call.go_through(gate)
        try:
            await self._settle(call)
        except Unavailable:
            if not gate.fault:
                raise
        if self._work.canary is call.keys:
            gate.canary = call.keys
        if freed := self._hosts.leave(gate):
            self._freed += freed
            self._exhausted = False
            self.slots.refill()

    def _host(self, keys: Sequence[Key]) -> str:
        with contextlib.suppress(Failure, *_ODD_DATA):  # that key will fail unsent
            return self._work.host_of(keys[0]) if self._work.host_of else ""
        return ""

    async def _settle(self, call: PoolCall) -> None:
        """The one place that decides how a call ends."""
        try:
            outcomes = await self._call(call)
        except Failure as failure:
            if len(call.ids) > 1 and not call.sent and not isinstance(failure, RecordsMissing | Unsettled):
                for half in call.halves(failure):
                    await self._settle(half)
                return
            outcomes = [failure] * len(call.ids)
        except (Stopped, asyncio.CancelledError):
            if call.last_failure and not call.sent:  # so that the next run starts with other keys
                self.journal.postpone(call, call.last_failure)
            raise
        except _ODD_DATA as error:  # a reply too strange to foresee still costs only its key
            kind = InDoubt if call.sent else Failure
            outcomes = [kind(f"The call broke on {error!r:.200}", detail=traceback.format_exc())] * len(
                call.ids
            )
        else:
            self._work.canary = call.keys
        self.journal.settle(call, outcomes)

    async def _call_canary(self, gate: HostGate | None = None) -> bool | None:
        """Whether the API answers for another key; None if there is no safe way to ask.

        Only a call that is sure to change nothing is made again. Any other takes a key that is still to do.
        """
        if self._macro.safety is Safety.UNSAFE or self.keeps_places:
            return None
        done = gate.canary if gate else self._work.canary
        if gate and not done and self._work.canary and self._host(self._work.canary) == gate.host:
            done = self._work.canary
        repeatable = self._macro.safety is Safety.READ_ONLY and done
        if not (batch := ((), done) if repeatable else self._take_untried(gate)):
            return None
        call = _Canary(self, *batch, gate or self.gate)
        try:
            outcomes = await self._macro(call)
        except (Failure, *_ODD_DATA) as failure:
            self._put_back += [(call.ids, call.keys)] if call.ids else []
            if isinstance(failure, Unfit):
                return True
            if isinstance(failure, Transient | Denied | Throttled) or not isinstance(failure, Failure):
                return False
            return not failure.came_as_success  # "not found" is an answer; a login page is none
        if call.ids:
            self.journal.settle(call, outcomes)
        return True

    def _take_untried(self, gate: HostGate | None) -> Batch | None:
        """The batch that is farthest from those that are failing."""
        for number, batch in self._work.from_the_end:
            if number < self.turn or (gate and self._host(batch[1]) != gate.host):
                break
            if batch[0][0] not in self._work.past:
                self._out_of_turn.add(number)
                return batch
        return None

    async def _wind_down(self) -> None:
        self.traffic.close()
        stopped = self._error is not None
        are_dear = self._macro.safety is Safety.UNSAFE or self.traffic.ledger
        deadline = self.now() + (_GRACE_FOR_DEAR_CALLS if stopped and are_dear else _GRACE)
        if self.traffic.in_flight and not stopped:
            self.journal.tell("Finishing the calls under way. Press Ctrl-C again to stop at once.")
        try:
            while self.traffic.in_flight and self.now() < deadline:
                await asyncio.sleep(_TICK)
        finally:
            for worker in self._workers:
                worker.cancel()
            with contextlib.suppress(ValueError):  # none is left
                await asyncio.wait(self._workers, timeout=_GRACE_FOR_CANCELLING)
