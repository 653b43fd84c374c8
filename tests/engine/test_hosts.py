"""Where the keys name their hosts, one that throttles or dies holds only its own keys."""

from itertools import pairwise

import pytest
from aiohttp import web

from batchrunner import Stopped
from batchrunner.model.contract import Safety
from batchrunner.model.outcomes import Transient, Unreadable
from tests.engine.simulation import HOUR, MINUTE, Simulation, bucket, response
from tests.support import free_port, reply


def links(answer, keys, theirs):
    """`answer` speaks for the host that has those keys. The other one answers all."""
    job = Simulation(lambda seen: answer(seen) if seen.key in theirs else 200, keys)
    job.host_of = lambda key: "troubled" if key[0] in theirs else "well"
    return job


def others_end(job, theirs):
    return max(seen.at for seen in job.seen if seen.key not in theirs)


SHARES = [range(0, 2000, 10), range(1000)]


@pytest.mark.parametrize("theirs", SHARES)
@pytest.mark.parametrize("refusal", [429, response(429, retry_after=5), 503])
@pytest.mark.parametrize("rate", [None, 400])
def test_a_host_with_a_limit_holds_no_other(theirs, refusal, rate):
    accepts = bucket(lambda _: 5, 25)
    job = links(lambda seen: 200 if accepts(seen.at) else refusal, 2000, theirs).run(rate=rate)
    assert len(job.done) == 2000 and others_end(job, theirs) < (6 if rate else 2)
    assert job.seconds < 1.25 * len(theirs) / 5


def test_more_keys_than_can_rest_do_not_hold_the_host_behind_them():
    job = links(lambda seen: response(429, retry_after=MINUTE) if seen.at < 1 else 200, 12_100, range(12_000))
    assert len(job.run().done) == 12_100 and others_end(job, range(12_000)) < 1


@pytest.mark.parametrize("theirs", SHARES)
def test_a_hosts_outage_costs_no_key_and_holds_no_other(theirs):
    job = links(lambda seen: Transient("Hung up.") if 0.2 < seen.at < 5 * MINUTE else 200, 2000, theirs).run()
    assert len(job.done) == 2000 and others_end(job, theirs) < 2
    assert len(job.seen) < 2400 and job.notices[0].startswith("troubled: Every call is failing")


@pytest.mark.parametrize("theirs", SHARES)
@pytest.mark.parametrize("fault", [502, 403, response(429, retry_after=HOUR)])
def test_a_host_that_stays_away_leaves_its_keys_pending(theirs, fault):
    job = links(lambda seen: fault if seen.at > 0.2 else 200, 2000, theirs)
    with pytest.raises(Stopped, match=r"troubled: .* keys are pending"):
        job.run()
    assert job.done >= set(range(2000)) - set(theirs) and not job.failed


@pytest.mark.parametrize("theirs", [[7], range(5), range(0, 300, 10), range(100, 200)])
@pytest.mark.parametrize("fault", [Transient("Cannot connect."), 403])
def test_the_keys_of_a_host_that_never_answers_fail(theirs, fault):
    job = links(lambda _: fault, 300, theirs)
    for _ in range(2):
        assert sorted(job.run().failed) == list(theirs) and job.seconds < MINUTE


def web_page():
    return Unreadable("It is a web page.", status=200)


@pytest.mark.parametrize("theirs", [range(0, 800, 2), range(1, 800, 2), range(400), range(400, 800)])
def test_the_keys_of_a_host_that_gives_nothing_of_use_fail(theirs):
    job = links(lambda seen: web_page() if seen.key % 100 else 404, 800, theirs)
    for _ in range(2):
        assert sorted(job.run().failed) == list(theirs) and len(job.seen) < 810


def test_so_they_do_where_no_call_may_be_repeated_to_test_the_others():
    job = links(lambda _: web_page(), 800, range(1, 800, 2))
    job.safety = Safety.IDEMPOTENT
    assert (len(job.run().failed), len(job.done), len(job.seen)) == (400, 400, 800)


def test_a_host_that_worked_and_then_shows_a_login_page_keeps_most_keys_pending():
    job = links(lambda seen: web_page() if seen.number > 200 else 200, 2000, range(0, 2000, 2))
    with pytest.raises(Stopped, match=r"troubled: .* of no use"):
        job.run(concurrency=8)
    assert job.done >= set(range(1, 2000, 2)) and len(job.failed) < 40


