"""Whether an API counts its pages from 0 or from 1. To take one for the other loses the first page."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from batchrunner.macros.http.page import Page
from batchrunner.macros.http.page_styles import PageStyle
from batchrunner.macros.replies import ReplyRules
from batchrunner.macros.signs.earlier import earlier_page
from batchrunner.macros.signs.fields import Role, paging_fields
from batchrunner.macros.signs.pages import Sign
from batchrunner.model.outcomes import Unsettled
from batchrunner.tables.replies import grouped, lookup

Probe = Callable[[int], Awaitable[Page | None]]
"""Fetches the key's page of that number. None if the API refuses it."""


class Origin:
    def __init__(self, style: PageStyle, rules: ReplyRules) -> None:
        self._style, self._rules = style, rules
        self._is_assumed, self._has_a_hint = style.assumes_page_1, False

    def is_in_doubt(self, *, anyway: bool) -> bool:
        """It costs a call to find out, so a run waits for a hint."""
        return self._is_assumed and (self._has_a_hint or anyway)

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

    def weigh(self, page: Page) -> None:
        """Page 1 may say that there is one before it. Any page may hint at that."""
        style, is_first = self._style, page.before is None
        is_ours = is_first and style.name == "page" and style.first == 1 and page.position in (1, "1")
        if is_ours and (flag := earlier_page(page.document, self._rules.records)):
            raise self._rules.pages.unfetched(Sign(f"{flag} on page 1", style.spelt("=0")), page.status)
        if not self._is_assumed:
            return
        if page.is_empty:
            self._has_a_hint |= is_first or page.pages_before + 1 in self._counts(page, Role.PAGES)
        elif is_first:
            self._has_a_hint |= _is_numbered_as_a_second(page)

    def _counts(self, page: Page, role: Role) -> list[int]:
        fields = paging_fields(page.document, self._rules.records, page.paging_headers)
        return [each.number for each in fields if each.role is role and each.number is not None]

    async def look_before(self, last: Page, pages: Iterable[Page], probe: Probe) -> None:
        """Stop if page 0 has records that a key's `pages` lack. A key with none at all settles nothing."""
        zero = None if self._counts(last, Role.TOTAL) else await probe(0)  # a total shows a loss by itself
        # An API that makes up records for any number has no first page to lose.
        if zero and _is_new(zero, pages) and not _is_new(await probe(-1), [zero]):
            from_0, from_1 = map(self._style.spelt, ("=0", "=1"))
            raise Unsettled(
                "Page 0 has records that the later pages lack, so the API seems to count from 0. To fetch it "
                f'too, set paginate = "{from_0}" (--paginate {from_0}), and start over with --fresh. To '
                f'leave it out, set "{from_1}", and add --keep.',
                status=zero.status,
            )
        if last.records_before + last.size or not zero:
            self._is_assumed = False


def _is_numbered_as_a_second(page: Page) -> bool:
    """Its 20 records start at number 20 or 21, say."""
    first = page.records[0] if page.size > 1 else None
    values = first.values() if type(first) is dict else [first]
    return any(str(each) in (str(page.size), str(page.size + 1)) for each in values)


def _is_new(page: Page | None, others: Iterable[Page]) -> bool:
    return page is not None and not page.is_empty and not any(_overlap(page, each) for each in others)


def _overlap(one: Page, other: Page) -> bool:
    """They have a record in common, or differ only in such fields as a time."""
    old, new = grouped([one.records, other.records])
    ids = [{repr(lookup(each, "id", each)) for each in records} for records in (old, new)]
    return bool(ids[0] & ids[1]) or any(column in _columns(new) for column in _columns(old))


def _columns(records: Sequence[Any]) -> list[list[str]]:
    """The values of each field that tells the records apart."""
    names = records[0] if len(records) > 1 and type(records[0]) is dict else ()
    columns = ([repr(lookup(each, name)) for each in records] for name in names)
    return [column for column in columns if len(set(column)) == len(records)]
