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
from urllib.parse import unquote, unquote_plus

import msgspec
import polars as pl

from batchrunner.alteryx.downloads.identity import KEY, USER, Private, Vault
from batchrunner.alteryx.downloads.messages import Answer, Ask, Source
from batchrunner.alteryx.downloads.sign_ins import (
    gives_a_token,
    has_grant_type,
    look_like_sign_ins,
    may_be_token,
    named_values,
    tokens_among,
)
from batchrunner.alteryx.settings import WorkflowSettings
from batchrunner.macros.base import Identity, JobMacro, Memory
from batchrunner.macros.documents import outline, squashed
from batchrunner.macros.http import web_pages
from batchrunner.macros.http.client import Client, oauth_for
from batchrunner.macros.http.hosts import is_trusted
from batchrunner.macros.http.messages import Request, Response, header_lines, split_url
from batchrunner.macros.http.request import describe, safety_of
from batchrunner.macros.replies import IF_IT_IS_DATA, ReplyRules
from batchrunner.macros.signs.errors import reported_error
from batchrunner.macros.templates import Scope
from batchrunner.model.contract import Call, Safety
from batchrunner.model.errors import InputError
from batchrunner.model.job import JobOf
from batchrunner.model.outcomes import Denied, ErrorReply, Failure, Key, Outcome, Reply, Retry, Transient
from batchrunner.model.secrets import HIDDEN, SHORTEST, Secrets
from batchrunner.model.settings import as_typed

# What the checkpoint holds in place of a reply that it must not keep. Only format 1 wrote the second.
REPEATABLE_MARK, SPENT_MARK = b"null", b"false"

_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}
_CREDENTIAL_HEADER = re.compile(r"(?im)^([\w-]*(?:cookie|auth|token|key)[\w-]*): [^\r]*")
_skim = msgspec.json.Decoder(msgspec.Raw).decode


@dataclass
class Access:
    """The run's credentials. Those in its settings go only to `trust_hosts`, or else to its first origin."""

    job: JobOf[WorkflowSettings]
    home: str | None = None
    vault: Vault = field(default_factory=Vault)
    signed_in: set[str] = field(default_factory=set)
    """The tools that have fetched a token."""
    row_details: pl.DataFrame | None = None
    doubts: Sequence[str] = ()
    """What had to be guessed in reading the key file."""

    def __post_init__(self) -> None:
        self.settings = self.job.macro
        self.secrets = Secrets(self.settings.secrets)
        self.scope = scope = Scope(self.settings.param_texts, self.secrets)
        self.headers, self.shown = {}, {}
        if self.settings.basic_auth:
            user, _, password = scope.setting(self.settings.basic_auth, "--basic-auth").partition(":")
            self.headers["Authorization"] = self.secrets.basic(user, password)
        for name, value in self.settings.headers.items():
            header = scope.compile(as_typed(value), f"The header {name}", name=name)
            if scope.columns:
                raise InputError(
                    f"A workflow's --header cannot read a field. Give --param {scope.columns[0]}=."
                )
            self.headers[name] = text = header.fill()
            is_private = header.shown == HIDDEN or self.secrets.holds_known(text)
            self.shown[f"header {name.lower()}"] = header.shown if is_private else text
        self.variables = dict(scope.variables)
        self.sign_in: dict[str, bool] = {}
        for tool, answer in self.settings.sign_in.items():
            if as_typed(answer).lower() not in _ANSWERS:
                raise InputError(f"--sign-in {tool}= should be yes or no, not {answer!r}.")
            self.sign_in[tool] = _ANSWERS[as_typed(answer).lower()]

    def trusts(self, origin: str) -> bool:
        if not self.settings.trust_hosts:
            return self.home in (None, origin)
        return is_trusted(origin, self.settings.trust_hosts)


class AnswerRules(ReplyRules):
    """The job's checks, put to the data inside an answer. Pages are the workflow's own business."""

    def __init__(self, settings: WorkflowSettings, secrets: Secrets, source: Source) -> None:
        super().__init__(settings, secrets, reads_signs=False)
        self._has_tests, self._source = bool(settings.fail_if or settings.retry_if), source
        self._finds_errors = source.encoding is not None and not settings.errors_are_data
        # A loop does its own waiting.
        self._awaits_results = source.method == "GET" and not (source.in_loop or settings.errors_are_data)
        self.fingerprint = [*self.fingerprint, source.expects_json, self._finds_errors, self._awaits_results]

    def review(self, stored: Reply) -> Reply:
        if stored.body in (REPEATABLE_MARK, SPENT_MARK):
            return stored
        answer = msgspec.json.decode(stored.body, type=Answer)
        self.check_data(answer.data, stored.status)
        good = redacted(answer, self.secrets, self._source)
        return stored if good == answer else Reply(msgspec.json.encode(good), stored.status, redacted=True)

    def check_data(self, data: str, status: int | None) -> None:
        if status == 202 and self._awaits_results:
            raise Retry(f"HTTP 202 Accepted: the result is not ready yet ({IF_IT_IS_DATA}).", status=status)
        if self._has_tests:
            self.accept(data.encode(), status)
        if self._finds_errors and (error := error_in(data)):
            raise self._reported(*error, status)
        if self._source.expects_json and not self._has_tests and not _is_json(data):
            raise self.failure(Failure, "The reply is not JSON", data.encode(), status)


