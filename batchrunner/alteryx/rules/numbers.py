"""Alteryx's functions of numbers. What has no answer is null."""

import math
import operator
import random
from typing import Any

import polars as pl

from batchrunner.alteryx.rules.elementwise import elementwise, precomputed


@elementwise
def divide(number: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    """Given one divisor for all rows, Polars multiplies by its inverse, and 49 / 49 falls short of 1."""
    return pl.when(divisor != 0).then(number / (divisor + number.is_null().cast(pl.Float64)))


def calculate(first: pl.Expr, *steps: tuple[str, pl.Expr]) -> pl.Expr:
    """Arithmetic from left to right, too long for one Polars expression."""
    operators: dict[str, Any] = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": divide}

    def of_batch(batch: pl.Series) -> pl.Series:
        result, *columns = batch.struct.unnest()
        for (symbol, _), column in zip(steps, columns, strict=True):
            if symbol == "/":
                result = pl.select(divide(pl.lit(result), pl.lit(column))).to_series()
            else:
                result = operators[symbol](result, column)
        return result

    terms = [first, *(term for _, term in steps)]
    packed = pl.struct(term.alias(str(n)) for n, term in enumerate(terms))
    return packed.map_batches(of_batch, pl.dtype_of(first), is_elementwise=True)


@elementwise
def round_to(number: pl.Expr, multiple: pl.Expr) -> pl.Expr:
    """A half goes up."""
    return (divide(number, multiple) + 0.5).floor() * multiple


@elementwise
def ceil_to(number: pl.Expr, multiple: pl.Expr) -> pl.Expr:
    return divide(number, multiple).ceil() * multiple


@elementwise
def floor_to(number: pl.Expr, multiple: pl.Expr) -> pl.Expr:
    return divide(number, multiple).floor() * multiple


@elementwise
def smart_round(number: pl.Expr) -> pl.Expr:
    step = 10.0 ** (number.abs().log10().floor() - 2)
    return (divide(number, step).round(0, "half_away_from_zero") * step).fill_null(number)


@elementwise
def mod(number: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    """The remainder has the number's sign. It is found below zero, where the size of any Int64 fits."""
    whole, by = number.cast(pl.Int64), precomputed(-divisor.cast(pl.Int64).abs(), divisor)
    return -(-whole.abs() % by) * whole.sign()


@elementwise
def finite(number: pl.Expr) -> pl.Expr:
    return pl.when(number.is_finite()).then(number)


@elementwise
def is_whole(number: pl.Expr) -> pl.Expr:
    return number == number.floor()


def factorial(number: pl.Expr) -> pl.Expr:
    known = {n: math.factorial(n) for n in range(21)}
    return number.cast(pl.Int64).replace_strict(known, default=None, return_dtype=pl.Int64)


def rand() -> pl.Expr:
    """From 0 up to 1, anew for each row each time."""

    def of_batch(rows: pl.Series) -> pl.Series:
        if rows.len() < 1000:  # as in each step of a loop
            return pl.Series([random.random() for _ in range(rows.len())], dtype=pl.Float64)
        bits = rows.hash(random.getrandbits(64)).hash(random.getrandbits(64))
        return (bits // 2**11).cast(pl.Float64) / 2**53

    return pl.int_range(pl.len()).map_batches(of_batch, pl.Float64, is_elementwise=True)


@elementwise
def rand_int(most: pl.Expr) -> pl.Expr:
    return (rand() * (most.cast(pl.Float64) + 1)).floor().cast(pl.Int64, strict=False)


@elementwise
def average(*numbers: pl.Expr) -> pl.Expr:
    """Null counts as 0."""
    return divide(pl.sum_horizontal(numbers), len(numbers))


@elementwise
def average_non_null(*numbers: pl.Expr) -> pl.Expr:
    return divide(pl.sum_horizontal(numbers), pl.sum_horizontal(each.is_not_null() for each in numbers))


@elementwise
def index_of_min(*numbers: pl.Expr) -> pl.Expr:
    return pl.concat_list(numbers).list.arg_min()


@elementwise
def index_of_max(*numbers: pl.Expr) -> pl.Expr:
    return pl.concat_list(numbers).list.arg_max()


@elementwise
def shift_left(number: pl.Expr, bits: pl.Expr) -> pl.Expr:
    """Null if it does not fit."""
    up, down = (
        pl.lit(2, pl.Int128) ** each.clip(0, 64) for each in (bits.cast(pl.Int128), 0 - bits.cast(pl.Int128))
    )
    return pl.when(bits >= 0).then(number * up).otherwise(number // down).cast(pl.Int64, strict=False)


@elementwise
def shift_right(number: pl.Expr, bits: pl.Expr) -> pl.Expr:
    return (
        pl.when(bits >= 0)
        .then(number // pl.lit(2, pl.Int128) ** bits.cast(pl.Int64).clip(0, 64))
        .cast(pl.Int64)
    )
