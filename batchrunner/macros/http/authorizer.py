"""What a job adds to a request for each try: the login's token, and then the signature."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from batchrunner.macros.documents import quoting
from batchrunner.macros.http.login import Login, Send
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.settings import ConnectionSettings
from batchrunner.macros.http.tokens import has_mark, with_token
from batchrunner.macros.templates import LOGIN_TOKEN, Scope
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import ErrorReply, Failure

if TYPE_CHECKING:
    from batchrunner.macros.http.signing import Signer

_MOST_TOKENS = 3  # for one try: the second may be revoked at once, by another job's login


class Authorizer:
    def __init__(self, settings: ConnectionSettings, scope: Scope, login: Login | None = None) -> None:
        """`login` is that of a kind of server which has its own."""
        self._login = login or _login_for(settings, scope)
        self._secrets = scope.secrets
        self._basic = None
        if LOGIN_TOKEN in (settings.basic_auth or ""):
            self._basic = scope.setting(settings.basic_auth or "", "--basic-auth")
        self._is_bearer = not (LOGIN_TOKEN in scope.variables or self._basic)
        self._encoded: dict[str, str] = {}
        if not (self._login or self._is_bearer):
            raise InputError("{@token} needs a [login] table, or --oauth-url.")
        is_taken = settings.basic_auth or "authorization" in map(str.lower, settings.headers)
        if settings.login is not None and (login or (self._is_bearer and is_taken)):
            raise InputError(
                "The token of [login] would go in the header Authorization, which this job sets already. "
                "Leave out one of them, or put {@token} where the token goes."
            )
        self._signer: Signer | None = None
        if settings.sign is not None:
            from batchrunner.macros.http import signing

            self._signer = signing.Signer(settings.sign, scope.secrets)
            scope.variables["sign"] = self._signer.source

    async def close(self) -> None:
        if self._login:
            await self._login.close()

    def refuse_to_share(self, request: Request) -> None:
        """For a request to another origin."""
        if has_mark(request):
            raise Failure(f"The request would carry {{@token}} to {request.origin}, and was not sent.")

    async def send(
        self, request: Request, send: Send, log_in: Send, on_repeat: Callable[[], None], *, is_safe: bool
    ) -> Response:
        """The response names the request as it was given, so that a redirect or next page starts clean."""
        login, signer = self._login, self._signer
        if login is None:
            return await (signer.send(send, request) if signer else send(request))
        for tries in range(_MOST_TOKENS):
            token = await login.token(log_in)
            if tries:
                on_repeat()
            ready = self._with(token.text, request)
            response = await (signer.send(send, ready) if signer else send(ready))
            if not login.wants_another(token, response, is_repeat=tries > 0):
                break
            if not (is_safe or response.status in (401, 403)):  # only these say plainly that nothing was done
                break
        if response.status < 300 and login.is_declared_refusal(response):  # or it would pass for data
            what = "The token was refused (refused_if in [login])"
            raise quoting(ErrorReply, what, response.body, self._secrets, response.status)
        return response._replace(request=request)

    def _with(self, token: str, request: Request) -> Request:
        if self._basic:
            for each in {LOGIN_TOKEN, token} - self._encoded.keys():
                user, _, password = self._basic.replace(LOGIN_TOKEN, each).partition(":")
                self._encoded[each] = f"\nAuthorization: {self._secrets.basic(user, password)}"
            lines = f"\n{request.headers}".replace(self._encoded[LOGIN_TOKEN], self._encoded[token])[1:]
            request = request._replace(headers=lines)
        if self._is_bearer and not has_mark(request):
            return request._replace(headers=f"{request.headers}Authorization: Bearer {token}\r\n")
        return with_token(request, token)


def _login_for(settings: ConnectionSettings, scope: Scope) -> Login | None:
    if settings.login is not None:
        from batchrunner.macros.http.login_request import LoginRequest

        return LoginRequest(settings, scope)
    if settings.oauth_url:
        from batchrunner.macros.http.oauth import oauth_for

        return oauth_for(settings, scope)
    return None
