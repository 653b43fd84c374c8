"""Moving fields about, and turning fields into rows or rows into fields."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from batchrunner.alteryx.rules.fields import (
    CONTROL,
    Column,
    FieldType,
    common_type,
    convert,
    cut,
    distinct_names,
    field_type,
    per_group,
    visible_names,
)
from batchrunner.model.errors import InputError


def reorder(table: pl.LazyFrame, first: Sequence[str], last: Sequence[str] = ()) -> pl.LazyFrame:
    """Any fields that are not named go in between."""
    return table.select(*first, pl.exclude([*first, *last]), *last)


def from_decimal_comma(text: pl.Expr) -> pl.Expr:
    """1.234,5 becomes 1234.5."""
    return text.str.replace_many([".", ","], ["", "."])


def retyped(column: Column, dtype: pl.DataType, to: FieldType, decimal_comma: bool) -> Column:
    if decimal_comma and dtype == pl.String and to.dtype.is_numeric():
        column = column.pipe(from_decimal_comma)
    column = convert(column, dtype, to)
    if decimal_comma and dtype.is_numeric() and to.dtype == pl.String:
        column = column.str.replace(".", ",", literal=True)
    return column


def set_types(
    table: pl.LazyFrame,
    types: Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
    decimal_comma: bool = False,
) -> pl.LazyFrame:
    """Convert fields from whatever types they have, and cut text to its size."""
    schema, sizes = table.collect_schema(), sizes or {}
    return table.with_columns(
        retyped(pl.col(name), schema[name], field_type(dtype), decimal_comma) for name, dtype in types.items()
    ).with_columns(
        cut(pl.col(name), size) for name, size in sizes.items() if types.get(name, schema[name]) == pl.String
    )


def arrange(
    table: pl.LazyFrame,
    keys: Sequence[str],
    columns: Mapping[str, Sequence[str | None]],
    labels: Sequence[str] = (),
) -> pl.LazyFrame:
    """Each new field lists the old field that each of its rows takes; or, if in `labels`, the text itself."""
    schema, names = table.collect_schema(), dict(zip(columns, distinct_names(columns, keys), strict=True))
    values, texts = {}, {}
    for name, cells in columns.items():
        if name in labels:
            texts[names[name]] = pl.lit(pl.Series(cells, dtype=pl.String)).gather(
                pl.int_range(pl.len()) % len(cells)
            )
        else:
            to = common_type(schema[cell] for cell in cells if cell)
            each = (
                convert(pl.col(cell), schema[cell], to) if cell else pl.lit(None, to.dtype) for cell in cells
            )
            values[names[name]] = pl.concat_arr(each)
    return (
        table.select(*keys, CONTROL, **values)
        .explode(list(values))
        .with_columns(**texts)
        .select(*keys, *names.values(), CONTROL)
    )


def transpose(
    table: pl.LazyFrame, keys: Sequence[str] = (), only: Sequence[str] | None = None, skip: Sequence[str] = ()
) -> pl.LazyFrame:
    """A Name and a Value row for each data field of each row: `only` these, or all but keys and `skip`."""
    fields = (
        only if only is not None else [n for n in visible_names(table) if n not in keys and n not in skip]
    )
    if not fields:
        raise InputError("it has no data fields.")
    return arrange(table, keys, {"Name": fields, "Value": fields}, labels=["Name"])


def make_columns(
    table: pl.LazyFrame, count: int, down: bool = False, group_by: Sequence[str] = ()
) -> pl.LazyFrame:
    """Deal each group's rows into `count` columns, across or else `down`. A field x becomes Column_1_x..."""
    number = per_group(pl.int_range(pl.len()), group_by)
    height = (per_group(pl.len(), group_by).cast(pl.Int64) + count - 1) // count
    row, column = (number % height, number // height) if down else (number // count, number % count)
    keys, dealt = (
        [*group_by, "dealt row"],
        table.with_columns(row.alias("dealt row"), column.alias("dealt column")),
    )
    first, *others = (
        dealt.filter(pl.col("dealt column") == n).select(
            *keys, pl.exclude(*keys, "dealt column").name.prefix(f"Column_{n + 1}_")
        )
        for n in range(count)
    )
    for other in others:
        first = first.join(other, keys, "left", nulls_equal=True)
    return first.sort(keys).drop("dealt row")
