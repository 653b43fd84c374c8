"""How a reply says that it is one page of several, or the last.

This is a guess, so it never fetches a page and never ends one: it only keeps a key from being done. It
looks around the records, never into a list of them. A name that could be data counts only beside a list.
"""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from batchrunner.macros.documents import excerpt, is_list, length, squashed
from batchrunner.tables.replies import lookup


class Role(Enum):
    POINTER = auto()
    """The next page's address or cursor."""
    MAYBE_POINTER = auto()
    MORE = auto()
    """True before the last page."""
    MAYBE_MORE = auto()
    LAST = auto()
    """True on the last page."""
    MAYBE_LAST = auto()
    PAGES = auto()
    MAYBE_PAGES = auto()
    TOTAL = auto()
    """The records on all pages."""
    MAYBE_TOTAL = auto()
    PAGE = auto()
    OFFSET = auto()
    SIZE = auto()


_NAMES = {
    Role.POINTER: r"(odata)?next(page|records|continuation)?(token|cursor(mark)?|ur[il]|link|href|marker)"
    r"|next(page(number|path)?|offset|start|results|streamposition)|continuationtoken|cursornext|afterurl"
    r"|lastevaluatedkey",
    Role.MAYBE_POINTER: r"next(id|key)?|(search|starting)?after|(end|page|after)?cursor|cursorid|bookmark"
    r"|continuation|continue|iterator|lastid|scrollid|beforeurl|sync|pag(e|ing|ination)token",
    Role.MORE: r"ha(s|ve)(more|next)(pages?|results|items|records|data)?|istruncated|exceededtransferlimit"
    r"|more(pages|results|items|records|data)(available|incollection)?",
    Role.MAYBE_MORE: r"more|truncated",
    Role.LAST: r"islast(page)?|endofstream",
    Role.MAYBE_LAST: r"done|last",
    Role.PAGES: r"(total|nb|num|numberof)pages|lastpage|totalpagecount|pagestotal",
    Role.MAYBE_PAGES: r"pages|pagecount",
    Role.TOTAL: r"total(count|results?|entries|elements|records|rows|hits)|(record|result)stotal|numfound"
    r"|nbhits|odatacount|numbermatched",
    Role.MAYBE_TOTAL: r"total(items|size)?|count",
    Role.PAGE: r"(current)?page(number|num|no|index)?",
    Role.OFFSET: r"offset|start(at|index)?|skip",
    Role.SIZE: r"limit|(items|results|hits)?perpage|pagesize|maxresults",
}
_ABOUT_PAGES = re.compile(
    r".*pag(ing|ination).*|pages?|page(info|details|able)|cursors?|links?|.*meta(data)?"
)
"""The names of objects that describe the reply, and hold no data."""
_WRAPPER = re.compile(r"data|payload|info|params|records|results?|response")
_INSIDE_A_POINTER = re.compile(r"href|ur[il]|link|(starting)?after|page|offset|cursor|token")
_PAGING_QUERY = re.compile(r"[?&][^=&]{0,40}(page|offset|cursor|after|skip|start)", re.IGNORECASE)
_NO_CURSOR = re.compile(r"|0|-1|\*|null|none|false|.*\s.*|[-+]\d\d:?\d\d|\d{4}-\d\d-\d\d.*", re.I | re.S)
_MOST_FIELDS, _DEEPEST = 100, 6

HEADERS = {
    "X-Next-Page": Role.POINTER,
    "X-Ms-Continuation": Role.POINTER,
    "X-Total-Pages": Role.PAGES,
    "X-WP-TotalPages": Role.PAGES,
    "X-Pagination-Page-Count": Role.PAGES,
    "X-Total-Count": Role.TOTAL,
}


class Sign(NamedTuple):
    """A further page is announced."""

    words: str
    """As in: next is '/items?page=2'."""
    paginate: str
    """The setting that is likeliest to fetch it."""
    stop_if: str | None = None
    is_pointer: bool = False


class Signs(NamedTuple):
    more: Sign | None = None
    is_last: bool = False
    """The reply says that it is."""


class _Field(NamedTuple):
    role: Role
    path: str
    value: Any
    about_pages: bool
    """It stands in an object such as `pagination`."""


@lru_cache(4096)
def _role(name: str) -> Role | None:
    return next((role for role, names in _NAMES.items() if re.fullmatch(names, squashed(name))), None)


