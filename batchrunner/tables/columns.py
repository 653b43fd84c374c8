"""Column names, and values as text."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

import polars as pl


def folded(name: str) -> str:
    """The form in which a name that a person typed is compared with a column's."""
    return name.strip().casefold()


def unique_names(names: Sequence[str]) -> list[str]:
    """The names, made unique ignoring case: the first keeps its name and later ones get _2, _3 and so on.

    "*" and "^a$" get a closing underscore, since Polars would take them for patterns.
    """
    names = [f"{name}_" if name == "*" or (name[:1], name[-1:]) == ("^", "$") else name for name in names]
    natural = {name.casefold() for name in names}
    taken: set[str] = set()
    unique = []
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken or (number > 1 and candidate.casefold() in natural):
            number += 1
            candidate = f"{name}_{number}"
        taken.add(candidate.casefold())
        unique.append(candidate)
    return unique


def find_column(name: str, columns: Sequence[str]) -> list[str]:
    """The column of exactly this name, or else those that match it ignoring case and edge spaces."""
    return [name] if name in columns else [each for each in columns if folded(each) == folded(name)]


def listing(names: Iterable[str], most: int = 30) -> str:
    """Names for a message."""
    shown = [repr(name[:60]) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more or "none"


def as_keys(series: pl.Series) -> pl.Series:
    """A key column as the text that gets sent, spelt in one way for the whole column."""
    text = as_text(series)
    if series.dtype == pl.Datetime and text.str.contains("T", literal=True).any():
        return text.str.replace(r"^[^T]+$", "${0}T00:00:00")
    if series.dtype.is_float() and len(rows := text.str.contains("e", literal=True).arg_true()):
        return text.scatter(rows, [format(Decimal(each), "f") for each in text.gather(rows)])
    return text


def as_text(series: pl.Series) -> pl.Series:
    """Each value as text of its own: 1001.0 is "1001", dates are ISO, and null is empty."""
    text = text_of(pl.first(), series.dtype).fill_null("")
    return series.to_frame("value").select(text).to_series().alias(series.name)


def text_of(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Each value as a person would type it. A value's text never depends on the other rows."""
    if dtype.is_float():
        whole = column.cast(pl.Int128, strict=False).cast(pl.String)
        is_whole = (column == column.floor()) & (column.abs() < 1e21)
        return pl.when(is_whole).then(whole).when(column.is_not_nan()).then(column.cast(pl.String))
    if isinstance(dtype, pl.Datetime):
        if dtype.time_zone:
            return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z")
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f").str.strip_suffix("T00:00:00")
    if dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if dtype == pl.Duration:
        return column.dt.to_string("iso")
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    if dtype.is_nested():
        wrapped = pl.struct(column.alias("v")).struct.json_encode()
        return pl.when(column.is_not_null()).then(wrapped.str.strip_prefix('{"v":').str.strip_suffix("}"))
    return column.cast(pl.String)


def with_text(frame: pl.LazyFrame, *, unless: Callable[[pl.DataType], bool]) -> pl.LazyFrame:
    """The frame with every column as text, unless its type can stay."""
    changed = {name: dtype for name, dtype in frame.collect_schema().items() if not unless(dtype)}
    return frame.with_columns(text_of(pl.col(name), dtype).alias(name) for name, dtype in changed.items())
