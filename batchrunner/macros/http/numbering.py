"""Whether an API counts its pages from 0 or from 1. To take one for the other loses the first page."""

import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from batchrunner.macros.http.page import Page
from batchrunner.macros.http.page_styles import PageStyle
from batchrunner.macros.replies import ReplyRules
from batchrunner.macros.signs.earlier import earlier_page
from batchrunner.macros.signs.fields import Role, paging_fields
from batchrunner.model.outcomes import Failure, Transient, Unsettled
from batchrunner.tables.replies import grouped, lookup

Probe = Callable[[int], Awaitable[Page | Failure]]
"""Fetches the key's page of that number."""
_NEARLY_FULL = 0.8  # as a page before another is, even if the API filters some rows out of it
_MOST_IN_VAIN = 4
"""Looks at page 0 that show nothing: so many for keys that have records, and as many for keys with none."""


class Numbering:
    def __init__(self, style: PageStyle, rules: ReplyRules, *, only_reads: bool) -> None:
        self._style, self._rules = style, rules
        self._may_look, self._in_vain = style.assumes_page_1 and only_reads, Counter[bool]()
        self.found: int | None = None
        """The number of the first page, once a key has shown it."""
        self.is_in_doubt = False
        """It costs a call to find out, so a run waits for a hint."""

    def is_the_first_again(self, page: Page) -> bool:
        """With `auto`, page 1 follows a request with no number. If they are alike, the API counts from 1."""
        style = self._style
        if not (style.is_counted and style.first is None and page.before and page.position == 1):
            return False
        if not page.is_empty and page.records == page.before.records:
            return True
        if _overlap(page.before, page):
            raise Unsettled(
                "Page 1 is partly like the page with no number. Say where the API starts counting: "
                f"--paginate {style.spelt('=1')}, or {style.spelt('=0')}.",
                status=page.status,
            )
        return False

    async def check(self, page: Page, before: Iterable[Page], probe: Probe) -> None:
        """Stop if there is a page 0, with records that this key's pages lack."""
        style, is_first = self._style, page.before is None
        is_ours = is_first and style.name == "page" and style.first == 1 and page.position in (1, "1")
        if is_ours and (flag := earlier_page(page.document, self._rules.records)):
            raise self.from_0(f"{flag} on page 1", page)
        if style.name == "page" and style.first == 0 and page.ends_as_the_first and not style.may_overlap:
            raise Unsettled(
                f"Page 0 repeats records of page {page.position}, so the API seems to count from 1. Set "
                f'paginate = "{style.spelt("=1")}" (--paginate {style.spelt("=1")}).',
                status=page.status,
            )
        self.is_in_doubt |= self._may_look and self.found is None and self._hints(page)
        if self.is_in_doubt and self._in_vain[has_records := page.largest > 0] < _MOST_IN_VAIN:
            if await self._lacks_page_0(page, before, probe):
                self.found, self.is_in_doubt = 1, False
            self._in_vain[has_records] += 1

    async def _lacks_page_0(self, page: Page, before: Iterable[Page], probe: Probe) -> bool:
        """False if it remains unclear."""
        if isinstance(zero := await probe(0), Failure):
            return not isinstance(zero, Transient)
        if zero.is_empty:
            return page.largest > 0
        pages = [page, *before]
        if zero.size >= _NEARLY_FULL * page.largest and _is_new(zero, pages):
            # An API that makes up records for any number has no first page to lose.
            sooner = await probe(-1)
            if isinstance(sooner, Failure) or not _is_new(sooner, [zero]):
                raise self.from_0("page 0 has records that the later pages lack", page)
        return any(_are_the_same(zero, each) for each in pages)

    def from_0(self, evidence: str, page: Page) -> Unsettled:
        self.found, (from_0, from_1) = 0, map(self._style.spelt, ("=0", "=1"))
        otherwise = f'\nTo leave it out, set paginate = "{from_1}".' * self.is_in_doubt
        return Unsettled(
            f"The API seems to count its pages from 0, so the first was skipped: {evidence}. To fetch it "
            f'too, put this in the job file:\n    paginate = "{from_0}"\n'
            f"or add --paginate {shlex.quote(from_0)}{otherwise}",
            status=page.status,
        )

    def _hints(self, page: Page) -> bool:
        if not (page.is_empty or page.before is None):
            return False
        fields = paging_fields(page.document, self._rules.records, page.paging_headers)
        counts = {each.role: each.number for each in fields if each.number is not None}
        if Role.TOTAL in counts:  # which shows a lost page by itself
            return False
        if page.is_empty:
            return page.before is None or page.pages_before + 1 == counts.get(Role.PAGES)
        return _is_numbered_as_a_second(page)


def _is_numbered_as_a_second(page: Page) -> bool:
    """Its 20 records start at number 20 or 21, say."""
    first = page.records[0] if page.size > 1 else None
    values = first.values() if type(first) is dict else [first]
    return any(str(each) in (str(page.size), str(page.size + 1)) for each in values)


def _is_new(page: Page, others: Iterable[Page]) -> bool:
    return not page.is_empty and not any(_overlap(page, each) for each in others)


def _overlap(one: Page, other: Page) -> bool:
    """They have a record in common. An `id` that a page repeats is not its records' own."""
    lists = grouped([one.records, other.records])
    old, new = ([repr(lookup(each, "id", each)) for each in records] for records in lists)
    if len(set(old)) < len(old) or len(set(new)) < len(new):
        old, new = ([*map(repr, records)] for records in lists)
    return not set(old).isdisjoint(new) or _are_the_same(one, other)


def _are_the_same(one: Page, other: Page) -> bool:
    """But for such fields as a time."""
    old, new = grouped([one.records, other.records])
    return old == new or any(map(_columns(new).__contains__, _columns(old)))


def _columns(records: Sequence[Any]) -> list[list[str]]:
    """The values of each field that tells the records apart, and not just by their place on the page."""
    names = records[0] if len(records) > 1 and type(records[0]) is dict else ()
    columns = ([str(lookup(each, name)) for each in records] for name in names)
    places = [[*map(str, range(start, start + len(records)))] for start in (0, 1)]
    return [column for column in columns if len(set(column)) == len(records) and column not in places]
