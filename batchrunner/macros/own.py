"""A user's own kind of macro. It only fetches: the job's checks and promises are put around it here."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from batchrunner.macros.base import JobMacro
from batchrunner.macros.function.credentials import Credentials
from batchrunner.macros.function.fingerprint import Fingerprint
from batchrunner.macros.replies import ReplyRules
from batchrunner.model.contract import Call, Macro
from batchrunner.model.errors import InputError
from batchrunner.model.job import CodeSettings
from batchrunner.model.outcomes import Failure, Key, Outcome, Reply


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

    def preview(self, keys: Sequence[Key]) -> str:
        return f"{type(self._macro).__name__} for {', '.join(map(repr, keys))}"

    async def open(self) -> None:
        await self._macro.open()

    async def close(self) -> None:
        await self._macro.close()
        self._fingerprint.after_calls()

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        outcomes = list(await self._macro(_CheckedCall(call, self._checked)))  # type: ignore[arg-type]
        if len(outcomes) != len(call.keys):
            raise Failure(f"The macro gave {len(outcomes)} replies for {len(call.keys)} keys.")
        return list(map(self._judged, outcomes))

    def _checked(self, result: Any) -> Any:
        return self.rules.check(result) if isinstance(result, Reply) else result

    def _judged(self, outcome: Outcome) -> Outcome:
        try:
            return self._checked(outcome)  # type: ignore[no-any-return]
        except Failure as failure:
            return failure


class _CheckedCall:
    """Checks a reply inside its try, so that `retry_if` has it tried again."""

    def __init__(self, call: Call, check: Callable[[Any], Any]) -> None:
        self._call, self._check = call, check

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    async def send(self, request: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        async def one_try() -> Any:
            return self._check(await request(*arguments))

        return await self._call.send(one_try)
