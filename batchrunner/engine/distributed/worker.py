"""The worker's side: it runs the macro, and asks the driver before each further request."""

import asyncio
import pickle
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from batchrunner.engine.loop import new_loop
from batchrunner.macros.base import JobMacro
from batchrunner.macros.kinds import build_macro, kind_for
from batchrunner.model.contract import Arguments, T
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import Denied, Failure, Key, Throttled, Transient

_FORGOTTEN_AFTER = 3600.0
"""A cluster's worker outlives a killed driver, whose lane it drops after so many seconds."""
_is_sending = ContextVar("is_sending", default=False)


class Chunk(NamedTuple):
    lane: str
    recipe: bytes | None
    """The pickled settings, key columns and identity, until the worker has them."""
    permits: list[tuple[int, Sequence[Key] | None]]
    """The tickets that may make one request, each with its keys; with None, a ticket that is given up."""
    patience: float
    """The seconds for which to gather reports."""


class Answer(NamedTuple):
    reports: list[tuple[int, Any]]
    """For a ticket: its outcomes, a Failure to raise, or None if it wants to make another request."""
    remarks: list[tuple[int, str, tuple[Any, ...]]]
    """Methods to call on a ticket's call in the driver."""
    opened: list[tuple[str, str | None]]


class _LaneState:
    def __init__(self, recipe: bytes) -> None:
        settings, columns, identity, of_the_job = pickle.loads(recipe)
        self.macro: JobMacro = build_macro(kind_for(settings).of(settings))
        self.macro.bind(columns)
        if self.macro.opened:
            self.macro.opened.of_the_job = of_the_job
        if identity and identity.hashed != self.macro.identity.hashed:
            raise Stopped("its code or environment variables differ from yours.")
        self.used_at = time.monotonic()
        self.calls: dict[int, _Call] = {}
        self.reports: list[tuple[int, Any]] = []
        self.remarks: list[tuple[int, str, tuple[Any, ...]]] = []
        self._busy: set[int] = set()
        self.loop = new_loop()
        self.loop.run_until_complete(self.macro.open())

    async def work(self, chunk: Chunk) -> Answer:
        self.used_at = time.monotonic()
        for ticket, keys in chunk.permits:
            call = self.calls.get(ticket)
            if keys is None:
                self._busy.discard(ticket)
                if call:
                    self.calls.pop(ticket).task.cancel()
                continue
            self._busy.add(ticket)
            if call:
                call.permit.set_result(None)
            else:
                self.calls[ticket] = _Call(self, ticket, keys)
        self._idle = self.loop.create_future()
        if self._busy:
            await asyncio.wait([self._idle], timeout=chunk.patience)
        answer = Answer(self.reports, self.remarks, files.take_news() if (files := self.macro.opened) else [])
        self.reports, self.remarks = [], []
        return answer

    def report(self, ticket: int, news: Any) -> None:
        for failure in news if type(news) is list else (news,):
            if isinstance(failure, Failure):  # only this process knows its credentials
                failure.message = self.macro.secrets.hide(failure.message)
                failure.args = ()
        self.reports.append((ticket, news))
        self._busy.discard(ticket)
        if not self._busy and not self._idle.done():
            self._idle.set_result(None)

    def close(self) -> None:
        for call in self.calls.values():
            call.task.cancel()
        self.loop.run_until_complete(self.macro.close())
        self.loop.close()


class _Call:
    """A call that is safe to repeat, whose gate is in another process."""

    sent = False
    note = None
    attempts = 0
    permit: asyncio.Future[None]

    def __init__(self, lane: _LaneState, ticket: int, keys: Sequence[Key]) -> None:
        self.keys = keys
        self._lane, self._ticket, self._turn = lane, ticket, asyncio.Lock()
        self.task = lane.loop.create_task(self._run())

    async def _run(self) -> None:
        news: object
        try:
            news = list(await self._lane.macro(self))
        except Exception as error:
            news = error
        del self._lane.calls[self._ticket]
        self._lane.report(self._ticket, news)

    async def send(self, request: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
        """One at a time, since the driver gives a call one permit. A request may itself send."""
        if _is_sending.get():
            return await self._send(request, arguments)
        async with self._turn:
            token = _is_sending.set(True)
            try:
                return await self._send(request, arguments)
            finally:
                _is_sending.reset(token)

    async def _send(self, request: Callable[..., Awaitable[T]], arguments: tuple[Any, ...]) -> T:
        failure: Failure | None = None
        while True:
            if self.attempts:
                self.permit = self._lane.loop.create_future()
                self._lane.report(self._ticket, failure)
                await self.permit
            self.attempts += 1
            try:
                return await request(*arguments)
            except (Transient, Throttled, Denied) as error:
                failure = error

    def quota(self, remaining: int, reset_in: float) -> None:
        self._lane.remarks.append((self._ticket, "quota", (remaining, reset_in)))

    def spend(self, cost: Mapping[str, float]) -> None:
        self._lane.remarks.append((self._ticket, "spend", (cost,)))

    def tell(self, notice: str) -> None:
        self._lane.remarks.append((self._ticket, "tell", (self._lane.macro.secrets.hide(notice),)))

    def commit(self, note: Any = None) -> Any:
        raise AssertionError("An unsafe call never leaves the driver.")

    withdraw = leave_running = commit


# An executor's tasks share nothing but their process, and a lane keeps its connections between them.
_lanes: dict[str, _LaneState] = {}


def exchange(chunk: Chunk) -> Answer | None:
    """None if this is a new process, which needs the recipe."""
    if chunk.lane not in _lanes:
        if chunk.recipe is None:
            return None
        for name, lane in list(_lanes.items()):
            if time.monotonic() - lane.used_at > _FORGOTTEN_AFTER:
                retire(name)
        try:
            _lanes[chunk.lane] = _LaneState(chunk.recipe)
        except Exception as error:
            raise Stopped(f"A worker cannot run this job: {error}") from None
    lane = _lanes[chunk.lane]
    return lane.loop.run_until_complete(lane.work(chunk))


def retire(name: str) -> list[str]:
    """Close a lane, and give what its macro had to say at the end."""
    if (lane := _lanes.pop(name, None)) is None:
        return []
    lane.close()
    return [arguments[0] for _, method, arguments in lane.remarks if method == "tell"]
