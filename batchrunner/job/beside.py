"""`write = "beside"`: the table as new columns on the key workbook's own rows, and as further sheets."""

from dataclasses import replace
from typing import Any

import polars as pl

from batchrunner.job.error_log import error_table, unfinished
from batchrunner.job.export import Written
from batchrunner.job.files import recalled
from batchrunner.job.shape import Shape
from batchrunner.job.table import INPUT_ROW, result_table
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted
from batchrunner.model.urls import shown
from batchrunner.tables.columns import folded, unique_names
from batchrunner.tables.disk import stopping_on_a_full_disk
from batchrunner.tables.flatten.builder import FlatTable
from batchrunner.tables.shape import shaped_alike
from batchrunner.tables.sinks.base import Destination
from batchrunner.tables.sinks.beside import BesideOutput
from batchrunner.tables.sources.keys import KeyTable, read_keys
from batchrunner.tables.workbook_copy.copy import WorkbookCopy
from checkpoints import Checkpoint


class Beside:
    def __init__(self, keys: KeyTable, form: Shape, destination: Destination) -> None:
        """Refuses what cannot be written. The copy is of the workbook as it was when the keys were read."""
        if keys.sheet is None:
            raise InputError(
                "--write beside copies the key workbook, and these keys are not from one. "
                "Give --keys an .xlsx file, or use --write replace."
            )
        if form.sql or form.rows == "records":
            raise InputError(
                f"--write beside keeps the workbook's own rows, so it cannot take "
                f"{'--sql' if form.sql else '--rows records'}. Leave that out, or use --write replace."
            )
        assert isinstance(destination, BesideOutput)
        self._keys, self._form, self._has_header = keys, form, bool(keys.sheet.header)
        self.unshaped = replace(form, rows="all", select=(), types={})
        workbook = WorkbookCopy(keys.sheet)
        self._output = replace(destination, workbook=workbook)
        self._output.check()
        self.warnings = list(workbook.losses)
        if not self._has_header:
            self.warnings.append(
                f"{keys.sheet.file} has no header, so the new columns get none. "
                f"The sheet {self._output.sheet_name('records')!r} will have their names."
            )

    def write(self, log: Checkpoint, destination: Destination) -> Written:
        with stopping_on_a_full_disk(str(destination.place)), log.snapshot():
            with result_table(log, self.unshaped, numbered=True) as table:
                table = replace(table, frame=table.frame.collect().lazy())
            ids = pl.read_parquet(log.key_table()[1]).to_series()
            troubled = pl.Series([row["id"] for row in unfinished(log)], dtype=ids.dtype)
            errors = error_table(log)
        return self.write_table(table, errors, ids.is_in(troubled.implode()), destination)

    def write_table(
        self, table: FlatTable, errors: pl.DataFrame, is_troubled: pl.Series, destination: Destination
    ) -> Written:
        """The table is `unshaped` and numbered. `errors` has a row for each key row that `is_troubled`."""
        keys, form, output = self._keys, self._form, self._output
        frame, notes = table.frame.collect(), list(table.notes)
        status = self.unshaped.status_columns(keys.frame.columns)
        places, state, is_all = frame[INPUT_ROW], frame[status[0]], form.rows == "all"
        table = replace(table, frame=frame.drop(INPUT_ROW, *([] if is_all else status)).lazy())
        new = self._new_columns(form.apply(table, status if is_all else []).frame.collect())
        row, records = unique_names([*keys.frame.columns, *new.columns, "_row", "_records"])[-2:]
        lines, is_first = keys.lines.gather(places).alias(row), places.is_first_distinct()
        counts = _counts(places, state).alias(records)

        sheets, several = {}, int((counts.filter(is_first) > 1).sum())
        if several or not self._has_header:
            key_columns = keys.frame.select([*dict.fromkeys(keys.columns.values())] or keys.frame.columns)
            every = pl.DataFrame([lines, *key_columns[places], *new])
            sheets[name := output.sheet_name("records")] = every.filter(counts > 0)
        if several:
            notes.append(
                f"{counted(several, 'row')} got several records: the first is beside the row, "
                f"{records} counts them, and the sheet {name!r} has all."
            )
        where = keys.lines.filter(is_troubled).alias(unique_names([*errors.columns, "_row"])[-1])
        sheets[output.sheet_name("errors")] = errors.insert_column(0, where)
        has_counts = form.records or (counts != 1).any()
        firsts = pl.DataFrame([lines, *new, *([counts] if has_counts else [])]).filter(is_first)
        destination.before_commit()
        replace(output, sheets=sheets, before_commit=destination.before_commit).write(firsts.lazy())
        return Written(keys.frame.height, notes)

    def _new_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without the user's own, and under names that none of those has."""
        inputs = self._keys.frame.clear()
        kept = shaped_alike(inputs, inputs.columns, self._form.select, {})
        new = frame.drop(name for name, column in kept.items() if column.name == name)
        taken = set(map(folded, inputs.columns))
        wishes = [f"result.{name}" if folded(name) in taken else name for name in new.columns]
        names = unique_names([*inputs.columns, *wishes])[inputs.width :]
        return new.rename(dict(zip(new.columns, names, strict=True)))


def _counts(places: pl.Series, state: pl.Series) -> pl.Series:
    """For each row of the table, how many records its input row has; null if the key has failed."""
    size = pl.len().over("place")
    count = (
        pl.when(pl.col("state") == "empty").then(0).when((pl.col("state") == "done") | (size > 1)).then(size)
    )
    return pl.DataFrame({"place": places, "state": state}).select(count).to_series()


def keys_again(log: Checkpoint) -> KeyTable:
    """The latest run's key table, from its workbook as that is now."""
    reading: dict[str, Any] | None = log.recall("workbook")
    if not reading:
        raise InputError(
            "--write beside needs a job whose latest run read its keys from a workbook. Use --write replace."
        )
    file = shown(recalled(log.path, reading["file"]))
    remedy = "Run the job again, which calls only what is not done, or export with --write replace."
    try:
        keys = read_keys(file, **reading["options"])
    except InputError as error:
        raise InputError(f"The key workbook cannot be copied: {error} {remedy}") from error
    if not keys.frame.equals(pl.read_parquet(log.key_table()[0])):
        raise InputError(f"The rows of {file} have changed since the latest run. {remedy}")
    return keys
