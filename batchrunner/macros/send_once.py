"""A request that is unsafe to repeat: on disk before it goes, and sent again only if it did nothing."""

from collections.abc import Awaitable, Callable

from batchrunner.model.contract import Arguments, Call, T
from batchrunner.model.outcomes import Denied, Failure, InDoubt, Throttled, Transient, Unsettled


class _LimitInDoubt(InDoubt, Unsettled):
    """It stops the run, since each further refusal would put another key in doubt."""


async def send_once(call: Call, request: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
    """`call.send`, but only a Failure that says `took_no_effect` leads to another try."""
    first = not call.sent

    async def attempt() -> T:
        await call.commit()
        try:
            return await request(*arguments)
        except Failure as failure:
            if failure.took_no_effect:
                if first:
                    call.withdraw()
            elif isinstance(failure, Throttled):
                message = (
                    "A call that must not repeat hit a rate limit, perhaps halfway through its work: "
                    f"{failure.message.rstrip('.')}. Set a --rate below the limit, or raise "
                    "batchrunner.Retry where nothing has happened yet."
                )
                raise _LimitInDoubt(message, status=failure.status, detail=failure.detail) from None
            elif isinstance(failure, Transient | Denied):
                raise InDoubt(failure.message, status=failure.status, detail=failure.detail) from None
            raise

    return await call.send(attempt)
