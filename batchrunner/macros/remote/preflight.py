"""Ask a server about a later step's workflow now, so that a wrong name or account does not cost hours."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from batchrunner.macros.base import JobMacro, Memory
from batchrunner.model.contract import Call
from batchrunner.model.outcomes import Misaddressed, Throttled, Transient


async def preflight(macro: JobMacro) -> None:
    """Raise what the macro's preparation would, but for an outage, which may be over by its turn."""
    await macro.open()
    try:
        with suppress(_Outage):
            await macro.prepare(cast(Call, _OneTry()), cast(Memory, _NoMemory()))
    finally:
        await macro.close()


class _Outage(Exception):
    pass


class _OneTry:
    """A call with no keys and no run behind it."""

    async def send(self, request: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        try:
            return await request(*arguments)
        except Misaddressed:
            raise
        except (Transient, Throttled):
            raise _Outage from None

    def quota(self, remaining: int, reset_in: float) -> None:
        """There is no pace to keep."""


class _NoMemory:
    """That of a job that has never run, and that this look must leave so."""

    def recall(self, name: str) -> None:
        return None

    def recorded(self, field: str) -> set[str]:
        return set()

    def remember(self, **facts: Any) -> None:
        """Keep nothing."""
