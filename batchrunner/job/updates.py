"""Merge and append: which replies are new to the output, and which of its columns say whose a row is."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Literal

import polars as pl

from batchrunner.job.export import Written, destination_of, export
from batchrunner.job.shape import FETCHED_AT, Shape
from batchrunner.job.table import input_table, result_table
from batchrunner.model.errors import InputError
from batchrunner.model.job import OutputSettings
from batchrunner.model.urls import Url
from batchrunner.tables.columns import as_text, unique_names
from batchrunner.tables.flatten.builder import FlatTable
from batchrunner.tables.shape import shaped_alike
from batchrunner.tables.sinks.base import Destination
from batchrunner.tables.update import Update, same_key
from checkpoints import Checkpoint, deliveries

Mode = Literal["merge", "append"]


def check_update(sink: OutputSettings, rows: pl.DataFrame, key_columns: list[str]) -> None:
    """Refuse before any call a key or a column that the output cannot hold, or could not find again."""
    destination = destination_of(sink)
    if not destination or sink.write == "beside":
        return
    if sink.write == "replace" and not sink.server_table:
        return
    update = None
    if sink.write == "append":
        name = unique_names([*rows.columns, FETCHED_AT])[-1]
        rows = rows.with_columns(pl.lit(None, pl.Datetime("us", "UTC")).alias(name))
    if sink.write != "replace":
        update = Update(sink.write, _identities(sink.write, rows, key_columns, Shape.of(sink)))
    kept = {} if sink.sql else shaped_alike(rows.clear(), rows.columns, sink.select, {})
    replace(destination, update=update, known_columns=[column.name for column in kept.values()]).check()


def is_behind(log: Checkpoint, sink: OutputSettings) -> bool:
    """Whether the checkpoint has replies that are still to be appended."""
    destination = destination_of(sink) if sink.write == "append" else None
    return bool(destination and deliveries.new_keys(log, _target("append", destination)))


def catch_up(log: Checkpoint, sink: OutputSettings) -> list[str]:
    """Append what a run that ended early has fetched. This run may refresh those keys, or not list them."""
    if not is_behind(log, sink) or not (destination := destination_of(sink)):
        return []
    form = Shape.of(sink)
    return list(update_output(log, form, destination, "append", result_table(log, form)).removed)


def update_output(
    log: Checkpoint,
    form: Shape,
    destination: Destination,
    mode: Mode,
    table: AbstractContextManager[FlatTable],
) -> Written:
    """A run's merge or append."""
    written = export_update(log, form, replace(destination, before_commit=log.save), mode, table)
    deliveries.note(log, _target(mode, destination))
    return written


def export_update(
    log: Checkpoint,
    form: Shape,
    destination: Destination,
    mode: Mode,
    table: AbstractContextManager[FlatTable],
) -> Written:
    """The same, without a note in the checkpoint. The rows that it counts are all of the output's."""
    rows, ids = input_table(log, form)
    answered = pl.Series(deliveries.new_keys(log, None), dtype=ids.dtype)
    is_done = ids.is_in(answered.implode())
    new = answered
    if destination.has_table():
        new = pl.Series(deliveries.new_keys(log, _target(mode, destination)), dtype=ids.dtype)
    written = Written(None)
    if len(answered if mode == "merge" else new):
        if mode == "append":  # last, wherever it stands among the parents
            name = unique_names([*input_table(log, Shape())[0].columns, FETCHED_AT])[-1]
            rows = rows.select(pl.exclude(name), name)
        keys = _identities(mode, rows.filter(is_done), list(log.recall("key_columns").values()), form)
        update = Update(mode, keys, ids.filter(is_done).is_in(new.implode()))
        written = export(table, replace(destination, update=update))
    return replace(written, rows=destination.count())


def merge_table(
    table: FlatTable, done: pl.DataFrame, key_columns: list[str], form: Shape, destination: Destination
) -> Written:
    """For records that no checkpoint holds, and so are all new. `done` are their keys' input rows."""
    update = Update(
        "merge", _identities("merge", done, key_columns, form), pl.repeat(True, len(done), eager=True)
    )
    written = export(nullcontext(table), replace(destination, update=update)) if len(done) else Written(None)
    return replace(written, rows=destination.count())


def mode_in_use(log: Checkpoint, destination: Destination) -> Mode | None:
    """How the job's runs write to this very output, if they do not replace it."""
    modes: list[Mode] = ["merge", "append"]
    return next((mode for mode in modes if deliveries.target(log) == _target(mode, destination)), None)


def _target(mode: Mode, destination: Destination) -> str:
    place = destination.place
    return f"{mode} {destination.name} {place.digest if isinstance(place, Url) else ''}".strip()


def _identities(mode: Mode, rows: pl.DataFrame, key_columns: list[str], form: Shape) -> pl.DataFrame:
    """The keys under the output's names and types. To append, the rows' last column is the time."""
    if form.rows == "all":
        raise InputError(
            f"--write {mode} writes only keys that are done, so it cannot be used with --rows all. Leave "
            "that out: the others are in the error log."
        )
    if mode == "merge" and not key_columns:
        raise InputError("--write merge needs keys, and this job has none. Use --write append or replace.")
    needed = key_columns if mode == "merge" else rows.columns[-1:]
    found = shaped_alike(rows, list(dict.fromkeys([*key_columns, *needed])), form.select, form.types)
    if lost := [name for name in needed if name not in found]:
        raise InputError(f"--write {mode} finds its rows by the column {lost[0]!r}. Add that to --select.")
    keys = pl.DataFrame(list(found.values()))
    if mode == "merge" and form.types:
        _refuse_joined_keys(pl.DataFrame([as_text(rows[name]) for name in found]), keys)
    return keys


def _refuse_joined_keys(texts: pl.DataFrame, converted: pl.DataFrame) -> None:
    is_first = texts.to_struct().is_first_distinct()
    texts, values = texts.filter(is_first), converted.filter(is_first).to_struct()
    if len(shared := values.filter(values.is_duplicated())):
        pair = texts.filter(values.eq_missing(shared.head(1))).head(2)
        raise same_key(pair, "once --type has converted them", "declare no type for the key")
