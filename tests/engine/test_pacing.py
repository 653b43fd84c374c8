"""The pacer against simulated APIs: minutes of calls in milliseconds."""

import heapq
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchrunner.engine.pace import Pacer, concurrency_at
from tests.engine.simulation import bucket


def simulate(accepts, seconds, *, latency=0.02, retry_after=None, ceiling=None):
    """The moments of the accepted calls, and of the refused ones."""
    pacer, jitter = Pacer(ceiling, 0), random.Random(1)
    now, flying, accepted, refused = 0.0, [], [], []
    while now < seconds:
        slots = min(64, concurrency_at(now, pacer.sent - len(flying)))
        while len(flying) < slots and pacer.delay(now) <= 0:
            pacer.take(now)
            pacer.sent += 1
            (accepted if (passed := accepts(now)) else refused).append(now)
            lasts = latency * passed + jitter.uniform(0.0005, 0.002)
            heapq.heappush(flying, (now + lasts, pacer.sent, now, passed))
        wake = now + (max(0, pacer.delay(now)) + jitter.uniform(1e-6, 0.001) if len(flying) < slots else 0.01)
        if flying and flying[0][0] <= wake:
            now, number, started, passed = heapq.heappop(flying)
            if not passed:
                pacer.refused(number, started, now, retry_after)
        else:
            now = wake
    return accepted, refused


@settings(max_examples=12)
@given(st.integers(20, 500), st.floats(0.5, 3), st.sampled_from([0, 0.02, 0.05]), st.sampled_from([None, 1]))
def test_a_hidden_limit_is_found_and_ridden(limit, seconds_of_burst, latency, retry_after):
    api = bucket(lambda _: limit, limit * seconds_of_burst)
    accepted, refused = simulate(api, 60, latency=latency, retry_after=retry_after)
    early = sum(at < 20 for at in accepted)
    assert early >= 0.8 * 20 * limit
    assert len(accepted) >= 0.9 * 60 * limit
    assert sum(at < 20 for at in refused) < 0.02 * early


@pytest.mark.parametrize("limit", [20, 500])
def test_a_limit_with_hardly_any_burst(limit):
    accepted, refused = simulate(bucket(lambda _: limit, 2), 60)
    assert len(accepted) >= 0.9 * 60 * limit
    assert len(refused) < 0.02 * len(accepted)


@pytest.mark.parametrize(("before", "after"), [(200, 40), (40, 200)])
def test_a_limit_that_changes_is_followed(before, after):
    accepted, refused = simulate(bucket(lambda now: before if now < 30 else after, 40), 210)
    assert sum(at > 180 for at in accepted) >= 0.85 * 30 * after
    assert len(refused) < 0.02 * len(accepted)


def test_a_quota_by_the_minute_is_used_up_each_minute():
    used = {}

    def accepts(now):
        used[now // 60] = used.get(now // 60, 0) + 1
        return used[now // 60] <= 600

    accepted, refused = simulate(accepts, 600)
    assert len(accepted) >= 0.9 * 6000
    assert len(refused) < 0.05 * len(accepted)


@pytest.mark.parametrize(("share", "least"), [(0.01, 0.5), (0.05, 0.5), (0.2, 0.5), (0.5, 0.02)])
def test_refusals_that_slowing_does_not_cure_do_not_stall_the_job(share, least):
    chance = random.Random(2)
    accepted, _ = simulate(lambda _: chance.random() > share, 30, latency=0.05)
    assert len(accepted) > least * 30 * 64 / 0.05


@given(st.floats(0.5, 300))
def test_a_stated_rate_is_kept_in_every_second(rate):
    accepted, _ = simulate(lambda _: True, 5, ceiling=rate)
    most = int(rate * 1.02) + 2
    assert all(later - earlier > 1 for earlier, later in zip(accepted, accepted[most:], strict=False))
    assert len(accepted) >= 0.9 * 5 * rate
