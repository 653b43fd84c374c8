"""CSV: a list with an object for each row. Every value is text."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice, starmap, zip_longest
from typing import Any

import msgspec
import polars as pl

from batchrunner.macros.documents import is_json
from batchrunner.macros.signs.errors import reported_error
from batchrunner.tables.columns import unique_names

csv.field_size_limit(2**31 - 1)  # max_reply is the limit

LARGE = 50_000
"""Bytes. Below this, it takes longer to start Polars than to read the rows."""
_WIDEST = 500
_DELIMITERS = ",;\t|"
_HEADER = re.compile(rb'[\r\n]*((?:"[^"]*+"|[^\r\n])*+)')
_QUOTED = re.compile(r'"[^"]*"')
_MARKUP = re.compile(rb"\s*<(\?xml|!|[\w:-]+(\s+[\w:-]+=|>\s*<)|(html|h1|p|body|error|pre)>)", re.IGNORECASE)
_SEP = re.compile(rb'("?)sep=([^"\r\n\x80-\xff])\1(?:\r\n?|\n|\Z)', re.IGNORECASE)
"""A first line that tells Excel the delimiter."""
_WRITTEN_WITH_QUOTES = re.compile(rb'(?:\A|\A[^\r\n]*?\t)"|[\t\n]"[^"\t\n]*+""[^\t\n]*"[\t\r\n]')
"""A quoted name in the header, or a doubled quote within a quoted value."""
_TITLE = re.compile(rb'(?:"[^"\r\n]+"|[^,;\t"\r\n]+)([,;\t])\1+\r?\n')
"""One cell, padded to the table's width."""
_NAME_THE_HEADER = 'Say which line names the columns, as with reply = "csv:header=2" (--reply csv:header=2)'
_ROWS_AT_ONCE = 500
"""So few that they are gone before the garbage collector looks at them."""
_encode = msgspec.json.Encoder().encode


def as_json(page: bytes, media_type: str, records: str | None) -> bytes:
    if _MARKUP.match(page):
        raise ValueError("The reply is not CSV, but HTML or XML")
    if page[:100].lstrip().startswith((b"{", b"[")) and any(map(is_json, [page, page.partition(b"\n")[0]])):
        raise ValueError("The reply is not CSV, but JSON")
    if (frame := as_frame(page, media_type)) is not None:
        frame.write_json(written := io.BytesIO())
        return written.getvalue()
    page, given, options = _settled(page, media_type)
    fitting, reasons = {}, []
    for delimiter in given or delimiters_in(page) or ",":
        try:
            fitting[delimiter] = _table(page, delimiter, options)
        except ValueError as error:
            reasons.append(error)
    if not fitting:
        raise reasons[0]
    if len(set(fitting.values())) > 1:
        choices = " or ".join(_setting(each, options) for each in fitting)
        raise ValueError(f"The CSV can be split in more than one way. Say which, with {choices}")
    delimiter, table = fitting.popitem()
    if _may_be_unquoted(page, delimiter, options):
        _refuse_two_readings(page, table, options)
    return table


def _settled(page: bytes, media_type: str) -> tuple[bytes, str, list[str]]:
    """The table alone, its delimiter if the job or the page names one, and the job's other options."""
    options, _, given = media_type.partition(";delimiter=")
    if sep := _SEP.match(page):
        page, given = page[sep.end() :], given or sep[2].decode()
    if line := re.search(r";header=(\d+)", options):
        page = b"".join(page.splitlines(keepends=True)[int(line[1]) - 1 :])
    elif _TITLE.match(page):
        raise ValueError(f"The CSV's first line looks like a title. {_NAME_THE_HEADER}")
    return page, given, options.split(";")[1:]


def _may_be_unquoted(page: bytes, delimiter: str, options: list[str]) -> bool:
    """Between tabs, some programs quote as CSV does, and to others a quote is a character like any other."""
    if delimiter != "\t" or "quoted" in options or "unquoted" in options or b'"' not in page:
        return False
    header = _HEADER.match(page)
    assert header, "it matches anything"
    lines = rb"[\r\n]*+(?:(?:[^\t\r\n]*+\t){%d}[^\t\r\n]*+(?:[\r\n]++|\Z))++" % header[1].count(b"\t")
    if _WRITTEN_WITH_QUOTES.match(page) or not ("ragged" in options or re.fullmatch(lines, page)):
        return False
    return (b'\t"' in page or b'\n"' in page) and not _WRITTEN_WITH_QUOTES.search(page)


def _refuse_two_readings(page: bytes, table: bytes, options: list[str]) -> None:
    try:
        literal = _table(page, "\t", [*options, "unquoted"])
    except ValueError:
        return
    if literal != table:
        keep, drop = (_setting("\t", [*options, each]) for each in ("unquoted", "quoted"))
        raise ValueError(
            f"Some values of the TSV start with a quote. If it is part of the value, use {keep}. If quotes "
            f"only enclose values, use {drop}"
        )


