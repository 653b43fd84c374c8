"""Excel workbooks, as Alteryx reads them."""

import contextlib
import datetime as dt
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError, fromstring

import polars as pl

from batchrunner.alteryx.rules.fields import distinct_names
from batchrunner.model.errors import InputError
from batchrunner.tables.excel import cell_text, sheet_names, typed_cells

SHEET_LIST = "<List of Sheet Names>"
MAX_BLANK_CELLS = 20_000_000  # beyond this, someone has formatted whole rows and columns


def excel_part(part: str) -> dict[str, Any]:
    """The sheet and the cells in what follows a workbook's path, such as `Sales$B2:F20`."""
    part = re.sub(r"(?i)^select\s+\*\s+from\s+", "", part.strip()).strip('`"')
    part = part[1:-1] if re.fullmatch(r"\[.*\]", part) else part
    sheet, dollar, cells = part.rpartition("$") if part.count("$") < 2 else part.partition("$")
    sheet, cells = (sheet.strip("'"), cells.strip("'")) if dollar else (part, "")
    return {"sheet": sheet or None, "cells": cells}


def corners_of(cells: str) -> list[tuple[int, int]]:
    """Each row and column in a range such as B2:F20, from 1. A row that is left out is 0."""
    return [
        (int(row or 0), sum(26**n * (ord(letter) - 64) for n, letter in enumerate(reversed(letters))))
        for letters, row in re.findall(r"([A-Z]+)\$?(\d*)", cells.upper())
    ]


