"""The real pool and gate, on a loop whose clock jumps to the next timer: hours pass in a moment."""

import asyncio
import math
import random
import selectors
from collections import Counter
from typing import NamedTuple

from multidict import CIMultiDict

from batchrunner.engine.call_state import Past
from batchrunner.engine.pool import Pool, Work
from batchrunner.engine.traffic import Pace
from batchrunner.macros.http.limits import quota
from batchrunner.macros.http.messages import Response
from batchrunner.macros.http.statuses import failure_for
from batchrunner.model.contract import Macro, Safety, Workload
from batchrunner.model.outcomes import Failure, Reply
from batchrunner.model.secrets import Secrets

MINUTE, HOUR = 60, 3600


class VirtualTime(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        assert self.now < 48 * HOUR, "the run does not end"
        return []

    def read(self):
        self.now += 1e-7  # as on a real clock, no two moments are the same
        return self.now


class Seen(NamedTuple):
    key: int
    at: float
    number: int
    attempt: int


def response(status, **headers):
    return status, CIMultiDict({name.replace("_", "-"): str(value) for name, value in headers.items()})


def bucket(rate, size):
    """Whether a limit accepts a call now. `rate` is a function of the time."""
    tokens, last = size, 0.0

    def accepts(now):
        nonlocal tokens, last
        tokens, last = min(size, tokens + (now - last) * rate(now)), now
        tokens -= (accepted := tokens >= 1)
        return accepted

    return accepts


class Simulation(Macro):
    """A job, its API and its journal. `answer` gives a status, a `response` or a Failure for a `Seen`."""

    full = False
    jitter = 0
    ledger = host_of = None
    timeout = math.inf

    def __init__(self, answer, keys, *, latency=0.02, safety=Safety.READ_ONLY, workload=Workload.REQUESTS):
        self.answer, self.keys, self.latency = answer, range(keys), latency
        self.safety, self.workload = safety, workload
        self.done, self.failed, self._past = set(), {}, {}

    def run(self, concurrency=64, retries=4, rate=None, patience=None, seed=0, found=None):
        """Run the keys that are not done. As in a real run, those that have failed go last."""
        random.seed(seed)  # the jitter of retries
        self.seen, self.notices, self.failed, self._attempts = [], [], {}, Counter()
        due = sorted((key for key in self.keys if key not in self.done), key=self._past.__contains__)
        batches = [([key], [(key,)]) for key in due]
        canary = [(max(self.done),)] if self.done else ()
        work = Work(iter(batches), dict(self._past), canary, reversed([*enumerate(batches)]), bool(self.done))
        work.size, work.host_of, work.found = len(batches), self.host_of, lambda host: found
        self._time = VirtualTime()
        loop = asyncio.SelectorEventLoop(self._time)
        loop.time, loop._clock_resolution = self._time.read, 1e-9  # or on Windows timers fire 16 ms early
        pace = Pace(concurrency, retries, rate, patience, self.ledger, self.timeout)
        self.pool = pool = Pool(self, work, pace, self, loop.time)
        try:
            loop.run_until_complete(pool.run())
        finally:
            self.seconds = self._time.now
            loop.close()
        return self

    async def __call__(self, call):
        return [await call.send(self.request, call)]

    async def request(self, call):
        key = call.keys[0][0]
        self._attempts[key] += 1
        self.seen.append(seen := Seen(key, self._time.now, len(self.seen) + 1, self._attempts[key]))
        answer = self.answer(seen)
        await asyncio.sleep(self.latency + (self.jitter and random.uniform(0, self.jitter)))
        if isinstance(answer, Failure):
            raise answer
        status, headers = response(answer) if isinstance(answer, int) else answer
        if status != 200:
            raise failure_for(Response(status, headers, b"", None), Secrets(()))
        if left := quota(headers):
            call.quota(*left)
        return Reply(b"{}")

    def settle(self, call, outcomes):
        (key,), (outcome,) = call.ids, outcomes
        if isinstance(outcome, Reply):
            self.done.add(key)
        else:
            self.failed[key], self._past[key] = outcome, Past(True, outcome.signature, None)

    def postpone(self, call, failure=None):
        self._past[call.ids[0]] = Past(False, failure.signature, None)

    def tell(self, notice):
        self.notices.append(notice)
