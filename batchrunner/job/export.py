"""The output: a pure function of the checkpoint's key table, its replies, and a shape."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from batchrunner._version import __version__
from batchrunner.job.error_log import unfinished
from batchrunner.job.identity import digest
from batchrunner.macros.documents import as_json, reader_for, split_pages
from batchrunner.macros.formats import CSV, PART_OF_XML, XML, format_of
from batchrunner.model.errors import InputError
from batchrunner.model.job import HEADER, OutputSettings
from batchrunner.model.outcomes import JSON
from batchrunner.model.secrets import HIDDEN, Secrets, looks_secret
from batchrunner.model.units import counted
from batchrunner.tables.columns import unique_names
from batchrunner.tables.disk import stopping_on_a_full_disk
from batchrunner.tables.flatten.builder import FlatTable, ReplyChunk, flatten
from batchrunner.tables.records import records_in
from batchrunner.tables.scratch import Scratch
from batchrunner.tables.shape import shape
from batchrunner.tables.sinks.output import Destination
from checkpoints import Checkpoint

if TYPE_CHECKING:
    from batchrunner.macros.embedded import EmbeddedJson

_ROWS_A_QUERY = 20_000
_CHUNK_BYTES = 2 << 20
_ABOUT = {
    "@status": pl.col("status"),
    "@fetched_at": (pl.col("done_at") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
}


@dataclass(frozen=True)
class Shape:
    """The settings that turn replies into a table. The checkpoint keeps those of the latest run."""

    records: str | None = None
    parents: Sequence[str] = ()
    select: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    sql: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    folder: str = "."
    rows: str = "answered"
    parse: Sequence[str] = ()

    @classmethod
    def of(cls, settings: OutputSettings) -> "Shape":
        return cls(
            settings.records or None,
            list(settings.parents),
            list(settings.select),
            dict(settings.types),
            settings.sql,
            settings.param_texts if settings.sql else {},
            str(settings.folder.resolve()) if settings.sql else ".",
            settings.rows,
            list(settings.parsed),
        )

    def status_columns(self, taken: Sequence[str]) -> list[str]:
        """The names for a row's state and error, if the output has those."""
        return unique_names([*taken, "_state", "_error"])[-2:] if self.rows == "all" else []

    def apply(self, table: FlatTable, status: Sequence[str]) -> FlatTable:
        """Select, type and query a table."""
        frame = shape(
            table.frame.select(pl.exclude(status), *status) if status else table.frame,
            select=self.select,
            types=self.types,
            sql=self.sql,
            params=self.params,
            folder=Path(self.folder),
            always=status,
            has_records=table.has_records,
        )
        return replace(
            table, frame=frame, rows=frame.select(pl.len()).collect().item() if self.sql else table.rows
        )

    def storable(self, secrets: Secrets, log: Checkpoint) -> dict[str, Any]:
        """A param or a query that may hold a credential is kept as a hash, by which `export` knows it."""
        own = Secrets(secrets.named)
        own.scan(" ".join(re.findall(r"\w*\s?'[^']*'", self.sql or "")))  # not `a.key = b.key`
        sql = withheld(self.sql, log) if self.sql and own.hide(self.sql) != self.sql else self.sql
        params = {}
        for name, value in self.params.items():
            is_secret = own.note(name, value) or looks_secret(name) or own.hide(value) != value
            params[name] = withheld(value, log) if is_secret else value
        return asdict(self) | {"sql": sql, "params": params}


def withheld(text: str, log: Checkpoint) -> str:
    return text if text.startswith(HIDDEN) else f"{HIDDEN} {digest(log, text)}"


@dataclass(frozen=True)
class Written:
    rows: int | None
    """None if the old output was left standing."""
    notes: Sequence[str] = ()
    removed: Sequence[str] = ()
    """Notes on files that went. Unlike the others, they are not repeated by a run that writes nothing."""


def destination_of(settings: OutputSettings) -> Destination | None:
    return (
        Destination(Path(settings.output), settings.table, settings.partition_by) if settings.output else None
    )


