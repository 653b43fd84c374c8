"""The list of a folder's files, which is noted as if it were a file in that folder."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from batchrunner.model.paths import CHECKPOINT_ENDING

_NAME = re.compile(r"list of .* \(\*(.*)\)")
_NO_INPUT = re.compile(
    rf"^(\.|~\$|__pycache__$)|{re.escape(CHECKPOINT_ENDING)}|\.(errors\.csv|report\.html|log|out|partial)$"
)


def listing_of(folder: Path, ending: str) -> Path:
    return folder / f"list of {folder.name or 'the working folder'} (*{ending})"


def listed(listing: Path, of_the_job: Sequence[Path]) -> list[Path] | None:
    """None if it is no listing. Subfolders are in it whatever the ending, since a pattern may enter them."""
    if not (match := _NAME.fullmatch(listing.name)):
        return None
    ours = {each for path in of_the_job for each in (path, *path.parents)}
    with suppress(OSError), os.scandir(listing.parent.resolve()) as entries:
        found = (each for each in entries if each.name.endswith(match[1]) or each.is_dir())
        return sorted({Path(each) for each in found if not _NO_INPUT.search(each.name)} - ours)
    return []
