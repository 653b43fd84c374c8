"""What a Download tool asks for."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from batchrunner.model.outcomes import Reply


class Source(NamedTuple):
    """What all requests of one Download tool have in common."""

    name: str  # by its ToolID and those of the macros around it: download-3-7
    method: str = "GET"
    encoding: str | None = "utf-8"  # None for a Blob
    user: str = ""
    in_batch_macro: bool = False
    in_loop: bool = False
    expects_json: bool = False
    handles_errors: bool = False
    reads: str = ""  # the error fields that later formulas name, and "http" if they read the status
    # Of an unsafe call: what may change its requests from run to run, which is "clock" or other Downloads.
    fresh: str = ""
    fresh_rows: str = ""  # the same of what names its rows: the control values, or else the requests
    recipe: str = ""  # outside a batch macro, a hash of the settings and formulas that build them


class RowRequest(NamedTuple):
    """One row's request, credentials and all. It never leaves memory."""

    url: str
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None
    visit: int = 0  # a loop that asks the same again is waiting for another reply

    def text(self, encoding: str = "latin-1") -> str:
        body = (self.body or b"").decode(encoding, "replace")
        return "\n".join([self.url, *(value for _, value in self.headers), body])


class Rows(NamedTuple):
    """The rows that have reached a Download tool."""

    source: Source
    requests: Sequence[RowRequest]
    numbers: Sequence[int]  # of their control rows, or else their own, from 0
    control: pl.DataFrame  # their control values
    fields: pl.DataFrame  # as text; in a batch macro, only those that are named like credentials


Replies = list[Reply | None]  # None where the request failed, or was not sent
