"""A step, or a whole job, that is nothing but its SQL."""

import errno
import time
from pathlib import Path

import polars as pl

from batchrunner.job.files import folder_of
from batchrunner.model.errors import Stopped
from batchrunner.model.settings import Settings
from batchrunner.steps.results import QueryResult
from batchrunner.tables.shape import shape
from batchrunner.tables.sinks.output import Destination
from batchrunner.tables.sql import query


def write_query(step: Settings, output: Destination) -> QueryResult:
    assert step.sql is not None
    if step.dry_run:
        return QueryResult(
            done=0, checkpoint=Path(), plan=f"A query, into {output.path}:\n\n{step.sql.strip()}"
        )
    began, folder = time.time(), folder_of(step)
    try:
        table = query(step.sql, tables=step.tables, params=step.param_texts, folder=folder, setting="sql")
        table = shape(table, select=step.select, types=step.types, sql=None, params={}, folder=folder)
        notes = output.write(table)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise Stopped(f"The disk is full, so {output.path} was not written. Free some space.") from error
    rows, seconds = table.select(pl.len()).collect().item(), time.time() - began
    return QueryResult(
        done=0, rows=rows, seconds=seconds, output=output.path, checkpoint=Path(), table=table, notes=notes
    )
