"""Download and Throttle. The requests themselves are made in `downloads/`."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from tempfile import mkdtemp
from typing import Any

import polars as pl

from batchrunner.alteryx.downloads.messages import Source
from batchrunner.alteryx.downloads.step import download
from batchrunner.alteryx.fed_files import FileGuard
from batchrunner.alteryx.fields import distinct_names
from batchrunner.alteryx.flow import Flow, Table, Variable
from batchrunner.alteryx.paths import locate, unmapped
from batchrunner.alteryx.tool import Settings, Tool
from batchrunner.alteryx.tools.control import has_rows
from batchrunner.alteryx.tools.input import encoding_of
from batchrunner.tables.atomic import replacing

METHODS = ("GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "Custom")
PASSING_ON = ("Select", "Formula", "Record ID", "Block Until Done", "Macro Output")


def save_downloads(
    table: pl.LazyFrame,
    field: str = "",
    folder: Path | None = None,
    guard: FileGuard | None = None,
    by_name: bool = False,
) -> pl.LazyFrame:
    """Write each reply to the file that a field names, or else to a temporary one."""
    frame, paths = table.collect(), []
    data, headers = frame.columns[-2:]
    folder = folder or Path(mkdtemp(prefix="download-") if frame.height else "")
    for number in range(frame.height):
        saved = str(frame[field][number] or "") if field else f"{number + 1}.tmp"
        path = folder / PureWindowsPath(saved).name if by_name else locate(saved, folder, {})
        if path is None or not PureWindowsPath(saved).name:
            raise unmapped(saved, f"{saved!r} is no file on this system. Gather the files with --output-dir")
        if guard:
            guard.claim(path, saved, folder)
        paths.append(path)
    for path, content in zip(paths, frame[data], strict=True):
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    names = pl.Series(distinct_names(["DownloadFileName"], frame.columns)[0], map(str, paths), pl.String)
    return frame.drop(data, headers).with_columns(names, frame[headers]).lazy()


class Throttle(Tool):
    """Sets the rate of the Download that it feeds."""

    name, plugins, options = "Throttle", ("Throttle",), "RecordsPerMinute"
    row_by_row, order = True, "passes"

    def read(self, settings: Settings) -> None:
        self.per_minute = settings.integer("RecordsPerMinute", least=1)

    def plan(self, flow: Flow, table: Table) -> Table:
        return table


class Download(Tool):
    """HTTP and HTTPS, to text, a Blob or files: concurrent, paced, retried and checkpointed."""

    name, plugins = "Download", ("Download",)
    options = (
        "URLField OutputMode OutputFileNameField CodePage EncodeURLs Headers Payload UserName Password "
        r"numConnections Timeout \w*RPM\w* \w*PerMinute"
    )
    needs_rows = True

    def read(self, settings: Settings) -> None:
        settings.required("URLField")
        self.mode = settings.choice("OutputMode", ("String", "Blob", "SpecificFile", "TempFile"), "String")
        self.row_by_row = self.mode in ("String", "Blob")
        self.encoding = encoding_of(settings, 65001, "CodePage") if self.mode == "String" else None
        self.method = settings.choice("Payload/HTTPAction", METHODS, "GET")
        if self.method == "Custom":
            custom = (each.text for each in settings.all("Payload/*") if "Custom" in each.tag)
            self.method = (next(custom, None) or "").strip().upper()
            if not re.fullmatch(r"[A-Z-]+", self.method):
                settings.refuse(f"the custom action {self.method!r}")
        self.payload = settings.choice("Payload/QueryStringBodyMode", ("Compose", "Field", "Text"), "Compose")
        self.per_minute: float | None = None
        if settings.flag("EnableRPM"):
            tags = [each.tag for each in settings.all("*") if re.search("(?<!Enable)RPM|PerMinute", each.tag)]
            self.per_minute = settings.integer(tags[0] if tags else "RPM", least=1)

    def source(self) -> Source:
        callers = list(self.callers())
        before = [*self.upstream(), *(tool for macro in callers for tool in macro.upstream())]
        throttles = (tool.per_minute for tool in before if isinstance(tool, Throttle))
        return Source(
            "-".join(["download", *(str(tool.node.id) for tool in reversed([self, *callers]))]),
            self.method,
            self.encoding,
            self.settings.number("Timeout") or None,
            min(filter(None, [self.per_minute, *throttles]), default=None),
            self.settings.text("UserName"),
            in_batch_macro=any(macro.batch is not None for macro in callers),
            in_loop=any(macro.iterative is not None for macro in callers),
            expects_json=self.mode == "String" and self.feeds_json_parse(self),
            handles_errors=self.headers_are_read(),
        )

    def feeds_json_parse(self, tool: Tool) -> bool:
        """Whether good replies go to JSON Parse as they came. One that is no JSON then fails only its row."""
        for reader in tool.readers():
            if reader.name == "JSON Parse" and reader.settings.text("JSON_Field").lower() == "downloaddata":
                return True
            rewrites = any(note.lower().startswith("[downloaddata]") for note in reader.settings.notes)
            sorts_out = re.search("(?i)downloaddata|json|content", " ".join(reader.settings.notes))
            passes = reader.name in PASSING_ON or (reader.name == "Filter" and not sorts_out)
            if passes and not rewrites and self.feeds_json_parse(reader):
                return True
        return False

    def headers_are_read(self) -> bool:
        """By a formula, a filter or a parsing tool. To be listed in a Select is not to be read."""
        names = {"downloadheaders"}
        for tool in self.downstream():
            for item in tool.settings.all("SelectFields/SelectField[@rename]"):
                if item.get("field", "").lower() in names and item.get("selected") != "False":
                    names.add(item.get("rename", "").lower() or "downloadheaders")
            texts = "\n".join([*tool.settings.notes, tool.settings.text("Field")]).lower()
            if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", texts) for name in names):
                return True
        return False

    def plan(self, flow: Flow, table: Table, control: Table | None = None) -> Table:
        settings, run = self.settings, self.graph.run
        request: dict[str, Any] = {
            "headers": dict(self.named_values("Headers/NameValues")),
            "header_fields": settings.field_choice("Headers/Fields").of(table),
        }
        if self.payload == "Compose":
            request["values"] = dict(self.named_values("Payload/ComposeNameValues"))
            request["value_fields"] = settings.field_choice("Payload/ComposeFields").of(table)
        elif self.payload == "Field":
            request["payload_field"] = table.field(settings.text("Payload/Field"))
        else:
            request["payload"] = settings.text("Payload/Text")
        url = table.field(settings.text("URLField"))
        engine = run.downloads
        downloads = Variable("DOWNLOADS", None if flow.inert or (flow.rehearsal and run.unseen) else engine)
        run.unseen = True
        asked, source = flow.hold(table), self.source()
        table = flow.call(download, asked, downloads, source, url, **request, control=control)
        is_plain = not (flow.rehearsal or source.in_batch_macro or source.in_loop)
        if is_plain and has_rows([asked.frame]) and not has_rows([table.frame]):
            run.starved.update(self.downstream())
        if self.mode == "SpecificFile":
            field = table.field(settings.text("OutputFileNameField"))
            folder = run.output_dir or self.graph.document.path.parent
            guard = Variable("FILES", run.guard)
            return flow.call(save_downloads, table, field, folder, guard, by_name=run.output_dir is not None)
        return flow.call(save_downloads, table) if self.mode == "TempFile" else table

    def named_values(self, path: str) -> Iterator[tuple[str, str]]:
        for item in self.settings.all(f"{path}/Item"):
            if name := self.graph.fill(item.get("name", "")).strip():
                yield name, self.graph.fill(item.get("value", ""))
