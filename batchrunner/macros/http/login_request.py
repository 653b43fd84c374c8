"""The table `[login]`: any one request whose reply holds a token."""

import re
from copy import copy
from typing import Any

from batchrunner.macros.conditions import Condition, Expression
from batchrunner.macros.documents import error_document, paths
from batchrunner.macros.http.login import Login, Send
from batchrunner.macros.http.messages import Response
from batchrunner.macros.http.request import RequestTemplate
from batchrunner.macros.http.settings import ConnectionSettings
from batchrunner.macros.http.statuses import failure_for
from batchrunner.macros.http.tokens import life_of
from batchrunner.macros.signs.errors import reported_error
from batchrunner.macros.subtable import Subtable, Text
from batchrunner.macros.templates import LOGIN_TOKEN, Scope
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.outcomes import Failure
from batchrunner.model.secrets import Secrets, fields_in, without_suspects
from batchrunner.model.settings import Pairs

_COOKIE = re.compile(r"cookie\(\s*'([^']+)'\s*\)")
_BARE_TOKEN = re.compile(r"[^\s<{\[]\S*")


class LoginTable(Subtable):
    title = "[login]"
    url: Text = ""
    method: Text = "POST"
    headers: Pairs | None = None
    json: Any = None
    form: Pairs | None = None
    basic_auth: Text = ""
    sign: Any = None
    token: Text = ""
    expires: Text = ""
    refused_if: Any = None


class LoginRequest(Login):
    def __init__(self, settings: ConnectionSettings, scope: Scope) -> None:
        super().__init__(scope.secrets)
        self._table = table = LoginTable.read(settings)
        table.require("url")
        if table.json is not None and table.form:
            raise InputError("In [login], json and form cannot be used together. Choose one.")
        own = copy(scope)
        own.columns, own.variables = [], {}  # like any credential, it is no part of the job's identity
        try:
            template = RequestTemplate(
                own,
                table.url,
                method=table.method,
                headers=table.headers or {},
                json=table.json,
                form=table.form or {},
                basic_auth=table.basic_auth or None,
            )
            if own.columns or LOGIN_TOKEN in own.variables:
                raise InputError(
                    f"One login serves all keys, so {{{[*own.columns, '@token'][0]}}} cannot be used in it. "
                    "Use a param or ${NAME}, and {{ and }} for literal braces."
                )
            self._request = template.render([()])
        except (InputError, Failure) as error:
            raise InputError(f"In [login]: {error}") from None
        self._cookie = _COOKIE.fullmatch(table.token.strip())
        self._token_at = _expression(table.token, "token") if table.token and not self._cookie else None
        self._expires_at = _expression(table.expires, "expires") if table.expires else None
        self._refused_if = (
            None if table.refused_if is None else Condition(table.refused_if, "In [login], refused_if")
        )
        self._signer = None
        if table.sign is not None:
            from batchrunner.macros.http.signing import Signer

            self._signer = Signer(table.sign, scope.secrets)

    def is_declared_refusal(self, response: Response) -> bool:
        return bool(self._refused_if and self._refused_if(error_document(response.body), response.as_reply()))

    async def _ask(self, send: Send) -> tuple[str, float | None]:
        response = await (self._signer.send(send, self._request) if self._signer else send(self._request))
        document = error_document(response.body)
        token = self._token_in(response, document) if response.status < 400 else None
        if not token:
            raise self._no_token(response, document)
        if not self._expires_at:
            return token, None
        expires = self._expires_at(document, response.as_reply())
        life = life_of(expires, response)
        if life is None and (expires is not None or not self._expires_at_null(document)):
            raise Stopped(
                f"The login's reply has no seconds, Unix time or date at {self._table.expires}. It has: "
                f"{paths(document)}. Correct expires in [login], or leave it out."
            )
        return token, life

    def _expires_at_null(self, document: Any) -> bool:
        """A token that never expires, unlike a misspelt path."""
        return self._table.expires in paths(document, 1000).split(", ")

    def _token_in(self, response: Response, document: Any) -> str | None:
        found: Any = None
        if self._cookie:
            cookies = (
                each.partition(";")[0].partition("=") for each in response.headers.getall("Set-Cookie", ())
            )
            found = {name.strip(): value for name, _, value in cookies}.get(self._cookie[1])
        elif self._token_at:
            found = self._token_at(document, response.as_reply())
        elif response.status < 300:
            text = document if type(document) is str else response.text().strip()
            found = text if _BARE_TOKEN.fullmatch(text) else None
        token = str(found).strip().removeprefix("Bearer ") if type(found) in (str, int) else ""
        return token if token.isprintable() else None

    def _no_token(self, response: Response, document: Any) -> Exception:
        if response.status >= 400 or reported_error(document, has_records=False):
            sent = Secrets()  # a password may go by any name, and an error may quote it
            for name, value in fields_in((self._request.body or b"").decode(errors="replace")):
                sent.suspect("" if name == "grant_type" else value)
            text = without_suspects(sent.hide(self._secrets.hide(response.body.decode(errors="replace"))))
            return failure_for(response._replace(body=text.encode()), self._secrets)
        where = f"at {self._table.token}" if self._table.token else "as its whole text"
        has = f"It has: {paths(document) or 'no fields'}."
        if response.status >= 300:
            has = "It is a redirect, which a login does not follow."
        return Stopped(
            f"The login's reply holds no token {where}. {has} Check the credentials, and url and token in "
            "[login]. token is a path, header('Name') or cookie('name')."
        )

    def _refusal(self, failure: Failure) -> str:
        return f"The login is refused: {failure.sentence} Check [login] and its credentials, then run again."


def _expression(path: str, name: str) -> Expression:
    """A plain path may have names that JMESPath wants in quotes, such as `access-token`."""
    if re.fullmatch(r"[\w.-]+", path):
        path = ".".join(f'"{each}"' for each in path.split("."))
    return Expression(path, f"In [login], {name}")
