"""Binary values: from and to text, and from and to files."""

import hashlib
from pathlib import Path, PureWindowsPath

import polars as pl

from batchrunner.alteryx.rules.fields import as_text, distinct_names
from batchrunner.alteryx.rules.files import Files
from batchrunner.model.errors import InputError
from batchrunner.tables.atomic import replacing


def text_to_blob(text: pl.Expr, encoding: str) -> pl.Expr:
    def encode(batch: pl.Series) -> pl.Series:
        try:
            return pl.Series(
                [None if each is None else each.encode(encoding) for each in batch], dtype=pl.Binary
            )
        except UnicodeError:  # the value may be a credential, so it is not shown
            raise InputError(
                f"a value has a character that {encoding} lacks. Use Blob Convert with UTF-8."
            ) from None

    return text.map_batches(encode, pl.Binary, is_elementwise=True)


def blob_to_text(blob: pl.Expr, encoding: str) -> pl.Expr:
    def decode(batch: pl.Series) -> pl.Series:
        try:
            return pl.Series(
                [None if each is None else each.decode(encoding) for each in batch], dtype=pl.String
            )
        except UnicodeError:
            raise InputError(f"a blob is not text in {encoding}. Choose its code page in the tool.") from None

    return blob.map_batches(decode, pl.String, is_elementwise=True)


def decode_blob(text: pl.Expr, encoding: str) -> pl.Expr:
    """From "base64" or "hex". White space is passed over, and Base64 needs no padding."""

    def decode(batch: pl.Series) -> pl.Series:
        digits = batch.str.replace_all(r"\s", "")
        if encoding == "base64":
            digits = digits.str.strip_chars_end("=")
            digits = digits.str.pad_end((digits.str.len_chars() + 3) // 4 * 4, "=")
        blobs = digits.str.decode("hex" if encoding == "hex" else "base64", strict=False)
        if blobs.null_count() > batch.null_count():
            raise InputError(f"a value is not valid {encoding}. Filter it out, or correct it.")
        return blobs

    return text.map_batches(decode, pl.Binary, is_elementwise=True)


def blob_md5(blob: pl.Expr) -> pl.Expr:
    return blob.map_elements(lambda each: hashlib.md5(each, usedforsecurity=False).hexdigest(), pl.String)


def blob_at(files: Files, name: str) -> bytes:
    try:
        return files.source(name).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name!r}: {error.strerror}.") from None


def with_blobs(frame: pl.DataFrame, contents: list[bytes | None]) -> pl.LazyFrame:
    size, blob = distinct_names(["Size", "Blob"], frame.columns)
    blobs = pl.Series(blob, contents, pl.Binary)
    return pl.LazyFrame([*frame, blobs.bin.size().cast(pl.Int64).alias(size), blobs])


def read_blob(files: Files, name: str) -> pl.LazyFrame:
    return with_blobs(pl.DataFrame(), [blob_at(files, name)])


def read_blobs(
    table: pl.LazyFrame,
    field: str,
    files: Files,
    naming: str = "path",
    template: str = "",
    required: bool = True,
) -> pl.LazyFrame:
    """Add the file that each row names, or whose `template` it gives a "name", "prefix" or "suffix"."""
    frame, saved, contents = table.collect(), PureWindowsPath(template), list[bytes | None]()
    for value in frame.select(as_text(pl.col(field), frame.schema[field]).fill_null("")).to_series():
        stem = {"prefix": value + saved.stem, "suffix": saved.stem + value}.get(naming, value)
        name = (
            value
            if naming == "path"
            else str(saved.parent / (stem.removesuffix(saved.suffix) + saved.suffix))
        )
        try:
            contents.append(blob_at(files, name))
        except InputError:
            if required:
                raise
            contents.append(None)
    return with_blobs(frame, contents)


def write_blob(table: pl.LazyFrame, path: Path, blob: str) -> list[Path]:
    """Of several rows for one file, the last stays. With no row, there is no file."""
    contents = table.select(blob).tail(1).collect().to_series()
    for content in contents:
        with replacing(path) as temporary:
            temporary.write_bytes(content or b"")
    return [path] * len(contents)