@pytest.mark.parametrize("hosts", [1, 3])
def test_the_run_stops_if_no_host_gives_anything_of_use(hosts):
    job = Simulation(lambda _: web_page(), 2000)
    job.host_of = lambda key: str(key[0] % hosts)
    with pytest.raises(Stopped, match="of no use"):
        job.run(concurrency=8)
    assert len(job.seen) <= (25 + 2 * 8) * hosts  # the alarm, and the calls that go out until it is confirmed


@pytest.mark.parametrize("host_of", [lambda key: key[0] // 5, lambda key: key[0] % 60])
def test_dead_hosts_are_waited_for_all_at_once(host_of):
    job = Simulation(lambda seen: 200 if host_of([seen.key]) % 3 else Transient("Cannot connect."), 360)
    job.host_of = lambda key: str(host_of(key))
    assert (len(job.run().done), len(job.failed)) == (240, 120) and job.seconds < MINUTE


def test_a_host_that_refuses_every_call_does_not_stop_the_run():
    theirs = range(50, 3000, 100)
    job = links(lambda _: 429, 3000, theirs).run(patience=MINUTE)
    assert (len(job.done), sorted(job.failed)) == (2970, list(theirs))


def test_hosts_that_announce_a_quota_are_not_all_kept():
    job = Simulation(lambda _: response(200, x_ratelimit_remaining=50, x_ratelimit_reset=60), 3000)
    job.host_of = str
    assert len(job.run().done) == 3000 and len(job.pool.gates) <= 2000


def test_canaries_keep_to_a_stated_rate():
    job = Simulation(lambda seen: 500 if 8 < seen.at < 40 else 200, 400)
    job.host_of = lambda key: str(key[0] % 10)
    assert len(job.run(rate=5).done) == 400
    assert min(later.at - earlier.at for earlier, later in pairwise(job.seen)) > 0.17


@pytest.mark.parametrize("hosts", [1, 7, 1000])
@pytest.mark.parametrize("begins", [0, 0.3])
def test_an_outage_of_our_own_network_costs_no_key(hosts, begins):
    job = Simulation(lambda seen: Transient("No route.") if begins <= seen.at < 20 else 200, 1000)
    job.host_of = lambda key: str(key[0] % hosts)
    assert len(job.run().done) == 1000 and job.seconds < 30


def test_a_stated_rate_is_for_all_hosts_together():
    job = Simulation(lambda _: 200, 100)
    job.host_of = lambda key: str(key[0] % 5)
    assert job.run(rate=10).seconds == pytest.approx(9.9, abs=0.1)


def test_links_to_a_host_that_asks_for_an_hour_stay_pending_and_the_rest_are_done(serve, fetch):
    well, spent = serve(), serve(lambda _: reply({}, 429, retry_after=3600))
    urls = [f"{(well if n % 50 else spent).url}/{n}" for n in range(1000)]
    with pytest.raises(Stopped, match=f"{spent.port}: The API asks us to wait 60 min"):
        fetch("{id}", urls)
    result = fetch("{id}", urls, limit=0)
    assert (result.done, result.pending, result.failed) == (980, 20, 0)


def test_dead_links_fail_and_the_output_is_written(serve, fetch):
    well, dead = serve().url, f"http://127.0.0.1:{free_port()}"
    result = fetch("{id}", [f"{well if n % 5 else dead}/{n}" for n in range(100)], retries=0, patience=0.5)
    assert (result.done, result.failed, result.rows) == (80, 20, 80)


def test_a_host_that_worked_in_an_earlier_run_is_not_taken_for_parked(serve, fetch):
    well, troubled = serve(), serve()
    urls = [f"{(well if n % 2 else troubled).url}/{n}" for n in range(400)]
    fetch("{id}", urls, limit=20)
    troubled.handler = lambda _: web.Response(text="<html>Sign in")
    with pytest.raises(Stopped, match="of no use"):
        fetch("{id}", urls, concurrency=4)
    assert len(troubled.seen) < 60


def test_a_parked_domain_costs_its_own_keys_but_gets_few_unsafe_calls(serve, fetch):
    well, parked = serve(), serve(lambda _: web.Response(text="<html>For sale"))
    urls = [f"{(well if n % 2 else parked).url}/{n}" for n in range(400)]
    result = fetch("{id}", urls, max_failed="60%")
    assert (result.ok, result.done, result.failed, result.rows) == (True, 200, 200, 200)
    with pytest.raises(Stopped, match="of no use"):
        fetch("{id}", urls, method="POST", concurrency=4, output="posted.csv")
    assert len(parked.seen) < 240
