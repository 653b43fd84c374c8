"""What everything that writes large files shares."""

import contextlib
import errno
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import polars as pl

from batchrunner.model.errors import BatchrunnerError, Stopped

_FULL = re.compile(
    r"No space left on device|not enough space on the disk|disk is full|Dis[ck] quota exceeded|File too large"
)


@contextlib.contextmanager
def stopping_on_a_full_disk(output: Path | str) -> Iterator[None]:
    """Polars, DuckDB and SQLite each report a full disk only in words."""
    try:
        yield
    except Exception as error:
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "errno", None)
        says_so = not isinstance(error, BatchrunnerError) and _FULL.search(str(error))  # ours quote values
        if not (says_so or code in (errno.ENOSPC, "SQLITE_IOERR_WRITE")):  # the latter when over a quota
            raise
        raise Stopped(
            f"The disk is full, so {output} was not written. Free some space, then run again."
        ) from error


def write_parquet(frame: pl.LazyFrame, path: Path, compression: Literal["zstd", "lz4"] = "zstd") -> None:
    """Stream to Parquet. A row group is held in memory, so a wide table gets short ones."""
    rows = min(max(2_000_000 // (len(frame.collect_schema()) or 1), 1_000), 65_536)
    with path.open("wb") as file:  # given a path, Polars may create it after it has reported a failure
        frame.sink_parquet(file, compression=compression, row_group_size=rows)
