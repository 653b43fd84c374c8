"""The files of a job with `save`: whose they are, putting them in place, and noticing that they have gone.

A file is noted in the checkpoint, then renamed into place, and then its key is done. So whenever a run dies,
the next one knows its own files from anyone else's.
"""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from batchrunner.job.calling import Calling, stale_before
from batchrunner.job.files import JobFiles
from batchrunner.job.keylist import KeyList
from batchrunner.job.review import STRAY_WEB_PAGE
from batchrunner.job.storage import Storage
from batchrunner.macros.base import JobMacro
from batchrunner.macros.http.file_names import folded_path, free_name
from batchrunner.macros.http.file_types import is_web_page
from batchrunner.macros.http.save import Downloaded, Listing, SaveMacro, listing_of
from batchrunner.model.errors import InputError, os_errors
from batchrunner.model.job import Job
from batchrunner.model.outcomes import Failure, Reply
from batchrunner.model.units import counted
from batchrunner.tables.atomic import flush_drive, rename, sync_folder
from checkpoints import Checkpoint, Entry, Stored, Verdict, file_notes
from checkpoints.writer import Prepare

_GONE = "Its file has gone or changed, and the call is unsafe to repeat. Put the file back, or reset the key."


class SavedFiles(Storage):
    outlasts_a_fresh_start = True

    def __init__(self, job: Job, macro: JobMacro, keys: KeyList, files: JobFiles) -> None:
        assert isinstance(macro, SaveMacro)
        super().__init__()
        self._job, self._macro, self._place = job, macro, macro.place
        self._root = macro.place(macro.names.root)
        self._planned = dict(zip(keys.stored_form().filter(~keys.is_empty), macro.paths, strict=True))
        self._failed = 0
        self._set_aside: list[Path] = []
        own = [files.checkpoint, files.error_log, *([Path(job.sink.output)] if job.sink.output else [])]
        by_name = {
            folded_path(path.name): folded_path(str(path.resolve())) for path in own if isinstance(path, Path)
        }
        for path in macro.paths:
            taken = by_name.get(folded_path(path.rpartition("/")[2]))
            if taken and taken == folded_path(str(self._place(path).resolve())):
                raise InputError(f"A reply would be saved as {path}, which the job needs. Change --save.")

    # Before the calls

    def survey(self, log: Checkpoint | None) -> dict[str, int]:
        """Refuse to save over another's file."""
        run, unsafe = self._job.run, self._macro.unsafe
        if log is None:
            self._refuse_taken_places(self._planned, {})
            return {}
        gone = {
            log.key_text(stored.key_id): stored.key_id
            for stored, is_there in self._stock(log)
            if stored.is_good and not is_there and not (unsafe and stored.sent)
        }
        settled = set(log.settled(unsafe=unsafe, stale_before=math.inf if run.fresh else stale_before(run)))
        due = {key: path for key, path in self._planned.items() if key in gone or key not in settled}
        owners = {
            path: None if run.fresh and key not in settled else key for path, key, _ in file_notes.noted(log)
        }
        self._refuse_taken_places(due, owners)
        return {key: key_id for key, key_id in gone.items() if key in self._planned}

    def take_stock(self, log: Checkpoint) -> None:
        self._sweep(log)
        if gone := self.survey(log):
            log.reset(list(gone.values()))
            self.notes.append(
                f"Fetched again, because their files were missing or changed: {counted(len(gone), 'key')}."
            )
        if self._macro.unsafe:
            with log.snapshot():
                log.rejudge(list(self._verdicts_on_unsafe_calls(log)))

    def _stock(self, log: Checkpoint) -> Iterator[tuple[Stored, bool]]:
        """Each reply that lists a file, and whether that is there. A dead refresh may have replaced it."""
        latest = {path: sha256 for path, _, sha256 in file_notes.noted(log)}
        for stored in log.stored_replies():
            if listing := listing_of(Reply(**stored.reply)):
                is_latest = latest.get(listing.path) == listing.sha256
                yield stored, is_latest and _size(self._place(listing.path)) == listing.bytes

    def _verdicts_on_unsafe_calls(self, log: Checkpoint) -> Iterator[Verdict]:
        for stored, is_there in self._stock(log):
            if stored.sent and stored.is_good and not is_there:
                yield Verdict(stored.key_id, _GONE, Reply(**stored.reply))
            elif stored.sent and is_there and not stored.is_good:
                with suppress(Failure):
                    yield Verdict(
                        stored.key_id, None, self._macro.review(Reply(**stored.reply), (None, None))
                    )

    def _refuse_taken_places(self, due: dict[str, str], owners: dict[str, str | None]) -> None:
        spellings = {folded_path(path): path for path, key in owners.items() if key}
        for key, path in due.items():
            taken = path if owners.get(path) else spellings.get(folded_path(path))
            if taken and owners[taken] != key and os.path.lexists(self._place(taken)):
                raise InputError(
                    f"The key {key} would share the file {taken}, which an earlier run saved for "
                    f"{owners[taken]}. Move that file away, or add a column to --save that tells them apart."
                )
        if others := [p for p in due.values() if p not in owners and os.path.lexists(self._place(p))]:
            more = f", nor {len(others) - 1:,} more like it" if others[1:] else ""
            raise InputError(
                f"{self._place(others[0])} already exists, and this job did not write it{more}. To avoid "
                "overwriting it, nothing was sent. Move it away, or choose another --save."
            )

    # During the calls

    @contextmanager
    def receiving(self, log: Checkpoint, calling: Calling) -> Iterator[Prepare]:
        try:
            if calling.asked:
                log.remember(partial_files=self._macro.prefix)
                with os_errors(f"save files in {self._root}", "Choose another --save."):
                    _make_folder(self._root)
                    self._place(f"{self._macro.prefix}trial.partial").touch()
            yield lambda entries: self._put_in_place(log, entries)
        finally:
            self._sweep(log)
        self._fail_stray_web_pages(log)
        calling.failed += self._failed
        if self._set_aside:
            self.notes.append(
                "Kept under another name, because they had been edited: "
                f"{counted(len(self._set_aside), 'file')}, such as {self._set_aside[0]}."
            )

    def _put_in_place(self, log: Checkpoint, entries: list[Entry]) -> list[Entry]:
        entries, notes, moves = list(entries), [], []
        folders: dict[str, Path] = {}
        for at, entry in enumerate(entries):
            if isinstance(entry.reply, Downloaded) and (listing := listing_of(entry.reply)):
                temporary, place = entry.reply.temporary, self._place(listing.path)
                try:
                    if (folder := listing.path.rpartition("/")[0]) not in folders:
                        _make_folder(place.parent)
                        folders[folder] = place.parent
                    replaces = self._make_way(log, listing, temporary, place)
                    notes.append((listing.path, entry.key_id, listing.sha256, replaces))
                    moves.append((at, temporary, place))
                except OSError as cause:
                    entries[at] = self._unsaved(entry, temporary, place, cause)
        if notes:
            flush_drive(self._root)
            file_notes.note(log, notes)
        for at, temporary, place in moves:
            try:
                rename(temporary, place)
            except OSError as cause:
                entries[at] = self._unsaved(entries[at], temporary, place, cause)
        for each in folders.values():
            sync_folder(each)
        return entries

    def _make_way(self, log: Checkpoint, new: Listing, temporary: Path, place: Path) -> str | None:
        """See that a rename destroys nothing but the job's own file, and give that file's SHA-256."""
        if not os.path.lexists(place):
            return None
        if not (ours := file_notes.digests(log, new.path)):
            raise FileExistsError(0, "A file that this job did not write is there")
        if place.is_file():
            found = _sha256(place)
            if found in ours or _begins_with(temporary, place):
                return found
        self._set_aside.append(place.rename(free_name(place, "old")))
        return None

    def _unsaved(self, entry: Entry, temporary: Path, place: Path, cause: OSError) -> Entry:
        """One place that cannot be written costs one key."""
        error = f"Cannot save {place}: {cause.strerror}."
        if entry.sent:  # it cannot be had again
            with suppress(OSError):
                kept = free_name(temporary.with_name(place.name), "new")
                error += f" The reply is in {temporary.rename(kept)}."
        self._failed += 1
        return entry._replace(state="failed", reply=None, error=self._macro.secrets.storable(error))

    # After them

    def _sweep(self, log: Checkpoint) -> None:
        """Remove the temporary files of the latest run, and none of another job in the same folder."""
        if prefix := log.recall("partial_files"):
            start = self._place(prefix + "0")
            with suppress(OSError):
                for path in start.parent.glob(f"{start.name[:-1]}*.partial"):
                    path.unlink()
            log.remember(partial_files=None)

    def _fail_stray_web_pages(self, log: Checkpoint) -> None:
        """Only all files together show that a web page at the end of a redirect is the odd one out."""
        if not self._macro.rules.looks_for_errors:
            return
        strays, others = {}, []
        for stored in log.stored_replies():
            if stored.is_good and (listing := listing_of(Reply(**stored.reply))):
                if stored.reply["redirected"]:
                    strays[stored.key_id] = listing
                else:
                    others.append(listing)
        if strays and 2 * sum(_is_web_page(self._place(each.path)) for each in others) < len(others):
            for listing in strays.values():
                with suppress(OSError):
                    place = self._place(listing.path)
                    if self._macro.unsafe or _sha256(place) != listing.sha256:
                        place.rename(free_name(place, "old"))
                    else:
                        place.unlink()
            with log.snapshot():
                log.rejudge(Verdict(key_id, STRAY_WEB_PAGE, None) for key_id in strays)
            self._failed += len(strays)


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_web_page(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return is_web_page(file.read(1000))
    return False


def _begins_with(whole: Path, start: Path) -> bool:
    """Nothing is lost with a file that was only cut short."""
    with whole.open("rb") as one, start.open("rb") as other:
        return all(one.read(len(block)) == block for block in iter(lambda: other.read(1 << 20), b""))


def _make_folder(folder: Path) -> None:
    """So that it survives a power cut."""
    if not folder.is_dir():
        if folder.parent != folder:
            _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
