"""Never stale by accident: a key's files must be what they were when it was done."""

from batchrunner.job.keylist import KeyList
from batchrunner.macros.base import SentFiles
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted, quoted
from checkpoints import Checkpoint

_MOST_LISTED = 10
Digests = dict[str, dict[str, str]]
"""For each stored key, the digest of each of its files."""


def checked_digests(
    files: SentFiles, keys: KeyList, log: Checkpoint, *, unsafe: bool, keep: bool
) -> tuple[dict[str, object], list[str]]:
    """Refuse a finished key whose file has changed. A file that has gone is no change.

    Gives the facts to remember, and the keys whose files have changed.
    """
    files.known |= log.recall("files") or {}
    digests: Digests = log.recall("files_of_keys") or {}
    finished = {*log.answered_keys(), *(log.sent_keys() if unsafe else ())} if digests else set()
    stored = keys.stored_form()
    rows = (stored.is_first_distinct() & ~keys.is_empty).arg_true()
    changed: dict[str, None] = {}
    outdated = []
    for name, key in zip(stored.gather(rows), keys.keys_at(rows), strict=True):
        then, now = digests.get(name, {}), files.digests(key)
        if differing := [file for file in now if then.get(file, now[file]) != now[file]]:
            outdated.append(name)
            if name in finished:
                changed |= dict.fromkeys(differing)
        digests[name] = then | now
    if changed and not keep:
        listed = [*changed][:_MOST_LISTED] + ["..."] * (len(changed) > _MOST_LISTED)
        whole = "" if unsafe else ", or --fresh to set them aside and start over"
        raise InputError(
            f"{counted(len(changed), 'file has', 'files have')} changed since being sent:\n  "
            + "\n  ".join(listed)
            + f"\nAdd --keep to keep the finished keys{whole}. To send a key's files again: "
            f"batchrunner reset {quoted(log.path)} --key KEY"
        )
    return {"files": files.known, "files_of_keys": digests}, outdated
