"""Paging: from one page's response, the request for the next. Pages end only on evidence."""

import difflib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

import msgspec

from batchrunner.macros.documents import decode, paths
from batchrunner.macros.http.client import Client
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.request import RequestTemplate
from batchrunner.macros.http.urls import with_parameter
from batchrunner.macros.replies import ReplyRules
from batchrunner.macros.signs.fields import HEADERS, next_among
from batchrunner.macros.signs.pages import Sign, Signs, read_signs
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import ErrorReply, Failure, Unsettled
from batchrunner.tables.replies import MISSING, grouped, lookup, parse

_HOW = re.compile(
    r"link|next:(?P<next>.+)|cursor:(?P<cursor>.+)=(?P<sent_as>.+)"
    r"|page:(?P<page>.+?)(?:=(?P<start>\d{1,9}|auto))?"
    r"|offset:(?P<offset>.+?)(?:=(?P<from>\d{1,9}))?(?:\+(?P<step>[1-9]\d{0,8}))?"
)
_MOST_EMPTY_PAGES = 200
"""In a row. A filtered scan may well have some, but an API that links on for ever has only those."""
_LOOKS_FOR_A_TYPO = 100
"""The replies in which a name like the cursor's is looked for, while none has the cursor itself."""
_LINK = re.compile(r'<([^>]*)>((?:\s*;\s*[\w*-]+\s*(?:=\s*(?:"[^"]*"|[^\s,;]*))?)*)')
_REL = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s,;]*))', re.IGNORECASE)


def next_link(response: Response) -> str | None:
    for header in response.headers.getall("Link", ()):
        for address, parameters in _LINK.findall(header):
            if (rel := _REL.search(parameters)) and "next" in (rel[1] or rel[2] or "").lower().split():
                return str(address)
    return None


def paging_headers(response: Response) -> dict[str, str]:
    headers = response.headers
    return {name: headers[name] for name in HEADERS if name in headers}


LINKED = Sign("its Link header has a next page", "link", is_pointer=True)


@dataclass
class Page:
    """One of a key's pages, and what came before it."""

    document: Any
    records: Any
    before: "Page | None" = None
    response: Response | None = None
    """None if it is read from the checkpoint."""

    def __post_init__(self) -> None:
        before = self.before
        self.pages_before: int = before.pages_before + 1 if before else 0
        self.records_before: int = before.records_before + before.size if before else 0
        self.size: int = len(self.records) if type(self.records) is list else int(not self.is_empty)
        self.largest: int = max(self.size, before.largest if before else 0)
        self.empties: int = (before.empties + 1 if before else 1) if self.is_empty else 0
        if before:
            before.before = None  # or all of a key's pages would stay in memory as objects

    @property
    def is_empty(self) -> bool:
        return self.records is MISSING or self.records is None or self.records == []

    @property
    def status(self) -> int | None:
        return self.response and self.response.status


