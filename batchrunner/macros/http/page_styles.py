"""The setting `paginate`: where a page names the next, and where that goes in the request."""

import json
import re
from collections.abc import MutableMapping, Sequence
from typing import Any
from urllib.parse import parse_qs

import msgspec

from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.request import RequestTemplate
from batchrunner.macros.http.urls import with_parameter, without_parameter
from batchrunner.macros.signs.elements import TEXT, next_among, relation, unwrapped
from batchrunner.macros.signs.request import Asked, PageStart
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Key, Reply, Unsettled
from batchrunner.tables.replies import MISSING, lookup, parse

_HOW = re.compile(
    r"link|next:(?P<next>.+)|cursor:(?P<cursor>.+?)(?:(?<![=!<>])=(?P<sent_as>[^='`\"()|&]+))?"
    r"|page(?::(?P<page>.+?))?(?:=(?P<start>\d{1,9}|auto))?"
    r"|offset(?::(?P<offset>.+?))?(?:=(?P<from>\d{1,9}))?(?:\+(?P<step>[1-9]\d{0,8}))?"
)
FROM_HERE, CHECKED = ":from-here", ":checked"
"""The endings that answer a doubt: it is meant to start at a later page; its names are the API's own."""
_ANSWERS = re.compile(f"{FROM_HERE}|{CHECKED}")
_OF_JMESPATH = re.compile(r"[\[(|&\"]")
_LINK = re.compile(r'<([^>]*)>((?:\s*;\s*[\w*-]+\s*(?:=\s*(?:"[^"]*"|[^\s,;]*))?)*)')
_REL = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s,;]*))', re.IGNORECASE)
_NO_RESULTS = re.compile(r';\s*results\s*=\s*"?false', re.IGNORECASE)


def without_answers(paginate: str) -> str:
    """They change no call, and so are no change to the job."""
    return _ANSWERS.sub("", paginate)


def next_link(response: Response) -> str | None:
    for header in response.headers.getall("Link", ()):
        for address, parameters in _LINK.findall(header):
            if (rel := _REL.search(parameters)) and "next" in (rel[1] or rel[2] or "").lower().split():
                return None if _NO_RESULTS.search(parameters) else str(address)
    return None


