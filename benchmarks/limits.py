"""Run batchrunner, with default settings, against rate limits that it is not told of, and an outage.

    python -m benchmarks.limits [--seconds 60] [--together 6] [--only TEXT]
    python -m benchmarks.limits --simulate SEEDS [--only TEXT]
    python -m benchmarks.limits --random JOBS

A share is the calls accepted, counted from the first, over all that the limit would have let through by
then: rate × seconds, plus the bucket. Replies take 20 ms. A miss prints its calls second by second.

--simulate meets every shape of limit through the real gate in simulated time, and reports the worst seed.
There a share is the least time in which the limit allows the job, over the time that it took.
--random does so once each for jobs of random limits, latencies and lengths.
"""

import asyncio
import contextlib
import itertools
import json
import math
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from aiohttp import web

from benchmarks import harness
from benchmarks.harness import note, print_table, verdict
from benchmarks.nginx import NGINX, logged_calls, nginx
from benchmarks.server import body_of

LATENCY = 0.02
OUTAGE_KEYS = 4000
MOST_EXTRA_CALLS = 500
LONG_JOB = 3
FIRST_RANDOM_SEED = 10_000  # lower ones were looked at while the engine was tuned

Calls = list[tuple[float, bool]]
"""When each call came, and whether it was accepted."""


@contextlib.asynccontextmanager
async def guarded_api(refusal: Callable[[float], web.Response | None], calls: Calls) -> AsyncIterator[str]:
    """The regions, for each call to which `refusal(now)` has no answer."""

    async def answer(request: web.BaseRequest) -> web.Response:
        refused = refusal(now := time.monotonic())
        calls.append((now, refused is None))
        await asyncio.sleep(LATENCY)
        if refused is not None:
            return refused
        return web.json_response(body=body_of(request.url.name.encode()))

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@dataclass
class Outcome:
    calls: Calls
    failed: int
    pending: int

    @property
    def refused(self) -> int:
        return sum(not accepted for _, accepted in self.calls)

    def accepted_within(self, seconds: float) -> int:
        return sum(accepted and at - self.calls[0][0] < seconds for at, accepted in self.calls)

    def timeline(self) -> str:
        counts = Counter((int(at - self.calls[0][0]), accepted) for at, accepted in self.calls)
        seconds = range(max(counts)[0] + 1)
        return " ".join(f"{counts[each, True]}/{counts[each, False]}".removesuffix("/0") for each in seconds)


def run_job(folder: Path, address: str, keys: int, deadline: float) -> tuple[int, int]:
    """The keys that are failed, and those still pending, at the end or at the deadline."""
    command = harness.job(address, harness.write_keys(folder, keys))
    with harness.started(command, folder) as process, contextlib.suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=deadline)
        if process.returncode not in (0, 1, 3):
            raise harness.failure(process)
    command = [*harness.BATCHRUNNER, "status", harness.OUTPUT, "--json"]
    status = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout)
    return status["failed"], status["pending"]


@dataclass
class Limit:
    rate: int
    bucket: int

    def allows(self, seconds: float) -> int:
        return int(self.rate * seconds + self.bucket)

    def spend(self, folder: Path, address: str, seconds: float) -> tuple[int, int]:
        """Run a job that cannot end sooner than `seconds`."""
        return run_job(folder, address, self.allows(seconds), 1.5 * seconds + 10)


@dataclass
class TokenBucket(Limit):
    retry_after: bool

    def __post_init__(self) -> None:
        self._tokens, self._filled_at = self.bucket, time.monotonic()

    def __str__(self) -> str:
        return f"{self.rate}/s, bucket {self.bucket}, 429{' with Retry-After' * self.retry_after}"

    def _refusal(self, now: float) -> web.Response | None:
        self._tokens = min(self.bucket, self._tokens + (now - self._filled_at) * self.rate)
        self._filled_at = now
        if self._tokens >= 1:
            self._tokens -= 1
            return None
        wait = math.ceil((1 - self._tokens) / self.rate)  # the header knows only whole seconds
        return web.Response(status=429, headers={"Retry-After": str(wait)} if self.retry_after else None)

    async def meet(self, folder: Path, seconds: float) -> Outcome:
        calls: Calls = []
        async with guarded_api(self._refusal, calls) as address:
            return Outcome(calls, *await asyncio.to_thread(self.spend, folder, address, seconds))