def error_in(data: str) -> tuple[Any, str] | None:
    """The outline of a reply that reports an error at its top level, and the field that does."""
    if data[:100].lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            if name := reported_error(document := outline(data.encode()), has_records=None):
                return document, name
    return None


def is_expected(answer: Answer, source: Source, settings: WorkflowSettings) -> bool:
    """Whether the workflow looks at what makes this reply an error."""
    if error := answer.headers.startswith("HTTP/1.1 2") and error_in(answer.data):
        return squashed(error[1]) in source.reads.split()
    has_bad_status = answer.headers[9] != "2" or answer.headers[9:12] == "202"
    return has_bad_status and (
        "http" in source.reads.split() or (source.handles_errors and settings.errors_are_data)
    )


def redacted(answer: Answer, secrets: Secrets, source: Source) -> Answer:
    """The answer without any long, known credential that it echoes."""

    def without(text: str, may_be_json: bool) -> str:
        whole = msgspec.json.encode(text)
        if (cleaned := secrets.redact(whole)) is whole:
            return text
        if may_be_json and _is_json(text):  # whose fields keep their names, and whose numbers need quotes
            return secrets.redact(text.encode()).decode()
        return msgspec.json.decode(cleaned, type=str)

    return Answer(
        without(answer.data, True) if source.encoding else answer.data, without(answer.headers, False)
    )


def _is_json(data: str) -> bool:
    try:
        try:
            _skim(data)
        except msgspec.DecodeError:
            json.loads(data.strip() or "null", strict=False)  # as lenient as JSON Parse
    except (ValueError, RecursionError):
        return False
    return True


