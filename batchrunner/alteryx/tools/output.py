"""Output Data and Browse."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

from batchrunner.alteryx.code import Code, External, Folded, Lambda, Variable, call
from batchrunner.alteryx.parameters import FedText
from batchrunner.alteryx.plan import Deferred, Table, typed
from batchrunner.alteryx.rules.files import Files
from batchrunner.alteryx.rules.iterations import is_empty, rows_written_last
from batchrunner.alteryx.rules.named_files import fed_file, write_each, write_fed, write_iterations
from batchrunner.alteryx.rules.sheet_ranges import write_range
from batchrunner.alteryx.rules.sheets import write_excel
from batchrunner.alteryx.rules.sqlite_files import SqliteFile
from batchrunner.alteryx.rules.workbooks import excel_part
from batchrunner.alteryx.rules.writing import (
    Write,
    browse,
    write_avro,
    write_csv,
    write_json,
    write_parquet,
    write_parts,
    write_yxdb,
)
from batchrunner.alteryx.tools.configuration import Configuration, unescape
from batchrunner.alteryx.tools.connections import server_of, table_of
from batchrunner.alteryx.tools.formats import (
    encoding_of,
    file_and_part,
    format_of,
    same_format,
    without_defaults,
)
from batchrunner.alteryx.tools.tool import SavedFile, Tool

LINE_ENDS = {"CRLF": "\r\n", "LF": "\n", "CR": "\r"}
QUOTING = {"False": "necessary", "Auto": "necessary", "True": "always", "Always": "always", "Never": "never"}
SHEET_MODES = {"Create": "create", "Overwrite": "overwrite", "Append": "append", "RemoveFile": "new file"}
NAMINGS = {"Suffix": "suffix", "Prefix": "prefix", "File": "name", "Name": "name", "FileName": "name"}
NAMINGS |= {"Path": "path", "FullPath": "path"}
TABLE_MODES = {"Create": "create", "Overwrite": "overwrite", "Append": "append"}
TABLE_MODES |= dict.fromkeys(("Delete", "DeleteAppend", "DeleteAndAppend"), "delete and append")
OPTIONS = (
    r"LineEndStyle Delimeter ForceQuotes HeaderRow CodePage WriteBOM OutputOption NoSpatialIndex SaveSource "
    r"WriteCompatibleVersion \w*Compression\w* SkipFieldNames SuppressBlankFile UNCLocal SpatialObjSize "
    "PreserveFormat"
)
TABLE_OPTIONS = "PreSQL PostSQL TableStyle TransactionSize TransactionMessages IgnoreDropTableSQLErrors"
WRITERS: dict[str, Write] = {
    "csv": write_csv,
    "excel": write_excel,
    "yxdb": write_yxdb,
    "parquet": write_parquet,
    "avro": write_avro,
    "json": write_json,
}


def original_of(files: Files, saved: str) -> Path | None:
    """The file that was meant, if it is there."""
    nominal = files.nominal(saved)
    return nominal if nominal.is_absolute() and nominal.is_file() else None


class OutputData(Tool):
    """The same formats but XML and fixed widths; a file or sheet for each value of a field; a limit of
    records a file; a range of a workbook, which keeps its formats.
    A database's table is created, overwritten or appended to in one transaction.
    """

    name, category = "Output Data", "In and out"
    options = "File FormatSpecificOptions Passwords Disable MultiFile MultiFileType MultiFileField KeepField"
    outputs = ()
    fills_range = False

    def read(self, settings: Configuration) -> None:
        self.is_off = settings.flag("Disable") or self.context.configured.document.outputs_disabled
        self.read_target(settings)
        if self.is_off:
            settings.problems.clear()

    def read_target(self, settings: Configuration) -> None:
        self.saved, sheet = file_and_part(settings.required("File"))
        self.format = format_of(settings, self.saved)
        self.is_database = self.format in ("sqlite", "server")
        settings.refuse_unknown(f"{OPTIONS} {TABLE_OPTIONS * self.is_database}", "FormatSpecificOptions")
        self.skips_empty = settings.flag("FormatSpecificOptions/SuppressBlankFile")
        if self.is_database:
            self.read_table(settings, sheet)
            return
        if self.format not in WRITERS:
            settings.refuse(f"writing {self.format}")
        self.arguments: dict[str, Any] = {}
        if self.format == "csv":
            delimiter = unescape(settings.text("FormatSpecificOptions/Delimeter", ","))
            quoting = QUOTING[settings.choice("FormatSpecificOptions/ForceQuotes", QUOTING, "False")]
            if len(delimiter.encode()) > 1:
                settings.refuse(f"the delimiter {delimiter!r}")
            arguments = {
                "delimiter": delimiter,
                "line_end": LINE_ENDS[
                    settings.choice("FormatSpecificOptions/LineEndStyle", LINE_ENDS, "CRLF")
                ],
                "encoding": encoding_of(settings, 28591),
                "bom": settings.flag("FormatSpecificOptions/WriteBOM"),
                "header": settings.flag("FormatSpecificOptions/HeaderRow", True),
                "quoting": "never" if delimiter == "\0" else quoting,
            }
            if "utf" not in str(arguments["encoding"]):
                del arguments["bom"]
            self.arguments = without_defaults(write_csv, arguments)
        elif self.format == "excel":
            if not self.saved.lower().endswith(".xlsx"):
                settings.refuse("writing a workbook that is not an .xlsx file")
            mode = SHEET_MODES[settings.choice("FormatSpecificOptions/OutputOption", SHEET_MODES, "Create")]
            self.arguments = {"sheet": sheet.strip("`$") or "Sheet1", "mode": mode}
            if re.search(r"\$[A-Z]", sheet):
                self.fills_range, self.arguments = True, excel_part(sheet)
                if mode != "overwrite":
                    settings.refuse("a range, with any mode but Overwrite Sheet or Range,")
            elif mode == "overwrite" and settings.flag("FormatSpecificOptions/PreserveFormat"):
                self.fills_range = True
                del self.arguments["mode"]
            self.arguments |= (
                {"header": False} if settings.flag("FormatSpecificOptions/SkipFieldNames") else {}
            )
        self.rows = max(settings.integer("File/@MaxRecords"), 0)
        self.naming = NAMINGS[settings.choice("MultiFileType", NAMINGS)] if settings.flag("MultiFile") else ""
        if self.naming and self.rows:
            settings.refuse("a limit of records together with a file for each value")
        self.fed = self.fed_name(settings.template("File"))
        several = self.naming or self.rows
        if self.fills_range and (several or self.fed):
            settings.refuse("a range, or keeping formats, in a file whose name varies")
        path = str(PureWindowsPath(self.saved).with_stem("*")) if several and self.saved else self.saved
        self.writes = SavedFile(path, self.arguments.get("sheet", ""), not (several or self.fed))
        self.keeps_iterations_apart = self.format != "excel" and not (
            self.rows or self.skips_empty or (self.naming and self.fed)
        )

    def read_table(self, settings: Configuration, table: str) -> None:
        option = "FormatSpecificOptions/{}".format
        self.table = table_of(table) or PureWindowsPath(self.saved).stem * (self.format == "sqlite")
        self.arguments = {
            "mode": TABLE_MODES[settings.choice(option("OutputOption"), TABLE_MODES, "Create")],
            "before": settings.text(option("PreSQL")).strip(),
            "after": settings.text(option("PostSQL")).strip(),
        }
        self.arguments = without_defaults(SqliteFile.write, self.arguments)
        if settings.flag("MultiFile") or not self.table:
            settings.refuse("writing anything but one named table of a database")
        for template in filter(None, (settings.template(option(each)) for each in ("PreSQL", "PostSQL"))):
            if self.context.in_batch_macro and template.fed:
                settings.refuse("a control parameter in the SQL before or after a write")
            template.fix()
        if self.format == "sqlite":
            self.writes = SavedFile(self.saved, self.table)
        elif not self.is_off:
            self.server = server_of(settings, self.saved, self.context.mappings)

    def plan_table(self, table: Table) -> Deferred:
        empties = self.arguments.get("mode") in ("overwrite", "delete and append")
        if self.format == "server":
            code = self.server.write(table, self.table, **self.arguments)
            return Deferred(External(code), replaces=f"The table {self.table}" if empties else None)
        files = self.context.files
        path = Folded(files.destination(self.saved))
        code = call(SqliteFile, path, Folded(call(original_of, files, self.saved))).write(
            table, self.table, **self.arguments
        )
        return Deferred(code, writes=path, replaces=path if empties else None)

    def fed_name(self, template: FedText | None) -> FedText | None:
        """The file's name, if an action or a parameter has a say in it."""
        if template is None or not (template.fed or template.varies):
            return None
        if same_format(template.texts()) and not (self.format == "excel" and (self.naming or self.rows)):
            return template
        template.fix()
        return FedText.of([template.text], template.saved, template.fed)

    def plan(self, table: Table) -> list[Deferred]:
        if self.is_off:
            return []
        if self.is_database:
            return [self.plan_table(table)]
        write, files = WRITERS[self.format], self.context.files
        path: Code = self.target().path if self.fed else Folded(files.destination(self.saved))
        replaces: Code = path
        if self.naming:
            field, keep = (
                table.field(self.settings.text("MultiFileField")),
                self.settings.flag("KeepField", True),
            )
            code = call(
                write_each, table, path, write, files, field, self.naming, keep_field=keep, **self.arguments
            )
            replaces = path if self.fed else Folded(path.with_stem(f"*{PureWindowsPath(self.saved).stem}*"))
        elif self.rows:
            code = call(write_parts, table, path, write, self.rows, **self.arguments)
        elif self.fills_range:
            template = Folded(call(original_of, files, self.saved))
            code = call(write_range, table, path, **self.arguments, template=template)
        elif self.fed and self.format == "excel":
            code = call(write_fed, table, self.target(), write, **self.arguments)
        else:
            code = call(write, table, path, **self.arguments)
        # An iteration is never cut short, so its file needs no sparing.
        spared = None if self.context.in_batch_macro else replaces
        return [
            Deferred(
                code, writes=path, replaces=spared, unless=call(is_empty, table) if self.skips_empty else None
            )
        ]

    def plan_iterations(self, table: Table, control: Table, row: Variable) -> list[Deferred]:
        """For the rows of all iterations at once. `control` has those that are whole."""
        if self.fed and self.fed.varies and not self.is_off:
            name = Lambda((row,), self.target())
            return [
                Deferred(call(write_iterations, table, control, name, WRITERS[self.format], **self.arguments))
            ]
        field = table.field(self.settings.text("MultiFileField")) if self.naming else ""
        last = typed(call(rows_written_last, table, control, field), table.types)
        return [
            Deferred(each.code, writes=each.writes, unless=call(is_empty, control))
            for each in self.plan(last)
        ]

    def target(self) -> Code:
        """A whole path is the user's own word, unless control rows give it."""
        assert self.fed is not None
        value = FedText.of([part for each in self.fed.fed for part in (" + ", each)][1:], "")
        is_whole = value.text.partition("|")[0] == self.saved
        if not self.fed.fed or (is_whole and not self.context.in_batch_macro):
            return call(fed_file, self.context.files, self.fed.code)
        keeps = self.format == "excel" and self.arguments["mode"] != "new file"
        return call(
            fed_file, self.context.files, self.fed.code, value.code, self.fed.saved, keeps_sheets=keeps
        )


class Browse(Tool):
    """Writes `browse_<ToolID>` as CSV, JSON or Parquet. Inside a macro it does nothing."""

    name, category, options = "Browse", "In and out", ".*"
    outputs, keeps_iterations_apart = (), True

    def plan(self, table: Table) -> list[Deferred]:
        if self.context.in_macro:
            return []
        ending = self.context.browse_format
        path = Folded(self.context.files.browse(f"browse_{self.node.id}.{ending}"))
        return [Deferred(call(browse, table, path), writes=path)]
