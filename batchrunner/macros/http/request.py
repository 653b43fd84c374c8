"""The request that a job's settings describe, filled in for each key."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchrunner.macros.http.bodies import JsonTemplate
from batchrunner.macros.http.messages import NEGOTIATING, Request, header_lines
from batchrunner.macros.http.urls import UrlTemplate, form_template, without_credentials
from batchrunner.macros.templates import Position, Scope, absence
from batchrunner.model.contract import Safety
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, Key
from batchrunner.model.secrets import HIDDEN, Secrets, looks_secret
from batchrunner.model.settings import as_typed

if TYPE_CHECKING:
    from batchrunner.macros.http.raw_bodies import BodyType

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
        body: str | None = None,
        files: Mapping[str, str] = {},
        basic_auth: str | None = None,
        batched: bool = False,
        of_job: bool = False,
    ) -> None:
        """`of_job`: it is the job's own request, which alone may hold pages and files."""
        has_body = json is not None or body is not None or form or files
        self.method = (method or ("POST" if has_body else "GET")).upper()
        if not re.fullmatch(r"[A-Z-]+", self.method):
            raise InputError(f"--method must be a name such as GET or POST, not {method!r}.")
        before, pages_before, files_before = scope.credentials, scope.pages, scope.files
        if re.match(r"([^/?#]*//)?[^/?#]*\{@token\}", url):
            raise InputError("{@token} cannot be used before a URL's path. For a password, use --basic-auth.")
        self.url = UrlTemplate(url, scope)
        self.shown = {"method": self.method, "url": self.url.shown}
        """The request as it identifies the job."""

        self._body: Callable[[Sequence[Key]], bytes] | None = None
        self.body_type: BodyType | None = None
        """Of a raw body."""
        self.content_type = ""
        """Of any other."""
        given = next((as_typed(v) for n, v in headers.items() if n.lower() == "content-type"), "")
        fields = {name: as_typed(value) for name, value in form.items()}
        if json is not None:
            document = JsonTemplate(json, scope, batched=batched)
            self._body, self.shown["json"] = document.render, document.shown
            self.content_type = "application/json"
        elif body is not None:
            from batchrunner.macros.http.raw_bodies import RawBody

            raw = RawBody(body, given, scope, batched=batched)
            self._body, self.shown["body"], self.body_type = raw.render, raw.shown, raw.type
        elif files or (form and given.strip().lower() == "multipart/form-data"):
            from batchrunner.macros.http.multipart import Multipart

            parts = Multipart(fields, {name: as_typed(path) for name, path in files.items()}, given, scope)
            self._body, self.content_type = parts.render, parts.content_type
            self.shown |= parts.shown
            headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
        elif form:
            render, self.shown["form"] = form_template(fields, scope)
            self._body = lambda keys: render(keys).encode()
            self.content_type = "application/x-www-form-urlencoded"
        self._fixed_headers = {"Content-Type": self.content_type} if self.content_type else {}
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
        self.first_page, self.lost_with_the_page = scope.first_page, scope.lost_with_the_page
        self.has_files = bool(files) or scope.files > files_before
        if (self.has_page or self.has_files) and not of_job:
            raise InputError("{@page}, :file and :base64 are only for the request that --url names.")
        blank = ("",) * (len(scope.columns) + 1)
        try:
            header_lines(self._fixed_headers | {n: h.fill(blank) for n, (h, _) in self._headers.items()})
        except Failure as failure:
            raise InputError(failure.message) from None
        varies = any(header.varies for header, _ in self._headers.values())
        self._lines = None if varies else header_lines(self.headers([blank]))

    def render(self, keys: Sequence[Key], page: Any = None) -> Request:
        if self.has_page:
            keys = _on_page(keys, self.first_page if page is None else page)
        origin, target = self.url.render(keys)
        lines = self._lines or header_lines(self.headers(keys))
        return Request(self.method, origin, target, lines, self._body(keys) if self._body else None)

    def body(self, keys: Sequence[Key]) -> bytes | None:
        return self._body(_on_page(keys, None) if self.has_page else keys) if self._body else None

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
        lines += "", request.body.decode(errors="replace")
    return secrets.hide("\n".join(lines))
