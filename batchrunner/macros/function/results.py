"""What a function returns, as JSON."""

import array
import math
import struct
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Set, ValuesView
from decimal import Decimal
from typing import Any

import msgspec

_DICT = frozenset([dict])
_SCALARS = (str, bytes, bytearray, memoryview, int, float)
_COLLECTIONS = (tuple, Set, range, deque, array.array, ValuesView)
_CONVERSIONS = ("to_pylist", "model_dump", "to_dict", "_asdict", "tolist", "isoformat", "__fspath__")
_INFINITIES = [b"\xcb" + struct.pack(">d", each) for each in (math.inf, -math.inf)]
"""As MessagePack spells them."""
_encode = msgspec.json.Encoder(decimal_format="number").encode
_pack = msgspec.msgpack.Encoder().encode


def as_json(result: Any, *, is_sequence: bool = False) -> bytes:
    """With `is_sequence`, as for a batch, the members of any collection stay apart."""
    if type(result) is not dict and not (type(result) is list and _DICT.issuperset(map(type, result))):
        result = _records(result, is_sequence)
    try:
        body = _encode(result)
    except TypeError:
        result = _builtins(result)
        body = _encode(result)
    if b"null" in body and _has_infinity(result):  # which msgspec writes as null
        raise ValueError("JSON has no infinity. Return None or a text in its place.")
    return body


def _builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_plain, builtin_types=[Decimal], str_keys=True)


def _records(result: Any, is_sequence: bool) -> Any:
    """A list, an iterator or a table is many records. Anything else is one, unless it holds only records."""
    result = _named(result)
    if isinstance(result, (dict, *_SCALARS)) or not isinstance(result, Iterable):
        return result
    if hasattr(result, "keys") or hasattr(result, "model_dump") or hasattr(result, "columns"):
        return _plain(result)
    is_builtin = isinstance(result, (list, *_COLLECTIONS))
    if not isinstance(members := list(result) if is_builtin else _plain(result), list):
        return members
    members = list(map(_named, members))
    if is_sequence or isinstance(result, Iterator):
        return members
    if isinstance(result, list):
        if len(members) > 1 and all(isinstance(each, float) for each in members):
            raise TypeError(
                'a list of floats may be one vector or many rows. Return {"vector": numbers}, '
                'or [{"value": each} for each in numbers].'
            )
        return members
    if all(map(_is_record, members)) and (members or not _is_vector(result)):
        return members
    if isinstance(result, Set):
        members.sort(key=lambda each: (type(each).__name__, each if type(each) in _SCALARS else repr(each)))
    if is_builtin or _is_vector(result):
        return {"value": members}
    raise TypeError(
        f"a {type(result).__name__} may be one value or many. Return a dict of the fields that you want, "
        "or a list of dicts for several rows."
    )


def _is_vector(value: Any) -> bool:
    return hasattr(value, "__array__")


def _is_record(value: Any) -> bool:
    signs = ("keys", "model_dump", "to_dict", "__dataclass_fields__", "__attrs_attrs__", "__struct_fields__")
    return any(hasattr(value, sign) for sign in signs) or type(value).__name__ in ("void", "record")


def _named(record: Any) -> Any:
    """msgspec would write a named tuple without its names."""
    if type(record) is not dict and hasattr(type(record), "_asdict"):
        _refuse_twins(getattr(record, "_fields", ()))
        return record._asdict()
    return record


def _plain(value: Any) -> Any:
    """JSON for the types that msgspec does not know: data frames, NumPy values, models, generators."""
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if hasattr(value, "iloc") and hasattr(value, "to_dict"):
        return _from_pandas(value)
    if hasattr(value, "to_dicts"):
        return _with_nanoseconds(value).to_dicts()
    if (library, kind) == ("polars", "Series"):
        return _with_nanoseconds(value.to_frame()).to_series().to_list()
    if library == "numpy" and hasattr(value, "dtype"):
        if value.ndim and (value.dtype.names or value.dtype.kind in "mM"):
            return list(value)
        if value.dtype.names:
            return {name: value[name] for name in value.dtype.names}
        if value.dtype.kind in "mM":  # whose tolist() may be a count of nanoseconds
            return None if str(value) == "NaT" else str(value)
    _refuse_twins(value.column_names if library == "pyarrow" and hasattr(value, "column_names") else ())
    for method in _CONVERSIONS:
        if hasattr(value, method):
            return getattr(value, method)()
    for scalar in (str, int, float):
        if isinstance(value, scalar):
            return scalar(value)
    if hasattr(value, "keys"):  # a mapping, or a database's row
        _refuse_twins(value.keys())
        return dict(value)
    if isinstance(value, Iterable) and not hasattr(value, "status_code"):  # a response iterates over bytes
        return list(value)
    raise TypeError(f"a {kind} cannot be stored. Return a dict, a list of dicts, or None.")


def _from_pandas(table: Any) -> Any:
    if not hasattr(table, "columns"):  # a Series
        _refuse_twins(table.index)
        return table.to_dict()
    index = table.index
    is_row_numbers = index.names == [None] and index.dtype.kind in "iu"
    if len(table) and not is_row_numbers:  # it holds data, as after a groupby
        repeated = [name for name in index.names if name is not None and name in table.columns]
        table = table.reset_index(repeated, drop=True) if repeated else table
        table = table.reset_index() if len(repeated) < index.nlevels else table
    _refuse_twins(table.columns)
    return table.to_dict("records")


def _with_nanoseconds(frame: Any) -> Any:
    """A Polars frame whose times are text where Python's own would drop digits."""
    finer = [each for each in frame if getattr(each.dtype, "time_unit", None) == "ns"]
    return frame.with_columns(
        each.dt.to_string("iso:strict") for each in finer if (each.to_physical() % 1000 != 0).any()
    )


def _refuse_twins(names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} values are named {name!r}, and only one would be kept. Rename them.")


def _has_infinity(value: Any) -> bool:
    try:
        packed = _pack(value)  # far quicker than a walk
    except OverflowError:
        return _holds_infinity(_builtins(value))
    return any(each in packed for each in _INFINITIES) and _holds_infinity(_builtins(value))


def _holds_infinity(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_infinity, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and math.isinf(value)
