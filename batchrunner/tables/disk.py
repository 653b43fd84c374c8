"""What everything that writes large files shares."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import polars as pl

from batchrunner.model.errors import BatchrunnerError, Stopped

_FULL = re.compile(
    r"No space left on device|not enough space on the disk|disk is full|Dis[ck] quota exceeded|File too large"
)
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]')


def probe_writable(path: Path) -> None:
    """Raise now the OSError that making this file would, and leave nothing behind."""
    if os.name == "nt" and (found := _NOT_ON_WINDOWS.search(str(path).removeprefix(path.drive))):
        raise OSError(errno.EINVAL, f"Windows allows no {found[0]!r} in a name")
    nearest = next((folder for folder in path.resolve().parents if folder.exists()), None)
    if nearest is None:
        raise OSError(errno.ENOENT, f"{path.resolve().drive} is not a drive or share that can be reached")
    # Not tempfile: where Windows denies access, it tries two billion other names.
    probe = nearest / f".{path.name}.{os.urandom(4).hex()}.partial"
    probe.touch(exist_ok=False)
    with contextlib.suppress(OSError):  # a virus scanner may hold it; the next write removes it
        probe.unlink()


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
