"""SQLite and DuckDB files."""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from batchrunner.model.errors import InputError
from batchrunner.tables.columns import with_text
from batchrunner.tables.databases.base import BATCH, Columns, Database, batches_of, joined
from batchrunner.tables.databases.fit import is_composite, misfit
from batchrunner.tables.disk import stopping_on_a_full_disk, write_parquet
from batchrunner.tables.scratch import Scratch
from batchrunner.tables.sql import bind_params, connect, read_parquet, write_portable

if TYPE_CHECKING:
    import duckdb

_ACTS = {
    "BIGINT": "INT",
    "TEXT": "CHAR|CLOB|TEXT",
    "BLOB": "BLOB",
    "BOOLEAN": "BOOL",
    "DOUBLE": "REAL|FLOA|DOUB",
}
_HELD = {"integer": "BIGINT", "real": "DOUBLE", "blob": "BLOB"}
_SQLITE_TYPES = {"INTEGER": pl.Int64, "REAL": pl.Float64, "BOOLEAN": pl.Boolean, "BLOB": pl.Binary}


def has_data(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def is_database_file(path: Path) -> bool:
    return _header(path).startswith(b"SQLite format 3") or b"DUCK" in _header(path)


def is_duckdb(path: Path) -> bool:
    """Both programs use .db, so an existing file speaks for itself."""
    return b"DUCK" in _header(path) if has_data(path) else path.suffix.lower() in (".duckdb", ".ddb")


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


@contextmanager
def open_file(path: Path, failure: str, *, at: Path | None = None) -> Iterator[Database]:
    """The database, or a new one `at` a temporary path. `failure` has {} for the program's own words."""
    try:
        with stopping_on_a_full_disk(path):
            if is_duckdb(path):
                # Left to itself, DuckDB makes a file that no earlier version opens.
                version = {} if has_data(path) else {"storage_compatibility_version": "v1.0.0"}
                with connect((at or path).resolve(), **version) as connection:
                    yield DuckDb(connection)
            else:
                with closing(sqlite3.connect(at or path, timeout=10, isolation_level=None)) as plain:
                    yield Sqlite(plain)
    except Exception as error:
        if not isinstance(error, sqlite3.Error) and "duckdb" not in type(error).__module__:
            raise
        raise InputError(failure.replace("{}", str(error).rstrip("."))) from error


def sqlite_columns(sqlite: Database, table: str) -> Columns:
    """Each type as it acts: SQLite goes by a few letters of its name, and keeps no lengths."""
    columns = {}
    for _, name, declared, *_ in sqlite.execute(f"PRAGMA table_info({sqlite.quote(table)})"):
        if declared.upper() in ("", "ANY"):  # it would not take '1' for 1, so go by its widest value
            value = sqlite.quote(name)
            sql = f"SELECT max(typeof({value})) FROM {sqlite.name(table)} WHERE {value} IS NOT NULL"
            columns[name] = _HELD.get(sqlite.execute(sql)[0][0], "TEXT")
        else:
            found = (kind for kind, letters in _ACTS.items() if re.search(letters, declared.upper()))
            columns[name] = next(found, "NUMBER_OR_STRING")
    return columns


class Sqlite(Database):
    undoes_drop = True

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        return self._connection.execute(sql, values).fetchall()

    def read(self, sql: str, values: Mapping[str, str] = {}) -> Iterator[pl.DataFrame]:
        cursor = self._connection.execute(sql, values)
        return batches_of(cursor, [column[0] for column in cursor.description or ()])

    def query(self, sql: str, params: Mapping[str, str]) -> pl.DataFrame:
        self.execute("PRAGMA query_only = ON")
        return joined(self.read(*bind_params(sql, params, mark="$")))

    def columns(self, table: str) -> Columns:
        return sqlite_columns(self, table)

    def type_for(self, dtype: pl.DataType) -> str:
        if dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
            return "INTEGER"
        if dtype.is_float():
            return "REAL"
        return next((name for name, held in _SQLITE_TYPES.items() if dtype == held), "TEXT")

    def load(self, table: str, frame: pl.LazyFrame, columns: Columns) -> None:
        marks = ", ".join("?" * len(columns))
        insert = f"INSERT INTO {self.name(table)} ({self.listed(columns)}) VALUES ({marks})"
        for batch in with_text(frame, unless=lambda dtype: self.type_for(dtype) != "TEXT").collect_batches():
            self._connection.executemany(insert, batch.iter_rows())

    def begin(self, table: str) -> None:
        self.execute("PRAGMA fullfsync = ON")  # for macOS
        self.execute("BEGIN IMMEDIATE")

    def rollback(self) -> None:
        self._connection.rollback()

    def may_recreate(self, table: str) -> bool:
        sql = """SELECT 1 FROM sqlite_master WHERE tbl_name = ?1 COLLATE NOCASE AND type != 'table'
                 UNION ALL SELECT 1 FROM pragma_table_info(?1) WHERE pk"""
        return not self.execute(sql, [table])

    def exact(self, value: str, declared: str) -> str:
        return f"{value} COLLATE BINARY"

    def create_stage(self, stage: str, table: str, columns: Columns) -> None:
        super().create_stage(stage, table, columns)
        self.execute(f"CREATE INDEX {stage}_index ON {stage} ({self.listed(columns)})")


class DuckDb(Database):
    has_zones, undoes_drop = True, True

    def __init__(self, connection: "duckdb.DuckDBPyConnection") -> None:
        self._connection = connection

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        return self._connection.execute(sql, values).fetchall()

    def read(self, sql: str, values: Mapping[str, str] = {}) -> Iterator[pl.DataFrame]:
        with Scratch() as scratch:
            result = self._connection.sql(sql, params=dict(values) or None)
            if result is None:
                raise InputError("--keys-sql gives no table. End it with a SELECT.")
            write_portable(result, path := scratch / "rows.parquet")
            rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            yield rows.clear().collect()
            yield from rows.collect_batches(chunk_size=BATCH)

    def query(self, sql: str, params: Mapping[str, str]) -> pl.DataFrame:
        self.execute("BEGIN TRANSACTION READ ONLY")
        return joined(self.read(*bind_params(sql, params, mark="$")))

    def columns(self, table: str) -> Columns:
        return {row[0]: row[1] for row in self._about("columns", table, "column_name, data_type")}

    def _about(self, what: str, table: str, fields: str = "1") -> Sequence[Sequence[Any]]:
        here = "database_name = current_database() AND schema_name = current_schema()"
        sql = f"SELECT {fields} FROM duckdb_{what}() WHERE lower(table_name) = lower(?) AND {here}"
        return self.execute(sql, [table])

    def type_for(self, dtype: pl.DataType) -> str:
        if dtype == pl.Time:  # or it would be the new TIME_NS
            return "TIME"
        with self._as_parquet(pl.LazyFrame(schema={"value": dtype})) as source:
            return str(self._connection.sql(f"FROM {source}").types[0])

    def load(self, table: str, frame: pl.LazyFrame, columns: Columns) -> None:
        with self._as_parquet(frame) as source:
            types = self._connection.sql(f"FROM {source}").types
            for number, ((name, declared), dtype) in enumerate(zip(columns.items(), types, strict=True), 1):
                if is_composite(declared) and declared != str(
                    dtype
                ):  # a cast drops and rounds what is inside
                    back = f"TRY_CAST(TRY_CAST(#{number} AS {declared}) AS {dtype})"
                    sql = f"SELECT #{number}::VARCHAR FROM {source} WHERE {back} IS DISTINCT FROM #{number}"
                    if changed := self.execute(f"{sql} LIMIT 1"):
                        raise misfit(name, declared, changed[0][0])
            self.execute(f"INSERT INTO {self.name(table)} ({self.listed(columns)}) FROM {source}")

    @contextmanager
    def _as_parquet(self, frame: pl.LazyFrame) -> Iterator[str]:
        with Scratch() as scratch:
            write_parquet(frame, path := scratch / "rows.parquet", compression="lz4")
            yield read_parquet(path)

    def begin(self, table: str) -> None:
        self.execute("SET fsync_mode = 'FULL'")  # for macOS
        self.execute("BEGIN")

    def commit(self) -> None:
        self.execute("COMMIT")
        self.execute("CHECKPOINT")  # closing would do it too, but hide a failure

    def may_recreate(self, table: str) -> bool:
        return not (self._about("indexes", table) or self._about("constraints", table))

    def exact(self, value: str, declared: str) -> str:
        return f"encode({value})" if declared == "VARCHAR" else value
