"""A run's last stage: the table goes to the output, in the way that `write` says."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Protocol

import polars as pl

from batchrunner.job.export import Written, destination_of, export, write_output
from batchrunner.job.shape import Shape
from batchrunner.job.updates import check_update, merge_table, update_output
from batchrunner.model.job import OutputSettings
from batchrunner.tables.flatten.builder import FlatTable
from batchrunner.tables.sources.keys import KeyTable
from checkpoints import Checkpoint


class TypedRecords(Protocol):
    """Those of a macro that gives a table, which no checkpoint holds."""

    is_answered: pl.Series

    def table(self, form: Shape, *, numbered: bool = False) -> FlatTable: ...

    def errors(self) -> tuple[pl.DataFrame, pl.Series]: ...


class JobOutput:
    def __init__(
        self, sink: OutputSettings, keys: KeyTable, rows: pl.DataFrame, key_columns: list[str]
    ) -> None:
        """Refuses an output that could not hold these `rows` of the keys."""
        check_update(sink, rows, key_columns)
        self.form, self.destination, self._beside = Shape.of(sink), destination_of(sink), None
        self._mode, self._keys, self._key_columns = sink.write, keys, key_columns
        if self.destination and sink.write == "beside":
            from batchrunner.job.beside import Beside

            self._beside = Beside(keys, self.form, self.destination)
        self.warnings = self._beside.warnings if self._beside else []
        """To be told before any call."""

    def write(self, log: Checkpoint, table: AbstractContextManager[FlatTable], *, cut_short: bool) -> Written:
        if self.destination is None:
            return Written(None)
        if self._mode in ("merge", "append"):
            written = update_output(log, self.form, self.destination, self._mode, table)
            return Written(written.rows, [*written.notes, *written.removed])
        write, workbook = partial(export, table), None
        if self._beside and (sheet := self._keys.sheet):
            write, workbook = partial(self._beside.write, log), sheet.data
        return write_output(
            log, self.form, self.destination, cut_short=cut_short, write=write, workbook=workbook
        )

    def write_typed(self, records: TypedRecords, table: FlatTable) -> Written:
        if self.destination is None:
            return Written(None)
        if self._mode == "merge":
            done = self._keys.frame.filter(records.is_answered)
            return merge_table(table, done, self._key_columns, self.form, self.destination)
        if self._beside:
            whole = records.table(self._beside.unshaped, numbered=True)
            return self._beside.write_table(whole, *records.errors(), self.destination)
        return export(nullcontext(table), self.destination)
