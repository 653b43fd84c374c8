"""What a Download tool asks for, and what it gets."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import polars as pl


class Source(NamedTuple):
    """What all requests of one Download tool have in common."""

    name: str  # by its ToolID and those of the macros around it: download-3-7
    method: str = "GET"
    encoding: str | None = "utf-8"  # None for a Blob
    timeout: float | None = None
    per_minute: float | None = None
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


class Ask(NamedTuple):
    """One row's request, credentials and all. It never leaves memory."""

    url: str
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None
    turn: int = 0  # a loop that asks the same again is waiting for another answer


class Answer(msgspec.Struct, gc=False, rename={"data": "DownloadData", "headers": "DownloadHeaders"}):
    data: str  # a Blob in Base64
    headers: str


class Want(NamedTuple):
    source: Source
    asks: list[Ask]
    rows: Sequence[int]  # for each request, the number of its control row, or else its own, from 0
    control: pl.DataFrame  # its control values
    fields: pl.DataFrame  # its fields that are named like credentials


Answers = list[Answer | None]  # None where the request failed, or was not sent
