"""A Download's key table: each request's key, after the columns that the error log shows of its row."""

import re
from urllib.parse import unquote_plus

import polars as pl

from batchrunner.alteryx.downloads.credentials import RunCredentials
from batchrunner.alteryx.downloads.keys import KEY, Keyed
from batchrunner.alteryx.downloads.messages import Rows
from batchrunner.model.secrets import HIDDEN, MAY_HOLD_ONE, SHORTEST, without_suspects
from batchrunner.tables.columns import unique_names
from batchrunner.tables.sources.keys import KeyTable

_LONGEST = 2000  # a longer value is mostly an earlier reply, repeated on each of its rows
_UNMASKED = re.compile(r"""(?i)(?:passw\w*|secret|key|token|cookie|authorization)(?:'\s*:|"\r?\n|\s*:|\\")""")
"""A text in a form that we cannot take apart, and that may hold a credential."""


def key_table(
    rows: Rows, requests: list[Keyed], credentials: RunCredentials, job_keys: KeyTable | None
) -> pl.DataFrame:
    keys, numbers = pl.Series([each.key for each in requests]), pl.Series("row", rows.numbers, pl.UInt32)
    if job_keys and job_keys.frame.width:  # shown as in any job
        columns = job_keys.frame[numbers].get_columns()
    else:
        given = rows.control if rows.source.in_batch_macro else rows.fields
        for value in {
            value for each in requests for value in (*each.known, *(v for n, v in each.suspected if n))
        }:
            credentials.taken_out |= {value, unquote_plus(value), value.removeprefix("Bearer ")}
        urls = keys.str.split(" ").list.first()  # which have been masked
        columns = [_storable(column, urls, credentials) for column in given]
    if keys.str.contains("=$", literal=True).any():
        columns.append(numbers + 1)
    names = unique_names([KEY, *(each.name for each in columns)])[1:]
    shown = {n: HIDDEN if credentials.may_be_one(c.name) else c for n, c in zip(names, columns, strict=True)}
    return pl.DataFrame({KEY: keys, **shown}).select(pl.exclude(KEY), KEY)


def _storable(column: pl.Series, urls: pl.Series, credentials: RunCredentials) -> pl.Series:
    """A field's name may not tell what it is, where a request or a sign-in's reply has."""
    column = column.set(column.str.len_bytes() > _LONGEST, "[too long]")
    seen = {
        *credentials.taken_out,
        *credentials.values,
        *credentials.unrecognised,
        *credentials.secrets.values,
    }
    if longest_first := sorted((each for each in seen if len(each) >= SHORTEST), key=len, reverse=True):
        column = column.str.replace_many(longest_first, [HIDDEN], leftmost=True)
    doubtful = column.filter(column.str.contains(MAY_HOLD_ONE.pattern) & (column != urls)).unique()
    return column.replace(
        doubtful, [HIDDEN if _UNMASKED.search(v) else without_suspects(v) for v in doubtful]
    )
