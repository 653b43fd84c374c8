"""A key file, read before any request has named its columns."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from batchrunner.model.errors import InputError
from batchrunner.tables.columns import as_keys, listing
from batchrunner.tables.excel import sheet_cells, sheet_names
from batchrunner.tables.sources.keys import WORKBOOKS, KeyTable, read_keys

_OF_NOTES = re.compile(r"(?i)notes?|read ?me|cover|about|info|instructions|legend|help|contents")


class FirstReading(NamedTuple):
    frame: pl.DataFrame
    """As text."""
    settings: dict[str, Any]
    """Those that read it so."""
    table: KeyTable

    @property
    def unusable(self) -> dict[str, str]:
        """The columns that a request cannot name, and why not."""
        header = [each.strip() for each in self.table.header or self.frame.columns]
        faults = {}
        for name in self.frame.columns:
            if re.search(r'[{}"]', name):
                faults[name] = 'a { } or " in the name'
            elif header.count(name.strip()) != 1:
                faults[name] = "no header" if name.startswith("column_") else "the same name twice"
        return faults

    @property
    def usable(self) -> pl.DataFrame:
        """The other columns. A header of several lines is named in one."""
        kept = self.frame.drop(self.unusable)
        return pl.DataFrame({re.sub(r"\s*\n\s*", " ", column.name): column for column in kept})

    @property
    def about_unusable(self) -> str | None:
        columns = "; ".join(f"{name} ({why})" for name, why in list(self.unusable.items())[:8])
        return (
            f"These columns can go into a request only if you rename them in your file: {columns}."
            if columns
            else None
        )


def first_reading(keys: str, **options: Any) -> FirstReading:
    """`options` are the settings of a key file, such as `sheet`."""
    if keys == "-":
        raise InputError("init needs --keys to be a file, which the job can read again.")
    table = read_keys(keys, wanted=["id"] if options.get("header_row") == 0 else [], **options)
    if options.get("header_row") is None and _is_bare_list(table.frame):
        return first_reading(keys, **options | {"header_row": 0})
    return FirstReading(pl.DataFrame([as_keys(column) for column in table.frame]), options, table)


def sheet_meant(keys: str, fit: Callable[[pl.DataFrame], tuple[int, ...]]) -> str | None:
    """The sheet whose columns `fit` the request best, or the only one that holds more than notes.

    None if there is no choice to make.
    """
    path = Path(keys)
    if not (path.suffix.lower() in WORKBOOKS and path.is_file() and len(sheet_names(path)) > 1):
        return None
    ranks = {}
    for name in [name for name, rows in sheet_cells(path.read_bytes(), keys, None) if rows]:
        ranks[name] = (*fit(pl.DataFrame()), not _OF_NOTES.fullmatch(name.strip()))
        with suppress(InputError):  # if this is the sheet, reading it again will say what is wrong
            frame = first_reading(keys, sheet=name).usable
            ranks[name] = (*fit(frame), ranks[name][-1] and not _is_prose(frame))
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise InputError(
            f"In {keys}, the keys could be on any of the sheets {listing(best)}. Name one with --sheet."
        )
    return best[0] if len(ranks) > 1 else None


def result_stem(job: Path, keys: str | None) -> str:
    """Of a new job's output. It has no braces, which would be taken for a param."""
    stem = Path(keys or "").stem if job.stem == "job" else job.stem
    return re.sub(r"[{}]", "", f"{stem}-result".lstrip("-"))


def copy_ending(table: KeyTable) -> str | None:
    """The ending that `write = "beside"` needs for these keys, or None if it cannot copy their file."""
    from batchrunner.tables.workbook_copy.copy import WorkbookCopy

    try:
        return WorkbookCopy(table.sheet).ending if table.sheet else None
    except InputError:
        return None


def _is_prose(frame: pl.DataFrame) -> bool:
    """It has no rows, or most of them are one sentence."""
    rows = [[cell for cell in row if cell] for row in frame.head(100).iter_rows()]
    return 2 * sum(len(row) == 1 and bool(re.search(r" .* .*[.:!]$", row[0])) for row in rows) >= len(rows)


def _is_bare_list(frame: pl.DataFrame) -> bool:
    """Its first line is a key like the second."""
    return frame.width == 1 and frame.height > 0 and _form(frame.columns[0]) == _form(str(frame[0, 0])) != "a"


def _form(text: str) -> str:
    """`a-0` for `AB-1234`; just `a` for anything without a digit."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text)) if re.search(r"\d", text) else "a"
