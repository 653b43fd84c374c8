"""Input Data."""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import polars as pl

from batchrunner.alteryx.fields import FieldType, convert, distinct_names, field_type
from batchrunner.alteryx.flow import Flow, Table, Unforeseeable
from batchrunner.alteryx.formula.bodies import codec_of
from batchrunner.alteryx.paths import find, has_wildcard, locate, matching_files, name_matches
from batchrunner.alteryx.tool import Configuration, Tool, unescape
from batchrunner.alteryx.tools.delimited import read_csv
from batchrunner.alteryx.tools.json_parse import json_leaves
from batchrunner.model.errors import InputError
from batchrunner.tables.excel import cell_text, sheet_cells, typed_cells
from batchrunner.tables.yxdb import read_yxdb

FORMAT_CODES = {"0": "csv", "19": "yxdb", "25": "excel", "48": "avro", "54": "json"}
FORMAT_SUFFIXES = {".csv": "csv", ".yxdb": "yxdb", ".avro": "avro", ".json": "json", ".parquet": "parquet"}
FORMAT_SUFFIXES |= dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb"), "excel")
QUOTES = {"DoubleQuotes": '"', "Auto": '"', "SingleQuotes": "'", "None": None}


def read_excel(
    path: Path, sheet: str | None = None, cells: str = "", header: bool = True, first_line: int = 1
) -> pl.LazyFrame:
    """A sheet, or a range of it such as B2:F20. Numbers are Doubles, and a column of mixed types is text."""
    rows = next(sheet_cells(path.read_bytes(), str(path), sheet))[1]
    corners = [
        (int(row or 0), sum(26**n * (ord(letter) - 64) for n, letter in enumerate(reversed(letters))))
        for letters, row in re.findall(r"([A-Z]+)\$?(\d*)", cells.upper())
    ]
    if corners:
        (top, left), (bottom, right) = corners[0], corners[-1]
        rows = [row[left - 1 : right] for row in rows[max(top - 1, 0) : bottom or None]]
    else:
        left = min(
            (next(n for n, cell in enumerate(row) if cell != "") for row in rows if set(row) != {""}),
            default=0,
        )
        rows = [row[left:] for row in rows]
    rows = rows[first_line - 1 :]
    while rows and not corners and set(rows[0]) == {""}:
        rows = rows[1:]
    columns = list(zip(*rows, strict=True))
    names = distinct_names((header and cell_text(each[0])) or f"F{n}" for n, each in enumerate(columns, 1))
    table = pl.DataFrame(
        {name: typed_cells(each[header:]) for name, each in zip(names, columns, strict=True)}
    )
    return pl.LazyFrame(
        [each.cast(pl.Float64) if each.dtype == pl.Int64 or each.is_null().all() else each for each in table]
    )


def read_sheet_names(path: Path) -> pl.LazyFrame:
    return pl.LazyFrame(
        {"Sheet Names": [name for name, _ in sheet_cells(path.read_bytes(), str(path), None)]}
    )


def read_json(path: Path, encoding: str = "utf-8") -> pl.LazyFrame:
    """One row for each value, as JSON Parse gives."""
    leaves = json_leaves(path.read_bytes().decode(encoding, "replace").removeprefix("\ufeff"))
    schema = dict.fromkeys(("JSON_Name", "JSON_ValueString"), pl.String)
    return pl.LazyFrame([leaf[:2] for leaf in leaves], schema=schema, orient="row")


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


def read_database(path: Path) -> pl.LazyFrame:
    return read_yxdb(path).lazy()


def read_files(
    patterns: Sequence[Path],
    read: Callable[..., pl.LazyFrame],
    options: Mapping[str, Any],
    subfolders: bool = False,
    file_name: str = "",
    limit: int | None = None,
) -> pl.LazyFrame:
    """Stack the files that match. `file_name` adds a field with each one's "stem" or whole "path"."""
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        paths = {
            path.relative_to(pattern.parent): path for path in matching_files(pattern, subfolders)
        } | paths
    if not paths:
        raise InputError(f"no file matches {patterns[0]}.")
    tables: list[pl.LazyFrame] = []
    for name in sorted(paths, key=lambda name: str(name).lower()):
        table = read(path := paths[name], **options)
        if file_name:
            column = distinct_names(["FileName"], taken=table.collect_schema())[0]
            table = table.with_columns(pl.lit(path.stem if file_name == "stem" else str(path)).alias(column))
        if tables and table.collect_schema().names() != tables[0].collect_schema().names():
            raise InputError(f"{path} has other fields than the first file that matches. Read it separately.")
        tables.append(table)
    return pl.concat(tables, how="vertical_relaxed").slice(0, limit)


def format_of(settings: Configuration, saved: str) -> str:
    code, suffix = settings.text("File/@FileFormat"), PureWindowsPath(saved).suffix.lower()
    if re.match(r"\w{3,}:", saved):  # its text may hold a password, so it is not shown
        settings.refuse(f"a connection of type {saved.partition(':')[0]}")
    elif found := FORMAT_CODES.get(code) or FORMAT_SUFFIXES.get(suffix):
        return found
    elif saved:
        settings.refuse(f"the file format {code} ({suffix})")
    return "yxdb"


def excel_part(part: str) -> dict[str, Any]:
    """The sheet and the cells in what follows a workbook's path, such as `Sales$B2:F20`."""
    part = re.sub(r"(?i)^select \* from ", "", part).strip("`")
    sheet, dollar, cells = part.rpartition("$") if part.count("$") < 2 else part.partition("$")
    sheet, cells = (sheet.strip("'"), cells.strip("'")) if dollar else (part, "")
    return {"sheet": sheet or None, "cells": cells}


