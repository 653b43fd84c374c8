"""What a request says of its pages."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

SMALLEST_PAGE = 10
_IS = r"""(?:\]?=|":\s*"?)"""
_SIZE = re.compile(
    rf"(?i)(?<![a-z])(?:limit|(?:page_?)?size|count|rows|per_?page|max_?results|top){_IS}([1-9]\d{{0,8}})"
)
_STARTS_LATE = re.compile(
    rf"(?i)(?<![a-z_])(page(_?(number|no|token))?|offset|skip|start(_?at|_?index)?|cursor|after){_IS}"
    r"""(?![01*]?"?(?:[&,\s}]|$)|null|\d{4}-|"?\{@page)"""
)


class Asked(NamedTuple):
    size: int | None = None
    """The most records to a page."""
    starts_late: bool = False
    """It names a page or an offset beyond the first."""
    paginate: str | None = None
    """The likeliest way on, if it asks for a first page. A mere `limit` may ask for the top few."""

    @property
    def is_a_first_page(self) -> bool:
        """Of a size that a whole list would seldom have by chance."""
        return bool(self.paginate and not self.starts_late and (self.size or 0) >= SMALLEST_PAGE)


_COUNTER = re.compile(
    r"(?i)(?<![^?&\"\s])((?:page[._\[-]?(?:number|num|no|index)?\]?|p|pg|current_?page)"
    r"|(\$?(?:page[._\[])?(?:offset|skip|start(?:_?at|_?index|_?row)?|from)\]?))"
    r"""(?:=|":\s*"?)([^&,"\s}]+)"""
)
_MAY_BE_DATA = "p", "from", "start"  # a product, or a date


class PageCounter(NamedTuple):
    """A parameter that names a page or an offset by number."""

    style: str
    """`page` or `offset`."""
    name: str
    first: int

    @property
    def paginate(self) -> str:
        return f"{self.style}:{self.name}"


def counter_in(templates: Iterable[str]) -> PageCounter | None:
    for name, is_an_offset, value in _COUNTER.findall(unquote("\n".join(templates))):
        if re.fullmatch("[01]" if name.lower() in _MAY_BE_DATA else "[0-9]{1,9}", value):
            return PageCounter("offset" if is_an_offset else "page", name, int(value))
    return None


def says_one(parameter: str, templates: Iterable[str]) -> bool:
    """Whether the request has a 1 typed in there, and not a key's value."""
    pattern = rf"""(?<![^?&"\s]){re.escape(parameter.rpartition(".")[2])}(=|":\s*"?)1(?![^&,"\s}}])"""
    return bool(re.search(pattern, unquote("\n".join(templates))))


def asked_in(templates: Iterable[str]) -> Asked:
    text = "\n".join(templates)
    size, counter = _SIZE.search(text), counter_in([text])
    by_size = "page:page=auto" if size and "page" in size[0].lower() else None
    is_first = all(value in ("0", "1") for *_, value in _COUNTER.findall(unquote(text)))
    paginate = (counter.paginate if counter else by_size) if is_first else None
    return Asked(int(size[1]) if size else None, bool(_STARTS_LATE.search(text)), paginate)
