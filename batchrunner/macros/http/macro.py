"""The HTTP macro: a request for each key or batch, followed through its pages."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from batchrunner.macros.base import SOLE_HOST, Identity, JobMacro, Paging
from batchrunner.macros.batches import BatchMatcher
from batchrunner.macros.documents import as_json, decode, split_pages
from batchrunner.macros.http import web_pages
from batchrunner.macros.http.client import Client, oauth_for
from batchrunner.macros.http.hosts import Hosts
from batchrunner.macros.http.link import too_large
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.pages import LINKED, Page, Paginator, next_link, paging_headers
from batchrunner.macros.http.request import RequestTemplate, describe, safety_of
from batchrunner.macros.http.settings import HttpSettings
from batchrunner.macros.replies import IF_IT_IS_DATA, ReplyRules, joined
from batchrunner.macros.signs.pages import Sign
from batchrunner.macros.signs.request import asked_in
from batchrunner.macros.templates import Scope
from batchrunner.model.contract import Call
from batchrunner.model.outcomes import (
    JSON,
    ErrorReply,
    Failure,
    InDoubt,
    Key,
    Outcome,
    RecordsMissing,
    Reply,
    Retry,
    Transient,
)
from batchrunner.model.secrets import HIDDEN, Secrets

_HTML = "text/html"
_NOT_READY = "HTTP 202 Accepted: the result is not ready yet."
MOST_PAGES = 100_000


class HttpMacro(JobMacro):
    """A subclass may have its requests from elsewhere (`_request`), and read responses its way (`_reply`)."""

    def __init__(self, settings: HttpSettings, secrets: Secrets | None = None) -> None:
        secrets = secrets or Secrets(settings.secrets)
        scope = Scope(settings.param_texts, secrets, secrets_elsewhere=settings.cluster is not None)
        self._template = template = RequestTemplate(
            scope,
            settings.url,
            method=settings.method,
            headers=settings.headers,
            json=settings.json,
            form=settings.form,
            basic_auth=settings.basic_auth,
            batched=settings.batch_size is not None,
        )
        paging = {
            "paginate": settings.paginate,
            "stop_if": settings.stop_if,
            "text": settings.text and "true",
        }
        shown = template.shown | {name: value for name, value in paging.items() if value}
        super().__init__(settings, Identity(shown, scope.variables), ReplyRules(settings, secrets))
        self.rules.can_page = settings.idempotency_key is None
        self.rules.asked = asked_in(template.shown.values())
        self.rules.doubts_vectors = not (settings.records or settings.batch_size or settings.paginate)
        self.columns = tuple(scope.columns)
        self.paging = (settings.paginate, settings.stop_if)
        self.safety = safety_of(template.method, settings.idempotent)

        self._client = Client(settings, secrets, home=template.url.origin, oauth=oauth_for(settings, scope))
        self._hosts = Hosts(template, settings) if template.url.origin is None else None
        self.identity.shown[SOLE_HOST] = HIDDEN  # until the keys are known
        self._as_text = settings.text
        self._awaits_results = True
        self._first_page_only = settings.paginate == "none"
        self._idempotency_header = settings.idempotency_key
        self._fetch = (
            self._client.fetch_once if self.unsafe and not settings.idempotency_key else self._client.fetch
        )
        self._matcher = (
            BatchMatcher(settings.batch_match, self.columns, self.rules) if settings.batch_match else None
        )
        self._paginator = None
        if settings.paginate and not self._first_page_only:
            self._paginator = Paginator(
                settings.paginate, settings.stop_if, self.rules, self._client, template
            )
        self._tell: Callable[[str], None] | None = None

    @property
    def portable(self) -> bool:
        return super().portable and not self._idempotency_header

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:
        if self._hosts:
            self.identity.shown[SOLE_HOST] = self._hosts.check(key for _, key in keys) or HIDDEN

    def study(self, stored: Iterable[Reply]) -> None:
        for reply in stored if self._paginator else ():
            if not (self._paginator and self._paginator.doubts_the_stop_test):
                return
            with suppress(ValueError):
                for body in _documents(reply):
                    self._paginator.page(body, None)

    def review(self, stored: Reply, paged_as: Paging) -> Reply:
        if stored.status == 202 and self._template.method == "GET":
            raise Failure(_NOT_READY)
        if self._as_text and stored.media_type == JSON and stored.pages == 1:  # as format 1 kept it
            stored = _of_text(decode(stored.body)["body"], stored.status)
        reply = self.rules.review(stored)
        paged_alike = paged_as == self.paging
        # A batch's stored reply has the fields of its first page, whatever came after.
        if self._paginator and not (self._matcher and paged_alike):
            # With no paginate, a Link header would have failed the key.
            no_link = paged_as[0] is None and self._paginator.style == "link"
            bodies = _documents(reply)
            self._paginator.review(bodies, paged_alike=paged_alike or no_link, counts=not self._matcher)
        return self._matcher.review(reply) if self._matcher else reply

    def preview(self, keys: Sequence[Key]) -> str:
        request = self._request(keys)
        return describe(self._paginator.first(request) if self._paginator else request, self.secrets)

    async def close(self) -> None:
        await self._client.close()
        if self._paginator and self._tell and not self._paginator.path_seen:
            self._tell(f"No reply had {self._paginator.path!r}, so each key has one page. Check --paginate.")

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        if call.sent and self.unsafe and not self._idempotency_header:
            raise InDoubt("It went out with --idempotency-key, which is gone now.", resumable=True)
        request = self._request(call.keys)
        if self._paginator:
            pages = await self._all_pages(call, request, self._paginator)
        elif self._matcher and not self.unsafe:
            return await self._matcher.gather(call, partial(self._batch, call))
        elif self._idempotency_header:
            pages = [await self._with_idempotency_key(call, request)]
        else:
            pages = [(await call.send(self._page, call, request))[1]]
        if self._matcher:
            return self._matcher.split(call.keys, pages, call.tell)
        return pages if len(pages) == 1 else [joined(pages)]

    def _request(self, keys: Sequence[Key]) -> Request:
        return self._template.render(keys)

    async def _batch(self, call: Call, keys: Sequence[Key]) -> Reply:
        return (await self._page(call, self._request(keys)))[1]

    async def _page(self, call: Call, request: Request) -> tuple[Response, Reply]:
        response = await self._fetch(call, request)
        if response.status != 200 or "Link" in response.headers:
            self._refuse_a_part(response)
        try:
            return response, self._reply(call, request, response)
        except Transient as failure:
            if self._fetch == self._client.fetch_once:  # answered, so it may have taken effect
                raise Failure(failure.message, status=failure.status, detail=failure.detail) from None
            raise

    def _reply(self, call: Call, asked: Request, response: Response) -> Reply:
        headers = paging_headers(response) if self.rules.expects_one_page else {}
        if self._as_text:
            return self.rules.check(self._text(asked, response, response.text()), headers)
        return self.rules.accept(self._json(response), response.status, headers)

    def _refuse_a_part(self, response: Response) -> None:
        status, request = response.status, response.request
        if status == 202 and request.method == "GET" and self._awaits_results:
            raise (Failure if self.unsafe else Retry)(_NOT_READY, status=status)
        if self.rules.expects_one_page:
            if next_link(response):
                raise self.rules.unfetched(LINKED, status)
            if status == 206 and "range: " not in request.headers.lower():
                raise self.rules.unfetched(Sign("its status is 206", "offset:offset"), status)

    def _text(self, asked: Request, response: Response, text: str) -> Reply:
        reply = _of_text(text, response.status, response.headers.get("Content-Type"))
        if response.request == asked:
            return reply
        if (
            self.rules.looks_for_errors
            and reply.media_type == _HTML
            and web_pages.is_sign_in(asked, response)
        ):
            what = f"A redirect led to a sign-in page ({IF_IT_IS_DATA})"
            raise self.rules.failure(ErrorReply, what, response.body, response.status)
        return replace(reply, redirected=True)

    def _json(self, response: Response) -> bytes:
        status, _, body, request = response
        if not body and (status != 200 or request.method != "GET"):
            return b"null"
        return body if body.isascii() and 0 not in body[:2] else response.text().encode()  # a zero: UTF-16

    async def _with_idempotency_key(self, call: Call, request: Request) -> Reply:
        """The value is on disk before it is sent, so every later try for this key carries the same one."""
        if call.note is None:
            await call.commit(str(uuid.uuid4()))
        request = request._replace(headers=f"{request.headers}{self._idempotency_header}: {call.note}\r\n")
        try:
            return (await call.send(self._page, call, request))[1]
        except Failure as failure:
            failure.resumable = True
            raise

    async def _all_pages(self, call: Call, first: Request, paginator: Paginator) -> list[Reply]:
        pages: list[Reply] = []
        seen: set[object] = set()
        size = 0
        last: Page | None = None
        request: Request | None = paginator.first(first)
        while request is not None:
            seen.add(request)
            try:
                response, page = await call.send(self._page, call, request)
            except Failure as failure:
                if last and paginator.is_past_the_end(last, failure):
                    break
                if pages:
                    failure.message = f"Page {len(pages) + 1}: {failure.message}"
                if pages and isinstance(failure, RecordsMissing):
                    failure.message += " If the API leaves out an empty list, add --records-optional."
                raise
            self._tell = call.tell
            # The body as it came: a cursor or link may hold the credential that `page` hides.
            body = _documents(page)[0] if self._as_text else self._json(response)
            latest = paginator.page(body, last, response)
            if second := paginator.second_if_repeated(request, latest):
                request = second
                continue
            last = latest
            content = hash(repr(last.records)) if last.records and not last.is_empty else None
            request = paginator.following(request, last)
            if content in seen or request in seen or len(pages) == MOST_PAGES:
                raise Failure(
                    f"Pagination loop: page {len(pages) + 1} repeats an earlier page or leads back to one. "
                    "Check --paginate, or say which page is the last with --stop-if.",
                    status=response.status,
                )
            if (size := size + len(page.body)) > self._client.most_bytes:
                raise too_large(self._client.most_bytes, response.status)
            pages.append(page)
            if content is not None:
                seen.add(content)
        return pages


def _of_text(text: str, status: int | None, labelled: str | None = None) -> Reply:
    return Reply(text.encode(), status, _HTML if web_pages.is_html(text[:1000], labelled) else "text/plain")


def _documents(reply: Reply) -> list[bytes]:
    return [
        as_json(page, reply.media_type) for page in split_pages(reply.body, reply.pages, reply.media_type)
    ]
