"""Output Data and Browse."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

import polars as pl

from batchrunner.alteryx.fed_files import FileGuard, safe_part
from batchrunner.alteryx.fields import ITERATION, as_text
from batchrunner.alteryx.flow import Flow, Table, Variable
from batchrunner.alteryx.interface import FED_VALUES, SAVED_FILE
from batchrunner.alteryx.paths import locate, unmapped
from batchrunner.alteryx.tool import Configuration, Tool, unescape
from batchrunner.alteryx.tools.input import encoding_of, format_of
from batchrunner.model.errors import InputError
from batchrunner.tables.atomic import replacing
from batchrunner.tables.excel import check_sheet, write_sheets
from batchrunner.tables.yxdb import write_yxdb

Quoting = Literal["necessary", "always", "never"]
LINE_ENDS = {"CRLF": "\r\n", "LF": "\n", "CR": "\r"}
QUOTING = {"False": "necessary", "Auto": "necessary", "True": "always", "Always": "always", "Never": "never"}
SHEET_MODES = {"Create": "create", "Overwrite": "overwrite", "Append": "append", "RemoveFile": "new file"}


def csv_text(table: pl.LazyFrame, quoting: Quoting) -> pl.LazyFrame:
    text = table.select(as_text(pl.nth(n), dtype) for n, dtype in enumerate(table.collect_schema().dtypes()))
    # Polars would quote empty text, to tell it from null.
    return text.select(pl.when(pl.all() != "").then(pl.all())) if quoting == "necessary" else text


def write_csv(
    table: pl.LazyFrame,
    path: Path,
    delimiter: str = ",",
    line_end: str = "\n",
    encoding: str = "utf-8",
    bom: bool = False,
    header: bool = True,
    quoting: Quoting = "necessary",
) -> list[Path]:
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


def write_csv_files(
    frame: pl.DataFrame,
    parts: Mapping[Path, Sequence[int]],
    delimiter: str = ",",
    line_end: str = "\n",
    encoding: str = "utf-8",
    bom: bool = False,
    header: bool = True,
    quoting: Quoting = "necessary",
) -> list[Path]:
    """Write each file its rows. They are formatted together, which is most of the work for small files."""
    mark = line_end + "\0"
    text = csv_text(frame.lazy(), quoting).collect()
    heading, *lines = text.write_csv(separator=delimiter, line_terminator=mark, quote_style=quoting).split(
        mark
    )
    if len(lines) != frame.height + 1:  # a value holds the mark
        options = delimiter, line_end, encoding, bom, header, quoting
        return [write_csv(frame[rows].lazy(), path, *options)[0] for path, rows in parts.items()]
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


def write_database(table: pl.LazyFrame, path: Path) -> list[Path]:
    with replacing(path) as temporary:
        write_yxdb(table.collect(), temporary)
    return [path]


def write_excel(table: pl.LazyFrame, path: Path, sheet: str = "Sheet1", mode: str = "create") -> list[Path]:
    """Write one sheet. Unless the mode is "new file", the workbook's other sheets stay."""
    frame = table.collect()
    with replacing(path) as temporary:
        if mode == "new file" or not path.exists():
            write_sheets(temporary, {sheet: frame})
            return [path]
        import openpyxl

        check_sheet(sheet, frame)
        book = openpyxl.load_workbook(path, rich_text=True)
        old = next((each for each in book if each.title.lower() == sheet.lower()), None)
        if old and mode == "create":
            raise InputError(
                f"{path} already has a sheet {sheet!r}. Delete it, or set the tool to overwrite it."
            )
        rows = [frame.columns, *frame.iter_rows()]
        if old and mode == "append":
            names = [str(cell.value) for cell in old[1]]
            if missing := set(frame.columns) - set(names):
                raise InputError(f"the sheet {sheet!r} has no columns {sorted(missing)} to append to.")
            page, rows = old, [[row.get(name) for name in names] for row in frame.iter_rows(named=True)]
        else:
            position = book.index(old) if old else None
            if old:
                book.remove(old)
            page = book.create_sheet(sheet, position)
        for number, row in enumerate(rows, page.max_row + 1 if old and mode == "append" else 1):
            for column, value in enumerate(row, 1):
                cell = page.cell(number, column, value)
                if isinstance(value, str):
                    cell.data_type = "s"  # never a formula
        with temporary.open("wb") as file:
            book.save(file)
    return [path]


def claim_file(guard: FileGuard, path: Path, value: str, folder: Path, sheet: str, only_sheet: bool) -> None:
    guard.claim(path, value, folder, sheet, only_sheet)


