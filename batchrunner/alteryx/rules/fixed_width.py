"""Text files whose fields each have so many characters."""

import re
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl

from batchrunner.alteryx.rules.code_pages import marked_encoding
from batchrunner.alteryx.rules.fields import convert, field_type
from batchrunner.model.errors import InputError


def read_fixed_width(
    path: Path,
    widths: Mapping[str, int],
    types: Mapping[str, Any] | None = None,
    encoding: str = "iso8859-1",
    line_ends: bool = True,
    trim: bool = True,
    allow_short: bool = False,
    allow_long: bool = False,
) -> pl.LazyFrame:
    """What a short line lacks is null, and the rest of a long one is dropped, if they are allowed."""
    data, length = path.read_bytes(), sum(widths.values())
    text = data.decode(marked_encoding(data) or encoding, "replace").removeprefix("\ufeff")
    body = text.rstrip("\r\n")  # line ends at the end of a file start no record
    if line_ends:
        records = re.split(r"\r\n?|\n", body) if body else []
    else:
        records = [text[start : start + length] for start in range(0, len(body), length)]
    lines = pl.Series("line", records, pl.String)
    sizes = lines.str.len_chars()
    if (
        unfit := ((sizes < length) & (not allow_short) | (sizes > length) & (not allow_long)).arg_true()
    ).len():
        raise InputError(
            f"line {unfit[0] + 1:,} of {path} has {sizes[unfit[0]]} characters, not {length}. Correct its "
            "layout, or allow short or long lines."
        )
    values = []
    for (name, width), end in zip(widths.items(), accumulate(widths.values()), strict=True):
        value = pl.col("line").str.slice(end - width, width)
        value = (value.str.strip_chars() if trim else value).replace("", None)
        values.append(
            convert(value, pl.String(), field_type((types or {}).get(name, pl.String()))).alias(name)
        )
    return lines.to_frame().lazy().select(values)