def used_range(path: Path, sheet: str) -> list[tuple[int, int]]:
    """The corners that an .xlsx file records for a sheet. They take in blank cells that are formatted."""
    with contextlib.suppress(zipfile.BadZipFile, KeyError, ParseError), zipfile.ZipFile(path) as book:
        parts = {
            each.get("Id"): each.get("Target", "")
            for each in fromstring(book.read("xl/_rels/workbook.xml.rels"))
        }
        for entry in fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/*"):
            if entry.get("name") == sheet:
                target = parts[next((value for name, value in entry.items() if name.endswith("}id")), "")]
                with book.open(target[1:] if target.startswith("/") else f"xl/{target}") as part:
                    found = re.search(rb'dimension ref="([A-Z]+\d+:[A-Z]+\d+)"', part.read(4096))
                corners = corners_of(found[1].decode()) if found else []
                return corners if corners and corners[1][0] * corners[1][1] <= MAX_BLANK_CELLS else []
    return []


def lenient_workbook(path: Path) -> Any:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True, keep_links=False)
    except Exception as error:  # of any kind, from a damaged file
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it from Excel as .xlsx, with no password."
        ) from error


def sheet_rows(path: Path, sheet: str | None) -> tuple[str, list[list[Any]], str]:
    """A sheet's own name and its rows from A1 on. If `sheet` is the name of a range, also that range."""
    from python_calamine import CalamineError, CalamineWorkbook

    def named(names: Sequence[str]) -> str | None:
        alike = (name for name in names if not sheet or name.strip().lower() == sheet.strip().lower())
        return sheet if sheet in names else next(alike, None)

    names = None
    with contextlib.suppress(CalamineError):
        quick = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        if name := named(names := quick.sheet_names):
            return (
                name,
                quick.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False),
                "",
            )
    cells = ""
    if names is None or path.suffix.lower() in (".xlsx", ".xlsm"):
        book = lenient_workbook(path)
        if not (name := named(names := book.sheetnames)) and (area := named(list(book.defined_names))):
            name, cells = next(book.defined_names[area].destinations, (None, ""))
        if name and name in names:
            return (
                name,
                [list(map(plain_cell, row)) for row in book[name].iter_rows(min_row=1, min_col=1)],
                cells,
            )
    raise InputError(f"{path} has no sheet {sheet!r}. Its sheets are: {', '.join(names)}.")


def plain_cell(cell: Any) -> Any:
    """One of openpyxl's, as the quicker reader gives it."""
    if cell.value is None or cell.data_type == "e":
        return ""
    return (
        cell.value.date()
        if type(cell.value) is dt.datetime and cell.value.time() == dt.time()
        else cell.value
    )


def whole_seconds(cell: Any) -> Any:
    """Excel keeps a time as a fraction of a day, often a millisecond off. Alteryx has only seconds."""
    if isinstance(cell, dt.datetime):
        return (cell + dt.timedelta(seconds=0.5)).replace(microsecond=0) if cell.microsecond else cell
    if isinstance(cell, dt.timedelta):
        days = cell / dt.timedelta(days=1)
        return whole_seconds(dt.datetime.min + cell).time() if 0 <= days < 1 else days
    if isinstance(cell, dt.time) and cell.microsecond:
        return whole_seconds(dt.datetime.combine(dt.date.min, cell)).time()
    return cell


def cell_among_texts(cell: Any) -> Any:
    if isinstance(cell, float) and abs(cell) >= 1e21:
        return f"{cell:.15G}"
    return str(cell) if isinstance(cell, dt.datetime) else cell


def excel_column(cells: Sequence[Any]) -> pl.Series:
    has_times = not {dt.datetime, dt.time, dt.timedelta}.isdisjoint(map(type, cells))
    column = typed_cells(cells := list(map(whole_seconds, cells)) if has_times else cells)
    if column.dtype == pl.String and not {float, dt.datetime}.isdisjoint(map(type, cells)):
        return typed_cells(list(map(cell_among_texts, cells)))
    return column.cast(pl.Float64) if column.dtype == pl.Int64 else column


def read_excel(
    path: Path, sheet: str | None = None, cells: str = "", header: bool = True, first_line: int = 1
) -> pl.LazyFrame:
    """A sheet, as far as its cells are filled or formatted, or a range of it such as B2:F20.

    Numbers are Doubles. A mixed or empty column is text, but one that lacks even a name is Double.
    """
    name, rows, area = sheet_rows(path, sheet)
    height, width = len(rows), len(rows[0]) if rows else 0
    if corners := corners_of(cells or area):
        (top, left), (bottom, right) = corners[0], corners[-1]
        top, bottom, right = max(top, 1) + first_line - 1, min(bottom or height, height), min(right, width)
    else:
        (top, left), (bottom, right) = used_range(path, name) or [(height + 1, width + 1), (0, 0)]
        top = next(
            (n for n, row in enumerate(rows[: top - 1], 1) if n >= first_line and set(row) != {""}), top
        )
        left = next(
            (n for n in range(1, min(left, width + 1)) if any(row[n - 1] != "" for row in rows)), left
        )
        top, bottom, right = max(top, first_line), max(bottom, height), max(right, width)
    if top > bottom:
        return pl.LazyFrame()
    filled = list(zip(*rows[top - 1 : bottom], strict=True))[left - 1 : right]
    filled += [("",) * header] * (right - left + 1 - len(filled))
    titles = [cell_text(each[0]) if header else "" for each in filled]
    columns = [excel_column(each[header:]) for each in filled]
    columns = [
        each if title or each.count() or not header else each.cast(pl.Float64)
        for title, each in zip(titles, columns, strict=True)
    ]
    names = distinct_names(title or f"F{n}" for n, title in enumerate(titles, 1))
    length = bottom - top + 1 - header
    return pl.LazyFrame(
        {
            name: each.extend_constant(None, length - len(each))
            for name, each in zip(names, columns, strict=True)
        }
    )


def read_sheet_names(path: Path) -> pl.LazyFrame:
    """Alteryx lists them by name, not as their tabs stand."""
    names = sheet_names(path) or lenient_workbook(path).sheetnames
    return pl.LazyFrame({"Sheet Names": sorted(names, key=str.lower)})
