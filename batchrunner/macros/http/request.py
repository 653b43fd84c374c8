"""The request that a job's settings describe, filled in for each key."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchrunner.macros.http.bodies import JsonTemplate
from batchrunner.macros.http.messages import NEGOTIATING, Request, header_lines
from batchrunner.macros.http.urls import UrlTemplate, form_template, without_credentials
from batchrunner.macros.templates import Position, Scope, absence
from batchrunner.model.contract import Safety
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, Key
from batchrunner.model.secrets import HIDDEN, Secrets, looks_secret
from batchrunner.model.settings import as_typed

REPEATABLE = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE", "QUERY", "PROPFIND")
"""HTTP says that sending these twice does no more than sending them once."""


def safety_of(method: str, idempotent: bool | None) -> Safety:
    """What the setting says, or else what the method does."""
    if not (method in REPEATABLE if idempotent is None else idempotent):
        return Safety.UNSAFE
    return Safety.READ_ONLY if method in ("GET", "HEAD") else Safety.IDEMPOTENT


class RequestTemplate:
    def __init__(
        self,
        scope: Scope,
        url: str,
        *,
        method: str | None = None,
        headers: Mapping[str, str] = {},
        json: Any = None,
        form: Mapping[str, str] = {},
        basic_auth: str | None = None,
        batched: bool = False,
        paged: bool = False,
    ) -> None:
        self.method = (method or ("POST" if json is not None or form else "GET")).upper()
        if not re.fullmatch(r"[A-Z-]+", self.method):
            raise InputError(f"--method must be a name such as GET or POST, not {method!r}.")
        before, pages_before = scope.credentials, scope.pages
        self.url = UrlTemplate(url, scope)
        self.shown = {"method": self.method, "url": self.url.shown}
        """The request as it identifies the job."""

        self._fixed_headers: dict[str, str] = {}
        self._body: Callable[[Sequence[Key]], bytes] | None = None
        if json is not None:
            body = JsonTemplate(json, scope, batched=batched)
            self._body, self.shown["json"] = body.render, body.shown
            self._fixed_headers["Content-Type"] = "application/json"
        elif form:
            render, self.shown["form"] = form_template({n: as_typed(v) for n, v in form.items()}, scope)
            self._body = lambda keys: render(keys).encode()
            self._fixed_headers["Content-Type"] = "application/x-www-form-urlencoded"
        if (account := basic_auth or self.url.user) is not None:
            user, _, password = scope.setting(account, "--basic-auth").partition(":")
            self._fixed_headers["Authorization"] = scope.secrets.basic(user, password)

        self.has_credentials = scope.credentials > before or account is not None
        """Known or suspected ones."""

        self._headers = {}
        for name, value in headers.items():
            self._fixed_headers.pop(name.title(), None)
            before = scope.credentials
            header = scope.compile(as_typed(value), f"The header {name}", name=name, forms=["optional"])
            self._headers[name] = header, absence(header.parts)
            self.shown[f"header {name.lower()}"] = header.shown
            self.has_credentials |= scope.credentials > before and name.lower() not in NEGOTIATING
        self.has_page = scope.pages > pages_before
        if self.has_page and not paged:
            raise InputError("{@page} is only for the request of a job with --url and --paginate.")
        blank = ("",) * (len(scope.columns) + 1)
        try:
            header_lines(self._fixed_headers | {n: h.fill(blank) for n, (h, _) in self._headers.items()})
        except Failure as failure:
            raise InputError(failure.message) from None
        varies = any(header.varies for header, _ in self._headers.values())
        self._lines = None if varies else header_lines(self.headers([blank]))

    def render(self, keys: Sequence[Key], page: Any = None) -> Request:
        if self.has_page:
            keys = _on_page(keys, page)
        origin, target = self.url.render(keys)
        lines = self._lines or header_lines(self.headers(keys))
        return Request(self.method, origin, target, lines, self._body(keys) if self._body else None)

    def origin(self, key: Key) -> str:
        return self.url.render(_on_page([key], None) if self.has_page else [key])[0]

    def headers(self, keys: Sequence[Key]) -> dict[str, str]:
        own = {
            name: header.joined(keys)
            for name, (header, is_absent) in self._headers.items()
            if not (is_absent and is_absent(keys))
        }
        return self._fixed_headers | own


def _on_page(keys: Sequence[Key], page: Any) -> list[Key]:
    position = Position.of(page)
    return [(*key, position) for key in keys]


def describe(request: Request, secrets: Secrets) -> str:
    """A request as a person reads it, with its credentials hidden."""
    lines = [f"{request.method} {without_credentials(request.origin + request.target)}"]
    for line in request.headers.splitlines():
        name = line.partition(":")[0]
        lines.append(f"{name}: {HIDDEN}" if looks_secret(name) or secrets.is_known(name) else line)
    if request.body is not None:
        lines += "", request.body.decode()
    return secrets.hide("\n".join(lines))
