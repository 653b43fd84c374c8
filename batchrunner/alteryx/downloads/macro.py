"""A Download is the HTTP macro, with a finished request for each key. Pages are the workflow's business."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, unquote_plus

import msgspec
import polars as pl
from msgspec.structs import replace

from batchrunner.alteryx.downloads.credentials import RunCredentials, add_known, gives_a_token, sign_in_signs
from batchrunner.alteryx.downloads.keys import KEY, USER, Keyed
from batchrunner.alteryx.downloads.messages import Source
from batchrunner.alteryx.settings import WorkflowSettings
from batchrunner.macros.base import Paging
from batchrunner.macros.documents import outline, redacted, squashed
from batchrunner.macros.http.macro import HttpMacro
from batchrunner.macros.http.messages import Request, Response, header_lines, split_url
from batchrunner.macros.http.request import describe
from batchrunner.macros.http.settings import HttpSettings
from batchrunner.macros.http.web_pages import is_html
from batchrunner.macros.signs.errors import reported_error
from batchrunner.model.contract import Call
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import BINARY, JSON, Denied, ErrorReply, Failure, Key, Outcome, Reply
from batchrunner.model.secrets import HIDDEN, Secrets

_IS_IT_A_SIGN_IN = """this {0} looks like a sign-in, and was not sent.
If it is a sign-in, to be sent in every run and its reply never stored, add --sign-in {1}=yes
If it is an ordinary call, to be sent once and its reply kept, add --sign-in {1}=no"""
_skim = msgspec.json.Decoder(msgspec.Raw).decode


class DownloadMacro(HttpMacro):
    portable = False  # the requests are in this process's memory

    def __init__(
        self,
        source: Source,
        requests: Mapping[str, Keyed],
        settings: WorkflowSettings,
        credentials: RunCredentials,
    ) -> None:
        said = settings.signs_in(source.name)
        signs = sign_in_signs([each.request for each in requests.values()])
        self.signs_in, self._may_sign_in = signs if said is None else (said, False)
        own: dict[str, Any] = {"url": f"{{{KEY}}}", "method": source.method, "paginate": "none"}
        own |= {"idempotent": True, "meters": {}, "budget": None} if self.signs_in else {}  # as a [login] is
        super().__init__(HttpSettings.of(settings.as_given() | own), credentials.secrets)
        if self.unsafe and self._may_sign_in:
            raise InputError(_IS_IT_A_SIGN_IN.format(source.method, source.name))
        if read := [name for name in self.columns if name != KEY]:
            raise InputError(f"A workflow's --header cannot read a field. Give --param {read[0]}=.")
        self.columns, self._headers = (KEY,), self._template.headers([(KEY,)])
        shown = {"tool": source.name, "method": source.method, "reply": source.encoding or "Blob"}
        for name, text in self._headers.items():
            if template := self.identity.shown.get(label := f"header {name.lower()}"):
                shown[label] = template if template == HIDDEN or self.secrets.holds_known(text) else text
        self.identity.shown = shown

        self.unstored: dict[str, Reply] = {}
        """The replies that reach the workflow without passing through the checkpoint."""
        self.errors: dict[str, Reply] = {}
        """The last error reply to each request, if the workflow may want it."""
        self._source, self._requests, self._credentials = source, requests, credentials
        self._awaits_results = not (source.in_loop or settings.errors_are_data)  # a loop does its own waiting
        self._has_tests = bool(settings.fail_if or settings.retry_if)
        self.rules.fingerprint += source.expects_json, self._awaits_results, self.unsafe
        # To ask again for what is safe to repeat costs a call, and to keep it may keep a token.
        is_lone = len(requests) == 1 and not (source.in_batch_macro or source.in_loop)
        self._spares_tokens = said is None and not self.unsafe
        self._stores_nothing = self.signs_in or (self._spares_tokens and (is_lone or self._may_sign_in))
        self._header_lines, self._secrets_of = lru_cache(64)(self._lines), lru_cache(64)(self._own_secrets)
        self._is_secret_header = lru_cache(256)(
            lambda n: credentials.is_known(n) or n.lower() == "set-cookie"
        )
        self._responses: dict[Key, Response] = {}
        self._client.trusts = credentials.trusts
        if source.handles_errors or source.reads:
            self._client.overhear = self._keep_response
            self._page = self._page_or_error  # type: ignore[method-assign, assignment]

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:
        origins, urls = set(), pl.Series([each.request.url for each in self._requests.values()])
        for start in urls.str.extract("^[^/]*//[^/]*", 0).drop_nulls().unique(maintain_order=True):
            with suppress(Failure):  # that request will fail unsent
                origins.add(origin := split_url(USER.sub(r"\1", start))[0])
                self._credentials.trusts(origin)  # the first row's is the first, whichever is due
        self._client.home = origins.pop() if len(origins) == 1 else None
        self.host_of = None if self._client.home else lambda key: self._request([key]).origin

    def review(self, stored: Reply, paged_as: Paging) -> Reply:
        if stored.status == 202 and self._source.method == "GET" and self._awaits_results:
            return super().review(stored, paged_as)
        self._check(reply := replace(stored, media_type=self._media_type(stored.body)))
        return _redacted(reply, self.secrets)

    def preview(self, keys: Sequence[Key]) -> str:
        request = self._request(keys)
        body = request.body and request.body[:2000].decode(errors="replace").encode()
        return self._hidden(keys[0][0], describe(request._replace(body=body), self.secrets))

    def expects(self, error: Reply) -> bool:
        """Whether the workflow looks at what makes this reply an error."""
        status, reads = error.status or 200, self._source.reads.split()
        with suppress(ValueError, RecursionError):
            if status < 300 and (field := reported_error(outline(error.body), has_records=None)):
                return squashed(field) in reads
        accepts_all = self._source.handles_errors and self.settings.errors_are_data
        return (status >= 300 or status == 202) and ("http" in reads or accepts_all)

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        (key,), credentials = call.keys[0], self._credentials
        try:
            (reply,) = await super().__call__(call)
        except Failure as failure:
            failure.message = self._hidden(key, failure.message)
            failure.detail = failure.detail and self._hidden(key, failure.detail)
            raise
        assert isinstance(reply, Reply)
        request = self._requests[key].request
        if self._stores_nothing or (self._spares_tokens and gives_a_token(request, reply)):
            has_tokens = credentials.learn_tokens(key, reply, self._source.name if self.signs_in else None)
            is_needed_whole = has_tokens or self.signs_in or self._may_sign_in
            self.unstored[key] = reply if is_needed_whole else self._redacted(key, reply)
            return [replace(reply, no_store=True)]
        return [self._storable(key, reply)]

    def _request(self, keys: Sequence[Key]) -> Request:
        url, headers, body, _ = self._requests[keys[0][0]].request
        if "@" in url and (account := USER.search(url)):
            user, _, password = unquote(account[2]).partition(":")
            url = USER.sub(r"\1", url)
            headers = (("Authorization", self.secrets.basic(user, password)), *headers)
        origin, target = split_url(url)
        return Request(self._source.method, origin, target, self._header_lines(headers, origin), body)

    def _lines(self, headers: tuple[tuple[str, str], ...], origin: str) -> str:
        given = [*headers, *(self._headers.items() if self._credentials.trusts(origin) else ())]
        return header_lines(dict({name.lower(): (name, value) for name, value in given}.values()))

    def _keep_response(self, call: Call, response: Response) -> None:
        self._responses[call.keys[0]] = response
        if self.meters:
            self.meters.count(call, response.as_reply())

    async def _page_or_error(self, call: Call, request: Request) -> tuple[Response | None, Reply]:
        """One try. An error that the workflow sees to is no reason to stop, and no sign of an outage."""
        (key,) = call.keys[0]
        self.errors.pop(key, None)
        try:
            return await super()._page(call, request)
        except Failure as failure:
            response, is_reported = self._responses.get((key,)), isinstance(failure, ErrorReply)
            if response and (is_reported or response.status >= 300 or response.status == 202):
                error = self.errors[key] = self._redacted(key, self._as_reply(response))
                is_denied = isinstance(failure, Denied) and self._source.handles_errors
                if is_denied or (is_reported and self.expects(error)):
                    calm = failure.recast(Failure)
                    calm.reply, calm.status = failure.reply, None if is_reported else failure.status
                    raise calm from None
            raise
        finally:
            self._responses.pop((key,), None)

    def _reply(self, call: Call, asked: Request, response: Response, is_first: bool) -> Reply:
        if response.request is not asked:
            start, label = response.body[:1000].decode("latin-1"), response.headers.get("Content-Type")
            self._refuse_a_sign_in(asked, response, is_html(start, label))
        (key,), reply = call.keys[0], self._as_reply(response)
        try:
            self._check(reply)
        except ErrorReply as failure:  # an unsafe call's cannot be had again, and the user may call it data
            is_kept = self.unsafe and self._hidden(key, text := reply.body.decode()) == text
            failure.reply = self._storable(key, reply) if is_kept else None
            raise
        return reply

    def _as_reply(self, response: Response) -> Reply:
        """Text is in UTF-8, whatever the tool's code page. A repeated header has a line for each value."""
        status, given, body, *_ = response
        headers = {str(name): value for name, value in given.items()}
        if len(headers) < len(given) or not "".join(headers.values()).isascii():
            lines = {name: [value for each, value in given.items() if each == name] for name in headers}
            headers = {
                name: "\n".join(each).encode(errors="replace").decode() for name, each in lines.items()
            }
        if (encoding := self._source.encoding) and not (encoding == "utf-8" and body.isascii()):
            body = body.decode(encoding, "replace").removeprefix("\ufeff").encode()
        return Reply(body, status, self._media_type(body), headers)

    def _media_type(self, body: bytes) -> str:
        return BINARY if not self._source.encoding else JSON if _is_json(body) else "text/plain"

    def _check(self, reply: Reply) -> None:
        if self.rules.kept_headers and _is_json(reply.body):
            headers = {name.lower(): value for name, value in (reply.headers or {}).items()}
            self.rules.check(Reply(reply.body, reply.status, headers=self.rules.kept(headers)))
        elif reply.media_type == JSON or (self._has_tests and _is_json(reply.body)):
            self.rules.accept(reply.body, reply.status)
        elif self._has_tests or (self._source.expects_json and not _is_json(reply.body, leniently=True)):
            raise self.rules.failure(Failure, "The reply is not JSON", reply.body, reply.status)

    def _storable(self, key: str, reply: Reply) -> Reply:
        reply = self._redacted(key, reply)
        masks = dict.fromkeys(filter(self._is_secret_header, reply.headers or ()), HIDDEN)
        return replace(reply, headers={**(reply.headers or {}), **masks}) if masks else reply

    def _redacted(self, key: str, reply: Reply) -> Reply:
        return _redacted(_redacted(reply, self.secrets), self._secrets_of(self._requests[key].known))

    def _own_secrets(self, known: Sequence[str]) -> Secrets:
        """A row's known credentials, where they are too many for the run to hold."""
        left = (each for each in known if self.secrets.redact_text(each).removeprefix("Bearer ") != HIDDEN)
        return add_known(Secrets(), left)

    def _hidden(self, key: str, text: str) -> str:
        own = self._own_secrets(self._requests[key].known)
        for value in self._requests[key].suspects():
            own.suspect(value)
            own.suspect(unquote_plus(value))
        return self.secrets.hide(own.hide(text))


def _redacted(reply: Reply, secrets: Secrets) -> Reply:
    """Without any long, known credential that it echoes."""
    if not secrets.redacts:
        return reply
    body, headers = redacted(reply.body, reply.media_type, secrets), reply.headers or {}
    redact = secrets.redact_text
    if body == reply.body and redact(values := "\n".join(headers.values())) == values:
        return reply
    return replace(reply, body=body, headers={n: redact(text) for n, text in headers.items()}, redacted=True)


def _is_json(body: bytes, *, leniently: bool = False) -> bool:
    """JSON Parse is lenient: it takes an empty text, and line breaks in strings."""
    try:
        try:
            _skim(body)
        except msgspec.DecodeError:
            json.loads(body.decode().strip() or "null" * leniently, strict=not leniently)
    except (ValueError, RecursionError):
        return False
    return True
