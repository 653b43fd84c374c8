"""One sheet's XML, and how it takes more cells at the end of its rows."""

import re
from collections.abc import Iterator, Mapping, Sequence

from batchrunner.tables.workbook_copy.markup import (
    ATTRIBUTES,
    Area,
    attributes,
    changed,
    column_letters,
    column_number,
    elements,
    tag,
)

_UNNAMED = re.compile(r'<(?:c|row)(?! r=")[\s/>]')
_FILLED = re.compile(r'<c r="([A-Z]+)[^>]*+(?<!/)>(?!\s*</c>)')
CELL = re.compile(r'(?s)(<c r="([A-Z]+)[^>]*+(?:(?<=/)>|>.*?</c>))')


class Sheet:
    def __init__(self, xml: str, header: int) -> None:
        """`header` is the row that names the columns, or 0. What is above it may be as wide as it likes."""
        self.before, rows, self.after = re.split(r"</?sheetData\s*>", xml)
        self._rows = with_names(rows) if _UNNAMED.search(rows) else rows
        start = self._rows.index(f'<row r="{header}"') if header else 0
        filled = map(column_number, set(_FILLED.findall(self._rows, start)))
        merged = (Area.of(each["ref"]) for each in elements(self.after, "mergeCell"))
        self.right = max([*filled, *(area.right for area in merged if area.bottom >= header)])
        """The last column that is in use. Cells with only a format do not count."""
        names = _FILLED.finditer(self._rows, start, self._rows.index("</row>", start) if header else 0)
        self.header_style = ["0", *(attributes(name[0]).get("s", "0") for name in names)][-1]
        self.size = len(self._rows)

    def widened(self, cells: Mapping[int, str], widths: Sequence[int]) -> Iterator[str]:
        """The sheet with more cells for some rows, by number, in as many new columns as there are widths."""
        first, last = self.right + 1, self.right + len(widths)
        bottom = _number(self._rows)
        widest = max(map(column_number, set(re.findall(r'<c r="([A-Z]+)', self._rows))))
        before = changed(self.before, "dimension", {"ref": Area(1, 0, bottom, max(widest, last))})
        yield with_widths(before, first, widths) + "<sheetData>"
        *rows, rest = re.sub(r'(<row r="\d+"[^>]*?) spans="[^"]*"', r"\1", self._rows).split("</row>")
        for start in range(0, len(rows), 1000):
            yield "".join(
                _extended(row, cells.get(_number(row)), has_blanks=widest >= first) + "</row>"
                for row in rows[start : start + 1000]
            )
        yield f"{rest}</sheetData>{self.after}"


def last_row(xml: str) -> int:
    """The last row of a sheet that has a cell, even a blank or merged one, or else 0."""
    rows = re.findall(r'<c r="[A-Z]+(\d+)', with_names(xml) if _UNNAMED.search(xml) else xml)[-1:]
    return max([0, *map(int, rows), *(Area.of(each["ref"]).bottom for each in elements(xml, "mergeCell"))])


def with_widths(before: str, first: int, widths: Sequence[int]) -> str:
    """The head of a sheet, with these columns shown at these widths. No two ranges may overlap."""
    ours = range(first + 1, first + 1 + len(widths))
    ranges: list[Mapping[str, object]] = [
        {"min": n, "max": n, "width": width, "customWidth": 1} for n, width in zip(ours, widths, strict=True)
    ]
    for old in elements(before, "col"):
        low, high = int(old["min"]), int(old["max"])
        pieces = (low, min(high, first)), (max(low, ours.stop), high)
        ranges += ({**old, "min": start, "max": end} for start, end in pieces if start <= end)
    columns = "".join(tag("col", each) for each in sorted(ranges, key=lambda each: int(str(each["min"]))))
    return re.sub(r"(?s)<cols\s*(?:/>|>.*</cols>)", "", before) + (columns and f"<cols>{columns}</cols>")


def _number(rows: str) -> int:
    """Of the last row in this text."""
    start = rows.rindex('<row r="') + len('<row r="')
    return int(rows[start : rows.index('"', start)])


def _extended(row: str, new: str | None, *, has_blanks: bool) -> str:
    if not new:
        return row
    if not has_blanks and not row.endswith("</extLst>"):
        return row + new
    # Cells must stand in order, and ours take the place of empty ones that have a format.
    start = row.index(">", row.rindex('<row r="')) + 1
    cells = {letters: cell for cell, letters in CELL.findall(row[start:] + new)}
    rest = CELL.sub("", row[start:]) if "</extLst>" in row else ""
    return row[:start] + "".join(map(cells.__getitem__, sorted(cells, key=column_number))) + rest


def with_names(rows: str) -> str:
    """Each row and cell with its name as its first attribute. Without one, it follows the one before."""
    row, column = 0, -1

    def named(found: re.Match[str]) -> str:
        nonlocal row, column
        values = attributes(found[2])
        name = values.pop("r", None)
        if found[1] == "row":
            row, column = int(name or row + 1), -1
            return tag("row", {"r": row, **values}, found[3])
        column = column_number(name.rstrip("0123456789")) if name else column + 1
        return tag("c", {"r": f"{column_letters(column)}{row}", **values}, found[3])

    return re.sub(rf"<(row|c)({ATTRIBUTES})(/?>)", named, rows)
