"""Read keys from a workbook as the person who made it sees them."""

import contextlib
import datetime as dt
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError

from batchrunner.model.errors import InputError
from batchrunner.tables.columns import as_keys, find_column, listing
from batchrunner.tables.excel import cell_text, sheet_cells, typed_cells
from batchrunner.tables.sources.header import SEARCHED_ROWS, KeySheet, Reading, Rows
from batchrunner.tables.sources.number_formats import is_for_ids, shown_id
from batchrunner.tables.sources.xlsx import Place, SheetXml

Cells = list[list[Any]]

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_URL = re.compile(r"https?://", re.IGNORECASE)
_CALCULATE = "Open the workbook in Excel and save it."


def read_workbook(data: bytes, reading: Reading) -> tuple[pl.DataFrame, pl.Series]:
    """The rows under the header, blank ones included, and their row numbers."""
    sheet = None if reading.options.sheet is None else str(reading.options.sheet)
    sheets = dict(sheet_cells(data, reading.source, sheet, errors=True))
    name = _choose({name: _first_rows(cells, reading) for name, cells in sheets.items()}, reading)
    cells, xml = sheets[name], None
    with contextlib.suppress(zipfile.BadZipFile, KeyError):  # an older format, or OpenDocument
        xml = SheetXml(data, name)
    uncalculated = list(xml.uncalculated()) if xml else []
    for row, column in uncalculated:
        cells += ([""] * len(cells[0]) for _ in range(row + 1 - len(cells)))
        if column < len(cells[row]):
            cells[row][column] = ""
    for (row, column), code in xml.id_formats() if xml else ():
        if (
            row < len(cells)
            and column < len(cells[row])
            and type(number := cells[row][column]) in (int, float)
        ):
            cells[row][column] = shown_id(number, code) or number
    merged = list(xml.merged() if xml else _merged(data, name))
    line, header = _header(_first_rows(cells, reading), merged, reading)
    reading.sheet = KeySheet(reading.source, data, name, line)
    _fill_merged(cells, merged, line)
    for (top, left), (bottom, right) in xml.totals() if xml and not reading.options.keys_as_is else ():
        if top + 1 == line and bottom < len(cells):
            for column in range(left, min(right + 1, len(cells[bottom]))):
                cells[bottom][column] = ""
            uncalculated = [(r, c) for r, c in uncalculated if not (r == bottom and left <= c <= right)]
            reading.notes.append(
                f"Row {bottom + 1} of {reading.source} is its table's totals, and was skipped."
            )

    raw = [column[line:] for column in zip(*cells, strict=True)]
    columns = list(map(_typed, raw))
    names = reading.column_names(header, [column.null_count() < len(column) for column in columns])
    frame = pl.DataFrame({name: columns[index] for index, name in names.items()})
    keys = {index: name for index, name in names.items() if name in reading.match(frame.columns).values()}
    for index, key in keys.items():
        _check_keys(raw[index], key, line + 1, reading, has_others=len(keys) > 1)
    _report_uncalculated(cells, [place for place in uncalculated if place[0] >= line], list(keys), reading)
    if xml and reading.links:
        name = reading.match(frame.columns)[reading.links]
        place = next(index for index, key in keys.items() if key == name)
        links = {row - line: address for row, address in xml.hyperlinks(place, len(cells))}
        frame = _with_addresses(frame, name, links, reading.links, reading)
    if xml:
        hidden = [
            row + 1 for row in xml.hidden_rows() if line <= row < len(cells) and set(cells[row]) != {""}
        ]
        if hidden:
            reading.suspect(
                f"Row {hidden[0]} of {reading.source} is hidden, and hidden rows are read too "
                f"({len(hidden):,} in all). Delete any that you do not want called."
            )
    elif not reading.options.keys_as_is and any({int, float} & set(map(type, raw[index])) for index in keys):
        _refuse_unread_formats(data, reading)
    return frame, pl.int_range(line + 1, line + 1 + frame.height, dtype=pl.UInt32, eager=True)


