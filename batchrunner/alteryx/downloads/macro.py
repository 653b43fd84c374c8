"""A Download tool as the engine's macro: a key is a request's name, and the request itself stays here."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from http.client import responses
from typing import Any
from urllib.parse import unquote

import msgspec

from batchrunner.alteryx.downloads.identity import USER, gives_password, named_like_credential, signs_in
from batchrunner.alteryx.downloads.messages import Answer, Ask, Source
from batchrunner.macros.http.client import Client, oauth_for
from batchrunner.macros.http.messages import Request, Response, header_lines, split_url
from batchrunner.macros.http.request import REPEATABLE, describe
from batchrunner.macros.protocol import Call, Identity, Macro, Memory
from batchrunner.macros.replies import ReplyRules
from batchrunner.macros.templates import Scope
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Denied, Failure, Key, Outcome, Reply, Transient
from batchrunner.model.secrets import HIDDEN, SHORTEST, Secrets
from batchrunner.model.settings import Settings, as_typed

KEY = "request"
# What the checkpoint holds in place of a reply that it must not keep.
REPEATABLE_MARK, SPENT_MARK = b"null", b"false"

_TOKEN = re.compile(
    r'"(?:(?:access|refresh|id|auth|session|bearer|api)[_-]?token|jwt)"\s*:\s*"([^"]+)"'
    r'|"token"\s*:\s*"([^"\s]{16,})"|\baccess_token=([^&\s"]+)',
    re.IGNORECASE,
)
_ACCESS = re.compile(r'(?:access|auth|session|bearer|\bid)[_-]?token["=]|"jwt"', re.IGNORECASE)
_LONGEST_TOKEN_REPLY = 16_000
_skim = msgspec.json.Decoder(msgspec.Raw).decode


@dataclass
class Access:
    """The run's credentials. Those in its settings go only to the first origin that it calls."""

    settings: Settings
    secrets: Secrets = field(default_factory=Secrets)
    home: str | None = None

    def __post_init__(self) -> None:
        self.scope = scope = Scope(self.settings.param_texts, self.secrets)
        self.headers = {}
        if self.settings.basic_auth:
            user, _, password = scope.setting(self.settings.basic_auth, "--basic-auth").partition(":")
            self.headers["Authorization"] = self.secrets.basic(user, password)
        for name, value in self.settings.headers.items():
            self.headers[name] = scope.compile(as_typed(value), f"The header {name}", name=name).fill()
        if scope.columns:
            raise InputError(f"A workflow's --header cannot read a field. Give --param {scope.columns[0]}=.")


class AnswerRules(ReplyRules):
    """The job's checks, put to the data inside an answer."""

    def __init__(self, settings: Settings, secrets: Secrets, expects_json: bool) -> None:
        super().__init__(settings, secrets, reads_signs=False)
        self.fingerprint = [*self.fingerprint, expects_json]
        self._has_tests, self._expects_json = bool(settings.fail_if or settings.retry_if), expects_json

    def accept(self, body: bytes, status: int | None = None, headers: Mapping[str, str] = {}) -> Reply:
        if body not in (REPEATABLE_MARK, SPENT_MARK):
            self.check(msgspec.json.decode(body, type=Answer).data, status)
        return Reply(body, status)

    def review(self, stored: Reply) -> Reply:
        return self.accept(stored.body, stored.status)

    def check(self, data: str, status: int | None) -> None:
        if self._has_tests:
            super().accept(data.encode(), status)
        elif self._expects_json and not _is_json(data):
            raise self.failure(Failure, "The reply is not JSON", data.encode(), status)


def _is_json(data: str) -> bool:
    try:
        try:
            _skim(data)
        except msgspec.DecodeError:
            json.loads(data.strip() or "null", strict=False)  # as lenient as JSON Parse
    except (ValueError, RecursionError):
        return False
    return True


