"""The setting `sign`: the user's function gets each request just before each try."""

import html
import inspect
import json
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

from yarl import URL

from batchrunner.macros.function.credentials import Credentials
from batchrunner.macros.function.loading import load_function
from batchrunner.macros.http.messages import Request, Response, header_lines, same_origin, split_url
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.outcomes import Denied, Failure
from batchrunner.model.outgoing import OutgoingRequest
from batchrunner.model.secrets import Secrets, fields_in, looks_secret, without_suspects

_SCHEME = re.compile(r"^[A-Za-z]+ ")
_RUN = re.compile(r"[A-Za-z0-9]*")
_PART = re.compile(r'; name="([^"\r\n]+)"\r\n(?:[^\r\n]+\r\n)*+\r\n([^\r\n]+)')
_ATTRIBUTE = re.compile(r"""\s(?:[\w-]+:)?([\w-]+)=["']([^"'<]+)""")


class Signer:
    def __init__(self, named: Any, secrets: Secrets) -> None:
        if not (callable(named) or isinstance(named, str | os.PathLike)):
            raise InputError("sign must be a function, or name one as file.py:function.")
        self._function = named if callable(named) else load_function(os.fspath(named), secrets.named, "sign")
        self._secrets = secrets

    @property
    def source(self) -> str:
        """What identifies it. The values that it reads are taken for credentials, which may change."""
        try:
            return inspect.getsource(self._function)
        except (OSError, TypeError):
            return getattr(self._function, "__qualname__", type(self._function).__qualname__)

    async def send(self, send: Callable[[Request], Awaitable[Response]], request: Request) -> Response:
        headers = dict(line.split(": ", 1) for line in request.headers.split("\r\n")[:-1])
        try:
            headers.setdefault("Host", URL(request.origin).host_port_subcomponent or "")
        except ValueError:
            return await send(request)  # which says what is wrong with the host
        outgoing = OutgoingRequest(
            request.method, request.origin + request.target, {**headers}, request.body or b""
        )
        signed = await self._signed(outgoing, request)
        response = await send(signed)
        added = outgoing.headers.items() - headers.items()
        if signed.target != request.target:
            added |= _query(signed) - _query(request)
        if signed.body != request.body:
            before = _fields(request)
            added |= {(name, each) for name, value in _fields(signed) - before for each in _readings(value)}
        self._note_echoes(added, response)
        return response._replace(request=request)

    async def _signed(self, outgoing: OutgoingRequest, request: Request) -> Request:
        try:
            result = self._function(outgoing)
            result = await result if inspect.isawaitable(result) else result
        except (Stopped, Failure):
            raise
        except Exception as error:  # like a refused credential, it may be about one key or about all
            raise Denied(f"The sign function raised {type(error).__name__}: {self._hidden(error)}") from None
        try:
            if result not in (None, outgoing):
                raise Failure("It must change the request that it is given, and return nothing.")
            texts = outgoing.method, outgoing.url, *outgoing.headers, *outgoing.headers.values()
            if not (all(isinstance(each, str) for each in texts) and isinstance(outgoing.body, bytes)):
                raise Failure("The body must be bytes, and the method, the URL and each header text.")
            origin, target = split_url(outgoing.url)
            if not same_origin(origin, request.origin):
                raise Failure("It cannot send a request to another site.")
            lines, body = header_lines(outgoing.headers), outgoing.body or (request.body and b"")
        except Failure as failure:
            raise Stopped(f"The sign function fails for every key. {failure.message}") from None
        return request._replace(method=outgoing.method, target=target, headers=lines, body=body)

    def _hidden(self, error: Exception) -> str:
        found = Credentials(self._secrets.named)
        if code := getattr(self._function, "__code__", None):
            found.note_file(code.co_filename, self._function.__globals__)
        return without_suspects(found.hide(self._secrets.hide(str(error))))

    def _note_echoes(self, added: set[tuple[str, str]], response: Response) -> None:
        """In a good reply, an echo of a date or a request's id is data."""
        head = " ".join(response.headers.values())
        echoed: list[str] = []
        for name, value in added:
            if response.status >= 300 or looks_secret(name) or self._secrets.is_known(name):
                run = max(_RUN.findall(value), key=len)  # which survives any encoding
                if run in head or run.encode() in response.body:
                    echoed += value, _SCHEME.sub("", value)
        if echoed:
            self._secrets.set_signatures(echoed)


def _query(request: Request) -> set[tuple[str, str]]:
    return set(parse_qsl(request.target.partition("?")[2]))


def _fields(request: Request) -> set[tuple[str, str]]:
    """Of a form, JSON, XML or a multipart body, as they are written there."""
    text = (request.body or b"").decode(errors="replace")
    return {*fields_in(text), *_PART.findall(text), *_ATTRIBUTE.findall(text)}


def _readings(value: str) -> set[str]:
    """A server may echo what it has decoded."""
    readings = {value, unquote_plus(value), html.unescape(value)}
    with suppress(ValueError):
        readings.add(json.loads(f'"{value}"'))
    return readings