def read_signs(
    document: Any,
    records: str | None,
    *,
    pages_before: int = 0,
    records_before: int = 0,
    counts: bool = True,
    headers: Mapping[str, str] = {},
) -> Signs:
    """What a page says of further ones. Without `counts`, its records are only a part of what it held."""
    fields = list(_fields(document, records.split(".") if records else [])) if type(document) is dict else []
    fields += [_Field(HEADERS[name], f"the header {name}", value, True) for name, value in headers.items()]
    if not fields:
        return _SILENT
    page = _Page(fields, document, records, pages_before, records_before)
    goes_on = next(page.flags(more=True), None)
    if not goes_on and any(page.flags(more=False)):
        return Signs(is_last=True)

    pages_left = page.pages_left()
    records_left = page.records_left() if counts else None
    pointer = page.pointer(Role.POINTER)
    if not pointer and (goes_on or not (pages_before or page.has_null_pointer() or records_left is False)):
        pointer = page.pointer(Role.MAYBE_POINTER)
    if pointer and (goes_on or not (pages_left is False or (pages_before and page.size == 0))):
        return Signs(pointer._replace(stop_if=_stop_test(goes_on)))
    if goes_on:
        return Signs(Sign(_words(goes_on), page.counter(), _stop_test(goes_on)))
    if pages_left:
        return Signs(Sign(_words(pages_left), "page:page"))
    if pages_left is False or page.has_null_pointer():
        return Signs(is_last=True)
    if records_left:
        return Signs(Sign(_words(records_left), page.counter()))
    return Signs(is_last=records_left is False)


_SILENT = Signs()


def _fields(
    level: dict[str, Any], records: list[str], path: str = "", *, about: bool = False, in_record: bool = False
) -> Iterator[_Field]:
    """The fields that may be signs. Inside the one record of a reply, only those that cannot be data."""
    for name, value in islice(level.items(), _MOST_FIELDS):
        role = _role(name)
        if role and (not in_record or role is Role.MORE or (about and role is Role.MAYBE_POINTER)):
            yield _Field(role, path + name, value, about)
        if type(value) is not dict or path.count(".") >= _DEEPEST:
            continue
        inner, plain = f"{path}{name}.", squashed(name)
        if records and name == records[0]:
            yield from _fields(value, records[1:], inner, in_record=len(records) == 1)
        elif _ABOUT_PAGES.fullmatch(plain) and not (in_record and "pag" not in plain):
            yield from _fields(value, [], inner, about=True)
        elif _WRAPPER.fullmatch(plain) and not in_record:
            yield from _fields(value, [], inner, about=about)
        elif not records:
            yield from _fields(value, [], inner, in_record=True)


class _Page:
    def __init__(
        self, fields: list[_Field], document: Any, records: str | None, pages_before: int, records_before: int
    ) -> None:
        self._fields, self._pages_before, self._records_before = fields, pages_before, records_before
        found = lookup(document, records, None)
        self._lists = {records or "": found} if is_list(found) else dict(_lists(found, records or ""))
        self._has_records = any(self._lists.values()) or bool(
            records and type(found) is dict and _is_map(found)
        )
        named = type(document) is dict and not {"id", "name", "title"}.isdisjoint(map(squashed, document))
        self._is_a_thing = named
        """An order or a task, which may well have a list, a total and `done` of its own."""

    @property
    def size(self) -> int | None:
        """The records on this page, if it is plain which list holds them."""
        filled = [each for each in self._lists.values() if each]
        return None if len(filled) > 1 or (self._has_records and not filled) else sum(map(length, filled))

    def _having(self, *roles: Role) -> list[_Field]:
        return [field for field in self._fields if field.role in roles]

    def _count(self, role: Role) -> int | None:
        return next((n for field in self._having(role) if (n := _whole(field.value)) is not None), None)

    def flags(self, *, more: bool) -> Iterator[_Field]:
        for field in self._fields:
            role, truth = field.role, _truth(field.value)
            if role is Role.MORE and field.value in (0, 1):
                truth = bool(field.value)
            if role in (Role.MAYBE_MORE, Role.MAYBE_LAST, Role.MAYBE_POINTER, Role.LAST):
                if not (field.about_pages or self._has_records) or (
                    self._is_a_thing and len(self._fields) == 1
                ):
                    continue
                if role is not Role.LAST and not more and self.pointer(Role.POINTER):
                    continue  # `truncated: false` and `done: true` may be about something else
            if truth is not None and role in _MEANS_MORE and (truth is _MEANS_MORE[role]) is more:
                yield field

    def pointer(self, role: Role) -> Sign | None:
        for field in self._having(Role.POINTER, Role.MAYBE_POINTER, Role.OFFSET):
            path, value = _inside(field)
            is_url = type(value) is str and bool(re.match(r"https?://|[/?]", value))
            is_plain = field.role is Role.POINTER or bool(is_url and _PAGING_QUERY.search(value))
            if field.role is Role.OFFSET:  # a number there says where this page starts
                exists = squashed(path).endswith("offset") and type(value) is str and _whole(value) is None
                exists = exists and not _NO_CURSOR.fullmatch(value)
            elif type(value) is str:
                exists = is_url or not _NO_CURSOR.fullmatch(value) or (is_plain and len(value) > 5)
            else:
                is_own_kind = is_plain or squashed(path).endswith(("searchafter", "continue"))
                exists = (
                    value > 0 if type(value) is int else is_own_kind and value not in (True, False) and value
                )
            fits = self._has_records or (
                is_plain and (self._lists or field.about_pages or not self._is_a_thing)
            )
            if exists and fits and (is_plain or role is Role.MAYBE_POINTER):
                how = f"next:{path}" if is_url else f"cursor:{path}={_parameter(path)}"
                in_header = path.startswith("the header")
                return Sign(
                    _words(field._replace(path=path, value=value)),
                    "page:page" if in_header else how,
                    None,
                    True,
                )
        return None

    def has_null_pointer(self) -> bool:
        pointers = self._having(Role.POINTER, Role.MAYBE_POINTER)
        return any(not each.value and "next" in each.path.lower() for each in pointers)

    def pages_left(self) -> _Field | bool | None:
        """The field that counts more pages than have come; False if it counts no more."""
        number = self._count(Role.PAGE)
        for field in self._having(Role.PAGES, Role.MAYBE_PAGES):
            is_plain = field.role is Role.PAGES or field.about_pages or number is not None
            if is_plain and (self._lists or field.about_pages) and (pages := _whole(field.value)) is not None:
                if number is None and not (field.about_pages or self._pages_before) and pages == self.size:
                    continue  # a document, and the list of its pages
                return pages > max(number or 0, self._pages_before + 1) and field
        return None

    def records_left(self) -> _Field | bool | None:
        """The field that counts more records than have come; False if a sure count is reached."""
        totals = self._having(Role.TOTAL, Role.MAYBE_TOTAL)
        if not (totals and self._lists) or (size := self.size) is None:
            return None
        offset, number, most = map(self._count, (Role.OFFSET, Role.PAGE, Role.SIZE))
        reached = size + max(self._records_before, offset or 0, ((number or 1) - 1) * (most or 0))
        is_a_page = number is not None or most == size or (most is not None and offset is not None)
        for field in totals:
            total = _whole(field.value)
            if total is not None and (field.role is Role.TOTAL or field.about_pages or is_a_page):
                if total > reached:
                    return field
                if field.role is Role.TOTAL:
                    return False
        return None

    def counter(self) -> str:
        """The likeliest way to the next page of a reply that does not point to it."""
        if offsets := [each for each in self._having(Role.OFFSET) if _whole(each.value) is not None]:
            return f"offset:{offsets[0].path.rpartition('.')[2]}"
        if "data" in self._lists and any(each.path == "has_more" for each in self._fields):
            return "page:page" if self._having(Role.PAGE) else "cursor:data.-1.id=starting_after"
        return "page:page"


