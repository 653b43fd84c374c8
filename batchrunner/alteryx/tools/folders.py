"""Directory and Dynamic Input: the tools whose files are known only as they run."""

import datetime as dt
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import polars as pl

from batchrunner.alteryx.fed_files import FileGuard
from batchrunner.alteryx.fields import as_text
from batchrunner.alteryx.flow import Flow, Table, Variable
from batchrunner.alteryx.paths import find, locate, matching_files, name_matches, unmapped
from batchrunner.alteryx.tool import Configuration, Tool
from batchrunner.alteryx.tools.input import InputData, excel_part, read_files
from batchrunner.alteryx.tools.union import union
from batchrunner.model.errors import InputError

ATTRIBUTES = {
    "Archive": stat.FILE_ATTRIBUTE_ARCHIVE,
    "Compressed": stat.FILE_ATTRIBUTE_COMPRESSED,
    "Encrypted": stat.FILE_ATTRIBUTE_ENCRYPTED,
    "Hidden": stat.FILE_ATTRIBUTE_HIDDEN,
    "Normal": stat.FILE_ATTRIBUTE_NORMAL,
    "Offline": stat.FILE_ATTRIBUTE_OFFLINE,
    "ReadOnly": stat.FILE_ATTRIBUTE_READONLY,
    "System": stat.FILE_ATTRIBUTE_SYSTEM,
    "Temporary": stat.FILE_ATTRIBUTE_TEMPORARY,
}
NAMINGS = {"Path": "path", "FullPath": "path", "File": "name", "Name": "name", "FileName": "name"}
NAMINGS |= {"Suffix": "suffix", "Prefix": "prefix"}


def list_files(pattern: Path, subfolders: bool = False, written: list[Path] | None = None) -> pl.LazyFrame:
    """A row for each file. One that this run has `written` elsewhere stands in for its namesake."""
    moved = {path.name.lower(): path for path in written or []}
    found = [each for each in matching_files(pattern, subfolders) if each.name.lower() not in moved]
    rows = []
    for path in sorted(
        [*found, *moved.values()], key=lambda each: (len(each.parts) * subfolders, each.name.lower())
    ):
        facts = (path := path.absolute()).stat()
        times = getattr(facts, "st_birthtime", facts.st_ctime), facts.st_atime, facts.st_mtime
        flags = getattr(facts, "st_file_attributes", 0)
        rows.append(
            (
                *(str(path), f"{path.parent}{os.sep}", path.name, path.name),
                *(dt.datetime.fromtimestamp(int(each)) for each in times),
                facts.st_size,
                *(bool(flags & flag) for flag in ATTRIBUTES.values()),
            )
        )
    schema: dict[str, Any] = dict.fromkeys(("FullPath", "Directory", "FileName", "ShortFileName"), pl.String)
    schema |= dict.fromkeys(("CreationTime", "LastAccessTime", "LastWriteTime"), pl.Datetime("us"))
    schema |= {"Size": pl.Int64} | {f"Attribute{name}": pl.Boolean for name in ATTRIBUTES}
    return pl.LazyFrame(rows, schema, orient="row")


def read_listed(
    table: pl.LazyFrame,
    field: str,
    naming: str,
    template: str,
    folder: Path,
    read: Callable[..., pl.LazyFrame],
    options: Mapping[str, Any],
    guard: FileGuard,
    mappings: Mapping[str, str] | None = None,
    written: Mapping[str, Path] | None = None,
    **gathering: Any,
) -> pl.LazyFrame:
    """Stack the file, or a workbook's sheet, that each row names. With no row, the template's fields."""
    names = table.select(as_text(pl.col(field), table.collect_schema()[field])).collect().to_series()
    saved, tables = PureWindowsPath(template), list[pl.LazyFrame]()
    for name in names.fill_null("").to_list() or [None]:
        path, chosen = template, dict(options)
        if name is not None and naming == "path":
            path, _, part = name.replace("|||", "|").partition("|")
            chosen |= excel_part(part) if part and "sheet" in options else {}
        elif name is not None and "sheet" in options:
            sheet, name = options["sheet"] or "", name.strip("`$'")
            chosen["sheet"] = {"prefix": name + sheet, "suffix": sheet + name}.get(naming, name)
        elif name is not None:
            stem = {"prefix": name + saved.stem, "suffix": saved.stem + name}.get(naming, name)
            path = str(saved.parent / (stem.removesuffix(saved.suffix) + saved.suffix))
        nominal = locate(path, folder, mappings or {}) or Path(PureWindowsPath(path).as_posix())
        file = (written or {}).get(str(nominal).lower()) or find(path, folder, mappings or {})
        guard.protect(file, chosen.get("sheet") or "")
        rows = read_files([file], read, chosen, **gathering).collect().lazy()
        if tables and rows.collect_schema().names() != tables[0].collect_schema().names():
            raise InputError(f"{name} has other fields than the first in the list. Read it separately.")
        tables.append(rows)
    return union(tables, True) if len(names) else tables[0].clear()


class Directory(Tool):
    """The files in a folder, with their sizes and times."""

    name, plugins, options = "Directory", ("Directory",), "Directory FileSpec IncludeSubDirs"
    inputs = ()

    def plan(self, flow: Flow) -> Table:
        saved, spec = self.settings.text("Directory", "."), self.settings.text("FileSpec", "*")
        located = locate(saved, self.graph.document.path.parent, self.graph.run.folder_mappings)
        pattern = (located or Path(PureWindowsPath(saved).as_posix())) / ("*" if spec == "*.*" else spec)
        written = [
            to
            for path, to in flow.files_written.items()
            if path != to and path.parent == pattern.parent and name_matches(path, pattern)
        ]
        if not (written or (located and located.is_dir())):
            raise unmapped(f"{saved.rstrip('/').rstrip(chr(92))}\\{spec}", f"cannot find the folder {saved}")
        return flow.call(list_files, pattern, self.settings.flag("IncludeSubDirs"), written)


class DynamicInput(InputData):
    """Reads the files or sheets that a field lists, as Input Data would."""

    name, plugins = "Dynamic Input", ("DynamicInput",)
    options = "InputConfiguration Mode ReadList_Field ReadList_Type ErrorBehaviour Modifications"
    inputs = ("Input",)
    shaped_by_data = True

    def read(self, settings: Configuration) -> None:
        settings.choice("Mode", ("ReadList",), "ReadList")
        self.naming = NAMINGS[settings.choice("ReadList_Type", NAMINGS, "Path")]
        template = settings.all("InputConfiguration/Configuration")
        super().read(settings.within(template[0]) if template else settings)

    def protect(self) -> None:
        """Its own file is only a template."""

    def plan(self, flow: Flow, *tables: Table) -> Table:
        (table,), run = tables, self.graph.run
        flow.flush()
        field = table.field(self.settings.text("ReadList_Field"))
        place = self.saved, self.graph.document.path.parent
        written = {str(path).lower(): to for path, to in flow.files_written.items() if path != to}
        self.refuse_to_guess(flow)
        return flow.call(
            read_listed,
            *(
                table,
                field,
                self.naming,
                *place,
                self.reader,
                self.arguments,
                Variable("FILES", run.guard),
                dict(run.folder_mappings),
                written,
            ),
            **{name: value for name, value in self.gathering.items() if value},
            text_types={},
        )