class Paginator:
    def __init__(
        self, how: str, stop_if: str | None, rules: ReplyRules, client: Client, template: RequestTemplate
    ) -> None:
        match = _HOW.fullmatch(how.strip())
        if not match:
            raise InputError(
                f"--paginate {how!r} is none of: "
                "link, next:PATH, cursor:PATH=PARAM, page:PARAM, offset:PARAM."
            )
        self.style = how.strip().partition(":")[0]
        self.path: str | None = match["next"] or match["cursor"]
        self.path_seen = self.path is None
        self._parameter = match["sent_as"] or match["page"] or match["offset"]
        self._step = int(match["step"]) if match["step"] else None
        self._stop_if = None
        if stop_if is not None:
            from batchrunner.macros.conditions import Condition

            self._stop_if = Condition(stop_if, "--stop-if")
        self._paths_seen: set[tuple[str, ...]] = set()
        """Of those that the stop test reads."""
        self._has_turned = False
        self._finds_first = match["start"] == "auto"
        first = match["start"] or match["from"] or self.style == "page"
        self._first = None if self._finds_first else int(first)
        self._looks_left = _LOOKS_FOR_A_TYPO
        self._rules = rules
        self._client = client
        self._credentials = template.url.credentials

    def page(self, body: bytes, before: Page | None, response: Response | None = None) -> Page:
        document = decode(body)
        if self._stop_if:
            self._paths_seen |= self._stop_if.paths_in(document)
        return Page(document, lookup(document, self._rules.records), before, response)

    @property
    def doubts_the_stop_test(self) -> bool:
        """No reply so far has had a field that it reads."""
        return bool(self._stop_if and self._stop_if.paths and not self._paths_seen)

    def first(self, request: Request) -> Request:
        is_counted = self.style in ("page", "offset") and self._first is not None
        if is_counted and _get(request, self._parameter) is None:
            return _set(request, self._parameter, self._first)
        return request

    def second_if_repeated(self, request: Request, page: Page) -> Request | None:
        """With `auto`, page 1 follows a request with no number. If they are alike, the API counts from 1."""
        if not (self._finds_first and page.before and str(_get(request, self._parameter)) == "1"):
            return None
        if not page.is_empty and page.records == page.before.records:
            self._first = 1
            return _set(request, self._parameter, 2)
        both = grouped([page.before.records, page.records])
        old, new = ({repr(lookup(each, "id", each)) for each in records} for records in both)
        if old & new:
            raise Unsettled(
                "Page 1 is partly like the page with no number. Say where the API starts counting: "
                f"--paginate page:{self._parameter}=1, or page:{self._parameter}=0.",
                status=page.status,
            )
        return None

    def following(self, request: Request, page: Page) -> Request | None:
        """None after the last page."""
        assert page.response is not None
        pointer = self._pointer(page)
        self._refuse_an_overlap(page)
        if (page.is_empty and self._is_the_end(page, pointer)) or self._stops_at(page):
            return None
        if self.style in ("page", "offset") and not page.is_empty:
            following = self._counted(request, page)
        elif pointer is None:
            self._refuse_an_early_end(page)
            return None
        elif self.style == "cursor":
            following = _set(request, self._parameter, pointer)
        elif isinstance(pointer, str):
            following = self._linked(page.response, pointer)
        else:
            raise Failure(f"{self.path!r} holds no URL. For a token or number, use cursor:PATH=PARAM.")
        self._has_turned = True
        return following

    def is_past_the_end(self, page: Page, failure: Failure | None = None) -> bool:
        """Whether this failure, or a 404, of the page after this one means that there is none."""
        signs = self._signs(page)
        if self.style != "page" or signs.more:
            return False
        status = failure.status if failure else 404
        if signs.is_last:
            return status in (400, 404, 416, 422) or isinstance(failure, ErrorReply)
        # A stop test that reads something beside the records is the API's own word that more will come.
        root = (self._rules.records or "").partition(".")[0]
        promised = self._stop_if and any(path[0] != root for path in self._stop_if.paths_in(page.document))
        return status == 404 and not promised

    def _is_the_end(self, empty: Page, pointer: Any) -> bool:
        """Some APIs point on from every page. An empty one is the last if it says so in another way."""
        if empty.empties > _MOST_EMPTY_PAGES:
            raise Failure(
                f"{_MOST_EMPTY_PAGES} pages in a row are empty, yet each points to another. Say which "
                "page is the last with --stop-if.",
                status=empty.status,
            )
        signs = self._signs(empty)
        if signs.more and signs.more.paginate.endswith("=0"):
            self._refuse_an_early_end(empty)  # whatever the stop test says: the first page is missing
        return pointer is not None and signs.is_last

    def review(self, bodies: Sequence[bytes], *, paged_alike: bool, counts: bool) -> None:
        """Raise a Failure unless the stored pages are all. `paged_alike`: these settings fetched them."""
        page = None
        for body in bodies:
            page = self.page(body, page)
        assert page is not None
        if self._stops_at(page):
            return
        signs = self._signs(page, counts=counts)
        if signs.more:
            raise Failure(f"The stored reply is not the last page: {self._rules.words(signs.more)}.")
        if self.style in ("page", "offset"):
            ended_in_404 = paged_alike and self.is_past_the_end(page) and not self.doubts_the_stop_test
            is_last = page.is_empty or signs.is_last or ended_in_404
        else:
            is_last = self._pointer(page) is None and (paged_alike or self.style != "link" or signs.is_last)
        if not is_last:
            raise Failure("The stored reply may not be the last page.")

    def _pointer(self, page: Page) -> Any:
        if self.style == "link":
            return page.response and next_link(page.response)
        pointer = _pointer(page.document, self.path) if self.path else MISSING
        self.path_seen |= pointer is not MISSING
        return None if pointer is MISSING or pointer is False or pointer == "" else pointer

    def _stops_at(self, page: Page) -> bool:
        """A test of fields that no reply has is no evidence. Nor is a short page that announces more."""
        test = self._stop_if
        if test is None or self.doubts_the_stop_test or not test(page.document):
            return False
        is_unsure = "length(" in test.expression or self._paths_seen != test.paths
        return not (is_unsure and not page.is_empty and self._signs(page).more)

    def _signs(self, page: Page, *, counts: bool = True) -> Signs:
        if page.response and not page.is_empty and next_link(page.response):
            return Signs(LINKED)
        return read_signs(
            page.document,
            self._rules.records,
            asked=self._rules.asked,
            pages_before=page.pages_before,
            records_before=page.records_before,
            counts=counts and not self._rules.asked.starts_late,
            headers=paging_headers(page.response) if page.response else {},
        )

    def _refuse_an_early_end(self, page: Page) -> None:
        if (sign := self._signs(page).more or self._misspelt(page)) is None:
            return
        is_from_0 = sign.paginate.endswith("=0") and self.style == "page" and self._first
        if is_from_0 or (sign.is_pointer and not self._has_turned):  # the setting is wrong for every key
            sign = sign._replace(paginate=f"page:{self._parameter}=0") if is_from_0 else sign
            raise self._rules.unfetched(sign, page.status)
        raise Failure(
            f"The pages end at page {page.pages_before + 1}, but that page announces more: "
            f"{self._rules.words(sign)}. Check --paginate, or say which page is the last with --stop-if.",
            status=page.status,
        )

    def _misspelt(self, page: Page) -> Sign | None:
        """A field that is named almost like the pointer which no reply has."""
        if self.path_seen or not self.path or not self._looks_left:
            return None
        self._looks_left -= 1
        leaves = {path.rpartition(".")[2].lower(): path for path in paths(page.document, 200).split(", ")}
        for leaf in difflib.get_close_matches(self.path.rpartition(".")[2].lower(), leaves, cutoff=0.85):
            if type(value := lookup(page.document, leaves[leaf])) in (str, int) and value:
                sent_as = f"={self._parameter}" if self.style == "cursor" else ""
                how = f"{self.style}:{leaves[leaf]}{sent_as}"
                return Sign(f"it has no {self.path}, but {leaves[leaf]} is {value!r}", how, is_pointer=True)
        return None

    def _counted(self, request: Request, page: Page) -> Request:
        if type(page.records) is not list and not self._stop_if:
            raise Failure("The last page is known by its empty list. Name the list with --records.")
        step = self._step or (page.size if self.style == "offset" else 1)
        try:
            return _set(request, self._parameter, int(_get(request, self._parameter) or 0) + step)
        except (TypeError, ValueError):
            raise Failure(f"The request's first {self._parameter!r} must be a whole number.") from None

    def _refuse_an_overlap(self, page: Page) -> None:
        """An API that filters rows out of a page still counts them in its offsets."""
        old, new = page.before and page.before.records, page.records
        if not (type(old) is type(new) is list and new and old != new):
            return
        has_ids = type(new[0]) is dict and "id" in new[0]
        if has_ids and all(record in old for record in new):  # as when a cursor is taken for an upper bound
            raise Failure(
                f"Page {page.pages_before + 1} only repeats part of the page before. Check --paginate.",
                status=page.status,
            )
        tails = (old[at:] for at, item in enumerate(old) if item == new[0] and self.style == "offset")
        if not (overlap := next((len(tail) for tail in tails if tail == new[: len(tail)]), 0)):
            return
        # After a full page, or among bare values, records that are alike are just that.
        size = self._rules.asked.size
        was_full = len(old) == (self._step or size)
        if has_ids or (not was_full and (size or type(new[0]) is dict)):
            # Not the size that was asked for: the API may cap it, and too long a step would skip rows.
            step, start = max(page.largest, (self._step or len(old)) + overlap), self._first or 0
            how = f"offset:{self._parameter}{f'={start}' * bool(start)}+{step}"
            advice = (
                f'If it leaves out rows that its offsets count, step by its page size: paginate = "{how}" '
                f"(--paginate {how}), and add --keep."
            )
            raise (Failure if was_full else Unsettled)(
                f"Page {page.pages_before + 1} starts with the end of the page before. If the API's offsets "
                f"count from 1, use --paginate offset:{self._parameter}=1. "
                + ("If its data moved meanwhile, run again." if was_full else advice),
                status=page.status,
            )

    def _linked(self, response: Response, link: str) -> Request:
        new = self._client.leading_to(response.request, link)
        if new.cross_origin:
            return new._replace(method="GET", body=None)
        given = parse_qs(new.target.partition("?")[2])
        for pair in self._credentials:  # APIs leave the caller's key out of their links
            if parse_qs(pair).keys().isdisjoint(given):
                new = new._replace(target=new.target + ("&" if "?" in new.target else "?") + pair)
        return new


