"""Ordering, numbering and picking rows."""

import random
import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from batchrunner.alteryx.rules.fields import convert, distinct_names, field_type, per_group, sort_by_group
from batchrunner.model.errors import InputError

RANKINGS: dict[str, Any] = {
    "Ordinal": "ordinal",
    "Dense": "dense",
    "Standard": "min",
    "ModifiedCompetition": "max",
    "Fractional": "average",
}


def dictionary_ranks(text: pl.Series) -> pl.Series:
    """Punctuation, numbers by their value, then letters. Accents and case only break ties."""
    value, key = pl.col("value"), pl.col("key")
    lower = value.str.to_lowercase()
    distinct = text.drop_nulls().unique().to_frame("value")
    has_accents = (text.str.len_bytes() != text.str.len_chars()).any()
    letters = lower.str.normalize("NFD").str.replace_all(r"\p{M}", "") if has_accents else lower
    # Put each number's length before it, so that a longer one sorts later, and "!" before punctuation.
    runs = pl.element().str.strip_chars_start("0")
    number = runs.str.len_bytes().cast(pl.String).str.zfill(3) + runs
    signs = ":;<=>?@[\\]^_`{|}~"
    keyed = distinct.lazy().with_columns(
        letters.str.replace_many(["'", "-", *signs], ["", "", *(f"!{sign}" for sign in signs)])
        .str.extract_all("[0-9]+|[^0-9]+")
        .list.eval(
            pl.when(pl.element().is_between(pl.lit("0"), pl.lit(":"), "left"))
            .then(number)
            .otherwise(pl.element())
        )
        .list.join("")
        .alias("key")
    )
    ranked = keyed.sort(key, lower, value, descending=[False, False, True]).select(value).with_row_index()
    ranks = text.to_frame("value").lazy().join(ranked, on="value", how="left", maintain_order="left")
    return ranks.collect()["index"]


def dictionary_order(name: str) -> pl.Expr:
    """A key that sorts a text field as a dictionary would."""
    return pl.col(name).map_batches(dictionary_ranks, pl.UInt32)


def sample_rows(table: pl.LazyFrame, mode: str, n: float, group_by: Sequence[str] = ()) -> pl.LazyFrame:
    """The "first" or "last" n rows of each group, all "after" n, one in "every" n, the first n "percent",
    or each with a "chance" of one in n."""
    if n < 0:
        raise InputError(f"its N should be at least 0, not {n}.")
    n = n if mode == "percent" else int(n)
    row, count = per_group(pl.int_range(pl.len()), group_by), per_group(pl.len(), group_by).cast(pl.Int64)
    tests = {
        "first": row < n,
        "last": row >= count - n,
        "after": row >= n,
        "every": row % max(n, 1) == 0,
        "percent": (row + 0.5) * 100 <= count * n,
        "chance": row.map_batches(
            lambda rows: pl.Series([random.random() * n < 1 for _ in rows], dtype=pl.Boolean), pl.Boolean
        ),
    }
    return sort_by_group(table.filter(tests[mode]), group_by)


def random_rows(
    table: pl.LazyFrame, n: float | None = None, percent: float = 100, seed: int | None = None
) -> pl.LazyFrame:
    """So many rows, or such a share of them, drawn by lot. They keep their order."""
    place = pl.int_range(pl.len()).shuffle(seed)
    return table.filter((place + 0.5) * 100 <= pl.len() * float(percent) if n is None else place < n)


def random_share(table: pl.LazyFrame, start: float, end: float, seed: int) -> pl.LazyFrame:
    """The rows from `start` to `end` percent of the way through one shuffle. They keep their order."""
    place = (pl.int_range(pl.len()).shuffle(seed) + 0.5) * 100
    return table.filter(place > pl.len() * float(start), place <= pl.len() * float(end))


def oversample(table: pl.LazyFrame, is_wanted: pl.Expr, percent: float) -> pl.LazyFrame:
    """All the wanted rows, and so many others, drawn by lot, that the wanted make up this share.

    The draw is always the same, so that a resumed run goes on with the same rows.
    """
    frame = table.collect()
    chosen = frame.select(is_wanted.fill_null(False)).to_series()
    others, wanted = (~chosen).arg_true(), int(chosen.sum())
    needed = round(wanted * (100 - percent) / percent)
    if (frame.height and not wanted) or needed > len(others):
        raise InputError(
            f"{wanted:,} of its {frame.height:,} rows have the value, so leaving others out cannot make them "
            f"{percent:g}%. Check the value, or raise the percentage."
        )
    return frame.filter(chosen.scatter(others.sample(needed, seed=0), True)).lazy()


def number_rows(
    table: pl.LazyFrame,
    name: str,
    dtype: Any = pl.Int32,
    start: int = 1,
    width: int = 0,
    last: bool = False,
    group_by: Sequence[str] = (),
) -> pl.LazyFrame:
    """Add a count as the first or last field. As text, it is padded with zeros to `width`."""
    count = per_group(pl.int_range(pl.len()), group_by) + int(start)
    number = convert(count, pl.Int64(), field_type(dtype))
    number = (number.str.zfill(width) if dtype == pl.String else number).alias(name)
    table = sort_by_group(table, group_by)
    return table.with_columns(number) if last else table.select(number, pl.all())


def in_row_ranges(ranges: str) -> pl.Expr:
    """Whether a row's number, from 1, is in one of some ranges such as "-2, 4, 6-9, 20+"."""
    row, tests = pl.int_range(1, pl.len() + 1), []
    for text in re.sub(r" *([-+]) *", r"\1", re.sub(r"\+ +", "+,", ranges)).replace(",", " ").split() or [""]:
        if not (found := re.fullmatch(r"(?=.*\d)(\d*)([-+]?)(\d*)", text)):
            raise InputError(f"the range {text!r} is not supported. Write it as 3, -2, 5-9 or 20+.")
        low, high = found[1], found[3] if found[2] else found[1]
        tests.append(row.is_between(int(low or 1), int(high) if high else pl.len()))
    return pl.any_horizontal(tests)


def rank_rows(
    table: pl.LazyFrame, modes: Sequence[str], by: Sequence[str], group_by: Sequence[str] = ()
) -> pl.LazyFrame:
    """Add a field for each way of ranking rows that are in order. Those with the same values of `by` tie."""
    place = pl.struct(by).rle_id()
    names = distinct_names((f"{mode}Ranking" for mode in modes), table.collect_schema())
    return sort_by_group(table, group_by).with_columns(
        per_group(place.rank(RANKINGS[mode]), group_by)
        .cast(pl.Float64 if mode == "Fractional" else pl.Int64)
        .alias(name)
        for mode, name in zip(modes, names, strict=True)
    )