def write_each(
    table: pl.LazyFrame,
    path: Path,
    write: Callable[..., list[Path]],
    options: Mapping[str, Any],
    field: str,
    naming: str,
    guard: FileGuard,
    keep_field: bool = True,
    within: Path | None = None,
) -> list[Path]:
    """A file for each value of a field; for a workbook, a sheet, unless the field holds the whole path.

    Such a path may lead anywhere `within` the workflow's folder. Without that, only its name is used.
    """
    frame = table.collect()
    values = frame.select(name=as_text(pl.col(field), frame.schema[field]).fill_null("")).with_row_index()
    frame = frame if keep_field else frame.drop(field)
    csv_files: dict[Path, Sequence[int]] = {}
    written: list[Path] = []
    for value, rows in values.group_by("name", maintain_order=True).agg("index").iter_rows():
        target, chosen, name = path, dict(options), str(value)
        safe = safe_part(name)
        if naming == "path":
            name, _, sheet = name.replace("|||", "|").partition("|")
            chosen |= {"sheet": sheet.strip("`$")} if sheet else {}
            given = PureWindowsPath(name)
            target = path.parent / (given.as_posix() if within else given.name)
            if not given.name or (within and given.drive and not Path(name).drive):
                raise InputError(f"{name!r} is no path on this system. Gather the files with --output-dir.")
        elif "sheet" in options:
            chosen["sheet"] = {"prefix": safe + options["sheet"], "suffix": options["sheet"] + safe}.get(
                naming, safe
            )
        else:
            stem = {"prefix": safe + path.stem, "suffix": path.stem + safe}.get(
                naming, safe.removesuffix(path.suffix)
            )
            target = path.parent / (stem + path.suffix)
        at_home = within and target.is_relative_to(within) and ".." not in target.parts
        only_sheet = target == path and "sheet" in chosen and chosen["mode"] != "new file"
        guard.claim(
            target, value, within if within and at_home else path.parent, chosen.get("sheet", ""), only_sheet
        )
        if chosen.get("mode") == "new file" and target in written:
            chosen["mode"] = "overwrite"
        if write is write_csv and frame.width:
            csv_files[target] = rows
        else:
            written += write(frame[rows].lazy(), target, **chosen)
    return write_csv_files(frame, csv_files, **options) if csv_files else written


def write_iterations(
    table: pl.LazyFrame,
    path: Path,
    write: Callable[..., list[Path]],
    options: Mapping[str, Any],
    names: pl.LazyFrame,
    parts: Sequence[str | int],
    guard: FileGuard,
) -> list[Path]:
    """A file beside `path` for each of a batch macro's iterations, even for one that has no rows.

    A number among the `parts` of its name stands for that control value.
    """
    frame, folder, files = table.collect(), path.parent, dict[Path, Sequence[int]]()
    rows = dict(frame.select(ITERATION).with_row_index().group_by(ITERATION).agg("index").iter_rows())
    for number, *values in names.collect().iter_rows():
        safe = map(safe_part, values)
        target = folder / "".join([part if isinstance(part, str) else next(safe) for part in parts])
        guard.claim(target, " + ".join(values), folder)
        files[target] = rows.get(number, [])
    frame = frame.drop(ITERATION)
    if write is write_csv:
        return write_csv_files(frame, files, **options)
    return [write(frame[rows].lazy(), target, **options)[0] for target, rows in files.items()]


def write_parts(
    table: pl.LazyFrame, path: Path, write: Callable[..., list[Path]], options: Mapping[str, Any], rows: int
) -> list[Path]:
    """Files of at most `rows` rows: name.csv, name_1.csv, and so on."""
    frame, written = table.collect(), []
    for number, part in enumerate(list(frame.iter_slices(rows)) or [frame]):
        written += write(part.lazy(), path.with_stem(f"{path.stem}_{number}") if number else path, **options)
    return written


WRITERS: dict[str, Callable[..., list[Path]]] = {
    "csv": write_csv,
    "excel": write_excel,
    "yxdb": write_database,
    "parquet": write_parquet,
    "avro": write_avro,
    "json": write_json,
}