def _header(rows: Rows, merged: list[tuple[Place, Place]], reading: Reading) -> tuple[int, list[str]]:
    """A header of several rows ends where its merged cells do. Under a group's name, a column has its own."""
    tall = [(top + 1, bottom + 1, left) for (top, left), (bottom, right) in merged if left == right]
    for top, bottom, column in tall:
        if top in rows and bottom in rows and column < len(rows[top]):
            rows[bottom][column] = rows[top][column]
    line, upper = reading.header(rows)
    last = max((bottom for top, bottom, _ in tall if top == line), default=line)
    if reading.options.header_row is not None or last not in rows:
        return line, upper
    groups = {left for (top, left), (_, right) in merged if top + 1 == line and left < right}
    pairs = enumerate(zip(upper, rows[last], strict=True))
    names = [low if low and (at in groups or not high) else high for at, (high, low) in pairs]
    for key in reading.match(upper).values():
        if rows[last][upper.index(key)] not in ("", key) or names.count(key) > 1:
            return line, upper
    return last, names


def _with_addresses(
    frame: pl.DataFrame, name: str, links: dict[int, str], wanted: str, reading: Reading
) -> pl.DataFrame:
    """A cell that shows no URL stands for its hyperlink. That goes in a new column, beside the text."""
    texts = as_keys(frame[name]).to_list()
    addresses = [
        links[row] if _URL.match(links.get(row, "")) and not _URL.match(text) else text
        for row, text in enumerate(texts)
    ]
    if addresses == texts:
        return frame
    added = f"{name}_url"
    while find_column(added, frame.columns):
        added += "_"
    reading.stand_ins[wanted] = added
    reading.notes.append(
        f"Where {name!r} shows no URL, its hyperlink is called. The column {added!r} has it."
    )
    return frame.insert_column(frame.columns.index(name) + 1, pl.Series(added, addresses))


def _typed(cells: tuple[Any, ...]) -> pl.Series:
    kinds = set(map(type, cells))
    if {dt.date, dt.datetime} <= kinds:  # spelt alike, also among texts
        cells = tuple(
            dt.datetime.combine(each, dt.time()) if type(each) is dt.date else each for each in cells
        )
    if CellError in kinds:
        cells = tuple("" if type(cell) is CellError else cell for cell in cells)
    return typed_cells([cell.strip() if type(cell) is str else cell for cell in cells])


def _check_keys(cells: tuple[Any, ...], key: str, first: int, reading: Reading, *, has_others: bool) -> None:
    errors = []
    for number, cell in enumerate(cells, first):
        if type(cell) is CellError:
            errors.append(number)
        elif type(cell) in (int, float) and abs(cell) >= 1e15:
            raise InputError(
                f"Row {number} of {reading.source} holds {key!r} as a number of over 15 digits, and "
                "Excel keeps only 15. Format the column as text and enter the ids again."
            )
    reading.not_blank += errors
    if errors and has_others:
        shown = cells[errors[0] - first].value
        reading.suspect(
            f"Row {errors[0]} of {reading.source} has {shown} for {key!r}, which is read as empty."
        )


def _report_uncalculated(cells: Cells, places: list[Place], keys: list[int], reading: Reading) -> None:
    """A row whose whole key is missing fails as empty. Half a key must not be sent."""
    if not places:
        return
    rows = [row for row, column in places if column in keys]
    partial = [row for row in rows if any(cells[row][column] != "" for column in keys)]
    first = (partial or rows or places[0])[0] + 1
    what = f"Row {first} of {reading.source} has a formula that was never calculated, and so no value."
    if partial:
        raise InputError(f"{what} {_CALCULATE}")
    reading.notes.append(f"{what} {_CALCULATE}")
    reading.not_blank += (row + 1 for row, _ in places)


