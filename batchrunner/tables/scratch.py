"""Temporary folders that do not outlast the next run, even after kill -9."""

import contextlib
import shutil
import tempfile
import weakref
from pathlib import Path

from filelock import BaseFileLock, FileLock

_PREFIX = ".batchrunner-scratch-"
_LOCK = "lock"
_FILES = "files"


class Scratch:
    """A new folder, `path`, that goes at the end of a `with` block or once nothing refers to this object.

    Its process holds a lock, which the system releases however that process ends.
    """

    def __init__(self, parent: Path | None = None) -> None:
        parent = parent or Path(tempfile.gettempdir())
        _remove_abandoned(parent)
        home = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        lock = FileLock(home / _LOCK, thread_local=False)
        self._remove = weakref.finalize(self, _remove, home, lock)
        lock.acquire()
        self.path = home / _FILES
        self.path.mkdir()  # after the lock, so that a folder that is just being made never looks abandoned

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self._remove()


def _remove(home: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(home / _FILES, ignore_errors=True)
    lock.release()  # Windows removes no open file
    shutil.rmtree(home, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    for home in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # it is in use, or another user's
            if not home.is_symlink() and (home / _FILES).is_dir():
                lock = FileLock(home / _LOCK)
                lock.acquire(blocking=False)
                _remove(home, lock)
