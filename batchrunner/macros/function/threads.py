"""Threads for blocking functions.

Not a ThreadPoolExecutor: its threads hold up the exit while a call hangs, and it wakes the event loop
for every result, which costs more than a quick function does.
"""

import asyncio
import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from batchrunner.model.errors import Stopped

_Task = tuple[asyncio.Future[Any], Callable[[Any], Any], Any]


class Threads:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._finished: deque[tuple[asyncio.Future[Any], Any]] = deque()
        self._threads = self._busy = 0
        self._most = _affordable()
        self._waking = False
        self._line, self._freed = asyncio.Lock(), asyncio.Event()
        self.are_short = False
        """A call has had to wait for a thread."""

    async def one_is_free(self, patience: float) -> None:
        async with self._line:
            while self._busy >= self._most:
                self.are_short = True
                self._freed.clear()
                try:
                    await asyncio.wait_for(self._freed.wait(), patience)
                except TimeoutError:
                    raise Stopped(
                        "Every thread that the system allows is held by a call that overran --timeout. "
                        "Give the function's own requests a timeout, and run again."
                    ) from None

    def run(self, function: Callable[[Any], Any], argument: Any) -> asyncio.Future[Any]:
        """The future result of a function that raises nothing."""
        if self._busy >= self._most:
            self.are_short = True
        elif self._busy >= self._threads:
            self._start_one()
        self._busy += 1
        future = self._loop.create_future()
        self._tasks.put((future, function, argument))
        return future

    def close(self) -> None:
        for _ in range(self._threads):
            self._tasks.put(None)

    def _start_one(self) -> None:
        try:
            threading.Thread(target=self._serve, name=f"macro-{self._threads + 1}", daemon=True).start()
        except RuntimeError:
            if not self._threads:
                raise Stopped(
                    "The system refuses a thread for the function. Raise its limits on processes and memory "
                    "(ulimit -u, ulimit -v), and run again."
                ) from None
            self._most, self.are_short = (self._threads + 1) // 2, True
            while self._threads > self._most:  # the checkpoint and the output need threads too
                self._threads -= 1
                self._tasks.put(None)
        else:
            self._threads += 1

    def _serve(self) -> None:
        while task := self._tasks.get():
            future, function, argument = task
            self._finished.append((future, None if future.cancelled() else function(argument)))
            if not self._waking:
                self._waking = True
                with contextlib.suppress(RuntimeError):  # the run ended without this call
                    self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._waking = False
        self._freed.set()
        while self._finished:
            future, result = self._finished.popleft()
            self._busy -= 1
            if not future.cancelled():
                future.set_result(result)


def _affordable() -> int:
    """Under a limit on address space, stacks get an eighth. Once it is full, any allocation may fail."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    space, stack = (resource.getrlimit(limit)[0] for limit in (resource.RLIMIT_AS, resource.RLIMIT_STACK))
    if space == resource.RLIM_INFINITY:
        return sys.maxsize
    return max(1, space // 8 // max(stack, 8 << 20))