def encoding_of(settings: Configuration, default: int, path: str = "FormatSpecificOptions/CodePage") -> str:
    code_page = settings.integer(path, default)
    try:
        codecs.lookup(codec_of(code_page))
    except LookupError:
        settings.refuse(f"the code page {code_page}")
    return codec_of(code_page)


class InputData(Tool):
    """Delimited text, Excel, .yxdb, Parquet, Avro and JSON; wildcards, record limits, file names."""

    name, plugins, options = (
        "Input Data",
        ("DbFileInput",),
        "File FormatSpecificOptions Passwords CachedCosmeticName",
    )
    inputs: tuple[str, ...] = ()

    def read(self, settings: Configuration) -> None:
        self.saved, _, part = settings.required("File").replace("|||", "|").partition("|")
        self.format = format_of(settings, self.saved)
        known = "CodePage Delimeter IgnoreErrors FieldLen AllowShareWrite HeaderRow IgnoreQuotes ImportLine"
        settings.refuse_unknown(
            f"{known} SingleThreadRead QuoteRecordBreak FirstRowData NoProgress", "FormatSpecificOptions"
        )
        first_line = settings.integer("FormatSpecificOptions/ImportLine", 1, least=1)
        readers = {"yxdb": read_database, "parquet": read_parquet, "avro": read_avro, "json": read_json}
        self.reader: Callable[..., pl.LazyFrame] = readers.get(self.format, read_csv)
        self.arguments: dict[str, Any] = {}
        if self.format == "csv":
            delimiter = unescape(settings.text("FormatSpecificOptions/Delimeter", ","))
            if len(delimiter) > 1:
                settings.refuse(f"more than one delimiter ({delimiter!r})")
            quote = QUOTES[settings.choice("FormatSpecificOptions/IgnoreQuotes", QUOTES, "DoubleQuotes")]
            self.arguments = {
                "delimiter": delimiter,
                "encoding": encoding_of(settings, 28591),
                "quote": None if delimiter == "\0" else quote,
                "header": settings.flag("FormatSpecificOptions/HeaderRow", True),
                "first_line": first_line,
                "size": settings.integer("FormatSpecificOptions/FieldLen") or None,
                "drop_extra": settings.flag("FormatSpecificOptions/IgnoreErrors"),
            }
        elif self.format == "json":
            self.arguments = {"encoding": encoding_of(settings, 65001)}
        elif part == "<List of Sheet Names>":
            self.reader = read_sheet_names
        elif self.format == "excel":
            self.reader = read_excel
            header = not settings.flag("FormatSpecificOptions/FirstRowData")
            self.arguments = excel_part(part) | {"header": header, "first_line": first_line}
        limits = settings.integer("File/@RecordLimit"), self.graph.document.record_limit
        naming = {"": "", "FileName": "stem", "Path": "path", "FullPath": "path"}
        self.gathering: dict[str, Any] = {
            "subfolders": settings.flag("File/@SearchSubDirs"),
            "file_name": naming[settings.choice("File/@OutputFileName", naming)],
            "limit": min(filter(None, limits), default=None),
        }

    def plan(self, flow: Flow, *tables: Table) -> Table:
        paths = self.find(flow)
        size = FieldType("V_String", self.arguments.get("size"))
        if len(paths) == 1 and paths[0].is_file() and not any(self.gathering.values()):
            table = flow.call(self.reader, paths[0], **self.arguments)
        else:
            table = flow.call(read_files, paths, self.reader, self.arguments, **self.gathering)
        if self.format == "csv":
            table.text_types = dict.fromkeys(
                table.frame.collect_schema().names()[: -1 if self.gathering["file_name"] else None], size
            )
        table.open = True
        files = [file for path in paths for file in matching_files(path, self.gathering["subfolders"])]
        if any(name_matches(file, name) for name in self.graph.run.output_names for file in files):
            return flow.hold(table)  # read it before it can be replaced
        return table

    def protect(self) -> None:
        """Keep its file from outputs that data names, unless it waits to read what they write."""
        run = self.graph.run
        if not (self.node.id in self.graph.waits_for or has_wildcard(Path(self.saved))):
            with suppress(InputError):  # reported when its turn comes
                path = find(self.saved, self.graph.document.path.parent, run.folder_mappings)
                run.guard.protect(path, self.arguments.get("sheet") or "")

    def find(self, flow: Flow) -> list[Path]:
        """Where to read: what this run has written to the path, before what was there."""
        folder, mappings = self.graph.document.path.parent, self.graph.run.folder_mappings
        nominal = locate(self.saved, folder, mappings) or Path(PureWindowsPath(self.saved).as_posix())
        written = flow.written_to(nominal)
        if written and not has_wildcard(nominal):
            return written
        try:
            found = find(self.saved, folder, mappings, self.gathering["subfolders"])
        except InputError:
            if written:
                return written
            if any(name_matches(nominal, name) for name in self.graph.run.output_names):
                self.refuse_to_guess(flow)
            raise
        if not written:
            self.graph.run.guard.protect(found, self.arguments.get("sheet") or "")
        return list(dict.fromkeys([*written, found]))

    def refuse_to_guess(self, flow: Flow) -> None:
        if flow.dry_run and self.graph.run.unseen:
            raise Unforeseeable("its files depend on the replies to a Download.")
