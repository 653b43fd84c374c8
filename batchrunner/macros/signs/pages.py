"""Whether a reply announces a further page, or says that it is the last."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from batchrunner.macros.documents import length, squashed
from batchrunner.macros.signs.fields import HEADERS, PagingField, Role, lists_in, paging_fields
from batchrunner.tables.replies import lookup

_INSIDE_A_POINTER = re.compile(r"href|ur[il]|link|(starting)?after|page|offset|cursor|token")
_URL = re.compile(r"https?://|[/?]")
_PAGING_QUERY = re.compile(r"[?&][^=&]{0,40}(page|offset|cursor|after|skip|start)", re.IGNORECASE)
_NO_POINTER = ("", "0", "-1", "*", "null", "none", "false")
_DATA = re.compile(r"\s|^[-+]\d\d:?\d\d$|^\d{4}-\d\d-\d\d")
"""Words, a time zone or a date: under a name such as `after`, they are no cursor."""
_TRUTH = {"true": True, "false": False}


class Sign(NamedTuple):
    """A further page is announced."""

    words: str
    """As in: next is '/items?page=2'."""
    paginate: str
    """The setting that is likeliest to fetch it."""
    stop_if: str | None = None
    is_pointer: bool = False
    records: str | None = None
    """The list that paging by numbers needs to be told of."""


class Signs(NamedTuple):
    more: Sign | None = None
    is_last: bool = False
    """The reply says that it is."""


_SILENT, _LAST = Signs(), Signs(is_last=True)


def read_signs(
    document: Any,
    records: str | None,
    *,
    pages_before: int = 0,
    records_before: int = 0,
    counts: bool = True,
    headers: Mapping[str, str] = {},
) -> Signs:
    """What a page says of further ones. Without `counts`, we do not know how much came before it.

    The plainest word decides: a flag, then a count of pages, a pointer, and last a count of records.
    """
    if not (fields := paging_fields(document, records, headers)):
        return _SILENT
    page = _Page(fields, document, records)
    flag, goes_on = page.flag()
    if goes_on:
        pointer = page.pointer(sure=True) or page.pointer(sure=False)
        return Signs((pointer or page.counter(flag))._replace(stop_if=_stop_test(flag)))
    pages, pages_left = page.pages_left(pages_before, counts)
    total, records_left = page.records_left(records_before) if counts else (None, False)
    if records_left and pages and page.size == 0 and page.number == pages.number:
        return Signs(page.counter(total))  # its last page is empty, so it counts from 0 and we did not
    if flag or (pages and not pages_left):
        return _LAST

    # Many APIs give a cursor with every page, so one counts only until pages have been followed to their end.
    if (pointer := page.pointer(sure=True)) and not (pages_before and page.size == 0):
        return Signs(pointer)
    if not pages_left and (page.has_null_pointer or (total and not records_left)):
        return _LAST
    if not pages_before and (pointer := page.pointer(sure=False)):
        return Signs(pointer)
    return Signs(page.counter(pages if pages_left else total)) if pages_left or records_left else _SILENT


class _Page:
    """A name that could be data counts only beside a list of records."""

    def __init__(self, fields: list[PagingField], document: Any, records: str | None) -> None:
        self._fields, self._document, self._records = fields, document, records

    @cached_property
    def _lists(self) -> dict[str, Any]:
        found = lookup(self._document, self._records, None)
        is_by_id = self._records and type(found) is dict and {*map(type, found.values())} == {dict}
        return dict(lists_in([*found.values()] if is_by_id else found, self._records or ""))

    @property
    def _has_records(self) -> bool:
        return any(self._lists.values())

    @property
    def number(self) -> int | None:
        number = self._count(Role.PAGE)
        return self._count(Role.MAYBE_PAGE) if number is None and self._having(Role.PAGES) else number

    @cached_property
    def size(self) -> int | None:
        """The records on this page, if it is plain which list holds them."""
        filled = [each for each in self._lists.values() if each]
        return None if len(filled) > 1 else sum(map(length, filled))

    def _having(self, *roles: Role) -> list[PagingField]:
        return [field for field in self._fields if field.role in roles]

    def _count(self, role: Role) -> int | None:
        return next((field.number for field in self._having(role) if field.number is not None), None)

    def flag(self) -> tuple[PagingField | None, bool]:
        """A flag, and whether it says that more will come. One that does outranks any that does not."""
        says_last = None
        for field in self._having(Role.MORE, Role.MAYBE_MORE, Role.LAST, Role.MAYBE_LAST):
            value, is_sure = field.value, field.role in (Role.MORE, Role.LAST)
            truth = _TRUTH.get(value.lower()) if type(value) is str else value
            if not (type(truth) is bool or (is_sure and truth in (0, 1))):
                continue
            if not (is_sure or field.about_pages) and (
                not self._has_records or (field.in_a_thing and len(self._fields) == 1)
            ):
                continue
            if bool(truth) is (field.role in (Role.MORE, Role.MAYBE_MORE)):
                return field, True
            if is_sure or not self.pointer(sure=True):  # `truncated: false` may be about something else
                says_last = field
        return says_last, False

    def pointer(self, *, sure: bool) -> Sign | None:
        for field in map(_opened, self._having(Role.POINTER, Role.MAYBE_POINTER, Role.OFFSET)):
            is_url = type(field.value) is str and bool(_URL.match(field.value))
            is_sure = field.role is Role.POINTER or (is_url and bool(_PAGING_QUERY.search(field.value)))
            is_data = field.in_a_thing and field.name == "after"  # a commit, say
            if is_sure is not sure or is_data or not _points(field, is_sure):
                continue
            if self._has_records or (is_sure and (self._lists or field.about_pages or not field.in_a_thing)):
                how = f"next:{field.path}" if is_url else f"cursor:{field.path}={_parameter(field.name)}"
                return Sign(str(field), "page:page" if field.path in HEADERS else how, is_pointer=True)
        return None

    @property
    def has_null_pointer(self) -> bool:
        pointers = self._having(Role.POINTER, Role.MAYBE_POINTER)
        return any(not each.value and "next" in each.name.lower() for each in pointers)

    def pages_left(self, pages_before: int, counts: bool) -> tuple[PagingField | None, bool]:
        """The field that counts the pages, and whether it counts more than have come."""
        for field in self._having(Role.PAGES, Role.MAYBE_PAGES):
            number, is_a_book = (
                self.number,
                field.role is Role.MAYBE_PAGES and field.in_a_thing and not self._records,
            )
            if (
                field.number is None
                or is_a_book
                or not (self._lists or field.about_pages)
                or not (counts or number)
            ):
                continue
            # With no page number: a book's `pages`, or a document with the list of its `total_pages`.
            is_bare = number is None and not field.about_pages and not pages_before
            if not (is_bare and (field.role is Role.MAYBE_PAGES or field.number == self.size != 1)):
                return field, field.number > max(number or 0, pages_before + 1)
        return None, False

    def records_left(self, records_before: int) -> tuple[PagingField | None, bool]:
        """The field that counts all records, and whether it counts more than have come."""
        totals = [field for field in self._having(Role.TOTAL, Role.MAYBE_TOTAL) if field.number is not None]
        if not (totals and self._lists) or self.size is None:
            return None, False
        offset, number, most = map(self._count, (Role.OFFSET, Role.PAGE, Role.SIZE))
        reached = self.size + max(records_before, offset or 0, ((number or 1) - 1) * (most or 0))
        is_a_page = number is not None or most == self.size or (most is not None and offset is not None)
        for field in totals:
            is_more = (field.number or 0) > reached
            # A bare `count` may be that of this page alone, so it never shows that all have come.
            is_no_sum = field.name != "total" and not field.in_a_thing  # of money
            is_sure = field.role is Role.TOTAL or (self.size == 0 and records_before > 0)
            if is_sure or (is_more and (field.about_pages or is_a_page or is_no_sum)):
                return field, is_more
        return None, False

    def counter(self, field: PagingField | None) -> Sign:
        """With the likeliest way to the next page of a reply that does not point to it."""
        offsets = [each for each in self._having(Role.OFFSET) if each.number is not None]
        if "data" in self._lists and [each.path for each in self._fields] == ["has_more"]:
            how = "cursor:data.-1.id=starting_after"
        elif self.number == 0 or (self.size == 0 and self.number):
            how = "page:page=0"
        else:
            how = f"offset:{offsets[0].name}" if offsets and not self._having(Role.PAGES) else "page:page"
        return Sign(str(field), how, records=next((path for path, each in self._lists.items() if each), None))


def _opened(field: PagingField) -> PagingField:
    """A pointer may be an object, as in `next.href`."""
    for name, value in field.value.items() if type(field.value) is dict else ():
        if _INSIDE_A_POINTER.fullmatch(squashed(name)) or (field.name == "continue" != name):
            return field._replace(path=f"{field.path}.{name}", value=value)
    return field


def _points(field: PagingField, is_sure: bool) -> bool:
    """Whether the value could lead to a page."""
    value, name = field.value, squashed(field.name)
    if field.role is Role.OFFSET and (name != "offset" or field.number is not None):
        return False  # it says where this page starts
    if type(value) is str:
        return value.lower() not in _NO_POINTER and (is_sure or not _DATA.search(value))
    if type(value) in (list, dict):
        return bool(value) and (is_sure or name in ("searchafter", "continue"))
    return type(value) in (int, bool) and value > 0


def _parameter(name: str) -> str:
    """The parameter that a cursor of this name most often goes back in."""
    usual = {"endcursor": "after", "next": "cursor", "nexttoken": name, "nextid": name}
    bare = re.sub(r"(?i)^next[_-]?|[_-]next$", "", name)
    return usual.get(squashed(name)) or (bare[:1].lower() + bare[1:] if name[:1].islower() else bare)


def _stop_test(flag: PagingField | None) -> str | None:
    if flag is None or type(flag.value) is not bool or not re.fullmatch(r"[A-Za-z_][\w.]*", flag.path):
        return None
    return f"!{flag.path}" if flag.value else flag.path