def _setting(delimiter: str, options: list[str]) -> str:
    return f'reply = "{":".join(["csv", delimiter, *options])}"'.replace("\t", "tab")


def as_frame(page: bytes, media_type: str) -> pl.DataFrame | None:
    """The quick way through a large CSV. Polars overlooks faults, so it gets only one that has none."""
    if len(page) < LARGE:
        return None
    page, given, options = _settled(page, media_type)
    delimiter = given or "".join(delimiters_in(page))
    if len(delimiter) != 1 or delimiter not in _DELIMITERS:
        return None
    if ("unquoted" in options and b'"' in page) or _may_be_unquoted(page, delimiter, options):
        return None
    field = rf'(?:"[^"]*+(?:""[^"]*+)*+"|[^"{delimiter}\r\n]*+)'
    if not (first := re.match(rf"{field}(?:[{delimiter}]{field})++\r?\n".encode(), page)):
        return None
    header = tuple(next(csv.reader([first[0].decode()], delimiter=delimiter)))
    if len(header) > _WIDEST:
        return None
    row = f"[{delimiter}]".join([field] * len(header))
    if not re.compile(rf"(?:{row}(?:\r?\n|\Z))++".encode()).fullmatch(page, first.end()):
        return None
    numbered = delimiter.join(map(str, range(len(header)))).encode()
    rows = b"".join([numbered, b"\n", memoryview(page)[first.end() :], b"\n" * (not page.endswith(b"\n"))])
    frame = pl.read_csv(rows, separator=delimiter, infer_schema=False).fill_null("")
    frame.columns = _names(header, len(header))
    return frame


def reports_error(document: Any, has_records: bool | None) -> bool:
    return bool(reported_error(document, has_records=has_records))


def delimiters_in(page: bytes) -> list[str]:
    """Those that the first line has outside its quotes, the commonest first."""
    header = _HEADER.match(page)
    assert header, "it matches anything"
    bare = _QUOTED.sub("", header[1].decode())
    return sorted(filter(bare.__contains__, _DELIMITERS), key=bare.count, reverse=True)


def _table(page: bytes, delimiter: str, options: list[str]) -> bytes:
    lines_in = io.StringIO(page.decode(), newline="")
    quoting: Any = csv.QUOTE_NONE if "unquoted" in options else csv.QUOTE_MINIMAL
    reader = csv.reader(lines_in, delimiter=delimiter, quoting=quoting, strict=True)
    try:
        header = tuple(next(filter(None, reader), ()))
        # With one column, a blank line is a blank value, unless it only ends the file.
        rows: Iterator[list[str]] = filter(None, reader)
        if len(header) == 1:
            lines = list(reader)
            while lines and not lines[-1]:
                lines.pop()
            rows = (line or [""] for line in lines)
        pieces, count, last = [], 0, list(header)
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            if set(map(len, some)) == {len(header)}:
                pieces.append(_encode(_maker(header)(some))[1:-1])
            elif "ragged" in options:
                objects = [dict(zip_longest(_names(header, len(row)), row)) for row in some]
                pieces.append(_encode(objects)[1:-1])
            else:
                place, row = next(each for each in enumerate(some, count + 1) if len(each[1]) != len(header))
                if row is some[-1] and next(rows, None) is None:
                    _refuse_a_cut(page, row, header)
                raise ValueError(
                    f"Row {place:,} of the CSV has {len(row)} values for {len(header)} columns. If such rows "
                    'are right, use reply = "csv:ragged" (--reply csv:ragged)'
                    + (f". If a title comes first: {_NAME_THE_HEADER}" if len(row) > len(header) else "")
                )
            count, last = count + len(some), some[-1]
    except csv.Error as error:
        literal = _setting(delimiter, [*(each for each in options if each != "quoted"), "unquoted"])
        raise ValueError(
            f"The CSV is cut off, or misquoted, at line {reader.line_num:,} ({error}). If its quotes are "
            f"part of the values, use {literal}"
        ) from None
    _refuse_a_cut(page, last, header)
    return b"[%b]" % b",".join(pieces)


def _refuse_a_cut(page: bytes, last: list[str], header: tuple[str, ...]) -> None:
    if len(last) < len(header) and not page.endswith((b"\n", b"\r")):
        raise ValueError("The CSV's last line is cut off")


@lru_cache(64)
def _names(header: tuple[str, ...], width: int) -> list[str]:
    padded = [*header, *[""] * (width - len(header))]
    return unique_names([name if name.strip() else f"column_{n}" for n, name in enumerate(padded, 1)])


@lru_cache(64)
def _maker(header: tuple[str, ...]) -> Callable[[list[list[str]]], list[Any]]:
    """From rows to objects. A struct is made in a third of a dict's time, but does not take every name."""
    names = _names(header, len(header))
    fields = {f"f{n}": name for n, name in enumerate(names)}
    try:
        struct = msgspec.defstruct("Row", list(fields), rename=fields, gc=False)
    except ValueError:
        return lambda rows: [dict(zip(names, row, strict=True)) for row in rows]
    return lambda rows: list(starmap(struct, rows))
