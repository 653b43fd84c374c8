"""A step, or a whole job, that is nothing but its SQL."""

import time
from pathlib import Path

import polars as pl

from batchrunner.job.export import may_hold_more
from batchrunner.model.job import Job
from batchrunner.model.urls import shown
from batchrunner.steps.results import QueryResult
from batchrunner.tables.shape import shape
from batchrunner.tables.sinks.base import Destination
from batchrunner.tables.sql import query


def write_query(job: Job, output: Destination) -> QueryResult:
    sink, began = job.sink, time.time()
    assert sink.sql is not None
    if job.run.dry_run:
        plan = f"A query, into {output.place}:\n\n{sink.sql.strip()}"
        return QueryResult(done=0, checkpoint=Path(), plan=plan)
    table = query(
        sink.sql, tables=job.source.tables, params=sink.param_texts, folder=sink.folder, setting="sql"
    )
    table = shape(table, select=sink.select, types=sink.types)
    if job.run.is_trial and may_hold_more(output, {}, 0):
        left = f"{output.place} was left as it is: it may come from more keys than this trial has."
        return QueryResult(done=0, output=shown(output.place), checkpoint=Path(), table=table, notes=[left])
    notes = output.write(table)
    rows, seconds = table.select(pl.len()).collect().item(), time.time() - began
    return QueryResult(
        done=0,
        rows=rows,
        seconds=seconds,
        output=shown(output.place),
        checkpoint=Path(),
        table=table,
        notes=notes,
    )
