"""A job's meters: from its settings and its checkpoint to a ledger, and from there to words."""

from collections.abc import Mapping
from time import perf_counter

from batchrunner.engine.ledger import Ledger
from batchrunner.model.job import MeteredSettings, PaceSettings
from batchrunner.model.meters import Spending, declared, listed
from batchrunner.model.units import CALLS, allowance, rates, span
from checkpoints import Checkpoint, reading


def spending_in(log: Checkpoint) -> Spending:
    """With the calls of any runs that kept no ledger."""
    spending = Spending.of(log.recall("spending"))
    tries = spending.calls - spending.follow_ups
    unmetered = max(0, sum(run["calls"] for run in reading.runs(log)) - tries)
    spending.calls += unmetered
    for account in spending.accounts.values():
        account.unpriced += unmetered
    return spending


def ledger_for(settings: MeteredSettings, pace: PaceSettings, log: Checkpoint) -> Ledger:
    budget = allowance(settings.budget) if settings.budget else None
    of_meters = [each for each in rates(pace.rate) if each[0] != CALLS]
    is_paged = settings.paginate not in (None, "none")
    return Ledger(
        spending_in(log), declared(settings.meters), budget, of_meters, perf_counter, is_paged=is_paged
    )


def projection(
    run: Mapping[str, float],
    totals: Mapping[str, float],
    share: float,
    seconds_in_calls: float,
    pace: PaceSettings,
    budget: str | None,
) -> str:
    """What the whole job will take, if the keys that are left need `share` times what this run did."""
    rest = {name: used * share for name, used in run.items()}
    whole = {name: totals[name] + more for name, more in rest.items()}
    # A short trial never reaches its concurrency, so its own duration says little.
    times = [seconds_in_calls * share / max(1, min(pace.concurrency, rest[CALLS]))]
    times += (rest[name] / most * period for name, most, period in rates(pace.rate))
    rounded = {name: float(f"{total:.3g}") for name, total in whole.items()} | {CALLS: round(whole[CALLS])}
    words = (
        f"Going by this run, the whole job will use about {listed(rounded)}. "
        f"The rest will take about {span(max(times))}, if the API keeps up."
    )
    if budget and whole[allowance(budget)[0]] > allowance(budget)[1]:
        words += f" That is more than the budget of {budget}."
    return words