@dataclass
class Nginx(Limit):
    status: int

    def __str__(self) -> str:
        return f"nginx {self.rate}/s, burst {self.bucket - 1}, {self.status}"

    async def meet(self, folder: Path, seconds: float) -> Outcome:
        async with guarded_api(lambda now: None, []) as upstream:
            return await asyncio.to_thread(self._meet_in_front_of, upstream, folder, seconds)

    def _meet_in_front_of(self, upstream: str, folder: Path, seconds: float) -> Outcome:
        with nginx(folder, upstream, self.rate, self.bucket - 1, self.status) as address:
            unfinished = self.spend(folder, address, seconds)
        return Outcome(logged_calls(folder), *unfinished)


class Outage:
    """Nothing but 503s for a third of `seconds`, from when half the keys are done."""

    def __str__(self) -> str:
        return "outage"

    async def meet(self, folder: Path, seconds: float) -> Outcome:
        calls: Calls = []

        def refusal(now: float) -> web.Response | None:
            half = OUTAGE_KEYS // 2
            down = len(calls) >= half and now < calls[half - 1][0] + seconds / 3
            return web.Response(status=503) if down else None

        async with guarded_api(refusal, calls) as address:
            return Outcome(
                calls, *await asyncio.to_thread(run_job, folder, address, OUTAGE_KEYS, seconds + 20)
            )


Trial = TokenBucket | Nginx | Outage


