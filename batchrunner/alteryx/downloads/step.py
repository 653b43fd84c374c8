"""From a table's rows to requests, and from their replies to fields."""

from collections.abc import Iterable, Mapping, Sequence
from http.client import responses
from itertools import repeat
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import polars as pl

from batchrunner.alteryx.downloads.messages import Replies, RowRequest, Rows, Source
from batchrunner.alteryx.fields import HIDDEN, ITERATION, as_text, distinct_names
from batchrunner.model.outcomes import Reply

if TYPE_CHECKING:
    from batchrunner.alteryx.downloads.session import Downloads

_WITHOUT_BODY = ("GET", "HEAD", "DELETE")
_FORM = ("Content-Type", "application/x-www-form-urlencoded")

Pairs = tuple[tuple[str, str], ...]


def download(
    table: pl.LazyFrame,
    downloads: "Downloads | None",
    source: Source,
    url: str,
    headers: Mapping[str, str] | None = None,
    header_fields: Sequence[str] = (),
    values: Mapping[str, str] | None = None,
    value_fields: Sequence[str] = (),
    payload: str = "",
    payload_field: str = "",
    control: pl.LazyFrame | None = None,
) -> pl.LazyFrame:
    """Add DownloadData and DownloadHeaders. A row whose request fails is left out.

    With `control`, the rows are those of all iterations of a batch macro, and the whole iteration is.
    With no `downloads`, nothing is sent, and only the fields are given.
    """
    frame = (table if downloads else table.clear()).collect()
    payloads: Iterable[str | bytes | None] = repeat(payload)
    if payload_field:
        column = frame[payload_field]
        payloads = (column if column.dtype == pl.Binary else _text(column)).to_list()
    elif values or value_fields:
        payloads = (urlencode(pairs, quote_via=quote) for pairs in _pairs(frame, values, value_fields))
    parts = zip(_text(frame[url]).to_list(), _pairs(frame, headers, header_fields), payloads, strict=False)
    requests = [_request(source.method, *row) for row in parts]

    replies: Replies = []
    if downloads:
        numbers = range(frame.height) if control is None else frame[ITERATION].to_list()
        bare = pl.DataFrame(height=frame.height)
        controls = bare if control is None else control.collect()[frame[ITERATION]]
        own = frame.select(~pl.selectors.starts_with(HIDDEN) - pl.selectors.binary())
        may_be_one = downloads.credentials.may_be_one
        fields = [_text(each) for each in own if may_be_one(each.name) or not source.in_batch_macro]
        replies = downloads.replies(Rows(source, requests, numbers, controls, bare.hstack(fields)))

    names = distinct_names(["DownloadData", "DownloadHeaders"], frame.columns)
    data = pl.Series(names[0], [reply and reply.body for reply in replies], pl.Binary)
    frame = frame.with_columns(
        data.cast(pl.String) if source.encoding else data,
        pl.Series(names[1], [reply and _head(reply) for reply in replies], pl.String),
    )
    answered = pl.col(names[1]).is_not_null()
    return frame.filter(answered if control is None else answered.all().over(ITERATION)).lazy()


def _head(reply: Reply) -> str:
    status, headers = reply.status or 200, (reply.headers or {}).items()
    lines = [f"{name}: {value}\r\n" for name, values in headers for value in values.split("\n")]
    return f"HTTP/1.1 {status} {responses.get(status, '')}\r\n{''.join(lines)}\r\n"


def _text(column: pl.Series) -> pl.Series:
    return column.to_frame().select(as_text(pl.first(), column.dtype).alias(column.name)).to_series()


def _pairs(frame: pl.DataFrame, fixed: Mapping[str, str] | None, fields: Sequence[str]) -> Iterable[Pairs]:
    same = tuple((fixed or {}).items())
    if not fields:
        return repeat(same)
    rows: Iterable[Any] = zip(*(_text(frame[name]).fill_null("").to_list() for name in fields), strict=True)
    return (same + tuple(zip(fields, row, strict=True)) for row in rows)


def _request(method: str, url: str | None, headers: Pairs, payload: str | bytes | None) -> RowRequest:
    url = url or ""
    if headers:
        headers = tuple(header for header in headers if header[1])
    if method in _WITHOUT_BODY:
        if payload:
            query = payload if isinstance(payload, str) else payload.decode(errors="replace")
            url = f"{url.partition('#')[0]}{'&' if '?' in url else '?'}{query.lstrip('?')}"
        return RowRequest(url, headers)
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers = (*headers, _FORM)
    return RowRequest(url, headers, payload.encode() if isinstance(payload, str) else payload or b"")
