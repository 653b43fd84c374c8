"""The driver's side: a macro that has each of its requests made by a worker."""

import asyncio
import contextlib
import itertools
import uuid
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import cloudpickle

from batchrunner.engine.distributed import worker
from batchrunner.engine.distributed.executors import Executor, WorkerLost, cluster, local_processes
from batchrunner.macros.base import JobMacro
from batchrunner.model.contract import Call
from batchrunner.model.errors import InputError
from batchrunner.model.job import PaceSettings
from batchrunner.model.outcomes import WORKER_DIED, Key, Outcome, Transient

_TIME_TO_RETIRE = 2.0  # a worker's last notices are not worth a longer wait
_LOSSES_TO_SUSPECT = 2  # a key may be in one dying worker by chance, but hardly in two


class _Lost(Transient):
    pass


class _Lane:
    """One worker, and the tickets that it owes a report."""

    def __init__(self, executor: Executor, recipe: bytes, opened: list[tuple[str, str | None]]) -> None:
        self._opened = opened
        self.load = 0
        self._name = uuid.uuid4().hex
        self._executor = executor
        self._recipe = recipe
        self._has_recipe = False
        self._permits: list[tuple[int, Sequence[Key] | None]] = []
        self._waiting: dict[int, tuple[Call, asyncio.Future[Any]]] = {}
        self._pump: asyncio.Task[None] | None = None

    def request(self, ticket: int, call: Call) -> asyncio.Future[Any]:
        """Give a ticket a permit for one request."""
        report = asyncio.get_running_loop().create_future()
        self._waiting[ticket], self._tell = (call, report), call.tell
        self._permits.append((ticket, call.keys))
        if self._pump is None:
            self._pump = asyncio.create_task(self._exchange_until_idle())
        return report

    def give_up(self, ticket: int) -> None:
        self._waiting.pop(ticket, None)
        self._permits.append((ticket, None))

    async def warm_up(self) -> None:
        """A worker takes a while to start. Calls that waited for it would go out in a burst."""
        with contextlib.suppress(WorkerLost):
            await self._exchange([])

    async def close(self) -> None:
        if self._pump is not None:
            self._pump.cancel()
        elif self._has_recipe:
            with contextlib.suppress(Exception):
                retiring = self._executor.run(worker.retire, self._name)
                for notice in await asyncio.wait_for(retiring, _TIME_TO_RETIRE):
                    self._tell(notice)

    async def _exchange_until_idle(self) -> None:
        while self._waiting:
            permits, self._permits = self._permits, []
            try:
                await self._exchange(permits)
            except Exception as error:
                self._has_recipe = False
                unsent = {ticket for ticket, _ in self._permits}
                for ticket in self._waiting.keys() - unsent:
                    self._deliver(ticket, _Lost(WORKER_DIED) if isinstance(error, WorkerLost) else error)
            await asyncio.sleep(0)  # the calls that just ended hand in their successors
        self._pump = None

    async def _exchange(self, permits: list[tuple[int, Sequence[Key] | None]]) -> None:
        recipe = None if self._has_recipe else self._recipe
        chunk = worker.Chunk(self._name, recipe, permits, self._executor.patience)
        if (answer := await self._executor.run(worker.exchange, chunk)) is None:
            raise WorkerLost
        self._has_recipe = True
        self._opened += answer.opened
        for ticket, method, arguments in answer.remarks:
            if ticket in self._waiting:
                getattr(self._waiting[ticket][0], method)(*arguments)
        for ticket, news in answer.reports:
            self._deliver(ticket, news)

    def _deliver(self, ticket: int, news: object) -> None:
        _, report = self._waiting.pop(ticket, (None, None))
        if report is not None and not report.done():
            report.set_exception(news) if isinstance(news, Exception) else report.set_result(news)


class DistributedMacro(JobMacro):
    def __init__(self, macro: JobMacro, pace: PaceSettings) -> None:
        super().__init__(macro.settings, macro.identity, macro.rules)
        self.safety, self.workload = macro.safety, macro.workload
        self._macro, self._pace = macro, pace
        self._tickets = itertools.count()
        self._suspects = asyncio.Lock()
        theirs = macro.settings.as_given() | {"cluster": None}
        # A function that travels by value cannot differ, and its source may not travel with it.
        identity = None if any(map(callable, theirs.values())) else macro.identity
        of_the_job = macro.opened.of_the_job if macro.opened else []
        try:
            self._recipe = cloudpickle.dumps((theirs, macro.columns, identity, of_the_job))
        except Exception as error:
            raise InputError(
                f"The function cannot be sent to a worker ({error}). Name it as file.py:function."
            ) from error

    def preview(self, keys: Sequence[Key]) -> str:
        return self._macro.preview(keys)

    async def open(self) -> None:
        address = self._pace.cluster
        count = min(self._pace.workers or 1, self._pace.concurrency)
        somewhere = cluster(address) if address else local_processes(count)
        async with contextlib.AsyncExitStack() as stack:
            executors = await stack.enter_async_context(somewhere)
            opened = self._macro.opened.news if self._macro.opened else []
            self._lanes = [_Lane(executor, self._recipe, opened) for executor in executors]
            await asyncio.gather(*(lane.warm_up() for lane in self._lanes))
            self._stack = stack.pop_all()

    async def close(self) -> None:
        async with self._stack:
            await asyncio.gather(*(lane.close() for lane in self._lanes))

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        ticket, lane = next(self._tickets), min(self._lanes, key=attrgetter("load"))
        losses = 0

        async def one_request() -> Any:
            nonlocal losses
            try:
                if losses < _LOSSES_TO_SUSPECT:
                    return await lane.request(ticket, call)
                async with self._suspects:  # a key that kills its worker must not take the same others again
                    return await lane.request(ticket, call)
            except _Lost:
                losses += 1
                raise

        lane.load += 1
        try:
            outcomes = None
            while outcomes is None:
                try:
                    outcomes = await call.send(one_request)
                except _Lost:
                    if losses > 2:  # the first two may be another key's doing, however few the retries
                        raise
        except BaseException:
            lane.give_up(ticket)
            raise
        finally:
            lane.load -= 1
        return outcomes  # type: ignore[no-any-return]