class DownloadMacro(JobMacro):
    columns = (KEY,)

    def __init__(
        self,
        source: Source,
        asks: Mapping[str, Ask],
        private: Mapping[str, Private],
        settings: WorkflowSettings,
        access: Access,
    ) -> None:
        shown = {"tool": source.name, "method": source.method, "reply": source.encoding or "Blob"}
        self._rules = AnswerRules(settings, access.secrets, source)
        super().__init__(settings, Identity(shown | access.shown, access.variables), self._rules)
        said = access.sign_in.get(source.name)
        self.signs_in = bool(asks) and all(map(has_grant_type, asks.values())) if said is None else said
        self.may_sign_in = said is None and look_like_sign_ins(asks.values())
        self.safety = Safety.IDEMPOTENT if self.signs_in else safety_of(source.method, settings.idempotent)
        # To ask again for what is safe to repeat costs a call, and to keep it may keep a token.
        is_lone = len(asks) == 1 and not (source.in_batch_macro or source.in_loop)
        self._spares_tokens = said is None and not self.unsafe
        self._keeps_nothing = self.signs_in or (self._spares_tokens and (is_lone or self.may_sign_in))
        self.facts: Mapping[str, Any] = {}
        """What the checkpoint must know before the first call."""
        self.unkept: dict[str, Answer] = {}
        """The answers that reach the workflow without passing through the checkpoint."""
        self.refusals: dict[str, Answer] = {}
        """The last error reply to each request, if the workflow may want it."""
        self._source, self._asks, self._private = source, asks, private
        self._settings, self._access = settings, access
        self._header_lines = lru_cache(64)(self._lines)
        self.secrets_with = lru_cache(64)(self._own_secrets)

    async def open(self) -> None:
        origins, access = dict[str, None](), self._access
        for start in dict.fromkeys("/".join(ask.url.split("/", 3)[:3]) for ask in self._asks.values()):
            with suppress(Failure):
                origins[split_url(USER.sub(r"\1", start))[0]] = None
        first = next(iter(origins), None)
        access.home = access.home or first
        trusted = list(filter(access.trusts, origins))
        oauth = oauth_for(self._settings, access.scope) if trusted else None
        if oauth and 1 < len(trusted) < len(origins):
            stranger = next(origin for origin in origins if origin not in trusted)
            raise InputError(
                f"--trust-hosts names several of this tool's hosts, but not {stranger}. Call that one from "
                "another Download tool, which then gets no OAuth token."
            )
        served = trusted if oauth else list(origins)
        self._client = Client(
            self._settings, self.secrets, home=served[0] if len(served) == 1 else None, oauth=oauth
        )
        self._client.overhear = self._keep_refusal if self._source.handles_errors else None

    async def prepare(self, call: Call, memory: Memory) -> None:
        memory.remember(**self.facts)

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
        if self._keeps_nothing or (self._spares_tokens and gives_a_token(self._asks[key], answer)):
            self.unkept[key] = answer if self._learn_tokens(key, answer) else self._redacted(key, answer)
            return [Reply(REPEATABLE_MARK, status)]
        return [self._storable(key, answer, status)]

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
            self._refuse_a_sign_in_page(request, response)
            self._rules.check_data(answer.data, response.status)
        except Transient as failure:
            if response.status == 202 and self._source.handles_errors:
                self._keep_refusal(call, response)
            if self.unsafe:  # answered, so it may have taken effect
                raise Failure(failure.message, status=failure.status, detail=failure.detail) from None
            raise
        except ErrorReply as failure:
            if self.unsafe and error_in(answer.data) and self._hidden(key, answer.data) == answer.data:
                # It cannot be had again, and the user may call it data.
                failure.reply = self._storable(key, answer, response.status)
            self._keep_refusal(call, response)
            if is_expected(
                answer, self._source, self._settings
            ):  # many in a row are then no sign of an outage
                expected = Failure(failure.message, detail=failure.detail)
                expected.reply = failure.reply
                raise expected from None
            raise
        return response.status, answer

    def _refuse_a_sign_in_page(self, asked: Request, response: Response) -> None:
        if response.request is asked or self._settings.errors_are_data:
            return
        is_page = web_pages.is_html(
            response.body[:1000].decode("latin-1"), response.headers.get("Content-Type")
        )
        if is_page and web_pages.is_sign_in(asked, response):
            what = f"A redirect led to a sign-in page ({IF_IT_IS_DATA})"
            raise self._rules.failure(ErrorReply, what, response.body, response.status)

    def _request(self, ask: Ask) -> Request:
        url, headers = ask.url, ask.headers
        if "@" in url and (account := USER.search(url)):
            user, _, password = unquote(account[2]).partition(":")
            url = USER.sub(r"\1", url)
            headers = (("Authorization", self.secrets.basic(user, password)), *headers)
        origin, target = split_url(url)
        lines = self._header_lines(headers, self._access.trusts(origin))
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
        self.refusals[key] = self._redacted(key, self._answer(response))

    def _learn_tokens(self, key: str, answer: Answer) -> bool:
        """Whether the workflow may need this reply for a credential that it holds."""
        values, vault = named_values(answer), self._access.vault
        if self.signs_in:
            tokens = tokens_among(values, self.secrets)
            vault.heard.update(value for _, value in values if value not in tokens)
            self._access.signed_in.update([self._source.name] if tokens else [])
        else:
            tokens = [
                value for name, value in values if self.secrets.is_known(name) and "token" in name.lower()
            ]
            vault.suspected |= {v: "" for name, v in values if may_be_token(name) and len(v) >= SHORTEST}
        for token in tokens:
            vault.add(token, sign_in=key)
            self.secrets.add(token, passing=True)
        return self.signs_in or self.may_sign_in or bool(tokens)

    def _storable(self, key: str, answer: Answer, status: int) -> Reply:
        def mask(header: re.Match[str]) -> str:
            is_known = header[1].lower() == "set-cookie" or self.secrets.is_known(header[1])
            return f"{header[1]}: {HIDDEN}" if is_known else header[0]

        good = self._redacted(key, answer)
        stored = Answer(good.data, _CREDENTIAL_HEADER.sub(mask, good.headers))
        return Reply(msgspec.json.encode(stored), status, redacted=good != answer)

    def _redacted(self, key: str, answer: Answer) -> Answer:
        answer = redacted(answer, self.secrets, self._source)
        if known := self._private[key].known:  # each row may have its own
            return redacted(answer, self.secrets_with(tuple(known)), self._source)
        return answer

    def _hidden(self, key: str, text: str) -> str:
        own = self._private[key]
        suspected = tuple(value for _, value in own.suspected)
        return self.secrets.hide(self.secrets_with(tuple(own.known), suspected).hide(text))

    def _own_secrets(self, known: Sequence[str], suspected: Sequence[str] = ()) -> Secrets:
        secrets = Secrets()
        for value in known:
            secrets.add_header(value)
        for value in suspected:
            secrets.suspect(value)
            secrets.suspect(unquote_plus(value))
        return secrets
