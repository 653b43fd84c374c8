"""Running a coroutine from ordinary code, so that Ctrl-C cancels it instead of tearing through it."""

import asyncio
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

Execute = Callable[[Coroutine[Any, Any, None]], None]
"""Runs a coroutine to its end, on some event loop. Raises KeyboardInterrupt if it was cancelled."""

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
_BETWEEN_LOOKS = 0.1  # for a signal, to which an endless wait is deaf on Windows


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        # Before Python 3.13 its clock moves in steps of 16 ms, and timers fire up to a step early.
        loop, step = asyncio.new_event_loop(), time.get_clock_info("perf_counter").resolution
        vars(loop).update(time=time.perf_counter, _clock_resolution=step)
        return loop
    import uvloop

    return uvloop.new_event_loop()


def execute(coroutine: Coroutine[Any, Any, None]) -> None:
    loop = new_loop()
    task = loop.create_task(coroutine)
    try:
        with _on_signal(lambda: loop.call_soon_threadsafe(task.cancel)), _punctual_waits():
            if _loop_is_running():  # as in a notebook
                with ThreadPoolExecutor(1, "batchrunner") as thread:
                    running = thread.submit(_finish, loop, task)
                    while not wait([running], timeout=_BETWEEN_LOOKS).done:
                        pass
                running.result()
            else:
                _finish(loop, task)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        loop.close()


def _finish(loop: asyncio.AbstractEventLoop, task: asyncio.Task[None]) -> None:
    try:
        loop.run_until_complete(task)
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop() is not None
    except RuntimeError:
        return False


@contextlib.contextmanager
def _punctual_waits() -> Iterator[None]:
    """Unless asked, Windows ends a wait up to 16 ms late, and a paced run would fall short of its rate."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            from ctypes import windll

            windll.winmm.timeBeginPeriod(1)
            stack.callback(windll.winmm.timeEndPeriod, 1)
        yield


@contextlib.contextmanager
def _on_signal(cancel: Callable[[], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received = 0

    def handle(*_: object) -> None:
        nonlocal received
        received += 1
        if received > 2:  # a macro is blocking the loop
            raise KeyboardInterrupt
        cancel()

    previous = {number: signal.signal(number, handle) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


async def in_thread(work: Callable[[Execute], Any]) -> Any:
    """Await blocking work whose coroutines run on this loop. Cancelling us cancels them, and waits."""
    loop = asyncio.get_running_loop()
    tasks: list[asyncio.Task[None]] = []
    cancelled = False

    async def adopt(coroutine: Coroutine[Any, Any, None]) -> bool:
        tasks.append(task := loop.create_task(coroutine))
        if cancelled:
            task.cancel()
        await asyncio.wait([task])
        return task.cancelled() or bool(task.result())

    def execute_here(coroutine: Coroutine[Any, Any, None]) -> None:
        if asyncio.run_coroutine_threadsafe(adopt(coroutine), loop).result():
            raise KeyboardInterrupt

    def contained() -> Any:
        with contextlib.suppress(KeyboardInterrupt):  # it would bring down the caller's loop
            return work(execute_here)

    working = asyncio.ensure_future(asyncio.to_thread(contained))
    while not working.done():
        try:
            await asyncio.wait([working])
        except asyncio.CancelledError:
            cancelled = True
            for task in tasks:
                task.cancel()
    if cancelled:
        working.exception()
        raise asyncio.CancelledError
    return working.result()
