"""Download and Throttle. The requests themselves are made in `downloads/`."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from tempfile import mkdtemp
from typing import Any
from xml.etree.ElementTree import tostring

import polars as pl

from batchrunner.alteryx.downloads.messages import Source
from batchrunner.alteryx.downloads.step import download
from batchrunner.alteryx.fed_files import FileGuard
from batchrunner.alteryx.fields import distinct_names
from batchrunner.alteryx.flow import Flow, Table, Variable
from batchrunner.alteryx.interface import RUNTIME
from batchrunner.alteryx.paths import locate, unmapped
from batchrunner.alteryx.tool import Configuration, Tool
from batchrunner.alteryx.tools.control import has_rows
from batchrunner.alteryx.tools.input import encoding_of
from batchrunner.macros.documents import squashed
from batchrunner.macros.signs.errors import may_report_error
from batchrunner.tables.atomic import replacing

METHODS = ("GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "Custom")
VOLATILE = re.compile(r"(?i)\b(DateTime(Now|Today|Start|FirstOf|LastOf)\w*|Rand(Int)?|UuidCreate)\s*\(")
STATUS = re.compile(r"\b[2-5]\d\d\b|HTTP\\?/|\bOK\b|(?i:status)|,\s*9\s*,\s*3\s*\)")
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


def looks_at_status(reader: Tool) -> bool:
    """A workflow that reads the headers only for a next page's link does not handle errors."""
    tools = [reader, *(tool for tool in reader.downstream() if tool.name in ("Filter", "Message", "Test"))]
    return any(STATUS.search(note) for tool in tools for note in tool.settings.notes)


class Throttle(Tool):
    """Sets the rate of the Download that it feeds."""

    name, plugins, options = "Throttle", ("Throttle",), "RecordsPerMinute"
    row_by_row, order = True, "passes"

    def read(self, settings: Configuration) -> None:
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

    def read(self, settings: Configuration) -> None:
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
        callers, readers = list(self.callers()), self.readers_of_headers()
        before = [*self.upstream(), *(tool for macro in callers for tool in macro.upstream())]
        throttles = (tool.per_minute for tool in before if isinstance(tool, Throttle))
        return Source(
            self.job_name,
            self.method,
            self.encoding,
            self.settings.number("Timeout") or None,
            min(filter(None, [self.per_minute, *throttles]), default=None),
            self.settings.text("UserName"),
            in_batch_macro=any(macro.batch is not None for macro in callers),
            in_loop=any(macro.iterative is not None for macro in callers),
            expects_json=self.mode == "String" and self.feeds_json_parse(self),
            handles_errors=bool(readers),
            reads=" ".join(self.error_fields_read() + ["http"] * any(map(looks_at_status, readers))),
            **({} if self.method in ("GET", "HEAD", "PUT", "DELETE") else self.what_may_change()),
        )

    def what_may_change(self) -> dict[str, Any]:
        """From one run to the next, with the same input files."""
        callers = list(self.callers())

        def before(tool: Tool) -> list[Tool]:
            tools = tool.graph.tools
            earlier = [tools[number] for number in tool.graph.waits_for.get(tool.node.id, ())]
            loops = tool in callers and getattr(tool, "iterative", None) is not None
            inner = tool.inner_tools() if loops or tool not in callers else ()
            return [*tool.feeders(), *earlier, *inner, *filter(None, [tool.graph.caller])]

        def fresh(tools: Iterable[Tool]) -> str:
            found = {tool.job_name for tool in tools if isinstance(tool, Download)}
            return " ".join(sorted(found | {"clock" for tool in tools if VOLATILE.search(formulas(tool))}))

        def formulas(tool: Tool) -> str:
            actions = tool.graph.document.root.iterfind(f"{RUNTIME}/Actions//Expression")
            own = [] if tool.name == "Filter" else tool.settings.notes
            return "\n".join([*own, *(each.text or "" for each in actions)])

        earlier = self._reached(before)
        if batches := [macro for macro in callers if macro.batch is not None]:
            edges = [
                (m, edge) for m in batches for edge in m.graph.feeding[m.node.id] if edge.input == "Control"
            ]
            sources = [macro.graph.tools[edge.origin] for macro, edge in edges]
            control = [tool for source in sources for tool in (source, *source._reached(before))]
            return {"fresh": fresh(earlier), "fresh_rows": fresh(control)}
        parts = [
            tostring(each, "unicode") for tag in ("Headers", "Payload") for each in self.settings.all(tag)
        ]
        recipe = hashlib.sha256("\n".join([*parts, *map(formulas, earlier)]).encode()).hexdigest()[:8]
        return {"fresh": fresh(earlier), "fresh_rows": fresh(earlier), "recipe": recipe}

    @property
    def job_name(self) -> str:
        return "-".join(["download", *(str(tool.node.id) for tool in reversed([self, *self.callers()]))])

    def error_fields_read(self) -> list[str]:
        words = {
            word
            for tool in self.downstream()
            for note in tool.settings.notes
            for word in re.findall(r"\w+", note)
        }
        return sorted(map(squashed, filter(may_report_error, words)))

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

    def readers_of_headers(self) -> list[Tool]:
        """Formulas, filters and parsing tools. To be listed in a Select is not to be read."""
        names, readers = {"downloadheaders"}, []
        for tool in self.downstream():
            for item in tool.settings.all("SelectFields/SelectField[@rename]"):
                if item.get("field", "").lower() in names and item.get("selected") != "False":
                    names.add(item.get("rename", "").lower() or "downloadheaders")
            texts = "\n".join([*tool.settings.notes, tool.settings.text("Field")]).lower()
            if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", texts) for name in names):
                readers.append(tool)
        return readers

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
        downloads = Variable("DOWNLOADS", None if flow.inert or (flow.dry_run and run.unseen) else engine)
        run.unseen = True
        asked, source = flow.hold(table), self.source()
        table = flow.call(download, asked, downloads, source, url, **request, control=control)
        is_plain = not (flow.dry_run or source.in_batch_macro or source.in_loop)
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
