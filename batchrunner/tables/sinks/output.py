"""Where the result goes: a file, a table in a database file, or a folder of files."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.tables.atomic import replacing
from batchrunner.tables.columns import listing
from batchrunner.tables.disk import stopping_on_a_full_disk
from batchrunner.tables.sinks.formats import FORMATS, SHEET
from batchrunner.tables.sinks.partitions import our_files, write_partitions
from batchrunner.tables.yxdb import yxdb_library

DATABASES = (".duckdb", ".ddb", ".sqlite", ".sqlite3", ".db")


@dataclass(frozen=True)
class Destination:
    """An output. Its path's ending gives the format; with `partition_by` the path names a folder."""

    path: Path
    table: str | None = None
    partition_by: str | None = None

    @property
    def is_database(self) -> bool:
        return self._suffix in DATABASES

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower() or (".parquet" if self.partition_by else "")

    @property
    def _table(self) -> str:
        return self.table or self.path.stem

    def check(self) -> None:
        """Refuse an output that could not be written. This leaves nothing on disk."""
        known = [*FORMATS, *DATABASES]
        if self._suffix not in known:
            raise InputError(
                f"--output {self.path} does not end in a known format.{did_you_mean(self._suffix, known)} "
                f"Use one of {', '.join(known)}."
            )
        if self._suffix == ".yxdb":
            yxdb_library()
        if self.table and not self.is_database:
            raise InputError(f"--table is for a .duckdb or .sqlite output, not {self.path}. Leave it out.")
        if self.partition_by and self.is_database:
            raise InputError("--partition-by writes files, not tables. Use an --output such as regions.csv.")
        with self._explained():
            if self.path.exists() and self.path.is_dir() != bool(self.partition_by):
                found = "a file, and --partition-by needs a folder" if self.partition_by else "a folder"
                raise InputError(f"--output {self.path} is {found}. Remove it or choose another name.")
            nearest = next(folder for folder in self.path.resolve().parents if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
            if self.path.is_file():
                self.path.open("rb+").close()  # on Windows this fails while Excel has it open
            if self.is_database:
                from batchrunner.tables.sinks.databases import check_database

                check_database(self.path)
            if self._suffix == ".xlsx":
                for path in filter(Path.is_file, our_files(self.path) if self.partition_by else [self.path]):
                    _refuse_other_sheets(path)

    def write(self, frame: pl.LazyFrame) -> list[str]:
        """Replace the output with these rows, with notes on what went. On failure, the old output stands."""
        self.check()
        with self._explained():
            if self.partition_by:
                removed = write_partitions(
                    frame, self.path.resolve(), self.partition_by, self._suffix, FORMATS[self._suffix]
                )
                if removed:
                    return [
                        f"Removed from {self.path}, since no row has their value now: {listing(removed)}."
                    ]
            elif self.is_database:
                from batchrunner.tables.sinks.databases import write_table

                write_table(frame, self.path, self._table)
            else:
                with replacing(self.path) as temporary:
                    FORMATS[self._suffix].write(frame, temporary)
        return []

    def stamp(self) -> str | None:
        """A token that changes whenever the output is touched, or None if there is no output."""
        files = [self.path]
        if self.partition_by:
            files += our_files(self.path)
        elif self.is_database:  # where a change may still wait
            files += filter(Path.exists, (Path(f"{self.path}{ending}") for ending in ("-wal", ".wal")))
        try:
            marks = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
        except (FileNotFoundError, NotADirectoryError):
            return None
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]

    def scan(self) -> pl.LazyFrame:
        """The output, read back. CSV and TSV have no types, so their columns are text."""
        if not self.path.exists():
            raise InputError(f"{self.path} has not been written. Run its job first.")
        if self.is_database:
            from batchrunner.tables.sinks.databases import scan_table

            return scan_table(self.path, self._table)
        files = our_files(self.path) if self.partition_by else [self.path]
        frames = [FORMATS[self._suffix].scan(path) for path in files]
        return pl.concat(frames or [pl.LazyFrame()], how="diagonal_relaxed")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with stopping_on_a_full_disk(self.path):
                yield
        except OSError as error:
            raise InputError(
                f"--output {self.path} cannot be written: {error.strerror or error}. Close any program that "
                "has it open, or choose another place."
            ) from error
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"The result cannot be written as {self._suffix}: {error}. Choose another format, or "
                "change the column with --type or --sql."
            ) from error


def _refuse_other_sheets(path: Path) -> None:
    from batchrunner.tables.excel import sheet_names

    if others := [name for name in sheet_names(path) if name != SHEET]:
        raise InputError(
            f"{path} has sheets that writing the output would destroy: {listing(others)}. "
            "Choose another --output, or move the file away."
        )