@contextmanager
def result_table(log: Checkpoint, form: Shape, *, records_only: bool = False) -> Iterator[FlatTable]:
    """What is done so far. The table can be read until the block ends."""
    with Scratch() as folder:
        with log.snapshot():
            rows, ids = map(pl.read_parquet, log.key_table())
            rows = rows if log.recall("has_input") else pl.DataFrame(height=1)
            about = [each for each in form.parents if each in _ABOUT or each.startswith(HEADER)]
            rows = _with_heads(rows, log, ids.to_series(), about) if about else rows
            status = form.status_columns(rows.columns)
            table = flatten(
                lambda: _evened(partial(_chunks, log, rows, ids.to_series(), form, status), folder),
                records=form.records,
                parents=[each for each in form.parents if each not in about],
                keep_empty=form.rows != "records" and not records_only,
                scratch=folder,
            )
        yield form.apply(table, status)


def export(source: AbstractContextManager[FlatTable], destination: Destination) -> Written:
    with stopping_on_a_full_disk(destination.path), source as table:
        removed = destination.write(table.frame)
    return Written(table.rows, table.notes, removed)


def write_output(log: Checkpoint, form: Shape, destination: Destination, *, cut_short: bool) -> Written:
    """Write a run's output, unless it is up to date, or holds more than a trial run could put there."""
    outputs: dict[str, Any] = log.recall("outputs") or {}
    name = f"{destination.path.name} {destination.table or ''}".strip()
    last, stamp, stats = outputs.get(name, {}), destination.stamp(), log.reply_stats()
    troubled = [row["error"] for row in unfinished(log)] if form.rows == "all" else None
    inputs = [log.key_table_digest(), stats, log.recall("checks"), troubled]
    recipe = digest(log, repr([__version__, inputs, form, destination.partition_by]))
    if last.get("stamp") == stamp and last.get("recipe") == recipe and not form.sql:  # SQL may read files
        return Written(last["rows"], last["notes"])
    nothing_is_done = not stats.replies and any(log.counts())
    if (cut_short or nothing_is_done) and may_hold_more(destination, last, stats.replies):
        return Written(
            None,
            [
                f"{destination.path} was left as it is: it may hold more than the "
                f"{counted(stats.replies, 'key')} done so far. See them with batchrunner export."
            ],
        )
    written = export(result_table(log, form), destination)
    outputs[name] = {"stamp": destination.stamp(), "recipe": recipe, "keys": stats.replies, **asdict(written)}
    log.remember(outputs=outputs)
    return replace(written, notes=[*written.notes, *written.removed])


def may_hold_more(destination: Destination, last: Mapping[str, Any], keys: int) -> bool:
    if not destination.path.exists():
        return False
    if last:
        return bool(last["keys"] > keys)
    try:
        return not destination.scan().head(1).collect().is_empty()
    except (InputError, pl.exceptions.PolarsError):
        return not destination.is_database  # which does not have the table yet


def _with_heads(rows: pl.DataFrame, log: Checkpoint, ids: pl.Series, about: Sequence[str]) -> pl.DataFrame:
    """The input's rows with the columns `_status`, `_fetched_at` and `_header.NAME` that are asked for."""
    schema = {"status": pl.Int64, "done_at": pl.Float64, "headers": pl.String}
    heads = pl.DataFrame(list(log.heads(ids.to_list())), schema=schema, orient="row")
    kept = [{n.lower(): v for n, v in json.loads(each or "{}").items()} for each in heads["headers"]]

    def column(parent: str) -> pl.Series:
        if parent in _ABOUT:
            return heads.select(_ABOUT[parent]).to_series()
        values = [each.get(parent.removeprefix(HEADER).lower()) for each in kept]
        if (pl.Series(values).is_null() & heads["done_at"].is_not_null()).any():
            raise InputError(f"The replies were stored without {parent}. Name it in the run's --parent.")
        return pl.Series([value or None for value in values], dtype=pl.String)

    names = unique_names([*rows.columns, *(f"_{each[1:]}" for each in about)])[rows.width :]
    return rows.with_columns(column(each).alias(name) for each, name in zip(about, names, strict=True))


