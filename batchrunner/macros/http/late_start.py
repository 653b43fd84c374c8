"""A request that was copied from a list's second page would leave out the first, with no other sign."""

from urllib.parse import parse_qsl

from batchrunner.macros.http.page import Page
from batchrunner.macros.http.page_styles import FROM_HERE, PageStyle
from batchrunner.macros.signs.earlier import earlier_page
from batchrunner.macros.signs.request import Asked, PageStart
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Unsettled
from batchrunner.model.secrets import Secrets


class LateStart:
    def __init__(self, style: PageStyle, asked: Asked) -> None:
        self._style, self._asked = style, asked
        self._if_meant = f'To start there on purpose, set paginate = "{style.how}{FROM_HERE}".'

    def refuse_request(self, secrets: Secrets) -> None:
        """By the parameter that `paginate` names, or by a name that pages usually have."""
        style, own = self._style, self._style.start_in(self._asked)
        # A key may well give a first cursor, such as the last id that it has seen.
        is_late = own and own.is_later and (style.is_counted or not own.is_a_key)
        late = own if is_late else self._asked.late
        if late and not style.starts_late and late.value != str(style.first):
            each = " Each key then goes on to the last page, so keys that share pages repeat their rows."
            raise InputError(f"{secrets.hide(late.advice)} {self._if_meant}{each * late.is_a_key}")

    def refuse_reply(self, first: Page, records: str | None) -> None:
        """By what it says of itself, or by the parameter that its link to the next page changes."""
        style = self._style
        if style.starts_late or (style.first or 0) > 1 or style.start_in(self._asked):
            return
        if late := self._turned_by_its_link(first):
            raise Unsettled(f"{late.advice} {self._if_meant}", status=first.status)
        if words := earlier_page(first.document, records):
            raise Unsettled(
                f"The request skips the first pages, since its reply's {words}. Take out what names a "
                f"page or a cursor. {self._if_meant}",
                status=first.status,
            )

    def _turned_by_its_link(self, first: Page) -> PageStart | None:
        """A true first page's link adds a parameter, or changes one that stood at its start."""
        if not (first.response and type(first.pointer) is str and self._style.name in ("link", "next")):
            return None
        sent, linked = map(_query, (first.response.request.target, first.pointer))
        changed = [name for name in linked if linked[name] != sent.get(name)]
        start = self._asked.start_in(changed[0], "cursor") if len(changed) == 1 else None
        return start if start and start.is_later and not start.is_a_key else None


def _query(url: str) -> dict[str, str]:
    return dict(parse_qsl(url.partition("?")[2]))
