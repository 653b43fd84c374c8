"""Read CSV, TSV and plain lists as text, keeping each row's line number."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import polars as pl

from batchrunner.model.errors import InputError
from batchrunner.tables.sources.header import SEARCHED_ROWS, Reading, Rows
from batchrunner.tables.sources.quotes import fault_of, quoted, standardised, swallows_rows

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # a control character that nobody types, so each line is one cell
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "none": NO_DELIMITER}
_MAX_COLUMNS = 16_384
_BLOCK = 1 << 21
_MOST_STRAYS = 1_000  # a file with more rows of several lines means them
_LONE_RETURN = re.compile(rf'((?<![^\r\n {DELIMITERS}])"[^"]*(?:""[^"]*)*")|\r+\n?')  # or a quoted cell


def read_delimited(text: str, reading: Reading, *, is_list: bool) -> tuple[pl.DataFrame, pl.Series]:
    """The rows under the header, blank ones included, and the line on which each starts."""
    delimiter, quotes = reading.options.delimiter, reading.options.quotes
    text = text.removesuffix("\x1a")  # the end mark that Windows' copy adds
    if text.count("\r") > text.count("\r\n"):  # as Excel for Mac once ended lines
        text = _LONE_RETURN.sub(lambda match: match[1] or "\n", text)
    if declared := re.match(r'"?sep=(.)"?\r?$', text, re.MULTILINE):  # a line that Excel reads and hides
        delimiter, text = delimiter or declared[1], text[declared.end() :]
    count = SEARCHED_ROWS + (reading.options.header_row or 0)
    delimiter = _given(delimiter) if delimiter else _sniff(_head(text, count), reading, is_list)
    text = standardised(text, delimiter, quotes)
    head = _head(text, count)
    rows, ends = _first_rows(head, delimiter)
    line, header = reading.header(rows, is_list=is_list)
    skipped = ends.get(line, 0)
    blocks = _blocks(text, sum(map(len, head[:skipped])), delimiter, reading)
    cells, lines = _cells(blocks, delimiter, len(header), skipped + 1)
    if not quotes and '"' in text:
        _refuse_stray_quotes(text, cells, lines, delimiter, len(header), reading, is_list)

    filled = [column.null_count() < len(column) for column in cells]
    if line and any(filled[len(header) :]):
        beyond = cells[:, len(header) :].select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        raise InputError(
            f"Line {lines.filter(beyond)[0]} of {reading.source} has more cells than its header. "
            f"Put quotes around any value that holds a {delimiter!r}, or name the right --delimiter."
            + (' If \\" stands for a quote, say --quotes backslash.' if '\\"' in text else "")
        )
    names = reading.column_names(header, filled)
    return pl.DataFrame({name: cells.to_series(index) for index, name in names.items()}), lines


def _head(text: str, count: int) -> list[str]:
    return [line[0] for line in islice(re.finditer(r".*\n|.+", text), count)]


def _refuse_stray_quotes(
    text: str,
    cells: pl.DataFrame,
    lines: pl.Series,
    delimiter: str,
    width: int,
    reading: Reading,
    is_list: bool,
) -> None:
    """A title that starts with a quote and a size in inches further down would make one row of many."""
    if cells.is_empty():
        return
    in_last = sum(cell.count("\n") for cell in cells.row(-1) if cell)
    breaks = (lines.shift(-1) - lines - 1).fill_null(in_last)
    long = (breaks > 0).arg_true()
    if long.is_empty() or len(long) > _MOST_STRAYS:
        return
    physical = text.split("\n", lines[long[-1]] + breaks[long[-1]])
    for index in long:
        first, last, row = lines[index], lines[index] + breaks[index], list(cells.row(index))
        spanned = physical[first - 1 : last]
        if delimiter == NO_DELIMITER:
            is_stray = is_list or (len(long) == 1 and bool(re.search(r'(?<!\d)\d\d?"\s*$', spanned[-1])))
        else:
            is_stray = swallows_rows(row, spanned, delimiter, width)
        if is_stray:
            raise InputError(
                f"A quote on line {first} of {reading.source} and another on line {last} make one row of "
                "those lines. If each is a row, say --quotes none. If not, say --quotes standard."
            )


def _given(delimiter: str) -> str:
    delimiter = _NAMED.get(delimiter.lower(), delimiter)
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(f"--delimiter {delimiter!r} is not one plain character, 'tab', 'space' or 'none'.")
    return delimiter


def _sniff(head: list[str], reading: Reading, is_list: bool) -> str:
    """The delimiter that reveals the wanted header, or else the one that the lines suggest."""
    present = [each for each in DELIMITERS if any(each in line for line in head)]
    widths = {}
    for delimiter in (NO_DELIMITER, *present):
        rows, _ = _first_rows(head, delimiter)
        if line := reading.named_header(rows):
            widths[delimiter] = len(rows[line])
    if widths:
        return max(widths, key=widths.__getitem__)
    has_no_header, wants_one = reading.options.header_row == 0, len(reading.wanted) == 1
    if not present or (is_list and has_no_header and wants_one):
        return NO_DELIMITER
    delimiter = _likeliest(head, present)
    if has_no_header and delimiter != NO_DELIMITER and (wants_one or len(present) > 1):
        name = "tab" if delimiter == "\t" else f'"{delimiter}"'
        reading.guess(
            f"The lines of {reading.source} were split at {delimiter!r}.",
            f"Say --delimiter {name} if that is right, or --delimiter none if each line is one key.",
        )
    return delimiter


def _likeliest(head: list[str], present: list[str]) -> str:
    lines = [line[:1_000] for line in head if line.strip()]
    for sample in (lines[:20], lines[len(lines) // 2 :][:20]):  # a title can spoil the first
        with contextlib.suppress(csv.Error):
            sniffed = csv.Sniffer().sniff("".join(sample), "".join(present)).delimiter
            if sniffed in lines[0] or sum(sniffed in line for line in lines) * 2 > len(lines):
                return sniffed
    return max((NO_DELIMITER, *present), key=lines[0].count if lines else len)


def _first_rows(head: list[str], delimiter: str) -> tuple[Rows, dict[int, int]]:
    """The rows that are not blank and the line on which each ends, by the line on which it starts."""
    rows, ends, start = {}, {}, 1
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # the rows before a fault are enough to find a header
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[start], ends[start] = cells, reader.line_num
            start = reader.line_num + 1
    return rows, ends


def _cells(blocks: Iterator[str], delimiter: str, width: int, line: int) -> tuple[pl.DataFrame, pl.Series]:
    """At least `width` columns of text, and the rows' line numbers, counted from `line`."""
    frames, lines = [], []
    for block in blocks:
        cells = _parse(block, delimiter, width or 1)
        numbers = pl.int_range(line, line + cells.height, dtype=pl.UInt32, eager=True)
        breaks = block.count("\n")
        if '"' in block and breaks >= cells.height + block.endswith("\n"):
            within = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            numbers += cells.select(within.cum_sum() - within).to_series()
        elif '"' not in block:
            trimmed = pl.all().str.strip_chars()
            cells = cells.select(pl.when(trimmed != "").then(trimmed))
        frames.append(cells)
        lines.append(numbers)
        width, line = cells.width, line + breaks
    return pl.concat(frames, how="diagonal"), pl.concat(lines)


