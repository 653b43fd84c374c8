"""A reply that is one page of several is not done: how a job notices, and what it tells the user."""

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from batchrunner.macros.documents import excerpt
from batchrunner.macros.formats import XML
from batchrunner.macros.signs.earlier import earlier_page
from batchrunner.macros.signs.lengths import ceiling_of
from batchrunner.macros.signs.pages import PageReading, Sign, read_signs
from batchrunner.macros.signs.request import Asked
from batchrunner.model.job import MacroSettings
from batchrunner.model.outcomes import Reply, Unsettled
from batchrunner.model.secrets import Secrets

_ONLY_THIS_PAGE = 'To accept this page alone, use paginate = "none" (--paginate none).'


class PageRules:
    def __init__(self, settings: MacroSettings, secrets: Secrets, *, reads_signs: bool) -> None:
        self._records, self._secrets = settings.records or None, secrets
        self._batched = settings.batch_size is not None
        self.expects_one = reads_signs and settings.paginate is None
        self.can_be_fetched = False
        """Whether a `paginate` could fetch the other pages."""
        self.asked = Asked()

    def sign_of_more(
        self, document: Any, head: Reply, headers: Mapping[str, str], counts: bool
    ) -> Sign | None:
        asked, records = self.asked, self._records
        is_rooted = head.media_type == XML and not records
        signs = read_signs(
            document, records, asked=asked, counts=counts, headers=headers, is_rooted=is_rooted
        )
        if signs.is_last and not asked.starts_late and (words := earlier_page(document, records)):
            return Sign(f"{words}, so the request skips the first. Take out what names a page", "page:page")
        if asked.may_be_a_page and not (self._batched or signs.more):
            return self._sign_in_request(document, is_last=signs.is_last)
        return signs.more

    def _sign_in_request(self, document: Any, *, is_last: bool) -> Sign | None:
        """The reply announces no more, but was asked for as a later page, or as a first that is full."""
        asked, records = self.asked, self._records
        page = PageReading(document, records, asked)
        sign = page.counter(None)._replace(is_sure=False)
        is_a_record = (
            not records and type(document) is dict and not document.keys().isdisjoint(("id", "name"))
        )
        if asked.late and sign.records is not None and not is_a_record:  # whose list may be its tags
            return sign._replace(words=f"it is a list that was asked for by {asked.late.name}")
        if is_last or not (asked.paginate and page.size == asked.size):
            return None
        words = f"it has all the {asked.size} records that the request allows a page"
        return sign._replace(words=words, paginate=asked.paginate)

    def ceiling_in(self, documents: Iterable[Any]) -> Sign | None:
        """Of all replies to a request that speaks of pages. An API may give fewer than it is asked for."""
        asked, records, sizes, longest = self.asked, self._records, list[int](), (0, None)
        for document in documents:
            sizes.append(size := PageReading(document, records).size or 0)
            longest = (size, document) if size > longest[0] else longest
        if not ceiling_of(sizes, asked.size) or read_signs(longest[1], records, asked=asked).is_last:
            return None
        words = f"the longest lists end after exactly {longest[0]} records"
        path = PageReading(longest[1], records).counter(None).records
        return Sign(words, str(asked.paginate), records=path, is_sure=False)

    def unfetched(self, sign: Sign, status: int | None) -> Unsettled:
        """The failure of a reply that announces a page which the job does not fetch."""
        announced = f"{sign.claim}: {self.words(sign)}."
        if self.asked.late and self.expects_one:
            onwards = f'To go on from there, use paginate = "{sign.paginate}:from-here". '
            advice = f"{self.asked.late.advice} {onwards * (sign.is_sure and not self.asked.late.is_a_key)}"
            return Unsettled(f"{announced} {advice}{_ONLY_THIS_PAGE}", status=status)
        if not self.can_be_fetched:
            advice = 'Fetch every page for each key, or accept the first alone with paginate = "none".'
            return Unsettled(f"{announced} {advice}", status=status)
        wanted = {"records": sign.records} if sign.records and not self._records else {}
        wanted |= {"paginate": sign.paginate} | ({"stop_if": sign.stop_if} if sign.stop_if else {})
        lines = "\n".join(
            f"    {name} = {json.dumps(value, ensure_ascii=False)}" for name, value in wanted.items()
        )
        flags = " ".join(f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in wanted.items())
        is_exact = sign.paginate.startswith(("link", "next:"))
        check = "" if is_exact else "Check the parameter's name in the API's docs. "
        return Unsettled(
            f"{announced} To fetch them all, put this in the job file:\n{lines}\nor add {flags}\n"
            f"{check}{_ONLY_THIS_PAGE}",
            status=status,
        )

    def words(self, sign: Sign) -> str:
        return excerpt(self._secrets.hide(sign.words))
