"""A login's token: one for all calls, renewed before it expires and when it is refused, and never stored."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic

from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.tokens import is_refusal, says_it_is_dead
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import Failure, Throttled, Transient, Unreachable
from batchrunner.model.secrets import Secrets

Send = Callable[[Request], Awaitable[Response]]

_EARLY = 60.0  # seconds before its end at which a token is renewed, or a quarter of a shorter life
_LAST_SECONDS = 2.0  # lives come in whole seconds, so a token with fewer may die on its way
_RESPITE = 60.0  # where refusals are about the keys, they cause one login in so many seconds


@dataclass(eq=False)
class AccessToken:
    text: str = ""
    renew_at: float = -math.inf
    is_proven: bool = True
    """False from the refusal that caused it until a call passes: a third token would cure nothing."""
    was_refused: bool = False


class Login(ABC):
    usual_life = math.inf
    """Of a token whose reply does not say."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._token = AccessToken()
        self._renewal: asyncio.Task[None] | None = None
        self._stop: Stopped | None = None
        self._respite: dict[tuple[int, bool], float] = {}
        """By status, and whether the reply blames the token: until when it is not held against the token."""

    @abstractmethod
    async def _ask(self, send: Send) -> tuple[str, float | None]:
        """A token, and the seconds that it has left."""

    @abstractmethod
    def _refusal(self, failure: Failure) -> str:
        """What to tell the user of a login that was refused."""

    def is_declared_refusal(self, response: Response) -> bool:
        """Whether the job's own test says that the token was refused."""
        return False

    async def token(self, send: Send) -> AccessToken:
        if self._stop:  # each further try with a wrong password is a step towards a locked account
            raise self._stop
        if self._token.was_refused or monotonic() >= self._token.renew_at:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew(send))
            await asyncio.shield(self._renewal)
        return self._token

    def wants_another(self, token: AccessToken, response: Response, *, is_repeat: bool) -> bool:
        """Take note of a response. True if the call is worth a try with a newer token."""
        if not (is_refusal(response) or self.is_declared_refusal(response)):
            token.is_proven = True
            return False
        if token is not self._token or token.was_refused:
            return True
        kind = response.status, says_it_is_dead(response.body)
        if is_repeat:
            self._respite[kind] = monotonic() + _RESPITE
        token.was_refused = token.is_proven and monotonic() > self._respite.get(kind, -math.inf)
        return token.was_refused

    async def close(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()

    async def _renew(self, send: Send) -> None:
        old, asked_at = self._token, monotonic()
        text, life = await self._grant(send)
        if text == old.text and life is not None and 0 <= life <= _LAST_SECONDS:
            # Some servers hand out the same token until it is dead.
            await asyncio.sleep(life + 1)
            asked_at = monotonic()
            text, life = await self._grant(send)
        life = life if life and life > 0 else self.usual_life
        self._token = AccessToken(
            text, asked_at + life - min(_EARLY, life / 4), is_proven=not old.was_refused
        )

    async def _grant(self, send: Send) -> tuple[str, float | None]:
        try:
            text, life = await self._ask(send)
        except (Unreachable, Throttled):
            raise
        except Transient as failure:  # the call that needed the token was never sent
            raise Unreachable(f"No token: {failure.message}", wait=failure.wait) from failure
        except Failure as failure:
            self._stop = Stopped(self._refusal(failure))
            raise self._stop from failure
        except Stopped as stop:
            self._stop = stop
            raise
        self._secrets.add(text, passing=True)
        return text, life