def _parse(block: str, delimiter: str, width: int) -> pl.DataFrame:
    data = b"\n" + block.encode(errors="replace")  # or Polars would take the width from the first row
    schema = {str(index): pl.String for index in range(width)}
    try:
        return pl.read_csv(
            data, has_header=False, separator=delimiter, schema=schema, missing_columns="insert"
        )[1:]
    except pl.exceptions.ComputeError as error:
        if "more fields" in str(error) and width < _MAX_COLUMNS:
            return _parse(block, delimiter, width * 2)
        raise InputError(
            f"--keys is not a table of up to {_MAX_COLUMNS:,} columns. Check --delimiter."
        ) from error


def _blocks(text: str, at: int, delimiter: str, reading: Reading) -> Iterator[str]:
    """Whole rows from `at` on, a few megabytes at a time. A block with quotes in it is strict CSV."""
    while True:
        end = text.find("\n", at + _BLOCK) + 1 or len(text)
        block = text[at:end]
        if '"' in block:
            block, end = _tidy(text, at, end, delimiter, reading)
        yield block
        if (at := end) >= len(text):
            return


def _tidy(text: str, at: int, end: int, delimiter: str, reading: Reading) -> tuple[str, int]:
    """Strict CSV from what a person typed, up to the first end of a row from `end` on, and where that is.

    Only unquoted cells may be trimmed, and no CSV reader tells which those were.
    """
    stop = re.escape(delimiter)
    in_quotes, space = r'"[^"]*(?:""[^"]*)*"', rf"[^\S\n{stop}]*"
    strict = re.compile(rf'(?:(?:{in_quotes}|(?!\s)[^"\n{stop}]+(?<!\s)|)(?:{stop}|\r?\n)){{1,1000}}')
    loose = re.compile(rf"(?:{space}({in_quotes}){space}|([^\n{stop}]*))({stop}|\n|\Z)")
    tidy = io.StringIO()
    while at < end or (at < len(text) and text[at - 1] != "\n"):
        if match := strict.match(text, at, end):
            tidy.write(match[0])
        else:
            match = loose.match(text, at)
            assert match, "anything up to a delimiter is a cell"
            bare = (match[2] or "").strip()
            if bare.startswith('"') and (fault := fault_of(bare, is_settled=bool(reading.options.quotes))):
                line = text.count("\n", 0, at) + 1
                raise InputError(f"Line {line} of {reading.source} {fault}")
            tidy.write(match[1] or (quoted(bare) if '"' in bare else bare))
            tidy.write(match[3])
        at = match.end()
    return tidy.getvalue(), at
