"""Read one file of each format but delimited text, or several as one table."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import polars as pl

from batchrunner.alteryx.rules.code_pages import marked_encoding
from batchrunner.alteryx.rules.fields import common_type, convert, distinct_names, field_type
from batchrunner.alteryx.rules.json_values import parse_json
from batchrunner.alteryx.rules.paths import matching_files
from batchrunner.alteryx.rules.workbooks import SHEET_LIST, read_excel, read_sheet_names
from batchrunner.model.errors import InputError
from batchrunner.tables.yxdb import read_yxdb as yxdb_frame

Read = Callable[..., pl.LazyFrame]


def read_json(path: Path, encoding: str = "utf-8", typed: bool = False) -> pl.LazyFrame:
    """One row for each value, as JSON Parse gives. A byte order mark outranks the code page."""
    data = path.read_bytes()
    text = data.decode(marked_encoding(data) or encoding, "replace").removeprefix("\ufeff")
    try:
        return parse_json(pl.LazyFrame({"text": [text]}), "text", typed=typed)
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def with_alteryx_types(table: pl.LazyFrame) -> pl.LazyFrame:
    schema = table.collect_schema()
    if nested := [name for name, dtype in schema.items() if dtype.is_nested()]:
        raise InputError(
            f"the fields {nested} hold lists or records, which a workflow cannot. Flatten them first."
        )
    names = distinct_names(schema)
    return table.select(
        convert(pl.nth(n), dtype, field_type(dtype)).alias(names[n])
        for n, dtype in enumerate(schema.dtypes())
    )


def read_parquet(path: Path) -> pl.LazyFrame:
    return with_alteryx_types(pl.scan_parquet(path, glob=False))


def read_avro(path: Path) -> pl.LazyFrame:
    return with_alteryx_types(pl.read_avro(path).lazy())


def read_yxdb(path: Path) -> pl.LazyFrame:
    return yxdb_frame(path).lazy()


def read_rows(source: Path | IO[bytes], types: Mapping[str, Any] | None = None) -> pl.LazyFrame:
    """The rows of a Text Input, as `convert` has saved them. The fields that `types` leaves out are text."""
    return pl.read_csv(source, infer_schema=False, schema_overrides=types, glob=False).lazy()


def read_files(
    patterns: Sequence[Path],
    read: Read,
    subfolders: bool = False,
    file_name: str = "",
    limit: int | None = None,
    **options: Any,
) -> pl.LazyFrame:
    """Stack the files that match. `file_name` adds a field with each one's "stem" or whole "path"."""
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        paths = {
            path.relative_to(pattern.parent): path for path in matching_files(pattern, subfolders)
        } | paths
    if not paths:
        raise InputError(f"no file matches {patterns[0]}.")
    parts = {
        read_excel: f"|||`{options.get('sheet') or ''}${options.get('cells', '')}`",
        read_sheet_names: f"|||{SHEET_LIST}",
    }
    tables = []
    for name in sorted(paths, key=lambda name: str(name).lower()):
        table = read(path := paths[name], **options)
        if file_name:
            column = distinct_names(["FileName"], taken=table.collect_schema())[0]
            text = path.stem if file_name == "stem" else f"{path}{parts.get(read, '')}"
            table = table.with_columns(pl.lit(text).alias(column))
        tables.append((str(path), table))
    return stack_alike(tables).slice(0, limit)


def stack_alike(sources: Sequence[tuple[str, pl.LazyFrame]]) -> pl.LazyFrame:
    """Stack named tables that have the same fields. A column with no values has no say in the type."""
    tables, schemas = [table for _, table in sources], [table.collect_schema() for _, table in sources]
    if all(schema == schemas[0] for schema in schemas):
        return pl.concat(tables)
    for (name, _), schema in zip(sources, schemas, strict=True):
        if list(map(str.lower, schema)) != list(map(str.lower, schemas[0])):
            raise InputError(f"{name} has other fields than {sources[0][0]}. Read it separately.")
    columns = []
    for parts in zip(*pl.collect_all(tables), strict=True):
        to = common_type([each.dtype for each in parts if each.count()] or [parts[0].dtype])
        converted = (
            each.to_frame(parts[0].name).select(convert(pl.first(), each.dtype, to).alias(parts[0].name))
            for each in parts
        )
        columns.append(pl.concat(converted).to_series())
    return pl.LazyFrame(columns)
