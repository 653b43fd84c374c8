"""One try at one request: credentials, redirects, and the care that an unsafe call needs."""

from collections.abc import Awaitable, Callable, Container
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from batchrunner.macros.http.limits import quota
from batchrunner.macros.http.link import Dropped
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.settings import ConnectionSettings
from batchrunner.macros.http.statuses import failure_for, took_no_effect
from batchrunner.macros.http.urls import with_parameter, without_credentials
from batchrunner.macros.http.wire import Wire
from batchrunner.macros.templates import LOGIN_TOKEN, TOKEN_MARK, Scope
from batchrunner.model.contract import Call
from batchrunner.model.errors import Stopped
from batchrunner.model.outcomes import Denied, Failure, InDoubt, Throttled, Transient, Unreachable
from batchrunner.model.units import CALLS, byte_count, seconds

if TYPE_CHECKING:
    from batchrunner.macros.http.login import Login

TIMEOUT = 30.0
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_Commit = Callable[[], Awaitable[None]]


class Client:
    """Give `fetch` or `fetch_once` to `Call.send`. They raise the Failure that a bad response means."""

    def __init__(
        self, settings: ConnectionSettings, scope: Scope, *, home: str | None, login: "Login | None" = None
    ) -> None:
        """`home` is the API's origin, which alone gets the token; None if each key has its own."""
        self.most_bytes = byte_count(settings.max_reply or "64MB")
        self._secrets = secrets = scope.secrets
        self._wire = Wire(
            secrets, seconds(settings.timeout or TIMEOUT), settings.ca_file, settings.client_cert
        )
        self.intake = self._wire.intake
        self.home = home
        self.trusts: Callable[[str], bool] = lambda origin: home in (None, origin)
        """Whether an origin gets the token, the signature and the client certificate."""
        self._authorizer = None
        if login or settings.authorizes or LOGIN_TOKEN in scope.variables:
            from batchrunner.macros.http.authorizer import Authorizer

            self._authorizer = Authorizer(settings, scope, login)
        self.overhear: Callable[[Call, Response], None] | None = None
        """Is shown each response, before it is judged."""
        self.is_metered = False
        """Then no request goes uncounted: not a redirect's, nor the repeat of one that a connection drops."""

    async def close(self) -> None:
        if self._authorizer:
            await self._authorizer.close()
        await self._wire.close()

    async def fetch(self, call: Call, request: Request, accept: Container[int] = ()) -> Response:
        """Send a request that is safe to repeat. Statuses in `accept` are returned like a success."""
        response = await (self._authorized(call, request) if self._authorizer else self._send(request))
        if response.status in _REDIRECTS:
            response = await self._follow(call, response)
        return self._judged(call, response, accept)

    async def fetch_once(
        self, call: Call, request: Request, accept: Container[int] = (), note: Any = None
    ) -> Response:
        """Send a request that must not be repeated: if it may have taken effect, no retry follows."""
        first, commit = not call.sent, partial(call.commit, note)
        response = None
        try:
            response = await self._authorized(call, request, commit)
            for _ in range(_MOST_REDIRECTS):
                if response.status in (307, 308):
                    request, response = self._redirected(response), None
                    self._one_more(call)
                    response = await self._authorized(call, request, commit)
            final = await self._follow(call, response) if response.status in _REDIRECTS else response
            return self._judged(call, final, accept)
        except Stopped:  # for want of a token, before the call or after its 401
            if first and call.sent and response is None:
                call.withdraw()
            raise
        except Failure as failure:
            if took_no_effect(response) if response else isinstance(failure, _NeverSent):
                if first and call.sent:
                    call.withdraw()
                raise
            failure.response = None  # no test may have it sent again
            if isinstance(failure, Transient | Throttled | Denied) or (failure.status or 0) >= 500:
                raise InDoubt(failure.message, status=failure.status, detail=failure.detail) from failure
            raise

    def _judged(self, call: Call, response: Response, accept: Container[int]) -> Response:
        if self.overhear:
            self.overhear(call, response)
        if response.status >= 300 and response.status not in accept:
            if response.request.cross_origin and response.status in (401, 403):
                raise Failure(
                    f"A redirect or link led to {without_credentials(response.request.origin)}, which "
                    f"answered HTTP {response.status}. Credentials are not sent to another site, so put the "
                    "new address in the URL.",
                    status=response.status,
                )
            failure = failure_for(response, self._secrets)
            failure.response = response.as_reply()
            raise failure
        if left := quota(response.headers):
            call.quota(*left)
        return response

    def _one_more(self, call: Call) -> None:
        """The engine counts only the first request of a try."""
        if self.is_metered:
            call.spend({CALLS: 1})

    async def _authorized(self, call: Call, request: Request, commit: _Commit | None = None) -> Response:
        if self._authorizer is None:
            return await self._send(request, commit)
        if request.cross_origin or not self.trusts(request.origin):
            self._authorizer.refuse_to_share(request)
            return await self._send(request, commit)
        send = partial(self._send_as_ourselves, commit=commit)
        return await self._authorizer.send(
            request, send, self._send_as_ourselves, partial(self._one_more, call), is_safe=commit is None
        )

    def _send_as_ourselves(self, request: Request, commit: _Commit | None = None) -> Awaitable[Response]:
        self._wire.certified.add(request.origin)
        return self._send(request, commit)

    async def _send(self, request: Request, commit: _Commit | None = None) -> Response:
        wire = self._wire
        link = wire.idle_link(request.origin, unsafe=commit is not None)
        is_second_try = False
        if link and not commit and not self.is_metered:
            try:
                return await wire.exchange(link, request, self.most_bytes)
            except Dropped:  # the server closed it while it stood idle: no fault of anyone's
                link, is_second_try = None, True
        try:
            link = link or await wire.new_link(request.origin)
        except Unreachable as failure:
            if self.home == request.origin:
                raise
            raise _Unanswered(failure.message) from failure
        if commit:
            try:
                await commit()
                if not link.is_open:
                    raise _Unanswered("The connection was closed before the request was sent.")
            except BaseException:
                wire.discard(link)
                raise
        response = await wire.exchange(link, request, self.most_bytes, can_wait=not commit)
        return response._replace(is_second_try=True) if is_second_try else response

    async def _follow(self, call: Call, response: Response) -> Response:
        for _ in range(_MOST_REDIRECTS):
            request = self._redirected(response)
            self._one_more(call)
            response = await self._authorized(call, request)
            if response.status not in _REDIRECTS:
                return response
        raise Failure(
            f"The request was redirected more than {_MOST_REDIRECTS} times.", status=response.status
        )

    def _redirected(self, response: Response) -> Request:
        old, status, location = response.request, response.status, response.headers.get("Location")
        if not location:
            raise Failure(f"HTTP {status} is a redirect, but it names no location.", status=status)
        new = self.leading_to(old, location)
        if status == 303 and old.method != "HEAD":  # "see the result over there"
            return new._replace(method="GET", body=None)
        if old.method not in ("GET", "HEAD") and (status < 307 or new.origin != old.origin):
            address = without_credentials(new.origin + new.target)
            raise Failure(
                f"HTTP {status} redirects this {old.method} to {address}, and it was not sent on. "
                "If that address is right, put it in the URL.",
                status=status,
            )
        return new

    def leading_to(self, request: Request, link: str) -> Request:
        """The request for a link that the server gave, unless it would carry a credential elsewhere."""
        try:
            new = request.leading_to(link)
        except (Failure, ValueError):
            raise Failure("A redirect or next-page link is not an HTTP address.") from None
        if new.origin != request.origin and self._carries_a_credential(new):
            raise Failure(
                f"A redirect or link would carry a credential to {new.origin}, and was not followed."
            )
        if TOKEN_MARK in request.target and not new.cross_origin:
            return new._replace(target=_with_the_marks_of(request.target, new.target))
        return new

    def _carries_a_credential(self, request: Request) -> bool:
        """A known one, or one that the job names like a credential. A random id in a path is just that."""
        query = parse_qsl(request.target.partition("?")[2])
        is_suspected = any(self._secrets.is_named_suspect(value) for _, value in query)
        return is_suspected or self._secrets.holds_known(request.origin + request.target)


class _Unanswered(Transient):
    """Nothing was sent, and perhaps only this key's server is at fault."""


_NeverSent = Unreachable | _Unanswered | Throttled | Denied
"""Raised with no response to the call itself: by a connection, a proxy, the login or `sign`."""


def _with_the_marks_of(old: str, new: str) -> str:
    """A link may leave out the token's parameter, or echo a token that will be dead by its turn."""
    path, _, query = new.partition("?")
    for name, value in parse_qsl(old.partition("?")[2]):
        query = with_parameter(query, name, value) if TOKEN_MARK in value else query
    return f"{path}?{query}" if query else path