class DownloadMacro(Macro):
    columns = (KEY,)

    def __init__(
        self,
        source: Source,
        asks: Mapping[str, Ask],
        credentials: Mapping[str, set[str]],
        settings: Settings,
        access: Access,
        facts: Mapping[str, Any],
    ) -> None:
        shown = {"tool": source.name, "method": source.method, "reply": source.encoding or "Blob"}
        shown |= {f"header {n.lower()}": v for n, v in access.headers.items() if not named_like_credential(n)}
        self._rules = AnswerRules(settings, access.secrets, source.expects_json)
        super().__init__(Identity(shown), access.secrets, self._rules)
        self._signs_in = signs_in(asks.values())
        self._is_lone = len(asks) == 1 and not (source.in_batch_macro or source.in_loop)
        self.unsafe = not (source.method in REPEATABLE or settings.idempotent or self._signs_in)
        self.unkept: dict[str, Answer] = {}
        """The answers that reach the workflow without passing through the checkpoint."""
        self.refusals: dict[str, Answer] = {}
        """The last error reply to each request, if the workflow wants those."""
        self._source, self._asks, self._credentials = source, asks, credentials
        self._settings, self._access, self._facts = settings, access, facts
        self._header_lines = lru_cache(64)(self._lines)

    async def open(self) -> None:
        origins, access = dict[str, None](), self._access
        for start in dict.fromkeys("/".join(ask.url.split("/", 3)[:3]) for ask in self._asks.values()):
            with suppress(Failure):
                origins[split_url(USER.sub(r"\1", start))[0]] = None
        first = next(iter(origins), None)
        access.home = access.home or first
        oauth = oauth_for(self._settings, access.scope) if access.home in origins else None
        home = access.home if oauth else first if len(origins) == 1 else None
        self._client = Client(self._settings, self.secrets, home=home, oauth=oauth)
        self._client.overhear = self._keep_refusal if self._source.handles_errors else None

    async def prepare(self, call: Call, memory: Memory) -> None:
        memory.remember(**self._facts)

    async def close(self) -> None:
        await self._client.close()

    def preview(self, keys: Sequence[Key]) -> str:
        (key,) = keys[0]
        request = self._request(self._asks[key])
        body = request.body and request.body[:2000].decode(errors="replace").encode()
        return self._hidden(key, describe(request._replace(body=body), self.secrets))

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        (key,) = call.keys[0]
        try:
            status, answer = await call.send(self._fetch, call, key, self._request(self._asks[key]))
        except Failure as failure:
            failure.message = self._hidden(key, failure.message)
            failure.detail = failure.detail and self._hidden(key, failure.detail)
            raise
        self.refusals.pop(key, None)
        tokens = self._tokens_in(answer.data)
        if self._is_lone or self._signs_in or (tokens and not self.unsafe):
            self.unkept[key] = answer
            for token in tokens if self._is_lone or self._signs_in else ():
                self.secrets.add(token, passing=True)
            # An order's receipt may have a plain "token" too.
            is_sign_in = tokens and (_ACCESS.search(answer.data) or gives_password(self._asks[key]))
            return [Reply(SPENT_MARK if self.unsafe and not is_sign_in else REPEATABLE_MARK, status)]
        if tokens:  # it cannot be had again, so the rest of it is kept
            self.unkept[key] = answer
        return [Reply(msgspec.json.encode(self._storable(key, answer, tokens)), status)]

    async def _fetch(self, call: Call, key: str, request: Request) -> tuple[int, Answer]:
        self.refusals.pop(key, None)
        try:
            response = await (self._client.fetch_once if self.unsafe else self._client.fetch)(call, request)
        except Denied as denial:
            if key in self.refusals:  # the workflow will see to it, so it is no reason to stop
                raise Failure(denial.message, status=denial.status, detail=denial.detail) from None
            raise
        answer = self._answer(response)
        try:
            self._rules.check(answer.data, response.status)
        except Transient as failure:
            if self.unsafe:  # answered, so it may have taken effect
                raise Failure(failure.message, status=failure.status, detail=failure.detail) from None
            raise
        return response.status, answer

    def _request(self, ask: Ask) -> Request:
        url, headers = ask.url, ask.headers
        if "@" in url and (account := USER.search(url)):
            user, _, password = unquote(account[2]).partition(":")
            url = USER.sub(r"\1", url)
            headers = (("Authorization", self.secrets.basic(user, password)), *headers)
        origin, target = split_url(url)
        lines = self._header_lines(headers, self._access.home in (None, origin))
        return Request(self._source.method, origin, target, lines, ask.body)

    def _lines(self, headers: tuple[tuple[str, str], ...], at_home: bool) -> str:
        given = [*headers, *(self._access.headers.items() if at_home else ())]
        return header_lines(dict({name.lower(): (name, value) for name, value in given}.values()))

    def _answer(self, response: Response) -> Answer:
        status, headers, body, _ = response
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        if not lines.isascii():
            lines = lines.encode(errors="replace").decode()
        encoding = self._source.encoding
        data = body.decode(encoding, "replace") if encoding else base64.b64encode(body).decode()
        status_line = f"HTTP/1.1 {status} {responses.get(status, '')}"
        return Answer(data.removeprefix("\ufeff"), f"{status_line}\r\n{lines}\r\n")

    def _keep_refusal(self, call: Call, response: Response) -> None:
        (key,) = call.keys[0]
        self.refusals[key] = self._storable(key, self._answer(response), ())

    def _tokens_in(self, data: str) -> list[str]:
        if len(data) > _LONGEST_TOKEN_REPLY:
            return []
        if self._signs_in:  # by whatever name
            fields = re.findall(r'"([\w -]+)"\s*:\s*"([^"]+)"', data)
            named = [v for name, v in fields if named_like_credential(name) or "session" in name.lower()]
            return named or re.findall(r'^\s*"?([^\s"{}]{8,})"?\s*$', data)
        if "oken" in data or "jwt" in data:
            return ["".join(groups) for groups in _TOKEN.findall(data)]
        return []

    def _storable(self, key: str, answer: Answer, tokens: Sequence[str]) -> Answer:
        data, headers = answer.data, self._hidden(key, answer.headers)
        if "cookie" in (lowered := headers.lower()) or "token" in lowered or "auth" in lowered:
            lines = (line.partition(": ") for line in headers.split("\r\n"))
            headers = "\r\n".join(
                n + c + (HIDDEN if c and named_like_credential(n) else v) for n, c, v in lines
            )
        if self._source.encoding is None:
            return Answer(data, headers)
        if self._source.expects_json:  # where a bare number must stay valid
            data = self.secrets.redact(data.encode()).decode()
        for token in tokens:
            data = data.replace(token, HIDDEN)
        return Answer(self._hidden(key, data, everywhere=not self._source.expects_json), headers)

    def _hidden(self, key: str, text: str, everywhere: bool = True) -> str:
        for value in self._credentials.get(key, ()):
            text = text.replace(value, HIDDEN) if len(value) >= SHORTEST else text
        return self.secrets.hide(text) if everywhere else text
