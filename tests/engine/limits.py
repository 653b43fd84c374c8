"""Every shape of limit, and a job that meets one through the real gate, in simulated time."""

import asyncio
import math
import random
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from batchrunner.model.outcomes import Overloaded, Reply, Throttled
from tests.engine.simulation import Simulation

LATE = 0.002


@dataclass
class Bucket:
    """A token bucket. With a size of 1 or 2 it is a leaky one."""

    rate: float
    size: float

    def __str__(self):
        return f"bucket of {self.size:g}, {self.rate:g}/s"

    def start(self, chance):
        self._tokens, self._at = self.size, 0.0

    def wait(self, now):
        """The seconds until a call would pass."""
        self._tokens, self._at = min(self.size, self._tokens + (now - self._at) * self.rate), now
        return (1 - self._tokens) / self.rate

    def note(self, now, accepted, until):
        self._tokens -= accepted

    def least_seconds(self, calls):
        return (calls - self.size) / self.rate


@dataclass
class Sliding:
    size: int
    period: float
    counts_refusals: bool = False

    def __str__(self):
        return f"{type(self).__name__.lower()} {self.size} in {self.period:g} s" + (
            ", refusals count" * self.counts_refusals
        )

    def start(self, chance):
        self._times = deque(maxlen=self.size)

    def wait(self, now):
        return self._times[0] + self.period - now if len(self._times) == self.size else 0

    def note(self, now, accepted, until):
        if accepted or self.counts_refusals:
            self._times.append(now)

    def least_seconds(self, calls):
        return (calls - 1) // self.size * self.period


class Fixed(Sliding):
    """Its periods go by the API's clock, so the job begins anywhere within one."""

    def start(self, chance):
        self._ends, self._used = chance.uniform(0, self.period), 0
        self._first_ends = self._ends

    def wait(self, now):
        if now >= self._ends:
            self._ends, self._used = now + self.period - (now - self._ends) % self.period, 0
        return self._ends - now if self._used >= self.size else 0

    def note(self, now, accepted, until):
        self._used += accepted or self.counts_refusals

    def least_seconds(self, calls):
        return super().least_seconds(calls) - self.period + self._first_ends


@dataclass
class InFlight:
    size: int

    def __str__(self):
        return f"{self.size} in flight"

    def start(self, chance):
        self._ends, self._busy = [], 0.0

    def wait(self, now):
        self._ends = [end for end in self._ends if end > now]
        return min(self._ends) - now if len(self._ends) >= self.size else 0

    def note(self, now, accepted, until):
        if accepted:
            self._ends.append(until)
            self._busy += until - now + LATE / 2  # nobody can use a place while the call is on its way

    def least_seconds(self, calls):
        return self._busy / self.size


class Score(NamedTuple):
    share: float
    """The least time in which the limits allow the job, over the time that it took."""
    refused: float
    failed: int

    @property
    def is_on_target(self):
        return self.share >= 0.9 and self.refused <= 0.03 and not self.failed


class Limited(Simulation):
    """Calls reach the API up to 2 ms late, and its latency varies by half either way.

    With an even seed a refusal takes as long as an answer, and with an odd one a tenth of that.
    """

    def __init__(self, limits, keys, *, latency=0.02, retry_after=False, refusal=Throttled):
        super().__init__(None, keys, latency=latency)
        self.limits, self.retry_after, self.refusal = limits, retry_after, refusal

    def score(self, seed, **pace):
        self._chance, self._is_quick, self.done, self.refused = random.Random(seed), seed % 2, set(), 0
        self._last = 0
        for limit in self.limits:
            limit.start(self._chance)
        self.run(seed=seed, **pace)
        least = max(limit.least_seconds(len(self.keys)) for limit in self.limits) + self.latency
        return Score(least / self.seconds, self.refused / (self.refused + len(self.done)), len(self.failed))

    async def request(self, call):
        # Calls arrive in order, each at a moment that is worked out ahead, which saves the loop a timer.
        now = self._time.now
        arrives = self._last = max(now + self._chance.uniform(0, LATE), self._last)
        ends = arrives + self.latency * self._chance.uniform(0.5, 1.5)
        wait = max(limit.wait(arrives) for limit in self.limits)
        for limit in self.limits:
            limit.note(arrives, wait <= 0, ends)
        if wait <= 0:
            await asyncio.sleep(ends - now)
            return Reply(b"{}")
        self.refused += 1
        await asyncio.sleep(arrives - now + self.latency * (0.1 if self._is_quick else 1))
        raise self.refusal("Too fast.", wait=math.ceil(wait) if self.retry_after else None)


def shapes():
    """Limits, each with the keys of a short job: about half a minute's worth, or ten periods."""
    yield from (
        ([Bucket(rate, size)], 30 * rate) for rate, size in [(20, 20), (100, 100), (100, 10), (50, 2)]
    )
    yield from (([Bucket(rate, size)], 600) for rate, size in [(1, 60), (2, 5), (0.2, 10)])
    for kind in (Sliding, Fixed):
        yield from (([kind(size, 1)], 60 * size) for size in (20, 50))
        yield from (
            ([kind(size, period)], 19 * size // 2) for size, period in [(100, 10), (60, 60), (300, 60)]
        )
        yield from (([kind(size, period)], 19 * size // 2) for size, period in [(75, 7), (150, 300)])
    yield from (([Sliding(size, period, True)], 19 * size // 2) for size, period in [(100, 10), (60, 60)])
    yield [Sliding(10, 1), Sliding(200, 60)], 1900
    yield [Bucket(30, 30), Fixed(300, 30)], 2850
    yield [Sliding(50, 5), Fixed(400, 120)], 3800
    yield from (([InFlight(size)], 800 * size) for size in (2, 5, 20))


def random_job(seed):
    """A job that one limit holds back for half a minute at least, and for five of its periods."""
    chance = random.Random(seed)

    def between(least, most):
        return least * (most / least) ** chance.random()

    while True:
        kind = (Bucket, Sliding, Fixed, InFlight)[seed % 4]
        keys, latency, size = int(between(500, 4000)), between(0.01, 0.5), int(between(10, 400))
        if kind is InFlight:
            limit = InFlight(int(between(2, 40)))
            rate, size = limit.size / latency, limit.size
        elif kind is Bucket:
            limit = Bucket(rate := round(between(0.5, 130), 1), size := int(between(2, 200)))
        else:
            limit = kind(size, chance.choice([1, 10, 60, round(between(1, 300), 1)]))
            rate = size / limit.period
        if keys >= max(30 * rate, 5 * size) and rate * latency < 40:
            refusal = Overloaded if kind is Bucket and chance.random() < 0.4 else Throttled
            retry_after = refusal is Throttled and chance.random() < 0.25
            return Limited([limit], keys, latency=latency, retry_after=retry_after, refusal=refusal)
