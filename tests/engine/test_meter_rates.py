"""A meter's rate and budget, in virtual time, and the headers that state a quota."""

import asyncio
import random
from collections import Counter

import pytest
from multidict import CIMultiDict

from batchrunner.engine.ledger import Ledger
from batchrunner.macros.http.limits import quota
from batchrunner.macros.http.messages import Response
from batchrunner.macros.http.statuses import failure_for
from batchrunner.model.errors import Stopped
from batchrunner.model.meters import Spending
from batchrunner.model.outcomes import Transient
from batchrunner.model.secrets import Secrets
from tests.engine.simulation import MINUTE, Simulation


class Metered(Simulation):
    def __init__(self, costs, most, budget=None, **options):
        super().__init__(lambda seen: 200, len(costs), **options)
        self.costs = costs
        rates = [("tokens", most, MINUTE)]
        self.ledger = Ledger(Spending(), {"tokens": {"n": 1}}, budget, rates, lambda: self._time.read())
        self.ledger.open(self.save, self.tell)

    async def save(self):
        pass

    async def request(self, call):
        answer = await super().request(call)
        call.spend({"tokens": self.costs[call.keys[0][0]]})
        return answer

    def by_minute(self):
        used = Counter()
        for seen in self.seen:
            used[seen.at // MINUTE] += self.costs[seen.key]
        return [used[minute] for minute in sorted(used)]


@pytest.mark.parametrize("latency", [0.05, 3])
@pytest.mark.parametrize("spread", [0, 0.5])
def test_tokens_keep_close_below_their_rate(latency, spread):
    chance = random.Random(0)
    costs = [int(chance.lognormvariate(6, spread)) for _ in range(2000)]
    job = Metered(costs, 90_000, latency=latency).run()
    assert max(job.by_minute()) <= 90_000 + max(costs)
    assert min(job.by_minute()[1:-1]) > 0.9 * 90_000


def test_the_tighter_of_two_rates_holds():
    job = Metered([10] * 500 + [1000] * 500, 60_000).run(rate=5)
    times = [seen.at for seen in job.seen]
    assert times[499] == pytest.approx(100, rel=0.02)
    assert times[-1] - times[500] == pytest.approx(500, rel=0.03)


ZENDESK = [("X-Rate-Limit-Remaining", "699"), ("RateLimit-Remaining", "699"), ("RateLimit-Reset", "41")]


@pytest.mark.parametrize(
    ("headers", "left"),
    [
        (ZENDESK, (699, 41)),
        ([*ZENDESK, ("Zendesk-RateLimit-Tickets-Index", "total=100; remaining=9; resets=30")], (9, 30)),
        ([("RateLimit", '"day";r=900;t=5000'), ("RateLimit", '"burst";r=2;t=10')], (2, 10)),
        ([("RateLimit", '"burst";r=0;t=1'), ("RateLimit", '"hour";r=0;t=600')], (0, 600)),
        ([("RateLimit", '"day";r=900;t=5000'), ("RateLimit-Policy", '"burst";q=2;w=10')], (900, 5000)),
        ([*ZENDESK, ("X-Storage-Limit", "remaining=0; reset=9")], (699, 41)),
        (ZENDESK[:1], None),
    ],
)
def test_the_tightest_stated_quota_holds(headers, left):
    assert quota(CIMultiDict(headers)) == left


class Unreliable(Metered):
    """It bills a success and a timeout, and is down for a while."""

    def __init__(self, seed):
        self.chance, self.bill = random.Random(seed), []
        super().__init__(
            [self.chance.randint(1, 100) for _ in range(2000)], 500_000, budget=("tokens", 50_000)
        )
        self.jitter, self.down_at = 0.2, self.chance.uniform(0.5, 6)

    async def request(self, call):
        fate = self.chance.choices(["fine", "timeout", 429, 500, 404], [84, 4, 4, 4, 4])[0]
        fate = 502 if self.down_at < self._time.now < self.down_at + 30 else fate
        if type(fate) is int:
            await asyncio.sleep(self.latency)
            call.spend({"tokens": 0})
            raise failure_for(Response(fate, {}, b"", None), Secrets(()))
        self.bill.append(self.costs[call.keys[0][0]])
        if fate == "timeout":
            await asyncio.sleep(3)
            raise Transient("Timed out.")
        return await super().request(call)


@pytest.mark.parametrize("seed", range(20))
def test_a_budget_holds_through_outages_refusals_and_timeouts(seed):
    job = Unreliable(seed)
    with pytest.raises(Stopped, match="could go over the budget"):
        job.run()
    assert 40_000 < sum(job.bill) <= 50_000


@pytest.mark.parametrize(("latency", "leap", "left"), [(0.01, 90, 1500), (0.02, 45, 500), (2, 25, 700)])
def test_a_leap_in_costs_passes_a_budget_by_one_call_at_most(latency, leap, left):
    job = Metered([1] * 500 + [leap] * 500, 1e12, budget=("tokens", 500 + left), latency=latency)
    with pytest.raises(Stopped, match="could go over the budget"):
        job.run()
    assert sum(job.costs[seen.key] for seen in job.seen[:-1]) <= 500 + left


@pytest.mark.parametrize("latency", [0.2, 2])
def test_a_budget_with_room_hardly_slows_a_job(latency):
    costs = random.Random(0).choices(range(80, 120), k=2000)
    free, held = (Metered(costs, 1e12, budget, latency=latency) for budget in (None, ("tokens", 400_000)))
    assert held.run().seconds < 1.2 * free.run().seconds
