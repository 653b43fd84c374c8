"""A folder with one file for each value of a column."""

import hashlib
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from batchrunner.model.errors import InputError
from batchrunner.tables.atomic import rename, replacing, sync_folder
from batchrunner.tables.columns import find_column, listing, text_of
from batchrunner.tables.scratch import Scratch
from batchrunner.tables.shape import refuse_absent
from batchrunner.tables.sinks.formats import Format

MANIFEST = ".batchrunner-files"  # lists the files that are ours to replace and remove
_ROWS_AT_ONCE = 1_000_000
# Windows keeps some names for its devices.
_PLAIN = re.compile(r"(?!(con|prn|aux|nul|com\w|lpt\w)$)\w[\w -]{0,49}(?<! )", re.IGNORECASE)


def file_stems(values: list[str | None]) -> dict[str | None, str]:
    """A name for each value that is safe on every system, even where case is ignored.

    A plain value is its own name. Any other gets a hash of itself, which keeps it apart.
    """
    twins = Counter(_as_compared(value) for value in values if value)

    def stem(value: str) -> str:
        if _PLAIN.fullmatch(value) and twins[_as_compared(value)] == 1:
            return value
        readable = re.sub(r"[^\w-]+", "_", value).strip("_-")[:40]
        return f"{readable or '_'}~{hashlib.sha256(value.encode()).hexdigest()[:10]}"

    return {value: "~null" if value is None else stem(value) for value in values}


def _as_compared(name: str) -> str:
    """The name as Windows and macOS compare it."""
    return unicodedata.normalize("NFKD", name).upper().casefold()


def our_files(folder: Path) -> list[Path]:
    """The files that we wrote, in the order of their values' first rows."""
    try:
        names = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except ValueError as error:
        raise InputError(f"{folder / MANIFEST} is damaged. Remove the folder and run again.") from error
    return [folder / Path(name).name for name in names]


def write_partitions(
    frame: pl.LazyFrame,
    folder: Path,
    column: str,
    suffix: str,
    format: Format,
    before_commit: Callable[[], None],
) -> list[str]:
    """Write every file aside, and only then move them into place. Returns those that it removes."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Scratch(folder.parent) as scratch:
        (staging := scratch / "new").mkdir()
        names = []
        for stem, rows in _groups(frame, column):
            names.append(stem + suffix)
            format.write(rows.lazy(), staging / names[-1])
        for name in names:
            with (staging / name).open("rb+") as file:
                os.fsync(file.fileno())  # writing the list then flushes the drive, once for all
        before_commit()
        if folder.exists():
            return _merge(staging, folder, names)
        _list(staging, names)
        rename(staging, folder)
        sync_folder(folder.parent)
        return []


def _merge(staging: Path, folder: Path, names: list[str]) -> list[str]:
    old = {path.name for path in our_files(folder)}
    others = {_as_compared(path.name) for path in folder.iterdir() if path.name not in old}
    if foreign := [name for name in names if _as_compared(name) in others]:
        raise InputError(
            f"{folder} has files that are not from this job: {listing(foreign, 5)}. Move them away."
        )
    stale = sorted(old.difference(names))
    removed = [name for name in stale if (folder / name).exists()]
    _list(folder, names + stale)  # so that after a kill, the next run still knows them all
    try:
        for name in stale:  # first, since a new name may differ from one of these only in case
            (folder / name).unlink(missing_ok=True)
        for name in names:
            (staging / name).replace(folder / name)
    except PermissionError as error:
        raise InputError(f"{folder / name} is open in another program. Close it and run again.") from error
    _list(folder, names)
    return removed


def _list(folder: Path, names: list[str]) -> None:
    with replacing(folder / MANIFEST) as temporary:
        temporary.write_text(json.dumps(names, indent=0), encoding="utf-8")


def _groups(frame: pl.LazyFrame, column: str) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each value's file name and rows. A large table is read several times, for some values each time."""
    schema = frame.collect_schema()
    found = find_column(column, schema.names())
    if not found:
        refuse_absent(frame, "--partition-by", column)
        return
    value = text_of(pl.col(found[0]), schema[found[0]]).alias("value")
    sizes = frame.select(value).group_by("value", maintain_order=True).len().collect(engine="streaming")
    stems = file_stems(sizes["value"].to_list())
    passes = sizes.group_by(pl.col("len").cum_sum() // _ROWS_AT_ONCE, maintain_order=True).agg("value")
    for values in passes["value"]:
        rows = frame.filter(value.is_in(values.implode(), nulls_equal=True)).collect(engine="streaming")
        places = rows.select(value).with_row_index().group_by("value", maintain_order=True).agg("index")
        for each, indices in zip(places["value"], places["index"], strict=True):
            yield stems[each], rows[indices]
