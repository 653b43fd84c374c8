"""Fill a range of a workbook, such as a report's template, and leave the rest as it is."""

from itertools import chain
from pathlib import Path

import polars as pl

from batchrunner.alteryx.rules.workbooks import corners_of
from batchrunner.model.errors import InputError
from batchrunner.tables.atomic import replacing
from batchrunner.tables.excel import check_sheet


def write_range(
    table: pl.LazyFrame,
    path: Path,
    sheet: str,
    cells: str = "",
    header: bool = True,
    template: Path | None = None,
) -> list[Path]:
    """Replace the values of `cells`, or else of the whole sheet or named range. Their formats stay.

    If there is no file at `path` yet, it starts as a copy of `template`.
    """
    import openpyxl

    check_sheet(sheet, frame := table.collect())
    source = path if path.exists() else template
    book = openpyxl.load_workbook(source, rich_text=True) if source else openpyxl.Workbook()
    if not source:
        book.worksheets[0].title = sheet
    pages = {each.title.lower(): each for each in book}
    areas = {name.lower(): each for name, each in book.defined_names.items()}
    if sheet.lower() not in pages and sheet.lower() in areas:
        sheet, cells = next(areas[sheet.lower()].destinations, (sheet, cells))
    page = pages[sheet.lower()] if sheet.lower() in pages else book.create_sheet(sheet)
    rows = [*[frame.columns] * header, *frame.iter_rows()]
    corners = corners_of(cells) or [(1, 1), (0, max(page.max_column, frame.width))]
    (top, left), (bottom, right) = corners[0], corners[-1]
    top = top or 1
    bottom = bottom or max(page.max_row, top + len(rows) - 1)
    if len(rows) > bottom - top + 1 or frame.width > right - left + 1:
        raise InputError(
            f"{len(rows):,} rows of {frame.width} fields do not fit in {sheet}!{cells}. Enlarge the range."
        )
    values = {(r, c): value for r, row in enumerate(rows, top) for c, value in enumerate(row, left)}
    last = min(bottom, max(page.max_row, top + len(rows) - 1))
    for cell in chain.from_iterable(page.iter_rows(top, last, left, right)):
        value = values.get((cell.row, cell.column))
        if isinstance(cell, openpyxl.cell.Cell):
            cell.value = value
            if isinstance(value, str):
                cell.data_type = "s"  # never a formula
        elif value is not None:
            raise InputError(f"{sheet}!{cell.coordinate} is part of a merged cell. Unmerge it.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        book.save(file)
    return [path]
