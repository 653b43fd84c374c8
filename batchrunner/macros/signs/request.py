"""What a request says of its pages."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

SMALLEST_PAGE = 10
_LONGEST_TOP_LIST = 49
"""A mere `limit` up to this may well ask for the top few. A higher one is an attempt to get all."""
_DEEPEST_COPIED_PAGE = 100
_SIZE = re.compile(
    r"(?i)(?<![a-z])(?:limit|(?:page_?)?size|count|rows|per_?page|max_?results|top)"
    r"""(?:\]?=|":\s*"?)([1-9]\d{0,8})"""
)
_NAME = r"(?<![^?&\"\s])"
_VALUE = r"""(?:=|":\s*"?)(?P<value>[^&,"\s}\[]+|\[hidden)"""
_START = re.compile(
    rf"(?i){_NAME}(?:(?P<page>page[._\[-]?(?:number|num|no|index)?\]?|p|pg|current_?page)"
    r"|(?P<offset>(?:\$|page[._\[]|result|sysparm_)?(?:offset|skip|start(?:_?at|_?index|_?row)?|from)\]?)"
    r"|(?P<cursor>(?:page[._\[]|start_?|starting_?)?(?:cursor|after)\]?|page_info"
    rf"|(?:page|pagination|continuation|next|\$?skip)_?token)){_VALUE}"
)
_MAY_BE_DATA = "p", "from", "start"  # a product, or a date
_THE_FIRST = re.compile(
    r"(?i)[01*]|-1|null|true|false|start|first|begin|initial|oldest|newest|latest|\{@page.*"
)
_A_TIME = re.compile(
    r"(?i)\d{1,4}[-/.]\d\d?[-/.T].*|\d{4}-\d\d|(19|20)\d{6}|\d{10}|\d{13}|now.*|today|yesterday|\d+[mhdwy]"
)
_A_LOWER_BOUND = re.compile(r"(?i).*(since|min|time|date).*")


class PageStart(NamedTuple):
    """A parameter that says where a page starts."""

    style: str
    """`page`, `offset` or `cursor`."""
    name: str
    value: str

    @property
    def paginate(self) -> str:
        return f"{self.style}:{self.name}"

    @property
    def carefully(self) -> str:
        """The same, minding that page 1 is the second if the API counts from 0."""
        return self.paginate + "=auto" * ((self.style, self.value) == ("page", "1"))

    @property
    def is_a_key(self) -> bool:
        return self.value.startswith("{")

    @property
    def is_a_start(self) -> bool:
        """Other than the very first. No API echoes a date as an offset."""
        return not (_THE_FIRST.fullmatch(self.value) or re.match(r"\d{4}-", self.value))

    @property
    def is_later(self) -> bool:
        """Than the first page. A time, or `since_id=1000`, is a filter that was meant."""
        is_a_bound = self.value.isdecimal() and _A_LOWER_BOUND.fullmatch(self.name)
        return not (_THE_FIRST.fullmatch(self.value) or _A_TIME.fullmatch(self.value) or is_a_bound)

    @property
    def advice(self) -> str:
        """For a later one."""
        if self.is_a_key:
            return f'Each key gives its own {self.name}. If your keys list the pages, set paginate = "none".'
        remedy = {"page": "change it to 1 (or 0, if the API counts from 0)", "offset": "change it to 0"}
        where = (
            f"has a value in {self.name}" if self.style == "cursor" else f"starts at {self.name}={self.value}"
        )
        return (
            f"The request {where}, so it skips the pages before that. To get them too, "
            f"{remedy.get(self.style, 'take that out')}."
        )


class Asked(NamedTuple):
    text: str = ""
    """The request, with a column's name in braces."""
    size: int | None = None
    """The most records to a page."""
    counter: PageStart | None = None
    """A page or an offset that is typed in as a number."""
    starts_late: bool = False
    """It names some start, so the reply's counts may include records that were not asked for."""
    late: PageStart | None = None
    """A page beyond the first, as when the request was copied from one; or a page that each key gives."""
    paginate: str | None = None
    """The likeliest way on, if it asks for a first page."""

    @property
    def may_be_a_page(self) -> bool:
        """Whatever the reply says. A whole list would seldom have such a size by chance."""
        is_copied = self.late and not self.late.is_a_key
        return bool(is_copied or (self.paginate and (self.size or 0) >= SMALLEST_PAGE))

    def start_in(self, parameter: str, style: str) -> PageStart | None:
        """What the request has in a parameter that is known to turn the pages, whatever its name."""
        name = parameter.rpartition(".")[2]
        found = re.search(_NAME + re.escape(name) + _VALUE, self.text)
        return found and PageStart(style, name, found["value"])


def asked_in(templates: Mapping[str, str], variables: Mapping[str, str] = {}) -> Asked:
    """Both are by label. A header, or an address within a value, may name the page of something else."""
    text = "\n".join(each for label, each in templates.items() if not label.startswith("header"))
    for label, value in variables.items():
        text = text.replace(label, value)
    text = unquote(re.sub(r"(?i)%(3F|26)", "_", text))
    text = re.sub(r"(?<=\d)(:number|:optional)+", "", text)  # of a param
    size = int(found[1]) if (found := _SIZE.search(text)) else None
    named = list(map(_start, _START.finditer(text)))
    starts = [each for each in named if _is_no_data(each, size)]
    counters = [each for each in starts if each.style != "cursor" and each.value.isdecimal()]
    if any(each.style == "page" for each in counters):  # an offset is then a page's size, or a time zone
        named, starts, counters = (
            [e for e in some if e.style != "offset"] for some in (named, starts, counters)
        )
    late = next((each for each in starts if each.is_later), None)
    has_a_start = any(each.name.lower() not in ("p", "from") and each.is_a_start for each in named)
    asked = Asked(text, size, next(iter(counters), None), has_a_start or late is not None, late)
    if late:
        return asked
    if counter := asked.counter:
        return asked._replace(paginate=counter.carefully)
    if found and "page" in found[0].lower():
        return asked._replace(paginate="page:page=auto")
    return asked._replace(paginate="offset:offset" if (size or 0) > _LONGEST_TOP_LIST else None)


def _start(match: re.Match[str]) -> PageStart:
    style = next(name for name in ("page", "offset", "cursor") if match[name])
    return PageStart(style, match[style], match["value"])


def _is_no_data(start: PageStart, size: int | None) -> bool:
    """A name that may be data counts only where a page of the size asked for would start."""
    is_a_number = bool(re.fullmatch("[0-9]{1,9}", start.value))
    if start.name.lower() not in _MAY_BE_DATA:
        return not start.is_a_key if start.style == "cursor" else is_a_number or start.is_a_key
    if not (is_a_number and size):
        return start.value in ("0", "1")
    pages, rest = (int(start.value), 0) if start.style == "page" else divmod(int(start.value), size)
    return rest <= 1 and pages <= _DEEPEST_COPIED_PAGE
