"""Replace a file so that readers see the old one or the new one, whole, whatever happens."""

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from batchrunner.model.errors import InputError

_PARTIAL = r"[0-9a-f]{8}\.partial(\.wal|-journal)?"  # with what a database keeps beside its file
_CROWD = 500
_WAITS_FOR_A_READER = (0.01, 0.03, 0.1, 0.3, 0.6, 1) if sys.platform == "win32" else ()
_crowded: dict[Path, list[str]] = {}


def _partial_files(folder: Path) -> list[str]:
    """A crowded folder is listed only once, or filling it would take quadratic time."""
    if (found := _crowded.get(folder)) is None:
        names = []
        with contextlib.suppress(OSError):
            names = os.listdir(folder)  # noqa: PTH208
        found = [name for name in names if ".partial" in name]
        if len(names) > _CROWD:
            _crowded[folder] = found
    return found


def sync(descriptor: int) -> None:
    """Have a file survive a power cut. On macOS, fsync leaves it in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):  # network drives may lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    """Have the names in a folder survive a power cut."""
    with contextlib.suppress(OSError):  # Windows and some network drives cannot sync a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            sync(folder)
        finally:
            os.close(folder)


def flush_drive(folder: Path) -> None:
    """Finish each `os.fsync` on this folder's drive. Only macOS needs it, and takes long: do it for many."""
    if sys.platform == "darwin":
        sync_folder(folder)


def rename(source: Path, target: Path) -> None:
    """Windows refuses while either is open, as each new file briefly is in a virus scanner or OneDrive."""
    for seconds in _WAITS_FOR_A_READER:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)  # noqa: PTH105
        time.sleep(seconds)
    return os.replace(source, target)  # noqa: PTH105 (Path's own builds another Path)


@contextlib.contextmanager
def replacing(path: Path, named: str = "") -> Iterator[Path]:
    """Yield a temporary path beside `path`; once it is written, sync it and rename it into place.

    Temporary files that a killed writer left for this path, or under the same name, are removed first.
    """
    path = path.resolve()  # replace a link's target, not the link
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{named or path.name}."
    for name in _partial_files(path.parent):
        if name.startswith(prefix) and re.fullmatch(_PARTIAL, name[len(prefix) :]):
            with contextlib.suppress(OSError):
                path.with_name(name).unlink()
    temporary = path.with_name(f"{prefix}{os.urandom(4).hex()}.partial")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            sync(file.fileno())
        with contextlib.suppress(OSError):  # a private file stays private
            shutil.copymode(path, temporary)
        try:
            rename(temporary, path)
        except PermissionError as error:
            raise InputError(
                f"{path} cannot be replaced: it is open in another program, such as Excel, or is "
                "read-only. Close it and run again."
            ) from error
        sync_folder(path.parent)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
