"""A user's own kind of macro. It only fetches: the job's checks and promises are put around it here."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from batchrunner.macros.base import JobMacro
from batchrunner.macros.exceptions import failure_from
from batchrunner.macros.function.credentials import Credentials
from batchrunner.macros.function.fingerprint import Fingerprint
from batchrunner.macros.replies import ReplyRules
from batchrunner.macros.send_once import send_once
from batchrunner.model.contract import Call, Macro, Safety
from batchrunner.model.errors import BatchrunnerError, InputError
from batchrunner.model.job import CodeSettings
from batchrunner.model.outcomes import Failure, Key, Outcome, Reply
from batchrunner.model.units import seconds


class OwnMacro(JobMacro):
    def __init__(self, kind: type[Macro], settings: CodeSettings) -> None:
        own = {name: value for name, value in settings.as_given().items() if name not in CodeSettings.about()}
        self._credentials = Credentials(settings.secrets)
        self._fingerprint = Fingerprint(kind, self._credentials, {**settings.params, **own}, settings.version)
        super().__init__(
            settings, self._fingerprint.identity, ReplyRules(settings, self._credentials.secrets)
        )
        self.about_changes = self._fingerprint.advice
        try:
            self._macro = macro = kind(settings)
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot make {kind.__name__}: {self._credentials.hide(str(error))}") from None
        self.columns, self.safety, self.workload = tuple(macro.columns), macro.safety, macro.workload
        if settings.idempotent is not None and settings.idempotent == self.unsafe:
            self.safety = Safety.IDEMPOTENT if settings.idempotent else Safety.UNSAFE
        self._timeout = seconds(settings.timeout) if settings.timeout else None

    def preview(self, keys: Sequence[Key]) -> str:
        return f"{type(self._macro).__name__} for {', '.join(map(repr, keys))}"

    async def open(self) -> None:
        await self._macro.open()

    async def close(self) -> None:
        await self._macro.close()
        self._fingerprint.after_calls()

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        if self.unsafe and call.note is None:  # all that it does for these keys is one call
            return await send_once(call, self._outcomes, _OwnCall(call, self._try))
        return await self._outcomes(_OwnCall(call, lambda *sent: call.send(self._try, *sent)))

    async def _outcomes(self, call: Any) -> list[Outcome]:
        try:
            replies = list(await self._macro(call))
        except BatchrunnerError:  # the engine's, on its way through `send`
            raise
        except Exception as error:
            raise self._failure(error) from None
        if len(replies) != len(call.keys) or not all(isinstance(each, Reply | Exception) for each in replies):
            raise Failure(f"{type(self._macro).__name__} must return a list with one Reply for each key.")
        return list(map(self._judged, replies))

    async def _try(self, request: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """A reply is checked inside its try too, so that `retry_if` has it tried again."""
        try:
            async with asyncio.timeout(self._timeout):
                result = await request(*arguments)
        except Exception as error:
            raise failure_from(error, self._credentials.hide) from None
        return self.rules.check(result) if isinstance(result, Reply) else result

    def _judged(self, reply: Reply | Exception) -> Outcome:
        try:
            if isinstance(reply, Exception):
                raise self._failure(reply)
            return self.rules.check(reply)
        except Failure as failure:
            return failure

    def _failure(self, error: Exception) -> Exception:
        return error if isinstance(error, Failure) else failure_from(error, self._credentials.hide)


class _OwnCall:
    """The engine's call, with another `send`."""

    def __init__(self, call: Call, send: Callable[..., Awaitable[Any]]) -> None:
        self._call, self.send = call, send

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)
