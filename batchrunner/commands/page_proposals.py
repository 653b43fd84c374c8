"""The `paginate` that a trial suggests: by what the replies announce, and what the request itself names."""

from collections.abc import Iterable, Iterator, Sequence

from batchrunner.commands.cursor_check import A_GUESS, CursorCheck
from batchrunner.commands.numbering_check import NumberingCheck
from batchrunner.commands.proposals import Proposal
from batchrunner.commands.trial_replies import TriedKey
from batchrunner.macros.base import JobMacro
from batchrunner.macros.documents import excerpt
from batchrunner.macros.http.settings import HttpSettings
from batchrunner.macros.signs.pages import read_signs
from batchrunner.macros.signs.request import SMALLEST_PAGE
from batchrunner.model.job import MacroSettings
from batchrunner.tables.records import items_in


def from_the_first_page(
    proposals: Iterable[Proposal], settings: MacroSettings, check: NumberingCheck | None
) -> Iterator[Proposal]:
    """Those of `for_pages`, with what a call for page 0 has shown."""
    named = {each.setting: each for each in proposals}
    proposed = named.get("paginate")
    how = str(proposed.value if proposed else settings.paginate)
    if check and settings.paginate != "none" and (check.first == 0 or how.startswith("page")):
        why = proposed.reason if proposed else ""
        if check.paginate != how:
            why += f" The API counts its pages from {check.first}."
        named["paginate"] = Proposal("paginate", check.paginate, why.strip())
    return (each for each in named.values() if each.value != getattr(settings, each.setting, None))


def for_pages(
    settings: MacroSettings, replies: Sequence[TriedKey], macro: JobMacro, check: CursorCheck | None
) -> Iterator[Proposal]:
    """Also where the job has a `paginate`, but no key got through its pages with it."""
    is_paged = settings.paginate is not None
    if not isinstance(settings, HttpSettings) or settings.paginate == "none":
        return
    if check and settings.paginate in (check.guess, check.found):
        if check.found not in (None, settings.paginate):
            yield Proposal("paginate", check.found, f"The cursor's parameter has another name. {check.why}")
        return
    if is_paged and any(each.reply for each in replies):
        return
    counter = macro.rules.pages.asked.counter
    sign = next((each.more for each in replies if each.more and (each.reply or is_paged)), None)
    if sign:
        words = excerpt(macro.secrets.hide(sign.words), 100)
        how, why = sign.paginate, f"There {'are' if sign.is_sure else 'may be'} more pages: {words}."
        if counter and not sign.is_pointer:
            how = how if how.startswith(counter.paginate) else counter.paginate
        elif check and how == check.guess:
            if not check.found:
                return
            how, why = check.found, f"{why} {check.why}"
        elif not how.startswith(("link", "next:")):
            why += f" {A_GUESS}"
    elif counter and any(_may_be_full(each, settings.records, macro) for each in replies):
        how = counter.carefully
        why = f"The request has {counter.name}={counter.value}, so there may be more pages."
    else:
        return
    if late := macro.rules.pages.asked.late:
        why += f" {late.advice}"
    if how != settings.paginate:
        yield Proposal("paginate", how, why)
        if sign and sign.stop_if and settings.stop_if is None:
            yield Proposal("stop_if", sign.stop_if, "This is how the reply marks the last page.")


def about_a_limit(settings: MacroSettings, replies: Sequence[TriedKey], macro: JobMacro) -> Iterator[str]:
    """No proposal, since the request may mean just those records."""
    size = macro.rules.pages.asked.size or 0
    full = (each for each in replies if _may_be_full(each, settings.records, macro))
    sizes = (len(items_in(each.body, settings.records)) for each in full)
    if settings.paginate is None and size >= SMALLEST_PAGE and size in sizes:
        yield (
            f"The request asks for at most {size} records and got exactly that many, so there may be more. "
            'For all of them, set paginate as the API\'s docs say, such as "offset:offset".'
        )


def _may_be_full(tried: TriedKey, records: str | None, macro: JobMacro) -> bool:
    """Of a page that says nothing of others. With no size asked for, a few records are taken for all."""
    items, asked = items_in(tried.body, records), macro.rules.pages.asked
    if not tried.reply or type(items) is not list or read_signs(tried.body, records, asked=asked).is_last:
        return False
    return len(items) >= min(asked.size or SMALLEST_PAGE, SMALLEST_PAGE)
