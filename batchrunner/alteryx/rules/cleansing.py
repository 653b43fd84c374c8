"""Cleaning text, and filling in what is missing."""

from collections.abc import Sequence

import polars as pl

from batchrunner.alteryx.rules.fields import CONTROL, convert, field_type
from batchrunner.alteryx.rules.totals import most_common

REMOVABLE = {
    "tags": "<[A-Za-z/!?][^<>]*>",  # first, so that a tag goes as a whole
    "invisible": r"[\p{Cc}\p{Cf}--\s]",
    "letters": r"\p{L}",
    "digits": r"\d",
    "punctuation": r"[\p{P}\p{S}&&\x00-\uffff]",  # and symbols, but no emoji
    "spaces": r"\s",
}


def drop_null_rows(table: pl.LazyFrame) -> pl.LazyFrame:
    return table.filter(pl.any_horizontal((~CONTROL).is_not_null()))


def drop_null_fields(table: pl.LazyFrame) -> pl.LazyFrame:
    frame = table.collect()
    return frame.drop(each.name for each in frame if each.null_count() == frame.height > 0).lazy()


def text_fields(names: Sequence[str] | None = None, besides: Sequence[str] = ()) -> pl.Expr:
    """Those of these fields that are there and hold text. With no names, of all fields."""
    return (fields_named(names) - fields_named(besides) & pl.selectors.string()).as_expr()


def number_fields(names: Sequence[str] | None = None, besides: Sequence[str] = ()) -> pl.Expr:
    return (fields_named(names) - fields_named(besides) & pl.selectors.numeric()).as_expr()


def fields_named(names: Sequence[str] | None) -> pl.selectors.Selector:
    if names is None:
        return ~CONTROL
    return pl.selectors.matches(f"(?i)^({'|'.join(map(pl.escape_regex, names))})$")


def remove_characters(text: pl.Expr, *kinds: str) -> pl.Expr:
    return text.str.replace_all("|".join(REMOVABLE[kind] for kind in kinds), "")


def single_spaces(text: pl.Expr) -> pl.Expr:
    """A tab, a line break or a run of white space becomes one space."""
    return text.str.replace_all(r"\s+", " ")


def impute(
    table: pl.LazyFrame,
    fields: Sequence[str],
    replacement: str | float,
    missing: float | None = None,
    indicator: bool = False,
    separate: bool = False,
) -> pl.LazyFrame:
    """Replace nulls, or the value `missing`, with a number or the "mean", "median" or "mode"."""
    schema, flags, values = table.collect_schema(), {}, {}
    for name in (name for name in fields if schema[name].is_numeric()):
        is_missing = pl.col(name).eq_missing(missing)
        rest = pl.col(name).filter(~is_missing).cast(pl.Float64)
        statistics = {"mean": rest.mean(), "median": rest.median(), "mode": most_common(rest)}
        filler = statistics[replacement] if isinstance(replacement, str) else pl.lit(replacement, pl.Float64)
        to = field_type(schema[name])
        value = pl.when(is_missing).then(convert(filler, pl.Float64(), to)).otherwise(pl.col(name))
        values[f"{name}_ImputedValue" if separate else name] = value
        flags[f"{name}_Indicator"] = is_missing.cast(pl.Int16)
    return table.with_columns(**(flags if indicator else {}), **values)
