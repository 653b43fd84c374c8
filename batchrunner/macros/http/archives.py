"""A reply that is a gzip or zip file. Nothing of it is written to disk."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath

from batchrunner.macros.documents import excerpt
from batchrunner.macros.http.compression import GZIP, ZIP, unpacked
from batchrunner.macros.http.link import too_large
from batchrunner.model.outcomes import Failure, Transient
from batchrunner.tables.columns import listing


def files_in(body: bytes, pattern: str | None, setting: str, most: int, status: int) -> list[bytes]:
    """A gzip file's content; or a zip's only file, or those that fit the pattern, which may be in gzip."""
    left = most

    def whole(pieces: Iterable[bytes]) -> bytes:
        nonlocal left
        kept = []
        for piece in pieces:
            if (left := left - len(piece)) < 0:  # the sizes that an archive states may be false
                raise too_large(most, status)
            kept.append(piece)
        return b"".join(kept)

    try:
        files = list(map(whole, _members(body, pattern, setting, status))) if body.startswith(ZIP) else [body]
        return [whole(unpacked(each, "gzip")) if each.startswith(GZIP) else each for each in files]
    except Failure:
        raise
    except Exception as error:  # zipfile raises many kinds, by which byte is wrong
        message = f"The reply's archive is cut off or damaged: {excerpt(str(error))}."
        raise Transient(message, status=status) from None


def _members(body: bytes, pattern: str | None, setting: str, status: int) -> Iterator[Iterator[bytes]]:
    def refused(what: str) -> Failure:
        return Failure(
            f'{what} To keep the archive as it is, use save = "files/{{COLUMN}}.zip".', status=status
        )

    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        files = [each for each in archive.infolist() if not (each.is_dir() or _is_litter(each.filename))]
        chosen = [each for each in files if not pattern or _fits(each.filename, pattern)]
        if not chosen or (len(chosen) > 1 and not pattern):
            names = listing((each.filename for each in files), 8)
            largest = max(files, key=lambda each: each.file_size).filename if files else ""
            wanted = f"{setting}:*{PurePosixPath(largest).suffix}"
            raise refused(
                f'The zip holds these files: {names}. Say which to read, as in reply = "{excerpt(wanted)}".'
            )
        for each in chosen:
            # zipfile unpacks the other methods with no limit on what one step may give.
            if each.flag_bits & 1 or each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise refused("The zip is encrypted, or packed by another method than Deflate.")
            with archive.open(each) as file:
                yield iter(partial(file.read, 1 << 20), b"")


def _is_litter(path: str) -> bool:
    return path.startswith("__MACOSX/") or PurePosixPath(path).name == ".DS_Store"


def _fits(path: str, pattern: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in (path, PurePosixPath(path).name))
