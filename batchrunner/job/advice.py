"""What a run's summary and the status both say of the keys that are not done."""

from collections.abc import Iterator

from batchrunner.model.units import counted
from checkpoints import Counts


def not_done(counts: Counts) -> str:
    """As in `, 2 failed, 5 pending`."""
    states = (("failed", counts.failed), ("in doubt", counts.in_doubt), ("pending", counts.pending))
    return "".join(f", {number:,} {state}" for state, number in states if number)


def reset_advice(job: str, *, in_doubt: int, held: int) -> Iterator[str]:
    if in_doubt:
        yield f"To send the keys in doubt again: batchrunner reset {job} --state in_doubt"
    if held:
        yield (
            f"{counted(held, 'failed call')} may have taken effect. "
            f"To send them again: batchrunner reset {job} --state failed"
        )