def _pointer(document: Any, path: str) -> Any:
    """It may be in a list: of its last item, `data.-1.id`, or of the link to the next, `links.next.href`."""
    outer, _, inner = path.partition(".next.")
    if inner and type(links := lookup(document, outer)) is list:
        return lookup(next_among(links), inner)
    outer, last, inner = f".{path}.".partition(".-1.")
    if last and type(items := lookup(document, outer[1:])) is list:
        return lookup(items[-1], inner[:-1]) if items else None
    return lookup(document, path)


def _json_body(request: Request) -> Any:
    return parse([request.body])[0] if request.body and request.body.startswith(b"{") else MISSING


def _get(request: Request, name: str) -> Any:
    if (value := lookup(_json_body(request), name)) is not MISSING:
        return value
    form = request.body.decode() if request.body and not request.body.startswith(b"{") else ""
    return parse_qs(f"{request.target.partition('?')[2]}&{form}").get(name, [None])[0]


def _set(request: Request, name: str, value: Any) -> Request:
    """The parameter goes in the body if the body has such a field, and otherwise in the query."""
    body = _json_body(request)
    outer, _, inner = name.rpartition(".")
    if not outer and type(variables := lookup(body, "variables")) is dict and name in variables:
        outer = "variables"  # GraphQL's
    if isinstance(holder := lookup(body, outer), Mapping) and inner in holder:
        holder[inner] = value  # type: ignore[index]
        return request._replace(body=msgspec.json.encode(body))
    text = value if isinstance(value, str) else json.dumps(value)
    if body is MISSING and name in parse_qs(form := (request.body or b"").decode(), keep_blank_values=True):
        return request._replace(body=with_parameter(form, name, text).encode())
    path, _, query = request.target.partition("?")
    return request._replace(target=f"{path}?{with_parameter(query, name, text)}")
