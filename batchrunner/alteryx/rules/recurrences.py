"""Multi-Row Formulas that read their own earlier results.

In their expressions, `pl.col("Row-1:x")` is the field x one row back. `missing` says what stands in for a
row beyond the group's edge. Groups come out in key order.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import polars as pl

from batchrunner.alteryx.rules.fields import Column, sort_by_group
from batchrunner.alteryx.rules.stepping import (
    FAILED_GUESS,
    RowFunction,
    Stride,
    identical,
    one_pass,
    to_results,
    to_values,
    unpacked,
)
from batchrunner.model.errors import InputError

MissingRows = Literal["empty", "null", "nearest"]
ROW_REFERENCE = re.compile(r"Row([-+]\d+):(.*)", re.IGNORECASE | re.DOTALL)


def _missing_value(dtype: pl.DataType, missing: MissingRows) -> str | int | None:
    """Only text and numbers have an empty value: a missing Bool is null."""
    return None if missing != "empty" else "" if dtype == pl.String else 0 if dtype.is_numeric() else None


def other_row(
    column: Column, offset: int, dtype: pl.DataType, missing: MissingRows, group_by: Sequence[str] = ()
) -> Column:
    """The values `offset` rows on, in a table that is sorted by group."""
    fill, nearest = _missing_value(dtype, missing), missing == "nearest"
    filling: dict[str, Any] = {} if fill is None else {"fill_value": fill}
    shifted: Column
    if group_by or (nearest and dtype.is_decimal()):  # Polars 2.0 misplaces the point of such a fill value
        shifted = column.pipe(shift_in_group, -offset, by=group_by, nearest=nearest, **filling)
    elif nearest:
        shifted = column.shift(-offset, fill_value=column.first() if offset < 0 else column.last())
    else:
        shifted = column.shift(-offset, **filling)
    return shifted


def shift_in_group(
    column: pl.Expr, n: int, by: Sequence[str], fill_value: str | int | None = None, nearest: bool = False
) -> pl.Expr:
    """As `shift(n).over(by)` in a table that is sorted by group, where `over` would take them one by one.

    With `nearest`, the group's first or last value stands in for those beyond it.
    """

    def shares_group(distance: int) -> pl.Expr:
        return pl.all_horizontal(True, *(pl.col(key).eq_missing(pl.col(key).shift(distance)) for key in by))

    if not nearest:
        fill = pl.lit(fill_value).cast(pl.dtype_of(column))
        return pl.when(shares_group(n)).then(column.shift(n, fill_value=fill)).otherwise(fill)
    row = pl.int_range(pl.len())
    if n > 0:
        first = pl.when(~shares_group(1)).then(row).forward_fill().fill_null(0)
        return column.gather((row - n).clip(first))
    last = pl.when(~shares_group(-1)).then(row).backward_fill().fill_null(pl.len() - 1)
    return column.gather((row - n).clip(None, last))


def _with_other_rows(
    table: pl.LazyFrame,
    name: str,
    dtype: pl.DataType,
    formulas: Sequence[pl.Expr],
    group_by: Sequence[str],
    missing: MissingRows,
) -> pl.LazyFrame:
    """Adds the field if it is new, the rows that the formulas read, and what comes before each group."""
    table = sort_by_group(table, group_by)
    if name not in (names := table.collect_schema()):
        if name.lower() in map(str.lower, names):
            raise InputError(f"The field {name!r} is spelt in another case now. Convert the workflow again.")
        table = table.with_columns(pl.lit(None, dtype).alias(name))
    schema, others = table.collect_schema(), {}
    for label in {label for each in formulas for label in each.meta.root_names()}:
        if (found := ROW_REFERENCE.fullmatch(label)) and not (found[2] == name and int(found[1]) < 0):
            others[label] = other_row(pl.col(found[2]), int(found[1]), schema[found[2]], missing, group_by)
    edge = pl.col(name) if missing == "nearest" else pl.lit(_missing_value(dtype, missing), dtype)
    row = pl.int_range(pl.len())
    changes = [pl.col(key).ne_missing(pl.col(key).shift()) for key in group_by]
    return table.with_columns(
        **others, __edge=edge, __row=row, __starts=pl.any_horizontal(row == 0, *changes)
    )


def _fields_with(table: pl.LazyFrame, name: str) -> list[str]:
    return list(dict.fromkeys([*table.collect_schema(), name]))


def fill_down(
    table: pl.LazyFrame,
    name: str,
    dtype: pl.DataType,
    value: pl.Expr,
    where: pl.Expr,
    group_by: Sequence[str] = (),
    missing: MissingRows = "empty",
) -> pl.LazyFrame:
    """A row takes `value` where the condition holds, and otherwise the result of the row before."""
    rows = _with_other_rows(table, name, dtype, [value, where], group_by, missing)
    rows = rows.with_columns(__value=value, __takes=where.fill_null(False))
    origin = pl.when(pl.col("__starts") | pl.col("__takes")).then("__row").forward_fill()
    filled = pl.when("__takes").then("__value").otherwise("__edge").gather(origin)
    return rows.with_columns(filled.alias(name)).select(_fields_with(table, name))


def running_sum(
    table: pl.LazyFrame,
    name: str,
    dtype: pl.DataType,
    amount: pl.Expr | float,
    restart: pl.Expr | None = None,
    group_by: Sequence[str] = (),
    missing: MissingRows = "empty",
) -> pl.LazyFrame:
    """A row adds `amount` to the result before, or takes it alone where `restart` holds.

    After a null, or a sum that does not fit the type, results are null until the next start.
    """
    amount = amount if isinstance(amount, pl.Expr) else pl.lit(amount)
    restart = pl.lit(False) if restart is None else restart.fill_null(False)
    rows = _with_other_rows(table, name, dtype, [amount, restart], group_by, missing)
    rows = rows.with_columns(__amount=amount, __restarts=restart)
    value, origin = pl.col("__amount").cast(pl.Int128 if dtype.is_integer() else dtype), pl.col("__origin")
    rows = rows.with_columns(
        __amount=pl.when(pl.col("__starts") & ~pl.col("__restarts"))
        .then(value + pl.col("__edge"))
        .otherwise(value),
        __origin=pl.when(pl.col("__starts") | pl.col("__restarts")).then("__row").forward_fill(),
    )
    if dtype.is_integer():  # exact, so one sum serves all runs
        rows = rows.with_columns(__total=value.fill_null(0).cum_sum())
        total = pl.col("__total") - (pl.col("__total") - value).gather(origin) + value * 0
    else:
        total = value.cum_sum().over(origin)
    rows = rows.with_columns(total.cast(dtype, strict=False).alias(name))
    last_null = pl.when(pl.col(name).is_null()).then("__row").forward_fill().fill_null(-1)
    return rows.with_columns(pl.when(last_null < origin).then(name)).select(_fields_with(table, name))


def multi_row(
    table: pl.LazyFrame,
    name: str,
    dtype: pl.DataType,
    formula: pl.Expr,
    group_by: Sequence[str] = (),
    missing: MissingRows = "empty",
    random: bool = False,
) -> pl.LazyFrame:
    """Any such formula. The first rows of all groups are worked out together, then the second, and so on."""
    frame = _with_other_rows(table, name, dtype, [formula], group_by, missing).collect()
    read = dict.fromkeys(formula.meta.root_names())
    own = (found for label in read if (found := ROW_REFERENCE.fullmatch(label)) and found[2] == name)
    earlier = {found[0]: -int(found[1]) for found in own if int(found[1]) < 0} or {f"Row-1:{name}": 1}
    known = frame["__edge"].filter(frame["__starts"])  # the results start with one of these for each group
    row, place, first = pl.col("__row"), pl.col("__place"), pl.col("__first")
    rows = frame.select(*(label for label in read if label not in earlier), "__row", "__starts")
    rows = rows.with_columns(__first=pl.when("__starts").then(row).forward_fill()).with_columns(
        __place=row - first
    )
    order = rows.select(pl.arg_sort_by(place, maintain_order=True)).to_series()
    position = order.clone().scatter(order, rows["__row"] + known.len())  # of each row's result
    edge = pl.col("__starts").cum_sum() - 1
    if missing == "nearest":
        edge = pl.when("__starts").then(edge).otherwise(pl.lit(position).gather(first))
    sources = {
        k: pl.when(place >= n).then(pl.lit(position.shift(n))).otherwise(edge) for k, n in earlier.items()
    }
    rows = rows.with_columns(**sources)[order]
    ends = [
        0,
        *rows["__place"].rle().struct.field("len").cum_sum().to_list(),
    ]  # where each place's rows start
    places = [rows[label].cast(pl.UInt32) for label in earlier]
    rows = rows.select("__row", *(label for label in read if label not in earlier))

    guess, done, start, depth = RowFunction(formula, list(earlier)), [known], 0, max(earlier.values())
    stride, groups, dropped, one_step = Stride(guess), known.len(), 0, unpacked(formula)
    while start < len(ends) - 1:
        stop = min(start + (1 if random else stride.steps(ends[start + 1] - ends[start])), len(ends) - 1)
        window = rows.slice(ends[start], ends[stop] - ends[start])
        reads = [each.slice(ends[start], window.height) - dropped for each in places]
        values = known.clear()
        if stop - start > 1:
            values = _guessed(window, formula, reads, known, guess)
            stop = bisect_right(ends, ends[start] + values.len()) - 1
            stride.note(window.height, stop - start)
        if stop - start <= 1:
            stop, size = start + 1, ends[start + 1] - ends[start]
            values = _applied(window.head(size), one_step, [each.head(size) for each in reads], known)
        done.append(values.head(ends[stop] - ends[start]))
        needed = groups + ends[stop - depth] if stop >= depth else 0
        known = pl.concat([known, done[-1]]).slice(needed - dropped).rechunk()
        start, dropped = stop, needed
    values = pl.concat(done, rechunk=True).gather(position)
    return frame.lazy().with_columns(values.alias(name)).select(_fields_with(table, name))


def _applied(window: pl.DataFrame, formula: pl.Expr, reads: list[pl.Series], results: pl.Series) -> pl.Series:
    """`reads` say where in the results each row finds its earlier ones."""
    found = window.hstack([results[each].alias(each.name) for each in reads])
    return one_pass(found.lazy().with_columns(__value=formula))["__value"]


def _guessed(
    window: pl.DataFrame, formula: pl.Expr, reads: list[pl.Series], known: pl.Series, guess: RowFunction
) -> pl.Series:
    """The results of as many of the first rows as prove right."""
    values = known.clear()
    with suppress(*FAILED_GUESS):  # a wrong guess may be a value that the formula refuses
        values = _settled(window, formula, reads, known, known.clear(window.height))
    with suppress(*FAILED_GUESS):
        if values.len() < window.height:
            results = to_values(known)
            earlier = [map(results.__getitem__, each.to_list()) for each in reads]
            for result in map(guess.function, *guess.columns(window), *earlier):
                results.append(result)
            values = _settled(window, formula, reads, known, to_results(results[known.len() :], known.dtype))
    return values


def _settled(
    window: pl.DataFrame, formula: pl.Expr, reads: list[pl.Series], known: pl.Series, values: pl.Series
) -> pl.Series:
    """Apply the formula to a guess while that mends it quickly, as it does if the formula forgets.

    Results are right up to the first that the last pass changed.
    """
    most = 2 * window.height
    while True:
        before, values = values, _applied(window, formula, reads, pl.concat([known, values], rechunk=True))
        changed = (~identical(before, values)).arg_true()
        if changed.is_empty() or changed.len() > most:
            return values if changed.is_empty() else values.head(changed[0] + 1)
        most = changed.len() * 3 // 4
