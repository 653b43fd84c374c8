"""The key table on its way through a run: read, listed in the checkpoint, and fed to the pool."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from os import PathLike

import polars as pl

from batchrunner.engine.hosts import Batch
from batchrunner.macros.base import JobMacro
from batchrunner.model.errors import InputError
from batchrunner.model.job import KeySettings
from batchrunner.model.outcomes import Key
from batchrunner.tables.columns import as_keys, as_text, find_column, folded
from batchrunner.tables.sources.keys import KeyTable, database_keys, query_keys, read_keys
from checkpoints import Checkpoint, Entry

_SLICE = 50_000
_LARGEST_KEY_TABLE = 900_000_000
"""Bytes of Parquet: SQLite holds a gigabyte in one value."""


class KeyList:
    def __init__(self, settings: KeySettings, macro: JobMacro) -> None:
        table = read_key_table(settings, macro.columns, macro.optional_columns, macro.link_column)
        self.rows, self.lines, self.notes = table.frame, table.lines, table.notes
        self.table = table
        columns = dict(table.columns)
        if macro.reads_every_column:
            columns |= {name: name for name in self.rows.columns if name not in columns.values()}
        if settings.has_keys and not columns:
            raise InputError(
                "The call uses no column, so it would be the same for every row. Put one in, as in "
                f"{{{self.rows.columns[0]}}}, or as a function's parameter."
            )
        macro.bind([name for name in dict.fromkeys([*macro.columns, *columns]) if name in columns])

        self.names = {folded(name): columns[name] for name in macro.columns}
        """The key table's column for each name in a stored key."""
        given = [self.rows.get_column(columns[name]).alias(folded(name)) for name in macro.columns]
        sent = [as_keys(column) for column in given]
        # A new row may respell a column, and that must not make new keys of those that are unsafe to repeat.
        self._texts = [as_text(column) for column in given] if macro.unsafe else sent
        from_python = not isinstance(settings.keys, str | PathLike) and settings.keys_sql is None
        self._values = given if macro.takes_objects and from_python else sent
        needed = [text for text in self._texts if text.name not in map(folded, macro.may_be_blank)]
        self.is_empty = are_empty(needed, self.rows.height)
        self.ids = pl.Series(dtype=pl.UInt32)
        """The checkpoint's id for each row's key, once `enlist` has run."""
        if macro.unsafe:
            self._refuse_repeats()
        macro.check(self._numbered())

    def _numbered(self) -> Iterator[tuple[int, Key]]:
        rows = (~self.is_empty).arg_true()
        yield from zip(self.lines.gather(rows), self.keys_at(rows), strict=True)

    def stored_form(self, start: int = 0, length: int | None = None) -> pl.Series:
        """Each row's key as the checkpoint spells it: a JSON object of texts, sorted by name."""
        if not self._texts:
            return pl.Series(["{}"])
        texts = sorted((text.slice(start, length) for text in self._texts), key=lambda text: text.name)
        return pl.DataFrame(texts).to_struct().struct.json_encode()

    def enlist(self, log: Checkpoint) -> None:
        """Make this the checkpoint's key table. An empty key fails here, and is never sent."""
        self._find_ids(log)
        if self.is_empty.any():
            error = f"The key is empty on {on_lines(self.lines.filter(self.is_empty).to_list())}. Not sent."
            log.record(
                [Entry(key_id, "failed", error=error) for key_id in self.ids.filter(self.is_empty).unique()]
            )

    def _find_ids(self, log: Checkpoint) -> None:
        parquet = _parquet(self.rows)
        if len(parquet) > _LARGEST_KEY_TABLE:
            raise InputError("The key table holds over 900 MB. Leave out the columns that you do not need.")
        digest = hashlib.sha256(repr(self.names).encode() + parquet).hexdigest()
        if digest == log.key_table_digest():
            self.ids = pl.read_parquet(log.key_table()[1]).to_series()
            return
        with log.relisting():
            for start in range(0, self.rows.height, _SLICE):
                self.ids.append(
                    pl.Series(log.enlist(self.stored_form(start, _SLICE).to_list()), dtype=pl.UInt32)
                )
            self.ids = self.ids.rechunk()
            log.keep_key_table(digest, parquet, _parquet(self.ids.to_frame("key_id")))
            log.remember(key_columns=self.names, has_input=bool(self.rows.width))

    def rows_of(self, key_ids: pl.Series) -> pl.Series:
        """The first row of each of these keys, in input order. An empty key has none."""
        wanted = self.ids.is_in(key_ids.implode()) & self.ids.is_first_distinct() & ~self.is_empty
        return wanted.arg_true()

    def keys_at(self, rows: pl.Series) -> list[Key]:
        if not self._values:
            return [()] * len(rows)
        return list(zip(*(column.gather(rows).to_list() for column in self._values), strict=True))

    def batches(self, rows: pl.Series, size: int) -> Iterator[Batch]:
        step = size * max(1, 5_000 // size)
        for start in range(0, len(rows), step):
            some = rows.slice(start, step)
            ids, keys = self.ids.gather(some).to_list(), self.keys_at(some)
            if size == 1:
                yield from zip(zip(ids), zip(keys), strict=True)
            else:
                yield from ((ids[at : at + size], keys[at : at + size]) for at in range(0, len(ids), size))

    def _refuse_repeats(self) -> None:
        keys = self.stored_form()
        repeated = keys.filter(keys.is_duplicated() & ~self.is_empty)
        if len(repeated):
            lines = self.lines.filter(keys == repeated[0]).to_list()
            raise InputError(
                f"The key {repeated[0]} is on {on_lines(lines)}, and this call is unsafe to repeat: is that "
                "one call or several? Remove the repeats, send a column that tells them apart, or add "
                "--idempotent if repeating does no harm."
            )


def are_empty(texts: Sequence[pl.Series], rows: int) -> pl.Series:
    """For each row, whether its key has columns and all are blank."""
    is_empty = pl.repeat(bool(texts), rows, eager=True)
    for text in texts:
        is_empty &= text.str.strip_chars() == ""
    return is_empty


def on_lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - 20:,} more" if len(lines) > 20 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:20]))}{more}"


def read_key_table(
    settings: KeySettings, wanted: Sequence[str], optional: Sequence[str] = (), links: str | None = None
) -> KeyTable:
    if (sql := settings.keys_sql) is not None:
        params, folder = settings.param_texts, settings.folder
        if settings.keys_db:
            return database_keys(settings.keys_db, sql, wanted=wanted, optional=optional, params=params)
        return query_keys(
            sql, wanted=wanted, optional=optional, tables=settings.tables, params=params, folder=folder
        )
    if (keys := settings.keys) is not None:
        if settings.tables and isinstance(keys, pl.DataFrame) and keys.is_empty():
            # A step that found no records cannot know their columns.
            keys = keys.hstack(
                [pl.Series(n, [], pl.String) for n in wanted if not find_column(n, keys.columns)]
            )
        return read_keys(keys, wanted=wanted, optional=optional, links=links, **settings.file_options)
    if wanted:
        name = wanted[0]
        raise InputError(
            f"The call needs {name!r}. Give it --keys FILE with that column, or --param {name}=VALUE."
        )
    return KeyTable(pl.DataFrame(height=1), {}, pl.Series([1]), [])  # with no keys, the macro runs once


def _parquet(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    (frame if frame.width else pl.DataFrame({"run": [1]})).write_parquet(buffer, compression="lz4")
    return buffer.getvalue()
