"""Rate limits, through real sockets. A slow machine only makes the waits longer, and these tests pass."""

import time
from collections import Counter
from email.utils import formatdate

import pytest
from multidict import CIMultiDict

from batchrunner import Stopped
from batchrunner.macros.http.limits import quota, retry_after
from tests.engine.simulation import bucket
from tests.support import reply


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda: {"retry_after": formatdate(time.time() + 2.5, usegmt=True)}),
        (403, lambda: {"x_ratelimit_remaining": 0, "x_ratelimit_reset": time.time() + 1.5}),
        (200, lambda: {"ratelimit": '"default";r=0;t=2'}),
    ],
)
def test_the_next_call_waits_as_long_as_the_headers_say(serve, fetch, status, headers):
    api = serve(lambda seen: reply({}, status, **headers()) if seen.number == 1 else {})
    assert fetch(api.url + "/{id}", range(3), concurrency=1, retries=0).done == 3
    assert api.seen[1].at - api.seen[0].at > 1.4


def test_a_wait_of_hours_stops_the_run_and_says_when_to_return(serve, fetch):
    api = serve(lambda seen: reply({}, 429, retry_after=86400) if seen.number > 3 else {})
    with pytest.raises(Stopped, match=time.strftime("after %Y-%m-%d", time.localtime(time.time() + 86401))):
        fetch(api.url + "/{id}", range(50))
    assert fetch(api.url + "/{id}", range(50), limit=0).pending == 47


def test_a_key_that_is_always_refused_fails_while_an_empty_one_is_done(serve, fetch):
    api = serve(lambda seen: reply({}, 429, retry_after=0.05) if seen.key == "B" else [])
    result = fetch(api.url + "/{id}", ["B", "A"])
    assert (result.done, result.errors.select("id", "status").rows()) == (1, [("B", 429)])


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"X-RateLimit-Remaining": "7", "X-RateLimit-Reset": "30"}, (7, 30)),
        ({"X-RateLimit-Remaining": "7.0", "X-RateLimit-Reset-After": "1.5"}, (7, 1.5)),
        ({"x-ratelimit-remaining-requests": "59", "x-ratelimit-reset-requests": "6m0s"}, (59, 360)),
        ({"RateLimit": "limit=100, remaining=50, reset=5"}, (50, 5)),
        ({"RateLimit": '"day";r=900;t=5000, "minute";r=3;t=20'}, (3, 20)),
        (  # the server's clock is years behind ours
            {
                "X-Rate-Limit-Remaining": "0",
                "X-Rate-Limit-Reset": "1700000060000",
                "Date": formatdate(1_700_000_000, usegmt=True),
            },
            (0, 60),
        ),
        ({"X-RateLimit-Remaining": "many", "X-RateLimit-Reset": "30"}, None),
        ({"X-RateLimit-Remaining": "3"}, None),
    ],
)
def test_quota_headers(headers, expected):
    assert quota(CIMultiDict(headers)) == expected


@pytest.mark.parametrize("value", ["", "soon", "-5", "nan", "1e999"])
def test_a_retry_after_that_is_nonsense_says_nothing(value):
    assert retry_after(CIMultiDict({"Retry-After": value})) is None


def test_one_key_with_a_wait_of_hours_does_not_block_the_job_for_ever(serve, fetch):
    url = serve(lambda seen: reply({}, 503, retry_after=86400) if seen.key == "3" else {}).url + "/{id}"
    with pytest.raises(Stopped):
        fetch(url, range(200))
    for _ in range(2):
        assert "This key is to wait until" in fetch(url, range(200)).errors["error"].item()


def test_a_limit_that_was_found_is_kept_for_the_next_run(serve, fetch):
    accepts = bucket(lambda _: 40, 4)
    api = serve(lambda seen: {} if accepts(seen.at) else 429)
    fetch(api.url + "/{id}", range(1000), limit=80)
    before = len(api.seen)
    fetch(api.url + "/{id}", range(1000), limit=20)
    times = [seen.at for seen in api.seen[before:]]
    assert times[3] - times[0] > 0.03  # without it, the first four go at once


def test_the_halves_of_a_batch_that_fails_every_try_are_not_each_retried(serve, fetch):
    def answer(seen):
        ids = seen.key.split(",")
        return 500 if "37" in ids else [{"id": each} for each in ids]

    api = serve(answer)
    result = fetch(api.url + "/{id}", range(128), batch_size=64, batch_match="id", retries=2)
    assert (result.done, result.failed) == (127, 1)
    sent = Counter(seen.key for seen in api.seen)
    whole, *halves, key = [tries for ids, tries in sent.items() if "37" in ids.split(",")]
    assert (whole, key) == (3, 3) and halves.count(1) >= 4  # one may be the probe that rules out an outage