def trials() -> list[Trial]:
    buckets = itertools.product((1, 10), (False, True), (20, 100, 500))
    return [
        *(TokenBucket(rate, rate // part, retry_after) for part, retry_after, rate in buckets),
        *(Nginx(100, burst + 1, status) for status in (429, 503) for burst in (100, 10, 0)),
        Outage(),
    ]


async def meet_all(chosen: list[Trial], seconds: float, together: int) -> list[Outcome]:
    places, door = asyncio.Semaphore(together), asyncio.Lock()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(together + 1))

    async def meet(trial: Trial) -> Outcome:
        async with places:
            async with door:  # one at a time, since starting Python is the only heavy part
                await asyncio.sleep(1)
            note(f"Running: {trial}")
            with tempfile.TemporaryDirectory() as folder:
                return await trial.meet(Path(folder), seconds)

    return await asyncio.gather(*map(meet, chosen))


def judge(trial: Trial, outcome: Outcome, met: bool) -> str:
    if not met:
        note(
            f"{trial}: {outcome.pending} keys left pending. Accepted/refused by second: {outcome.timeline()}"
        )
    return verdict(met)


def limit_row(limit: TokenBucket | Nginx, outcome: Outcome, seconds: float) -> list[object]:
    early, whole = (outcome.accepted_within(span) / limit.allows(span) for span in (seconds / 3, seconds))
    refused = outcome.refused / len(outcome.calls)
    met = early >= 0.8 and whole >= 0.9 and refused < 0.02 and not outcome.failed
    return [
        limit,
        f"{early:.1%}",
        f"{whole:.1%}",
        f"{refused:.2%}",
        outcome.failed,
        judge(limit, outcome, met),
    ]


def outage_row(outage: Outage, outcome: Outcome, seconds: float) -> list[object]:
    extra = len(outcome.calls) - OUTAGE_KEYS
    met = extra <= MOST_EXTRA_CALLS and not outcome.failed and not outcome.pending
    return [
        f"{seconds / 3:.3g} s of 503s, {OUTAGE_KEYS:,} keys",
        outcome.failed,
        extra,
        judge(outage, outcome, met),
    ]


def simulated_rows(seeds: int, only: list[str]) -> Iterator[list[object]]:
    from batchrunner.model.outcomes import Overloaded
    from tests.engine.limits import Bucket, Limited, shapes

    cases: list[tuple[str, dict[str, Any]]] = [
        ("", {}),
        ("Retry-After", {"retry_after": True}),
        ("200 ms", {"latency": 0.2}),
        ("503", {"refusal": Overloaded}),
    ]
    for limits, keys in shapes():
        name = " + ".join(map(str, limits))
        for case, options in cases if any(text in name for text in only) else ():
            if case == "503" and not all(isinstance(limit, Bucket) for limit in limits):
                continue  # nginx has only buckets
            row: list[object] = [name, case, keys]
            for length in (1, LONG_JOB):
                scores = [Limited(limits, keys * length, **options).score(seed) for seed in range(seeds)]
                share, refused = min(each.share for each in scores), max(each.refused for each in scores)
                row += [f"{share:.0%}", f"{refused:.1%}", verdict(all(each.is_on_target for each in scores))]
            yield row


def random_rows(jobs: int) -> Iterator[list[object]]:
    from tests.engine.limits import random_job

    groups = defaultdict(list)
    for seed in range(FIRST_RANDOM_SEED, FIRST_RANDOM_SEED + jobs):
        score = (job := random_job(seed)).score(seed // 4)
        for group in "all", type(job.limits[0]).__name__, "Retry-After" if job.retry_after else "no headers":
            groups[group].append((score.is_on_target, score.share, score.refused))
    for group, scores in sorted(groups.items()):
        yield [group, len(scores), *(f"{fmean(column):.1%}" for column in zip(*scores, strict=True))]


def main() -> None:
    parser = harness.parser_for(__doc__)
    parser.add_argument(
        "--seconds", type=float, default=60, help="the length of a trial; the targets assume 60"
    )
    parser.add_argument("--together", type=int, default=6, help="trials to run side by side")
    parser.add_argument("--only", action="append", metavar="TEXT", help="the rows whose name holds this text")
    parser.add_argument("--simulate", type=int, metavar="SEEDS", help="in simulated time, so many times each")
    parser.add_argument("--random", type=int, metavar="JOBS", help="in simulated time, so many random jobs")
    options = parser.parse_args()
    if options.random:
        print_table(
            ["limits", "jobs", "on target", "mean share", "mean refused"], list(random_rows(options.random))
        )
        return
    if options.simulate:
        short, long = (
            ["share (≥ 90%)", "refused (≤ 3%)", job] for job in ("short job", f"{LONG_JOB} times the keys")
        )
        rows = list(simulated_rows(options.simulate, options.only or [""]))
        print_table(["limit", "with", "keys", *short, *long], rows)
        return
    seconds = options.seconds

    chosen = [each for each in trials() if any(text in str(each) for text in options.only or [""])]
    if not NGINX:
        note("Skipped nginx: it is not installed.")
        chosen = [each for each in chosen if not isinstance(each, Nginx)]
    results = list(zip(chosen, asyncio.run(meet_all(chosen, seconds, options.together)), strict=True))

    if rows := [limit_row(trial, outcome, seconds) for trial, outcome in results if isinstance(trial, Limit)]:
        shares = [f"first {seconds / 3:.3g} s (≥ 80%)", f"first {seconds:g} s (≥ 90%)"]
        print_table(["limit", *shares, "refused (< 2%)", "keys failed (0)", "targets"], rows)
    if rows := [
        outage_row(trial, outcome, seconds) for trial, outcome in results if isinstance(trial, Outage)
    ]:
        print_table(["outage", "keys failed (0)", f"extra calls (≤ {MOST_EXTRA_CALLS})", "targets"], rows)


if __name__ == "__main__":
    main()
