"""A key table from Python objects: a table of any library, or an iterable."""

import contextlib
import dataclasses
import datetime as dt
import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import msgspec
import polars as pl

from batchrunner.model.errors import InputError
from batchrunner.tables.columns import as_keys, find_column, listing, unique_names

_PLAIN = {str, int, bool, float, bytes, dt.date, dt.time, dt.timedelta}
_VERIFIED = (dt.datetime, Decimal, list, dict)  # Polars may change these, as when zones or fields differ


def frame_from(source: Any, names: Sequence[str]) -> pl.DataFrame:
    """The source as a table. Values that come without column names take `names`, in order."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.lazy().collect()
        objects = [column for column in frame if column.dtype == pl.Object]
        return frame.with_columns(_column(column.to_list()).alias(column.name) for column in objects)
    if isinstance(source, pl.Series):
        return source.to_frame(_name_of_one(source.name, names))
    if hasattr(source, "iloc"):
        return _from_pandas(source, names)
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__"):
        column = pl.Series(source)
        return column.struct.unnest() if column.dtype == pl.Struct else frame_from(column, names)
    if isinstance(source, Mapping):
        return _from_columns(source, names)
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise InputError(f"keys is of type {type(source).__name__}. Give a path, a table or an iterable.")
    if isinstance(source, set | frozenset):
        source = sorted(source, key=repr)  # a set's own order changes from run to run
    return _from_items(source.tolist() if hasattr(source, "tolist") else list(source), names)


def _name_of_one(name: object, names: Sequence[str]) -> str:
    """The name for a lone column: its own, unless the macro reads another."""
    return names[0] if names and not find_column(str(name), names) else str(name or "key")


def _from_pandas(source: Any, names: Sequence[str]) -> pl.DataFrame:
    if source.ndim == 1:
        source = source.to_frame(_name_of_one(source.name, names))
    elif any(name is not None and name not in source.columns for name in source.index.names):
        source = source.reset_index()
    columns: list[Any] = []
    for _, column in source.items():
        if column.dtype != object:
            with contextlib.suppress(ImportError):  # some types need PyArrow
                columns.append(pl.from_pandas(column))
                continue
        columns.append(_column(column.astype(object).where(column.notna(), None).tolist()))
    return pl.DataFrame(dict(zip(unique_names(list(map(str, source.columns))), columns, strict=True)))


def _from_columns(source: Mapping[Any, Any], names: Sequence[str]) -> pl.DataFrame:
    if not all(
        isinstance(each, Iterable) and not isinstance(each, str | Mapping) for each in source.values()
    ):
        raise InputError(
            "The keys are one object, not a list. Give a list of keys, or a list for each column."
        )
    columns = {str(name): list(values) for name, values in source.items()}
    if len(set(map(len, columns.values()))) > 1:
        raise InputError(f"The key columns {listing(columns)} differ in length. Make them equally long.")
    return pl.DataFrame({name: _column(values) for name, values in columns.items()})


def _from_items(items: list[Any], names: Sequence[str]) -> pl.DataFrame:
    types = set(map(type, items)) - {NoneType}
    if types and all(hasattr(each, "_asdict") or dataclasses.is_dataclass(each) for each in types):
        return _from_items([_as_dict(item) for item in items], names)
    if types and all(issubclass(each, Mapping) for each in types):
        rows = [item or {} for item in items]
        fields = dict.fromkeys(chain.from_iterable(rows))
        return pl.DataFrame({_text(name): _column([row.get(name) for row in rows]) for name in fields})
    if types and all(issubclass(each, tuple | list) for each in types):
        widths = {len(item) for item in items if item is not None}
        if len(widths) > 1 or (names and max(widths) > len(names)):
            raise InputError(
                f"Keys of {' and '.join(map(str, sorted(widths)))} values do not fit the names "
                f"{listing(names)}. "
                "Give one value for each name, or give dicts."
            )
        names = names or [f"column_{number + 1}" for number in range(max(widths))]
        return pl.DataFrame(
            {
                name: _column([item and item[i] for item in items])
                for i, name in enumerate(names[: max(widths)])
            }
        )
    if any(issubclass(each, Mapping | tuple | list) for each in types):
        raise InputError("The keys mix single values, lists and dicts. Give every key in the same form.")
    return pl.DataFrame({name: _column(items) for name in (names[:1] or ["key"] if items else names)})


def _as_dict(item: Any) -> Any:
    return item and (item._asdict() if hasattr(item, "_asdict") else dataclasses.asdict(item))


def _column(values: list[Any]) -> pl.Series:
    """The values in a type that gives each one back, or else as text."""
    types = set(map(type, values)) - {NoneType}
    if not types:
        return pl.Series(values, dtype=pl.String)
    if float in types or any(each.__module__ == "numpy" for each in types):
        values = [_plain(value) for value in values]
        types = set(map(type, values)) - {NoneType}
    if types == {dt.date, dt.datetime}:
        values = [dt.datetime.combine(each, dt.time()) if type(each) is dt.date else each for each in values]
        types = {dt.datetime}
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        if types == {int}:
            return pl.Series(values, dtype=pl.Int64)
        if len(types) == 1 and types <= _PLAIN:
            return pl.Series(values)
        if types == {int, float} or all(issubclass(each, _VERIFIED) for each in types):
            column = pl.Series(values, dtype=pl.Float64 if float in types else None)
            if column.dtype != pl.Object and column.to_list() == values and _keeps_nested(column, values):
                return column
    return pl.Series([None if value is None else _text(value) for value in values], dtype=pl.String)


def _keeps_nested(column: pl.Series, values: list[Any]) -> bool:
    """False if [True] has become [1], which Python calls equal, or Parquet could not hold a {} in it."""
    return not column.dtype.is_nested() or (
        "Struct({})" not in str(column.dtype) and _text(column.to_list()) == _text(values)
    )


def _plain(value: Any) -> Any:
    """A NumPy scalar as Python's own, and NaN, which pandas uses for a gap, as None."""
    if value != value:
        return None
    return value.item() if type(value).__module__ == "numpy" else value


def _text(value: object) -> str:
    if isinstance(value, float | dt.datetime):
        return str(as_keys(pl.Series([value]))[0])
    plain = msgspec.to_builtins(value, enc_hook=str, str_keys=True)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()  # no file can hold half a surrogate pair