class PageStyle:
    """A page's position is its cursor, number or offset."""

    def __init__(self, how: str, template: RequestTemplate, asked: Asked) -> None:
        self.how, self.may_overlap = how.strip(), ":overlap" in how
        self.starts_late, self.is_checked = FROM_HERE in how, CHECKED in how
        if not (match := _HOW.fullmatch(without_answers(self.how).removesuffix(":overlap"))):
            raise InputError(
                f"--paginate {how!r} is not known. Use link, next:PATH, cursor:PATH=PARAM, page:PARAM, "
                "offset:PARAM."
            )
        self.name = re.split(r"\W", match[0])[0]
        self.is_counted = self.name in ("page", "offset")
        self.path: str | None = match["next"] or match["cursor"]
        self.parameter: str | None = match["sent_as"] or match["page"] or match["offset"]
        self.step = int(match["step"]) if match["step"] else None
        start = match["start"] or match["from"] or self.name == "page"
        self.first = int(start) if self.is_counted and start != "auto" else None
        self._typed = typed.value if (typed := self.start_in(asked)) else None
        self.assumes_page_1 = self.name == "page" and not match["start"] and self._typed in (None, "1")
        self._overrules = (match["start"], self._typed) in (("0", "1"), ("auto", "1"), ("1", "0"))
        """The request's own number: it may have been copied from the second page, or be a guess."""
        self._template, self._expression = template, None
        if self.path and _OF_JMESPATH.search(self.path):
            from batchrunner.macros.conditions import Expression

            self._expression = Expression(self.path, "--paginate")
        self.path = "Link" if self.name == "link" else self.path
        self.reads_headers = self.name == "link" or bool(self._expression and self._expression.headers)
        needs_a_place = self.name not in ("link", "next") and not self.parameter
        if needs_a_place and not template.has_page:
            raise InputError(
                f"--paginate {how} does not say where the page goes. Name a parameter, as in page:PARAM or "
                "cursor:PATH=PARAM, or put {@page} in the request."
            )
        if template.has_page and not needs_a_place:
            raise InputError("With {@page} in the request, --paginate is page, offset or cursor:PATH alone.")
        if template.first_page is not None and self.name != "cursor":
            raise InputError(
                f"{{@page=...}} is for a first cursor. Count from N with --paginate {self.name}=N."
            )
        if self.name == "cursor" and template.first_page is None and (field := template.lost_with_the_page):
            raise InputError(
                f"The first page has no cursor, so all of {field} would be left out of it. Name the first "
                "cursor, as in {@page=0} or {@page=} for a blank one, or write {@page:optional} if that "
                "is meant."
            )

    def start_in(self, asked: Asked) -> PageStart | None:
        """What the request itself has in the parameter."""
        return asked.start_in(self.parameter, self.name) if self.parameter else None

    def starts_before(self, earlier: str | None) -> bool:
        """Whether it may begin with page 0, where an `earlier` setting began with page 1."""
        may_be_0 = self.name == "page" and self.first in (0, None)
        if not may_be_0 or re.search("=(0|auto)", earlier or ""):
            return False
        return self._typed == "1" or (self._typed is None and (earlier or "").startswith("page"))

    def spelt(self, rest: str) -> str:
        """A counted style, with another ending such as `=0`."""
        return f"{self.name}:{self.parameter}{rest}" if self.parameter else self.name + rest

    def pointer(self, document: Any, response: Response | None) -> Any:
        """The next page's link or cursor, or MISSING."""
        if self.name == "link":
            return next_link(response) if response and "Link" in response.headers else MISSING
        if self._expression:
            found = self._expression(document, response.as_reply() if response else Reply(b""))
            if self.reads_headers and found == "null":  # a header has no other way to say it
                return None
            if (
                found is None
                and response
                and any(map(response.headers.__contains__, self._expression.headers))
            ):
                return None
            return MISSING if found is None else unwrapped("", found)
        if not self.path:
            return MISSING
        found, path = _pointer(document, self.path), self.path.removesuffix(f".{TEXT}")
        if found is MISSING and path != self.path:  # on this page, the element has no attributes or no text
            found = _pointer(document, path)
            return None if type(found) is dict else found
        return unwrapped(path, found)

    def start(self, keys: Sequence[Key], request: Request) -> tuple[Request, Any]:
        """The first page's request and position. The request itself may name that."""
        given = _get(self._searched(request), self.parameter) if self.parameter else None
        if given is not None and not self._overrules:
            return request, given
        if given is not None and self.first is None:  # `auto` begins with no number, which a body may need
            path, _, query = request.target.partition("?")
            bare = without_parameter(query, str(self.parameter))
            if bare == query:
                raise Unsettled(
                    "Page 1 is the second, if the API counts from 0. Say where it starts: "
                    f"--paginate {self.spelt('=1')}, or {self.spelt('=0')}."
                )
            return request._replace(target=f"{path}?{bare}"), None
        first = self._template.first_page if self.first is None else self.first
        return (request if first is None else self.at(first, keys, request)), first

    def at(self, position: Any, keys: Sequence[Key], request: Request) -> Request:
        if self.parameter:
            changed = _set(self._searched(request), self.parameter, position)
            return changed if changed.body is not None else changed._replace(body=request.body)
        return self._template.render(keys, position)

    def _searched(self, request: Request) -> Request:
        """A raw or multipart body has no fields for a parameter to go in."""
        return (
            request if self._template.content_type.startswith("application/") else request._replace(body=None)
        )


def _pointer(document: Any, path: str) -> Any:
    """It may be in a list: of its last item, `data.-1.id`, or of the link to the next, `links.next.href`."""
    outer, _, inner = path.partition(".next.")
    if inner and (type(links := lookup(document, outer)) is list or relation(links)):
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
    text = str(value) if type(value) in (str, int) else json.dumps(value)
    if request.body and (body := _json_body(request)) is not MISSING:
        outer, _, inner = name.rpartition(".")
        if not outer and type(variables := lookup(body, "variables")) is dict and name in variables:
            outer = "variables"  # GraphQL's
        if isinstance(holder := lookup(body, outer), MutableMapping) and inner in holder:
            holder[inner] = value
            return request._replace(body=msgspec.json.encode(body))
    elif request.body and name in parse_qs(form := request.body.decode(), keep_blank_values=True):
        return request._replace(body=with_parameter(form, name, text).encode())
    path, _, query = request.target.partition("?")
    return request._replace(target=f"{path}?{with_parameter(query, name, text)}")
