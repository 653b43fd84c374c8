"""Which keys may have killed the interpreter. A kill from outside looks the same, so none is blamed here."""

import polars as pl

from batchrunner.model.outcomes import WORKER_DIED
from checkpoints import Checkpoint


def suspects(log: Checkpoint, due: pl.Series, reach: int) -> set[int]:
    """The due keys that have killed a worker, or that a run which followed a death began with and died on.

    A death leaves at most `reach` keys unsaved, and they are the first that are due in the next run.
    """
    died = log.last_run_died()
    found = (log.recall("due_after_death") or []) if died else []
    log.remember(due_after_death=due.head(reach).to_list() if died else None)
    found += [key["id"] for key in log.keys(states=["failed"]) if key["error"] == WORKER_DIED]
    return set(due.filter(due.is_in(found))) if found else set()