def _evened(read: Callable[[set[str | None]], Iterator[ReplyChunk]], scratch: Path) -> Iterator[ReplyChunk]:
    """The chunks as they come, unless they turn out to be XML."""
    media_types: set[str | None] = set()
    for chunk in (chunks := read(media_types)):
        if media_types.isdisjoint((XML, PART_OF_XML)):
            yield chunk
        else:
            from batchrunner.macros.formats.xml_shape import in_one_shape

            yield from in_one_shape(chain([chunk], chunks), scratch)


def _chunks(
    log: Checkpoint,
    rows: pl.DataFrame,
    ids: pl.Series,
    form: Shape,
    status: Sequence[str],
    media_types: set[str | None],
) -> Iterator[ReplyChunk]:
    """The input's rows with their replies. `status` names the columns for a state and an error, if any."""
    troubled = {row["id"]: (row["state"], row["error"]) for row in unfinished(log)} if status else {}
    columns, records = dict.fromkeys(status, pl.String), form.records
    opened = None
    if form.parse:
        from batchrunner.macros.embedded import EmbeddedJson

        opened = EmbeddedJson(form.parse)
    is_plain = not (records or status or opened) and all(each[:1] == "@" for each in form.parents)
    yield ReplyChunk(rows.clear().hstack(pl.DataFrame(schema=columns)), [])
    count = 8
    for start in range(0, len(ids), _ROWS_A_QUERY):
        part, part_ids = rows.slice(start, _ROWS_A_QUERY), ids.slice(start, _ROWS_A_QUERY).to_list()
        found = iter(log.replies(part_ids, or_none=bool(status)))
        while some := list(islice(found, count)):
            places, pages, types, bodies = zip(*some, strict=True)
            if is_plain and (types[0] or "").startswith(CSV) and (tables := _tables(some)):
                for place, table in zip(places, tables, strict=True):
                    row = part[[place]] if part.width else pl.DataFrame(height=1)
                    yield ReplyChunk(row, [table.head(1).write_json().encode()], table)
                count = max(1, count * _CHUNK_BYTES // sum(map(len, bodies)))
                continue
            if {*pages, *types} != {1, JSON} or opened:
                media_types.update(types)
                split = [(row[0], page) for row in some for page in _pages(*row[1:], records, opened)]
                places, bodies = zip(*split, strict=True)
            inputs = part[list(places)] if part.width else pl.DataFrame(height=len(places))
            if status:
                states = [
                    troubled.get(part_ids[place])
                    or ("done" if _has_records(body, records) else "empty", None)
                    for place, body in zip(places, bodies, strict=True)
                ]
                inputs = inputs.hstack(pl.DataFrame(states, schema=columns, orient="row"))
            yield ReplyChunk(inputs, list(bodies))
            count = max(1, min(8 * count, 4_000, count * _CHUNK_BYTES // sum(map(len, bodies))))


def _tables(stored: Sequence[tuple[int, int, str | None, bytes]]) -> list[pl.DataFrame] | None:
    """Large CSV replies need not pass through JSON."""
    tables = []
    for _, pages, media_type, body in stored:
        is_one = pages == 1 and media_type is not None and media_type.startswith(CSV)
        if not is_one or (table := format_of(CSV).as_frame(body, media_type)) is None:
            return None
        tables.append(table)
    return tables


def _pages(
    pages: int,
    media_type: str | None,
    body: bytes,
    records: str | None,
    opened: "EmbeddedJson | None",
) -> list[bytes]:
    """A key's pages that have records, or else its first: an empty last page is no row of its own."""
    if media_type is None:  # of a dismissed reply, only the fields above an empty list are of use
        with suppress(ValueError, RecursionError):
            body = opened(body) if opened else body
            return [b"null" if _has_records(body, records) else body]
        return [b"null"]
    outer = opened.outside(records) if opened else records
    split = [as_json(page, media_type, outer) for page in split_pages(body, pages, media_type)]
    split = list(map(opened, split)) if opened else split
    return [page for page in split if pages == 1 or _has_records(page, records)] or split[:1]


def _has_records(body: bytes, records: str | None) -> bool:
    return records_in(reader_for(records)(body), records, None) not in (None, [])