def _fill_merged(cells: Cells, ranges: Iterable[tuple[Place, Place]], header: int) -> None:
    """A cell that is merged down belongs to each of its rows that has anything else in it."""
    for (top, column), (bottom, _) in ranges:
        if header <= top < len(cells) and column < len(cells[top]):
            for row in cells[top + 1 : bottom + 1]:
                if any(cell != "" for cell in row):
                    row[column] = cells[top][column]


def _merged(data: bytes, sheet: str) -> Iterable[tuple[Place, Place]]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return book.get_sheet_by_name(sheet, load_merged_cells=True).merged_cell_ranges
    except CalamineError:  # OpenDocument's are not told
        return _merged_in_ods(zipfile.ZipFile(io.BytesIO(data)).read("content.xml"), sheet)


def _merged_in_ods(content: bytes, sheet: str) -> Iterator[tuple[Place, Place]]:
    if not re.search(rb'number-rows-spanned="(?!1")', content):
        return
    tables = ElementTree.fromstring(content).iter(f"{_ODS}table")
    top = 0
    for row in next(each for each in tables if each.get(f"{_ODS}name") == sheet).iter(f"{_ODS}table-row"):
        column = 0
        for cell in row:
            if (height := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                yield (top, column), (top + height - 1, column)
            column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))


def _refuse_unread_formats(data: bytes, reading: Reading) -> None:
    """Only in .xlsx can we tell which cell has which format."""
    if any(map(is_for_ids, _format_codes(data))):
        raise InputError(
            f"{reading.source} has a number format for ids, such as 00000, so a key may not be the number "
            "that its cell holds. Save it as .xlsx, or say --keys-as-is to send the plain numbers."
        )


def _format_codes(data: bytes) -> Iterator[str]:
    """The custom number formats of an .xls, .xlsb or .ods file, whether or not a cell has them."""
    if not data.startswith(b"PK"):
        # A FORMAT record: its size, a number from 164 on, the code's length, and whether that is UTF-16.
        for found in re.finditer(rb"(?s)\x1e\x04(.)\0(?:[\xa4-\xff]\0|.\x01)(.)\0([\0\1])", data):
            size, is_wide = found[1][0] - 5, found[3][0]
            if size == found[2][0] << is_wide:
                yield data[found.end() : found.end() + size].decode(
                    "utf-16-le" if is_wide else "latin-1", "replace"
                )
        return
    book = zipfile.ZipFile(io.BytesIO(data))
    for part in {"xl/styles.bin", "content.xml", "styles.xml"}.intersection(book.namelist()):
        content = book.read(part)
        if part.endswith(".bin"):  # a BrtFmt record: its size, a number and the code's length
            for found in re.finditer(rb"(?s)\x2c.(?:[\xa4-\xff]\0|.\x01)(.)\0\0\0", content):
                yield content[found.end() : found.end() + 2 * found[1][0]].decode("utf-16-le", "replace")
        elif re.search(rb'<number:embedded-text|min-integer-digits="(?![01]")', content):
            yield "00"


def _first_rows(cells: Cells, reading: Reading) -> Rows:
    head = cells[: SEARCHED_ROWS + (reading.options.header_row or 0)]
    texts = (["" if type(cell) is CellError else cell_text(cell).strip() for cell in row] for row in head)
    return {line: row for line, row in enumerate(texts, 1) if any(row)}


def _choose(sheets: dict[str, Rows], reading: Reading) -> str:
    """The one sheet that has the wanted columns, or the only one with anything on it."""
    filled = [name for name, rows in sheets.items() if rows]
    if not filled:
        raise InputError(f"{reading.source} has nothing on the sheets {listing(sheets)}. Check --keys.")
    fitting = [name for name in filled if reading.named_header(sheets[name])]
    name, *others = fitting or filled
    if others:
        missing = reading.wanted and not fitting
        why = f"{listing(reading.wanted)} heads none of" if missing else "the keys could be on any of"
        raise InputError(
            f"In {reading.source}, {why} the sheets {listing([name, *others])}. Name one with --sheet."
        )
    if len(filled) > 1:
        reading.notes.append(f"The keys are from the sheet {name!r} of {reading.source}.")
    return name
