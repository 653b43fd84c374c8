"""Write one file of each format, whole or not at all."""

import inspect
import io
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import polars as pl

from batchrunner.alteryx.rules.fields import as_text
from batchrunner.tables.atomic import replacing
from batchrunner.tables.yxdb import write_yxdb as save_yxdb

Quoting = Literal["necessary", "always", "never"]
Write = Callable[..., list[Path]]


def csv_text(table: pl.LazyFrame, quoting: Quoting) -> pl.LazyFrame:
    text = table.select(as_text(pl.nth(n), dtype) for n, dtype in enumerate(table.collect_schema().dtypes()))
    # Polars would quote empty text, to tell it from null.
    return text.select(pl.when(pl.all() != "").then(pl.all())) if quoting == "necessary" else text


def write_csv(
    table: pl.LazyFrame,
    path: Path,
    delimiter: str = ",",
    line_end: str = "\r\n",
    encoding: str = "iso8859-1",
    bom: bool = True,
    header: bool = True,
    quoting: Quoting = "necessary",
) -> list[Path]:
    """With Designer's defaults. Only a Unicode file gets a byte order mark."""
    text = csv_text(table, quoting)
    options: dict[str, Any] = {"separator": delimiter, "line_terminator": line_end, "include_header": header}
    with replacing(path) as temporary, temporary.open("wb") as file:
        if encoding == "utf-8":
            text.sink_csv(file, include_bom=bom, quote_style=quoting, **options)
        else:
            text.sink_csv(
                buffer := io.BytesIO(),
                include_bom=bom and "utf" in encoding,
                quote_style=quoting,
                **options,
            )
            file.write(buffer.getvalue().decode().encode(encoding, "replace"))
    return [path]


def write_csv_files(frame: pl.DataFrame, parts: Mapping[Path, Sequence[int]], **options: Any) -> list[Path]:
    """Write each file its rows. They are formatted together, which is most of the work for small files."""
    given = inspect.signature(write_csv).bind_partial(**options)
    given.apply_defaults()
    delimiter, line_end, encoding, bom, header, quoting = given.arguments.values()
    mark = line_end + "\0"
    text = csv_text(frame.lazy(), quoting).collect()
    heading, *lines = text.write_csv(separator=delimiter, line_terminator=mark, quote_style=quoting).split(
        mark
    )
    if len(lines) != frame.height + 1:  # a value holds the mark
        return [write_csv(frame[rows].lazy(), path, **options)[0] for path, rows in parts.items()]
    start = "\ufeff" * (bom and "utf" in encoding) + (heading + line_end) * header

    def write(path: Path) -> None:
        content = (start + "".join([lines[row] + line_end for row in parts[path]])).encode(
            encoding, "replace"
        )
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            path.touch()  # as after a resume
            return
        with replacing(path) as temporary:
            temporary.write_bytes(content)

    with ThreadPoolExecutor(4) as pool:  # each file waits for the disk
        paths = list(parts)
        for first in range(0, len(paths), 1000):
            list(pool.map(write, paths[first : first + 1000]))
    return paths


def write_parquet(table: pl.LazyFrame, path: Path) -> list[Path]:
    with replacing(path) as temporary:
        table.sink_parquet(temporary)
    return [path]


def write_json(table: pl.LazyFrame, path: Path) -> list[Path]:
    with replacing(path) as temporary:
        table.with_columns(as_text(pl.col(pl.Binary), pl.Binary())).collect().write_json(temporary)
    return [path]


def write_avro(table: pl.LazyFrame, path: Path) -> list[Path]:
    nearest = table.cast({pl.UInt8: pl.Int32, pl.Int16: pl.Int32, pl.Time: pl.String})
    with replacing(path) as temporary:
        nearest.collect().rechunk().write_avro(temporary, name="record")
    return [path]


def write_yxdb(table: pl.LazyFrame, path: Path) -> list[Path]:
    with replacing(path) as temporary:
        save_yxdb(table.collect(), temporary)
    return [path]


def browse(table: pl.LazyFrame, path: Path) -> list[Path]:
    """What a Browse would show: as Parquet or JSON if the name ends so, and otherwise as CSV in UTF-8."""
    if path.suffix in (".parquet", ".json"):
        return (write_json if path.suffix == ".json" else write_parquet)(table, path)
    return write_csv(table, path, line_end="\n", encoding="utf-8", bom=False)


def write_parts(table: pl.LazyFrame, path: Path, write: Write, rows: int, **options: Any) -> list[Path]:
    """Files of at most `rows` rows: name.csv, name_1.csv, and so on."""
    frame, written = table.collect(), []
    for number, part in enumerate(list(frame.iter_slices(rows)) or [frame]):
        written += write(part.lazy(), path.with_stem(f"{path.stem}_{number}") if number else path, **options)
    return written
