"""Which parameter takes a cursor. A reply seldom says, so a trial sends it under the usual names."""

import time
from typing import NamedTuple

from batchrunner.job.sampling import KeySample, Sampled, for_one_key, may_call_aside, sample
from batchrunner.macros.documents import as_json, decode, split_pages
from batchrunner.macros.kinds import build_macro
from batchrunner.model.job import Job
from batchrunner.model.outcomes import Reply
from batchrunner.model.units import per_second
from batchrunner.tables.records import records_in
from batchrunner.tables.replies import lookup

A_GUESS = "The parameter's name is a guess, so check it in the API's docs."
# Not `page` or `offset`: a number in the wrong one of those leads to new records too, but skips some.
_USUAL_NAMES = (
    "cursor",
    "after",
    "page_token",
    "pageToken",
    "pagination_token",
    "starting_after",
    "continuation",
    "continuationToken",
    "next_token",
    "nextToken",
    "start_cursor",
    "marker",
    "next",
)


class CursorCheck(NamedTuple):
    guess: str
    """The `paginate` that was checked."""
    found: str | None
    """The one to use in its place, if any works."""
    calls: int
    why: str


def can_check(job: Job) -> bool:
    how = job.macro.paginate or ""
    return how.startswith("cursor:") and "=" in how and ":overlap" not in how and may_call_aside(job)


def check_cursor(job: Job, sampled: Sampled, place: int) -> CursorCheck:
    """With the key at this place in the trial, whose reply announces more."""
    guess, records = str(job.macro.paginate), job.macro.records
    pointer, _, first = guess.rpartition("=")
    job = for_one_key(job, sampled, place)
    tried: dict[str, KeySample] = {}
    calls = 0
    for name in dict.fromkeys([first, *_USUAL_NAMES]):
        time.sleep(1 / per_second(job.pace.rate))  # each sample is paced as if it were alone
        variant = job.changed(paginate=f"{pointer}={name}")
        outcome = sample(variant, build_macro(variant.macro), 1, most_pages=2)
        tried[name], calls = outcome.samples[0], calls + outcome.calls
        if has_turned(tried[name].reply, records):
            return CursorCheck(guess, f"{pointer}={name}", calls, f"Sent as {name}, it gave the next page.")
        if tried[name].state == "pending" and not tried[name].reply:  # an outage proves nothing
            return CursorCheck(guess, guess, calls, A_GUESS)
    # The list may really end there. But an API that filters by any name finds nothing under several.
    empty = [name for name, each in tried.items() if set() in _ids_by_page(each.reply, records)[1:]]
    if len(empty) == 1:
        return CursorCheck(
            guess, f"{pointer}={empty[0]}", calls, f"Sent as {empty[0]}, it gave an empty page."
        )
    why = (
        f"The reply points to a further page, but none came with the cursor sent as {', '.join(tried)}. "
        f'Find its name in the API\'s docs, and set paginate = "{pointer}=NAME". If it belongs in the body '
        f"or a header, write {{@page}} there, and leave out =NAME. With {first}: "
        + (tried[first].error or "no new record came.")
    )
    return CursorCheck(guess, None, calls, why)


def has_turned(reply: Reply | None, records: str | None) -> bool:
    """Whether a later page has a record that the first has not."""
    pages = _ids_by_page(reply, records)
    return any(each - pages[0] for each in pages[1:])


def _ids_by_page(reply: Reply | None, records: str | None) -> list[set[str]]:
    """Nothing for a lone page. A record with no `id` stands for itself."""
    if reply is None or reply.pages < 2:
        return []
    pages = split_pages(reply.body, reply.pages, reply.media_type)
    lists = (records_in(decode(as_json(page, reply.media_type, records)), records) for page in pages)
    return [
        {repr(lookup(each, "id", each)) for each in found} if type(found) is list else set()
        for found in lists
    ]
