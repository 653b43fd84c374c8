"""Delimited text, read with the settings that a workflow gives. Nothing is guessed."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from batchrunner.alteryx.rules.code_pages import marked_encoding
from batchrunner.alteryx.rules.fields import cut, distinct_names
from batchrunner.model.errors import InputError

FIELD_LENGTH = 254


def holds_bytes(lines: bytes, wanted: bytes) -> bool:
    """Polars searches several times as fast as `in`."""
    return bool(pl.Series([lines]).bin.contains(wanted).item())


def is_padded(lines: bytes, ends: str) -> bool:
    """Whether a space stands before one of these characters, or at the end of a line."""
    pattern = "|".join(f" \\x{{{ord(end):x}}}" for end in f"{ends}\r\n")
    return lines.endswith(b" ") or pl.Series([lines]).cast(pl.String).str.contains(pattern).item()


def blocks_of(source: Path | bytes) -> Iterator[bytes]:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        while block := file.read(1 << 19) + file.readline():
            yield block


def survey_csv(source: Path | bytes, encoding: str, delimiter: str, quote: str | None) -> tuple[bool, bool]:
    """Whether Polars can read a file as it is, and if so, whether to trim the values that end in a space.

    It can if the file is UTF-8, and quotes stand only around whole fields. It cannot tell padding from a
    space within quotes, so the file must not have both.
    """
    if len(delimiter.encode()) > 1 or "16" in encoding:
        return False, False
    if b"\r" in next(blocks_of(source), b"").partition(b"\n")[0].rstrip():  # lines end as on an old Mac
        return False, False
    mark, edges = (quote or "").encode(), f"{delimiter}{quote or ''}\r\n".encode()
    outline = bytes(each if each in edges else 0xFF for each in range(256))  # all text becomes one byte
    quotes, has_space, has_quoted_space = 0, False, False
    for block in blocks_of(source):
        if not block.isascii() and (encoding != "utf-8" or "\ufffd" in block.decode(errors="replace")):
            return False, False
        has_space = has_space or is_padded(block, delimiter + (quote or ""))
        if mark and mark in block:
            if holds_bytes(block.removeprefix(codecs.BOM_UTF8).translate(outline), b"\xff%s\xff" % mark):
                return False, False
            if has_space and delimiter != " ":
                has_quoted_space = has_quoted_space or holds_bytes(block, b" " + mark)
            quotes += block.count(mark)
    if has_quoted_space:
        return quotes % 2 == 0 and not any(is_padded(each, delimiter) for each in blocks_of(source)), False
    return quotes % 2 == 0, has_space


def split_at_quotes(text: str, delimiter: str, quote: str, name: str | None) -> tuple[list[str], list[str]]:
    """The quoted values, and the stretches around them. A quote within a value is text.

    Given the file's `name`, a quote that would swallow the lines below it is refused.
    """
    edge, mark = re.escape(delimiter) + r"\r\n", re.escape(quote)
    body = f"(?:[^{mark}]*+{mark}{mark})*+[^{mark}]*+"
    parts = re.split(rf"{mark}(?<![^{edge}].)({body})(?:{mark}([^{edge}]*)|\Z)", text)
    values = [each.replace(quote * 2, quote) for each in parts[1::3]]
    for n, after in enumerate(parts[2::3]):  # None if it is never closed
        if after is None or after.strip(" "):
            first, *below = values[n].splitlines() or [""]
            if name and below:
                raise InputError(
                    f"{name} has a quote that is not closed, before {first[:40]!r}. Close it, or set the "
                    "tool's Ignore Delimiters In to None."
                )
            values[n] += (after or "").rstrip(" ")
    return values, parts[::3]


def made_plain(
    text: str, delimiter: str, quote: str | None, trims: bool, name: str | None
) -> tuple[bytes, str, str]:
    """The rows in UTF-8, and a delimiter and a quote for them that no value has."""
    unused = (each for each in map(chr, range(31, 13, -1)) if each not in text)
    separator, mark = next(unused), next(unused)
    values, around = split_at_quotes(text, delimiter, quote, name) if quote else ([], [text])
    rest = mark.join(around).replace(delimiter, separator)
    rest = rest.replace("\r\n", "\n").replace("\r", "\n") if "\r" in rest else rest
    if trims and is_padded(rest.encode(), separator):
        rest = re.sub(f" (?<!  ) *+(?![^{separator}\\n])", "", rest)
    parts = [""] * (2 * len(values) + 1)
    parts[::2], parts[1::2] = rest.split(mark), values
    return mark.join(parts).encode(), separator, mark


def unpadded(text: pl.Expr) -> pl.Expr:
    trimmed = text.str.strip_chars_end(" ")
    return pl.when(text.str.ends_with(" ")).then(trimmed.replace("", None)).otherwise(text)


def read_csv(
    path: Path,
    delimiter: str = ",",
    encoding: str = "iso8859-1",
    quote: str | None = '"',
    header: bool = True,
    first_line: int = 1,
    size: int | None = FIELD_LENGTH,
    drop_extra: bool = False,
) -> pl.LazyFrame:
    """Every field is text, cut to `size`. Spaces after an unquoted value are dropped.

    A byte order mark outranks the code page.
    """
    with path.open("rb") as file:
        encoding = marked_encoding(file.read(3)) or encoding
    source: Path | bytes = path
    can_be_padded = delimiter != " "
    is_plain, trims = survey_csv(path, encoding, delimiter, quote)
    if not is_plain or (header and first_line > 1):  # Polars cannot skip both lines and a row
        text = path.read_bytes().decode(encoding, "replace").removeprefix("\ufeff")
        if first_line > 1:
            text = "".join(re.split(r"\r\n?|\n", text, maxsplit=first_line - 1)[first_line - 1 :])
        source, first_line = text.encode(), 1
        is_plain, trims = survey_csv(source, "utf-8", delimiter, quote)
        if not is_plain:
            trims, name = not (quote and f" {quote}" in text), None if drop_extra else str(path)
            source, delimiter, quote = made_plain(text, delimiter, quote, can_be_padded and not trims, name)

    def scan(**options: Any) -> pl.LazyFrame:
        return pl.scan_csv(
            source if isinstance(source, Path) else io.BytesIO(source),
            separator=delimiter,
            quote_char=quote,
            skip_lines=first_line - 1,
            has_header=False,
            infer_schema=False,
            glob=False,
            **options,
        )

    try:
        first = scan(n_rows=1, truncate_ragged_lines=True, infer_schema_length=1).collect().row(0)
    except (pl.exceptions.NoDataError, pl.exceptions.OutOfBoundsError):
        raise InputError(f"{path} has no lines to read.") from None
    names = distinct_names(
        (header and cell and cell.strip()) or f"Field_{n}" for n, cell in enumerate(first, 1)
    )
    table = scan(
        schema=dict.fromkeys(names, pl.String),
        skip_rows=int(header),
        truncate_ragged_lines=drop_extra,
        extra_columns="ignore" if drop_extra else "raise",
        missing_columns="insert",
    )
    return (table.select(unpadded(pl.all())) if trims and can_be_padded else table).select(
        cut(pl.all(), size)
    )