class OutputData(Tool):
    """The same formats; a file or sheet for each value of a field; a limit of records a file."""

    name, plugins = "Output Data", ("DbFileOutput",)
    options = "File FormatSpecificOptions Passwords Disable MultiFile MultiFileType MultiFileField KeepField"
    outputs = ()

    def read(self, settings: Configuration) -> None:
        self.saved, _, sheet = settings.required("File").replace("|||", "|").partition("|")
        self.format = format_of(settings, self.saved)
        known = "LineEndStyle Delimeter ForceQuotes HeaderRow CodePage WriteBOM OutputOption NoSpatialIndex"
        settings.refuse_unknown(
            f"{known} SaveSource WriteCompatibleVersion \\w*Compression\\w*", "FormatSpecificOptions"
        )
        self.arguments: dict[str, Any] = {}
        if self.format == "csv":
            delimiter = unescape(settings.text("FormatSpecificOptions/Delimeter", ","))
            quoting = QUOTING[settings.choice("FormatSpecificOptions/ForceQuotes", QUOTING, "False")]
            if len(delimiter.encode()) > 1:
                settings.refuse(f"the delimiter {delimiter!r}")
            self.arguments = {
                "delimiter": delimiter,
                "line_end": LINE_ENDS[
                    settings.choice("FormatSpecificOptions/LineEndStyle", LINE_ENDS, "CRLF")
                ],
                "encoding": encoding_of(settings, 28591),
                "bom": settings.flag("FormatSpecificOptions/WriteBOM"),
                "header": settings.flag("FormatSpecificOptions/HeaderRow", True),
                "quoting": "never" if delimiter == "\0" else quoting,
            }
        elif self.format == "excel":
            if not self.saved.lower().endswith(".xlsx") or re.search(r"\$[A-Z]", sheet):
                settings.refuse("writing anything but a whole sheet of an .xlsx file")
            mode = SHEET_MODES[settings.choice("FormatSpecificOptions/OutputOption", SHEET_MODES, "Create")]
            self.arguments = {"sheet": sheet.strip("`$") or "Sheet1", "mode": mode}
        self.rows = settings.integer("File/@MaxRecords")
        self.naming = ""
        name = PureWindowsPath(self.saved)
        several = self.rows or settings.flag("MultiFile")
        self.graph.run.output_names.add(Path(f"*{name.suffix}" if several else name.name))
        if settings.flag("MultiFile"):
            namings = {"Suffix": "suffix", "Prefix": "prefix", "File": "name", "Name": "name", "Path": "path"}
            self.naming = namings[settings.choice("MultiFileType", namings)]
            if self.rows:
                settings.refuse("a limit of records together with a file for each value")
        self.keeps_iterations_apart = self.format != "excel" and not self.rows

    def plan(
        self, flow: Flow, table: Table, names: Table | None = None, parts: Sequence[str | int] = ()
    ) -> None:
        if self.settings.flag("Disable") or self.graph.document.outputs_disabled:
            return
        run, write = self.graph.run, WRITERS[self.format]
        located = locate(self.saved, self.graph.document.path.parent, run.folder_mappings)
        nominal = located or Path(PureWindowsPath(self.saved).as_posix())
        if (path := run.destination(nominal, exists=located is not None)) is None:
            raise unmapped(
                self.saved, f"this system has no {self.saved}. Gather the outputs with --output-dir"
            )
        whole = any(macro.batch is not None for macro in self.callers())  # an iteration is never cut short
        if not whole and run.spares(path.with_stem(f"*{path.stem}*") if self.naming else path, self):
            return
        guard = Variable("FILES", run.guard)
        if SAVED_FILE in self.node.element.attrib and not names:
            self.claim(flow, path, guard)
        if names:
            flow.defer(
                write_iterations, table, path, write, self.arguments, names, parts, guard, writes=nominal
            )
        elif self.naming:
            field = table.field(self.settings.text("MultiFileField"))
            options: dict[str, Any] = {
                "keep_field": self.settings.flag("KeepField", True),
                "within": None if run.output_dir else run.home,
            }
            flow.defer(
                write_each,
                table,
                path,
                write,
                self.arguments,
                field,
                self.naming,
                guard,
                writes=nominal,
                **options,
            )
        elif self.rows:
            flow.defer(write_parts, table, path, write, self.arguments, self.rows, writes=nominal)
        else:
            flow.defer(write, table, path, writes=nominal, **self.arguments)

    def claim(self, flow: Flow, path: Path, guard: Variable) -> None:
        """An action has set the file. A whole path is the user's own word, unless control rows give it."""
        run, noted = self.graph.run, self.node.element.attrib
        saved, value = self.graph.fill(noted[SAVED_FILE]).partition("|")[0], noted.get(FED_VALUES, self.saved)
        is_data = any(macro.batch is not None for macro in self.callers())
        if value.partition("|")[0] == self.saved and not is_data:
            return
        own = locate(saved, self.graph.document.path.parent, run.folder_mappings)
        if run.output_dir or not is_data:
            folder = path.parent
        elif path.is_relative_to(run.home) and ".." not in PureWindowsPath(self.saved).parts:
            folder = run.home
        else:
            folder = own.parent if own else run.home
        # With a file for each value of a field, the path itself is never written.
        if not self.naming or not path.is_relative_to(folder):
            sheet = self.arguments.get("sheet", "")
            only_sheet = bool(sheet) and saved == self.saved and self.arguments["mode"] != "new file"
            flow.defer(claim_file, guard, path, value, folder, sheet, only_sheet, phase="before")

    def protect(self) -> None:
        """Keep its file from those that data names, which may be written first."""
        run = self.graph.run
        if not (self.naming or self.format == "excel" or SAVED_FILE in self.node.element.attrib):
            path = locate(self.saved, self.graph.document.path.parent, run.folder_mappings)
            if path := run.output_dir / PureWindowsPath(self.saved).name if run.output_dir else path:
                run.guard.protect(path)


class Browse(Tool):
    """Writes `browse_<ToolID>` as CSV, JSON or Parquet. Inside a macro it does nothing."""

    name, plugins, options = "Browse", ("BrowseV2", "Browse"), ".*"
    outputs, keeps_iterations_apart = (), True

    def plan(self, flow: Flow, table: Table) -> None:
        if not self.graph.caller:
            run = self.graph.run
            flow.browsed[self.node.id] = table = table if flow.dry_run else flow.hold(table)
            path = (run.output_dir or Path.cwd()) / f"browse_{self.node.id}.{run.format}"
            flow.defer(WRITERS[run.format], table, path)
