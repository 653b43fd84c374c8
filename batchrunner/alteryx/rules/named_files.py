"""Write files whose names come from data."""

from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from tempfile import mkdtemp
from typing import Any, NamedTuple

import polars as pl

from batchrunner.alteryx.rules.fields import CONTROL, ITERATION, as_text, distinct_names
from batchrunner.alteryx.rules.files import Files
from batchrunner.alteryx.rules.guard import safe_part
from batchrunner.alteryx.rules.iterations import ControlRow, control_rows
from batchrunner.alteryx.rules.paths import path_and_sheet
from batchrunner.alteryx.rules.sheets import write_excel
from batchrunner.alteryx.rules.writing import Write, write_csv, write_csv_files
from batchrunner.model.errors import InputError
from batchrunner.tables.atomic import replacing


class Target(NamedTuple):
    path: Path
    sheet: str = ""


def fed_file(files: Files, name: str, value: str = "", saved: str = "", keeps_sheets: bool = False) -> Target:
    """The file that an action has named by putting `value` into the `saved` name.

    With no `saved` name, it is the user's own word.
    """
    path, sheet = path_and_sheet(name)
    target = Target(files.named(path), sheet.strip("`$"))
    if saved:
        only_sheet = keeps_sheets and saved.partition("|")[0] == path
        files.claim(
            target.path, value, files.nominal(saved.partition("|")[0]).parent, target.sheet, only_sheet
        )
    return target


def write_fed(table: pl.LazyFrame, target: Target, write: Write, **options: Any) -> list[Path]:
    return write(table, target.path, **options | ({"sheet": target.sheet} if target.sheet else {}))


def write_iterations(
    table: pl.LazyFrame,
    control: pl.LazyFrame,
    target: Callable[[ControlRow], Target],
    write: Write,
    **options: Any,
) -> list[Path]:
    """A file for each of a batch macro's iterations, even for one with no rows. Of two, the last stays."""
    frame = table.collect()
    rows = dict(frame.select(ITERATION).with_row_index().group_by(ITERATION).agg("index").iter_rows())
    parts = {target(row).path: rows.get(row.number, []) for row in control_rows(control)}
    frame = frame.drop(CONTROL)
    if write is write_csv:
        return write_csv_files(frame, parts, **options)
    return [write(frame[rows].lazy(), path, **options)[0] for path, rows in parts.items()]


def write_each(
    table: pl.LazyFrame,
    path: Path,
    write: Write,
    files: Files,
    field: str,
    naming: str = "suffix",
    keep_field: bool = True,
    **options: Any,
) -> list[Path]:
    """A file for each value of a field; for a workbook, a sheet, unless the field holds the whole path."""
    frame = table.collect()
    values = frame.select(name=as_text(pl.col(field), frame.schema[field]).fill_null("")).with_row_index()
    frame = frame if keep_field else frame.drop(field)
    csv_files: dict[Path, Sequence[int]] = {}
    written: list[Path] = []
    for value, rows in values.group_by("name", maintain_order=True).agg("index").iter_rows():
        target, chosen, safe = path, dict(options), safe_part(value)
        if naming == "path":
            name, sheet = path_and_sheet(value)
            chosen |= {"sheet": sheet.strip("`$")} if sheet else {}
            target = path_beside(files, path.parent, name)
        elif write is write_excel:
            sheet = options.get("sheet", "Sheet1")
            chosen["sheet"] = {"prefix": safe + sheet, "suffix": sheet + safe}.get(naming, safe)
        else:
            stems = {"prefix": safe + path.stem, "suffix": path.stem + safe}
            target = path.parent / (stems.get(naming, safe.removesuffix(path.suffix)) + path.suffix)
        is_new_file = chosen.get("mode") == "new file"
        only_sheet = target == path and write is write_excel and not is_new_file
        files.claim(target, value, path.parent, chosen.get("sheet", ""), only_sheet)
        if is_new_file and target in written:
            chosen["mode"] = "overwrite"
        if write is write_csv and frame.width:
            csv_files[target] = rows
        else:
            written += write(frame[rows].lazy(), target, **chosen)
    return write_csv_files(frame, csv_files, **options) if csv_files else written


def path_beside(files: Files, folder: Path, name: str) -> Path:
    """Where a field's whole path leads from a folder. If the outputs are gathered, only its name counts."""
    given = PureWindowsPath(name)
    is_elsewhere = bool(given.drive) and not Path(name).drive
    if not given.name or (is_elsewhere and not (files.output_dir or files.strays)):
        raise InputError(f"{name!r} is not a file on this system. Gather the files with --output-dir.")
    return folder / (given.name if files.output_dir or is_elsewhere else given.as_posix())


def save_downloads(table: pl.LazyFrame, files: Files | None = None, field: str = "") -> pl.LazyFrame:
    """Write each reply to the file that a field names, or else to a temporary one."""
    frame = table.collect()
    data, headers = frame.columns[-2:]
    if files:
        names = frame[field].cast(pl.String).fill_null("")
        folder = files.output_dir or files.folder
        paths = [files.claim(path_beside(files, folder, name), name, folder) for name in names]
    else:
        folder = Path(mkdtemp(prefix="download-") if frame.height else "")
        paths = [folder / f"{number + 1}.tmp" for number in range(frame.height)]
    for path, content in zip(paths, frame[data], strict=True):
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    (name,) = distinct_names(["DownloadFileName" if files else "DownloadTempFile"], frame.columns)
    saved = pl.Series(name, map(str, paths), pl.String)
    return frame.drop(data, headers).with_columns(saved, frame[headers]).lazy()
