"""Values as a column of some SQL type holds them. Left alone, databases round, cut and reinterpret."""

import re
from collections.abc import Callable

import polars as pl

from batchrunner.model.errors import InputError
from batchrunner.tables import iso
from batchrunner.tables.columns import text_of

_INTEGER = re.compile(r"(U?)(TINY|SMALL|MEDIUM|BIG|HUGE|)INT(?:EGER)?")
_BITS = {"TINY": 8, "SMALL": 16, "MEDIUM": 24, "": 32, "BIG": 64, "HUGE": 126}
_NUMBER = r"^-?(0|[1-9][0-9]*)(?:\.([0-9]+))?(?:[eE]([+-]?[0-9]{1,4}))?$"  # and so not 0870 or +49
_BYTES = {"name": 63, '"char"': 1}  # PostgreSQL cuts these without a word
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_UUID = r"^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"


def misfit(column: str, declared: str, value: str) -> InputError:
    return InputError(
        f"The value {value[:80]!r} does not fit the table's column {column!r} ({declared}), so nothing "
        "was written. Change that column's type, or convert the values with --type or --sql."
    )


def fitted(value: pl.Expr, dtype: pl.DataType, declared: str, *, has_zones: bool) -> pl.Expr:
    """Each value in the one form that it has in such a column, or null if the column would change it.

    A type that we do not know gets text, for the database to judge.
    """
    if declared.endswith("[]") and isinstance(dtype, pl.List) and not dtype.inner.is_nested():
        items = value.list.eval(fitted(pl.element(), dtype.inner, declared[:-2], has_zones=has_zones))  # type: ignore[arg-type]
        return pl.when(items.list.drop_nulls().list.len() == value.list.drop_nulls().list.len()).then(items)
    text, (kind, *traits) = text_of(value, dtype), re.split(r"[ (),]+", declared.upper().strip())
    sizes = [int(each) for each in traits if each.removeprefix("-").isdigit()]
    if declared.endswith("[]") and declared != "text[]" and dtype == pl.String:
        # PostgreSQL would take the items of its own form of array, unseen by us, and round them.
        return pl.when(~text.str.contains(r"^\s*(\{|\[[^\"{]*=)")).then(text)
    if is_composite(declared):
        return value if dtype.is_nested() else text
    if integer := _INTEGER.fullmatch(kind):
        if declared.upper() == "TINYINT(1)":  # MySQL's boolean
            text, dtype = text.replace({"true": "1", "false": "0"}), pl.String()
        number = value if dtype.is_integer() else _only(text, r"^-?(0|[1-9][0-9]*)(\.0+)?$", _whole)
        return _integer(number, _BITS[integer[2]], is_signed=not (integer[1] or "UNSIGNED" in traits))
    if kind in ("DECIMAL", "NUMERIC", "NUMBER") or (kind in ("FLOAT", "DOUBLE") and len(sizes) == 2):
        return _decimal(text, *sizes)
    if kind == "YEAR":
        return _only(text, r"^[1-9][0-9]{3}$", lambda each: each.cast(pl.Int64, strict=False))
    if kind in ("MONEY", "SMALLMONEY"):
        return _decimal(text, 19, 2)
    if kind in ("DOUBLE", "FLOAT", "REAL"):
        is_short = kind != "DOUBLE" and max(sizes, default=0) <= 24
        if dtype.is_float() and not is_short:
            return value.cast(pl.Float64)
        return _float(text, pl.Float32() if is_short else pl.Float64())
    if kind in ("BOOLEAN", "BOOL", "BIT") and max(sizes, default=1) == 1:
        return value if dtype == pl.Boolean else text.replace_strict(_TRUTH, default=None)
    if kind == "BIT" and "VARYING" not in traits:  # MySQL would store the character codes of a number
        return pl.when(text.str.contains(f"^[01]{{{sizes[0]}}}$")).then(text)
    if declared in _BYTES:
        return pl.when(text.str.len_bytes() <= _BYTES[declared]).then(text)
    if kind == "DATE":
        return iso.date(pl.when(iso.zone(text).is_null()).then(text))
    if kind in ("TIMESTAMP", "DATETIME", "DATETIME2", "TIMESTAMP_S", "TIMESTAMP_MS", "DATETIMEOFFSET"):
        places = {"TIMESTAMP_S": 0, "TIMESTAMP_MS": 3}.get(kind, min(sizes, default=6))
        is_zoned = "WITH" in traits or kind == "DATETIMEOFFSET"
        moment = _moment(value, dtype, text, is_zoned=is_zoned, has_zones=has_zones)
        return pl.when(moment.dt.microsecond() % 10 ** max(6 - places, 0) == 0).then(moment)
    if kind == "TIME" and "WITH" not in traits:
        time = iso.time(text)
        return pl.when(time.dt.nanosecond() % 10 ** max(9 - min(sizes, default=6), 0) == 0).then(time)
    if is_json(declared):
        is_document = text.str.contains(r"^[\[{]") if dtype == pl.String else pl.lit(dtype.is_nested())
        scalar = text_of(pl.struct(v=value), pl.Struct({})).str.slice(5).str.strip_suffix("}")
        return pl.when(is_document).then(text).when(value.is_not_null()).then(scalar)
    if kind == "UUID":
        return _only(text, _UUID, lambda each: each.str.to_lowercase())
    if kind == "ENUM":
        choices = [each.replace("''", "'") for each in re.findall(r"'((?:[^']|'')*)'", declared)]
        return pl.when(text.is_in(choices)).then(text)
    if kind.endswith(("BLOB", "BYTEA", "BINARY")):
        data = value if dtype == pl.Binary else text.cast(pl.Binary)
        return pl.when(data.bin.size() == sizes[0]).then(data) if kind == "BINARY" and sizes else data
    if "CHAR" in kind and sizes:
        is_padded = "VAR" not in kind and "VARYING" not in traits  # so that it loses spaces at the end
        is_short_enough = text.str.len_chars() <= sizes[0]
        return pl.when(is_short_enough & ~(text.str.ends_with(" ") & is_padded)).then(text)
    if kind == "NUMBER_OR_STRING":  # SQLite makes a number of any text that looks like one
        is_number = text.str.contains(r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$")
        return (
            pl.when(~is_number).then(text).when(_float(text, pl.Float64()).is_not_null()).then(_decimal(text))
        )
    return value if dtype == pl.Duration and kind == "INTERVAL" else text


def is_composite(declared: str) -> bool:
    return declared.endswith("]") or declared.startswith(("STRUCT(", "MAP("))


def is_text(declared: str) -> bool:
    return bool(re.search("text|char", declared, re.IGNORECASE))


def is_json(declared: str) -> bool:
    return declared.upper() in ("JSON", "JSONB")


def _only(text: pl.Expr, pattern: str, then: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    return pl.when(text.str.contains(pattern)).then(then(text))


def _whole(text: pl.Expr) -> pl.Expr:
    return text.str.replace(r"\.0+$", "")


def _integer(number: pl.Expr, bits: int, *, is_signed: bool) -> pl.Expr:
    dtype = pl.Int128 if bits > 64 else pl.Int64 if is_signed else pl.UInt64
    number = number.cast(dtype, strict=False)
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)
    return number if bits >= 64 else pl.when(number.is_between(low, high)).then(number)


def _decimal(text: pl.Expr, precision: int | None = None, scale: int = 0) -> pl.Expr:
    """As text, which holds any number of digits."""
    whole, fraction, power = (text.str.extract(_NUMBER, group) for group in (1, 2, 3))
    plain = text.str.replace(r"^(-?[0-9]+)\.0*$|^(-?[0-9]+\.[0-9]*[1-9])0+$", "${1}${2}")
    if precision is None:
        return pl.when(whole.is_not_null()).then(plain)
    shift = power.cast(pl.Int64).fill_null(0)
    before = whole.str.strip_prefix("0").str.len_bytes().cast(pl.Int64) + shift
    after = fraction.fill_null("").str.strip_chars_end("0").str.len_bytes().cast(pl.Int64) - shift
    if scale < 0:  # which rounds to tens or hundreds, so the zeros before the point count too
        digits = (whole + fraction.fill_null("")).str.strip_chars_end("0").str.len_bytes().cast(pl.Int64)
        after = pl.when(digits == 0).then(scale).otherwise(digits - whole.str.len_bytes() - shift)
    return pl.when((before <= precision - scale) & (after <= scale)).then(plain)


def _float(text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A float, if it reads back with the same digits."""

    def digits(number: pl.Expr) -> pl.Expr:
        return number.str.replace_all(r"[eE].*|[-.]", "").str.strip_chars("0")

    is_kept = digits(text.cast(dtype, strict=False).cast(pl.String)) == digits(text)
    return pl.when(text.str.contains(_NUMBER) & is_kept).then(text.cast(pl.Float64, strict=False))


def _moment(value: pl.Expr, dtype: pl.DataType, text: pl.Expr, *, is_zoned: bool, has_zones: bool) -> pl.Expr:
    """To give a time a zone, or to take its zone away, is a guess. Without zones, UTC is all there is."""
    if isinstance(dtype, pl.Datetime) and dtype.time_unit == "us" and bool(dtype.time_zone) == is_zoned:
        return value.dt.convert_time_zone("UTC") if is_zoned else value
    if is_zoned:
        return iso.utc_datetime(text)
    local = pl.when(iso.zone(text).is_null()).then(iso.local_datetime(text))
    return local if has_zones else local.fill_null(iso.utc_datetime(text).dt.replace_time_zone(None))
