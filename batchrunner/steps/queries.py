"""A step, or a whole job, that is nothing but its SQL."""

import errno
import time
from pathlib import Path

import polars as pl

from batchrunner.model.errors import Stopped
from batchrunner.model.job import Job
from batchrunner.steps.results import QueryResult
from batchrunner.tables.shape import shape
from batchrunner.tables.sinks.output import Destination
from batchrunner.tables.sql import query


def write_query(step: Job, output: Destination) -> QueryResult:
    assert step.sink.sql is not None
    if step.run.dry_run:
        return QueryResult(
            done=0, checkpoint=Path(), plan=f"A query, into {output.path}:\n\n{step.sink.sql.strip()}"
        )
    began, folder = time.time(), step.sink.folder
    try:
        table = query(
            step.sink.sql,
            tables=step.source.tables,
            params=step.sink.param_texts,
            folder=folder,
            setting="sql",
        )
        table = shape(
            table, select=step.sink.select, types=step.sink.types, sql=None, params={}, folder=folder
        )
        notes = output.write(table)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise Stopped(f"The disk is full, so {output.path} was not written. Free some space.") from error
    rows, seconds = table.select(pl.len()).collect().item(), time.time() - began
    return QueryResult(
        done=0, rows=rows, seconds=seconds, output=output.path, checkpoint=Path(), table=table, notes=notes
    )
