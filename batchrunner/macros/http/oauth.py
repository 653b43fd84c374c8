"""OAuth2: the login that RFC 6749 describes."""

import asyncio
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

from batchrunner.macros.documents import error_document
from batchrunner.macros.http.login import Login, Send
from batchrunner.macros.http.messages import Request, Response, split_url
from batchrunner.macros.http.settings import ConnectionSettings
from batchrunner.macros.http.statuses import failure_for
from batchrunner.macros.http.tokens import life_of
from batchrunner.macros.signs.errors import reported_error
from batchrunner.macros.templates import Scope
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.outcomes import Failure
from batchrunner.model.secrets import Secrets
from batchrunner.model.settings import as_typed
from batchrunner.tables.replies import lookup

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class OAuth(Login):
    usual_life = 3600.0

    def __init__(
        self, url: str, client_id: str, secret: str, secrets: Secrets, fields: Mapping[str, str] = {}
    ) -> None:
        super().__init__(secrets)
        try:
            split_url(url)
        except Failure as failure:
            raise InputError(f"The token URL is not valid. {failure.message}") from None
        self._url, self._fields = url, {"grant_type": "client_credentials", **fields}
        # Servers take the client's credentials in the form, or in a header, as they are or encoded as the
        # RFC says. The way that works is kept.
        self._ways: list[tuple[dict[str, str], dict[str, str]]] = [({}, {"client_id": client_id})]
        if secret:
            secrets.add(secret)
            self._ways[0][1]["client_secret"] = secret
            for pair in dict.fromkeys([(client_id, secret), (quote_plus(client_id), quote_plus(secret))]):
                self._ways.append(({"Authorization": secrets.basic(*pair)}, {}))

    async def _ask(self, send: Send) -> tuple[str, float | None]:
        return self._read(*await self._exchange(send, self._fields))

    async def _exchange(self, send: Send, fields: dict[str, str]) -> tuple[Response, Any]:
        for way in self._ways:
            headers, client = way
            response = await send(
                Request.of("POST", self._url, _FORM | headers, urlencode(fields | client).encode())
            )
            grant = error_document(response.body)
            if response.status < 300:
                self._ways = [way]
                return response, grant
            # With invalid_grant the client was accepted, and a user's password must not be tried again.
            if response.status not in (400, 401) or lookup(grant, "error") == "invalid_grant":
                break
        raise failure_for(response, self._secrets)

    def _read(self, response: Response, grant: Any) -> tuple[str, float | None]:
        token = lookup(grant, "access_token")
        if isinstance(token, str) and token and token.isprintable():
            return token, life_of(lookup(grant, "expires_in"), response)
        if reported_error(grant, has_records=False):
            raise failure_for(response, self._secrets)
        raise Stopped("The token URL's reply holds no access_token. Check that URL, then run again.")

    def _refusal(self, failure: Failure) -> str:
        return (
            f"The token URL refuses the client: {failure.sentence} "
            "Check the client's id, secret, scope and oauth_fields, then run again."
        )


class OAuthRefresh(OAuth):
    """The grant for a refresh token, which the server may replace at each use."""

    def __init__(
        self, url: str, client_id: str, secret: str, secrets: Secrets, fields: Mapping[str, str]
    ) -> None:
        from batchrunner.macros.http.token_store import TokenStore

        super().__init__(url, client_id, secret, secrets, {"grant_type": "refresh_token", **fields})
        secrets.add(fields["refresh_token"])
        self._store = TokenStore(fields["refresh_token"])
        self._rotation: asyncio.Task[tuple[Response, Any]] | None = None

    async def _ask(self, send: Send) -> tuple[str, float | None]:
        await self._store.lock()
        self._rotation = asyncio.create_task(self._rotate(send))
        return self._read(*await asyncio.shield(self._rotation))

    async def _rotate(self, send: Send) -> tuple[Response, Any]:
        try:
            self._secrets.add(old := await asyncio.to_thread(self._store.read))
            response, grant = await self._exchange(send, self._fields | {"refresh_token": old})
            if isinstance(new := lookup(grant, "refresh_token"), str) and new not in ("", old):
                self._secrets.add(new)
                await asyncio.to_thread(self._store.write, new)
            return response, grant
        finally:
            self._store.unlock()

    async def close(self) -> None:
        await super().close()
        if self._rotation:  # the old token may be spent already, so even Ctrl-C waits for the new one
            await asyncio.gather(self._rotation, return_exceptions=True)

    def _refusal(self, failure: Failure) -> str:
        return (
            f"The token URL refuses the refresh token or the client: {failure.sentence} "
            "Check the client's id and secret, or give a new oauth_refresh_token, then run again."
        )


def oauth_for(settings: ConnectionSettings, scope: Scope) -> OAuth:
    def filled(name: str) -> str:
        return scope.setting(getattr(settings, name) or "", settings.about()[name].flag)

    fields = {name: filled(f"oauth_{name}").strip() for name in ("scope", "refresh_token")}
    fields = {name: value for name, value in fields.items() if value}
    for name, value in settings.oauth_fields.items():
        fields[name] = scope.setting(as_typed(value), "--oauth-fields")
        scope.secrets.note(name, fields[name], is_header=False)
    kind = OAuthRefresh if "refresh_token" in fields else OAuth
    if kind is OAuth and not (settings.oauth_client_secret or settings.oauth_fields):
        raise InputError("--oauth-url needs --oauth-client-secret or --oauth-refresh-token.")
    return kind(
        filled("oauth_url"), filled("oauth_client_id"), filled("oauth_client_secret"), scope.secrets, fields
    )
