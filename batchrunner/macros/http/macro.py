"""The HTTP macro: a request for each key or batch, followed through its pages."""

import codecs
import uuid
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from batchrunner.macros.batches import BatchMatcher
from batchrunner.macros.documents import decode
from batchrunner.macros.http.client import Client, oauth_for
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.pages import Paginator, next_link
from batchrunner.macros.http.request import RequestTemplate, describe
from batchrunner.macros.http.wire import too_large
from batchrunner.macros.protocol import Call, Identity, Macro
from batchrunner.macros.replies import ReplyRules
from batchrunner.macros.templates import Scope
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, InDoubt, Key, Misshapen, Outcome, Reply, Retry, Transient
from batchrunner.model.secrets import Secrets
from batchrunner.model.settings import Settings
from batchrunner.tables.replies import MISSING, lookup

MOST_PAGES = 100_000


class HttpMacro(Macro):
    def __init__(self, settings: Settings) -> None:
        assert settings.url is not None
        secrets = Secrets(settings.secrets)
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
        super().__init__(Identity(shown, scope.variables), secrets, ReplyRules(settings, secrets))
        self.columns = tuple(scope.columns)
        self.unsafe = not (template.is_repeatable or settings.idempotent)
        self.portable = not (self.unsafe or settings.idempotency_key)

        self._client = Client(settings, secrets, home=template.url.origin, oauth=oauth_for(settings, scope))
        self._as_text = settings.text
        self._first_page_only = settings.paginate == "none"
        self._idempotency_header = settings.idempotency_key
        if self._idempotency_header and not self._idempotency_header.replace("-", "").isalnum():
            raise InputError("--idempotency-key takes a header's name, such as Idempotency-Key.")
        self._fetch = (
            self._client.fetch_once if self.unsafe and not settings.idempotency_key else self._client.fetch
        )
        self._matcher = (
            BatchMatcher(settings.batch_match, self.columns, self.rules) if settings.batch_match else None
        )
        self._paginator = None
        if settings.paginate and not self._first_page_only:
            self._paginator = Paginator(
                settings.paginate, settings.stop_if, self._client, template.url.credentials
            )
        self._tell: Callable[[str], None] | None = None

    def preview(self, keys: Sequence[Key]) -> str:
        request = self._template.render(keys)
        return describe(self._paginator.first(request) if self._paginator else request, self.secrets)

    async def close(self) -> None:
        await self._client.close()
        if self._paginator and self._tell and not self._paginator.path_seen:
            self._tell(f"No reply had {self._paginator.path!r}, so each key has one page. Check --paginate.")

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        if call.sent and self.unsafe and not self._idempotency_header:
            raise InDoubt("It went out with --idempotency-key, which is gone now.", resumable=True)
        request = self._template.render(call.keys)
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
        if len(pages) == 1:
            return pages
        return [Reply(b"[%b]" % b",".join(page.body for page in pages), pages[0].status, len(pages))]

    async def _batch(self, call: Call, keys: Sequence[Key]) -> Reply:
        return (await self._page(call, self._template.render(keys)))[1]

    async def _page(self, call: Call, request: Request) -> tuple[Response, Reply]:
        response = await self._fetch(call, request)
        if response.status != 200 or "Link" in response.headers:
            self._refuse_a_part(response)
        try:
            return response, self.rules.accept(self._json(response), response.status, shared=True)
        except Misshapen as failure:
            if self._paginator or self._matcher:  # only a part of a key's reply, or more than one key's
                failure.reply = None
            raise
        except Transient as failure:
            if self._fetch == self._client.fetch_once:  # answered, so it may have taken effect
                raise Failure(failure.message, status=failure.status, detail=failure.detail) from None
            raise

    def _refuse_a_part(self, response: Response) -> None:
        status, _, body, request = response
        if status == 202 and request.method == "GET" and body.strip() in (b"", b"{}"):
            kind = Failure if self.unsafe else Retry
            raise kind("HTTP 202 Accepted: the result is not ready yet.", status=status)
        if self._paginator or self._first_page_only:
            return
        if (linked := next_link(response)) or (status == 206 and "range: " not in request.headers.lower()):
            raise Failure(
                f"The reply is one page of several. Add --paginate {'link' if linked else 'offset:PARAM'} "
                "for all, or --paginate none for the first.",
                status=status,
            )

    def _json(self, response: Response) -> bytes:
        status, _, body, request = response
        if not body and (status != 200 or request.method != "GET") and not self._as_text:
            return b"null"
        if body.isascii() and not self._as_text:
            return body
        try:
            text = body.decode(response.charset).removeprefix(codecs.BOM_UTF8.decode())
        except (LookupError, UnicodeDecodeError):
            raise Failure(f"The reply is not text in {response.charset}.", status=status) from None
        return msgspec.json.encode({"body": text}) if self._as_text else text.encode()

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
        request: Request | None = paginator.first(first)
        while request is not None:
            seen.add(request)
            try:
                response, page = await call.send(self._page, call, request)
            except Failure as failure:
                if pages and failure.status == 404 and paginator.style == "page":  # past the end
                    break
                if pages:
                    failure.message = f"Page {len(pages) + 1}: {failure.message}"
                if pages and isinstance(failure, Misshapen):
                    failure.message += " If the API leaves out an empty list, add --records-optional."
                raise
            self._tell = call.tell
            # The body as it came: a cursor or link may hold the credential that `page` hides.
            document = decode(self._json(response))
            records = lookup(document, self.rules.records)
            content = hash(repr(records)) if records and records is not MISSING else None
            request = paginator.following(request, response, document, records)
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
