"""A checkpoint in an object store. It is read and written as a local copy, whose changes are sent back."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, Protocol

from checkpoints import head as heads
from checkpoints import pieces
from checkpoints.connection import Connection
from checkpoints.files import REMEDY, CheckpointError, DiskError, Remote, connect, explained, verify
from checkpoints.head import Blob, Head, Hold, new_name

SAVE_EVERY = 2.0
"""Seconds."""
MOST_BEHIND = 8.0
"""The seconds of work that the store may lack before the run waits for it."""
SILENCE = 5.0
"""The seconds of such a wait, with the store silent or failing, after which the calls stop.
With `MOST_BEHIND`, and a second until the next commit, that is under the 15 that a crash may repeat."""
PATIENCE = 60.0
"""The seconds for which a silent store is tried again, while no call can go out."""
LARGEST_TAIL = 256 << 10
"""Bytes. No piece is smaller, so a restore takes no more requests than its size calls for."""
_SLACK = 4 * LARGEST_TAIL
_PIECE = re.compile(r"[0-9a-f]{16}-\d+")
_SQLITE = b"SQLite format 3\0"


class _Folder(Protocol):
    """It lasts as long as the object does."""

    path: Path


class Replica(Remote):
    def __init__(self, blob: Blob, new_folder: Callable[[], _Folder]) -> None:
        self.blob, self._new_folder = blob, new_folder
        self._pieces = blob.with_name(f"{blob.name}.pieces")
        self._hold: Hold | None = None
        self._is_restored = self._seems_held = False
        self._saving = threading.Lock()
        self._series = ""
        """The prefix of the latest piece, if this run sent it and knows that it arrived."""
        self._saved: pieces.Bookmark | None = None
        """How far the store has got. None if it needs a whole copy."""
        self._sealed = 0
        """The last change that is in a piece, and not just in the tail."""
        self._saved_at = monotonic()
        """When the latest save that arrived was begun."""
        self._trouble: Exception | None = None

    def __repr__(self) -> str:
        return str(self.blob)

    def __reduce__(self) -> tuple[Any, ...]:
        """A run's result holds this, and may be sent to another process."""
        return type(self), (self.blob, self._new_folder)

    @property
    def name(self) -> str:
        return self.blob.name

    @cached_property
    def _folder(self) -> _Folder:
        return self._new_folder()

    @property
    def _file(self) -> Path:
        return self._folder.path / "checkpoint.db"

    # Reading

    def exists(self) -> bool:
        return self.local_copy().exists()

    def is_running(self) -> bool:
        return self.exists() and (self._seems_held or self._hold is not None)

    def local_copy(self) -> Path:
        with self._explained():
            while not self._is_restored:
                head, version, written_at = self._read()
                # Only shown, never acted on: so here two clocks may be compared.
                self._seems_held = bool(head.holder) and time.time() - written_at < heads.LAPSE
                try:
                    self._restore(head)
                except CheckpointError:
                    if self._read()[1] == version:  # or else a run has just compacted it
                        raise
        return self._file

    def _read(self) -> tuple[Head, Any, float]:
        try:
            content, version, written_at = self.blob.read()
        except FileNotFoundError:
            return Head(), None, 0
        is_plain = content.startswith(_SQLITE)  # a local checkpoint that was copied there
        return Head(tail=content) if is_plain else Head.decode(content, self.blob), version, written_at

    def _restore(self, head: Head) -> None:
        self._is_restored = False
        for ending in ("", "-wal", "-shm"):
            Path(f"{self._file}{ending}").unlink(missing_ok=True)
        self._saved, self._sealed = None, 0
        if head.pieces:
            try:
                self._assemble(head)
            except ValueError as error:
                raise CheckpointError(f"{self} is damaged: {error}. {REMEDY}") from error
        elif head.tail:
            self._file.write_bytes(head.tail)
        self._is_restored = True

    def _assemble(self, head: Head) -> None:
        with self._workspace() as folder, ThreadPoolExecutor(8, "restore") as pool:
            fetched = pool.map(self._fetch, [folder / name for name in head.pieces])
            next(fetched).replace(self._file)
            with self._connection() as db:
                for piece in fetched:
                    pieces.apply(db, piece)
                    piece.unlink()
                pieces.track(db)  # before the tail, whose rows must be in the next tail too
                if head.tail:
                    (folder / "tail").write_bytes(head.tail)
                    pieces.unpack(folder / "tail", folder / "tail.db")
                    pieces.apply(db, folder / "tail.db")
                self._saved = pieces.position(db)

    def _fetch(self, packed: Path) -> Path:
        try:
            (self._pieces / packed.name).download(packed)
        except FileNotFoundError:
            raise ValueError(f"{self._pieces / packed.name} is missing") from None
        pieces.unpack(packed, piece := packed.with_suffix(".db"))
        packed.unlink()
        return piece

    # Holding it

    @contextmanager
    def held(self, tell: Callable[[str], None]) -> Iterator[None]:
        with self._explained():
            hold = self._hold = Hold(self.blob, self._read_to_hold, tell)
        try:
            with self._explained():
                self._restore(hold.head)  # first: if the head is wrong, the strays may be the good pieces
                heads.refuse_careless_store(self._pieces / f"{new_name()}-0")
                self._sweep(hold)
            try:
                yield
            finally:
                self._save_in_good_order(hold)
        finally:
            self._hold, self._seems_held = None, False
            hold.release()

    def _read_to_hold(self) -> tuple[Head, Any]:
        head, version, _ = self._read()
        if head.tail and not head.pieces:  # a plain file, which the head is about to replace
            self._restore(head)
            with self._workspace() as folder, self._connection() as db:
                verify(db, self)
                pieces.copy_whole(db, folder / "piece")
                return Head(self._upload(folder / "piece", ()), len(head.tail)), version
        return head, version

    def track(self, db: Connection) -> None:
        if pieces.track(db):
            self._saved, self._sealed = None, 0

    def keep_beside(self, file: Path) -> str:
        ending = file.name.removeprefix(self._file.name).removesuffix(file.suffix)
        blob = self.blob.with_name(f"{self.name}{ending}-{new_name()[:4]}{file.suffix}")
        with self._workspace() as folder, self._explained(), closing(connect(file)[0]) as db:
            pieces.copy_whole(db, folder / "whole")
            blob.upload(folder / "whole")
        return str(blob)

    @contextmanager
    def saving(self) -> Iterator[None]:
        assert self._hold
        self._save_in_good_order(self._hold)
        ended = threading.Event()
        thread = threading.Thread(
            target=self._keep_saving, args=[self._hold, ended], name="save", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _keep_saving(self, hold: Hold, ended: threading.Event) -> None:
        while not ended.wait(max(SAVE_EVERY / 10, self._saved_at + SAVE_EVERY - monotonic())):
            try:
                self._save(hold)
            except Exception as error:  # for `keep_up` to report, if it lasts
                self._trouble = error

    def keep_up(self) -> None:
        hold, began = self._hold, monotonic()
        assert hold
        while not hold.is_lost:
            if monotonic() - self._saved_at < MOST_BEHIND:
                return
            is_silent = monotonic() - hold.renewed_at > MOST_BEHIND + SILENCE
            if (is_silent or self._trouble) and monotonic() - began > SILENCE:
                raise self._unsaved(self._trouble or "the store does not answer")
            time.sleep(SAVE_EVERY / 100)
        raise hold.loss()

    def save(self) -> None:
        assert self._hold
        self._patiently(self._hold, compact=False)

    def _save_in_good_order(self, hold: Hold) -> None:
        """Before and after the calls there is time to compact."""
        self._patiently(hold, compact=True)
        with suppress(OSError):  # the next run will
            self._sweep(hold)

    def _patiently(self, hold: Hold, *, compact: bool) -> None:
        began = min(monotonic(), hold.renewed_at)  # a store that is long gone gets one more try
        while True:
            try:
                return self._save(hold, compact=compact)
            except OSError as error:
                if monotonic() - began > PATIENCE or isinstance(error, PermissionError):
                    raise self._unsaved(error) from error
            time.sleep(SAVE_EVERY / 4)

    def _unsaved(self, cause: object) -> DiskError:
        return DiskError(f"Cannot save {self}: {cause}. Fix that, and run again to resume.")

    def _save(self, hold: Hold, *, compact: bool = False) -> None:
        with self._saving:
            began, reached = monotonic(), self._saved
            changes: dict[str, Any] = {}
            if self._file.exists():
                with self._workspace() as folder, self._connection() as db:
                    reached, changes = self._cut(db, folder / "piece", hold.head, compact=compact)
            hold.renew(**changes)
            # Only now: to send a row twice does no harm, and to skip a piece would.
            if reached and "series" in changes:
                self._sealed = reached.change
            self._saved, self._saved_at, self._trouble = reached, began, None

    def _cut(
        self, db: Connection, piece: Path, head: Head, *, compact: bool
    ) -> tuple[pieces.Bookmark | None, dict[str, Any]]:
        """Upload a piece, if the changes call for one. Give how far that gets, and the head's new fields."""
        now, saved = pieces.position(db), self._saved
        # So a restore reads at most twice the checkpoint, and each whole copy is paid for by as many changes.
        is_bloated = compact and head.size > 2 * db.size() + _SLACK
        if is_bloated or now is None or saved is None or now.schema != saved.schema:
            now, head = pieces.copy_whole(db, piece), Head()
        elif now == saved:
            return now, {}
        else:
            now = pieces.copy_changes(db, piece, self._sealed)
            if now is None or now.schema != saved.schema:  # a vacuum came between
                return self._cut(db, piece.with_name("again"), head, compact=compact)
            if piece.stat().st_size <= LARGEST_TAIL:
                pieces.pack(piece, packed := piece.with_suffix(".zst"))
                return now, {"tail": packed.read_bytes()}
        series = self._upload(piece, head.series)
        return now, {"series": series, "size": head.size + piece.stat().st_size, "tail": b""}

    def _upload(self, piece: Path, series: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
        """Give the series with this piece at its end. No name is used twice: a failed upload may yet land."""
        pieces.pack(piece, packed := piece.with_suffix(".zst"))
        goes_on = series and series[-1][0] == self._series
        before, (prefix, count) = (series[:-1], series[-1]) if goes_on else (series, (new_name(), 0))
        self._series = ""
        (self._pieces / f"{prefix}-{count}").upload(packed)
        self._series = prefix
        return (*before, (prefix, count + 1))

    def _sweep(self, hold: Hold) -> None:
        """Remove the pieces that the head does not name."""
        found = set(filter(_PIECE.fullmatch, self._pieces.tags_below()))
        if strays := found.difference(hold.head.pieces):
            hold.renew()  # after the listing, which therefore has none of a successor's
            with ThreadPoolExecutor(8, "sweep") as pool:
                list(pool.map(lambda name: (self._pieces / name).unlink(), strays))

    @contextmanager
    def _workspace(self) -> Iterator[Path]:
        with TemporaryDirectory(dir=self._folder.path, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """Refuses a database that is no checkpoint of ours."""
        with explained(self), closing(connect(self, self._file)[0]) as db:
            db.execute("pragma synchronous = off")  # the copy ends with its process
            yield db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(f"The checkpoint {self} cannot be used: {error}.") from error
