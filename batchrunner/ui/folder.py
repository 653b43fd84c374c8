"""The page's folder: what is in it, and that nothing outside it is named."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from batchrunner.model.errors import InputError, os_errors
from batchrunner.model.job import WORKFLOW_SUFFIXES
from batchrunner.tables.atomic import replacing
from batchrunner.tables.sources.keys import WORKBOOKS

KEY_FILES = {*WORKBOOKS, ".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".ndjson", ".yxdb"}
_LEVELS = 3
_MOST_ENTRIES = 20_000
"""The folder may be a home, or hold a job's downloads."""


def inside(name: object) -> Path:
    """The path from the folder. A link counts as the place that it leads to."""
    if not isinstance(name, str | Path) or "\0" in str(name):
        raise InputError(f"{name!r} is not a file's name. Choose a file.")
    if not is_inside(name):
        raise InputError(
            f"{name} is outside this page's folder. Move it there, or start batchrunner ui in a folder "
            "that holds it too."
        )
    return Path(os.path.realpath(name)).relative_to(Path.cwd().resolve())


def is_inside(name: str | Path) -> bool:
    return Path(os.path.realpath(name)).is_relative_to(Path.cwd().resolve())


def files(*endings: str) -> list[Path]:
    """The nearest first. Hidden files, Excel's locks and links that lead outside are left out."""
    found = (path for path in itertools.islice(_entries(), _MOST_ENTRIES) if path.suffix.lower() in endings)
    return [path for path in found if is_inside(path) and path.is_file() and str(path).isprintable()]


def _entries() -> Iterator[Path]:
    level = [Path()]
    for _ in range(_LEVELS):
        folders, level = level, []
        for folder in folders:
            _, below, names = next(os.walk(folder), ("", [], []))
            if "pyvenv.cfg" in names and folder != Path():
                continue
            level += (folder / n for n in sorted(below) if n[0] != "." and not (folder / n).is_symlink())
            yield from (folder / n for n in sorted(names, key=str.casefold) if not n.startswith((".", "~$")))


def unused(stem: str, *endings: str) -> str:
    """A stem that no file has with any of these endings."""
    stems = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(each for each in stems if not any(os.path.lexists(each + ending) for ending in endings))


def add_file(name: str, content: bytes) -> str:
    """Keep a file that the user has picked, under a name that replaces nothing."""
    path = Path(re.sub(r'[\x00-\x1f\\/:*?"<>|{}$]', "_", name).lstrip(".~- "))
    if path.suffix.lower() not in {*KEY_FILES, *WORKFLOW_SUFFIXES}:
        raise InputError(f"{name} cannot be read as a table. Save it as .xlsx or .csv, and add that.")
    with os_errors(f"write {path}", "Start batchrunner ui in a folder that you may write to."):
        if is_inside(path) and path.is_file() and path.read_bytes() == content:
            return path.name
        with replacing(path := Path(unused(path.stem, path.suffix) + path.suffix)) as temporary:
            temporary.write_bytes(content)
    return path.name