_MEANS_MORE = {
    **dict.fromkeys([Role.MORE, Role.MAYBE_MORE, Role.MAYBE_POINTER], True),
    **dict.fromkeys([Role.LAST, Role.MAYBE_LAST], False),
}


def _lists(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if type(value) is dict and depth < _DEEPEST:
        for name, item in islice(value.items(), _MOST_FIELDS):
            inner = f"{path}.{name}" if path else name
            if _role(name) in (Role.POINTER, Role.MAYBE_POINTER):
                continue
            if is_list(item):
                yield inner, item
            elif not _ABOUT_PAGES.fullmatch(squashed(name)):
                yield from _lists(item, inner, depth + 1)


def _is_map(found: dict[str, Any]) -> bool:
    """Records by id, in place of a list of them."""
    return bool(found) and all(type(item) is dict for item in found.values())


def _inside(field: _Field) -> tuple[str, Any]:
    """A pointer may be an object, as in `next.href`."""
    for name, value in field.value.items() if type(field.value) is dict else ():
        if _INSIDE_A_POINTER.fullmatch(squashed(name)):
            return f"{field.path}.{name}", value
    return field.path, field.value


def _parameter(path: str) -> str:
    """The parameter that a cursor of this name most often goes back in."""
    name = path.rpartition(".")[2]
    if squashed(name) == "endcursor":
        return "after"
    if squashed(name) in ("next", "nexttoken", "nextid"):
        return "cursor" if name == "next" else name
    bare = re.sub(r"(?i)^next[_-]?|[_-]next$", "", name)
    return bare[:1].lower() + bare[1:] if name[:1].islower() else bare


def _stop_test(flag: _Field | None) -> str | None:
    if flag is None or type(flag.value) is not bool or not re.fullmatch(r"[A-Za-z_][\w.]*", flag.path):
        return None
    return f"!{flag.path}" if flag.value else flag.path


def _words(field: Any) -> str:
    value = str(field.value).lower() if type(field.value) is bool else excerpt(repr(field.value), 4000)
    return f"{field.path} is {value}"


def _truth(value: Any) -> bool | None:
    return value if type(value) is bool else {"true": True, "false": False}.get(str(value)[:6].lower())


def _whole(value: Any) -> int | None:
    if type(value) is str and value.isdecimal() and len(value) < 20:
        return int(value)
    return value if type(value) is int else None
