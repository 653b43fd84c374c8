"""One bad key costs one key. An outage costs none."""

import socket
import threading
import time
from pathlib import Path

import pytest
from aiohttp import web

from batchrunner import Stopped
from tests.support import free_port


@pytest.mark.parametrize("fault", [lambda _: 503, lambda seen: seen.hang_up()])
def test_an_outage_costs_no_key(serve, fetch, fault):
    api = serve(lambda seen: fault(seen) if 200 <= seen.number < 215 else {})
    assert fetch(api.url + "/{id}", range(400), retries=0, concurrency=1).done == 400


def test_a_server_that_goes_away_and_comes_back(serve, fetch):
    def restart():
        api.close()
        time.sleep(1)
        serve(port=api.port)

    api = serve(lambda seen: threading.Thread(target=restart).start() if seen.number == 50 else {})
    assert fetch(api.url + "/{id}", range(2000)).done == 2000


def test_patience_runs_out_with_the_keys_pending_and_the_old_output_standing(serve, fetch):
    api = serve()
    fetch(api.url + "/{id}", range(10))
    old, api.handler = Path("out.parquet").read_bytes(), lambda _: 503
    with pytest.raises(Stopped, match="--patience"):
        fetch(api.url + "/{id}", range(500), patience=0.5)
    assert Path("out.parquet").read_bytes() == old
    assert not Path("out.errors.csv").exists()


@pytest.mark.parametrize("status", [401, 402, 403])
def test_spent_credit_stops_within_a_few_calls_and_the_same_command_finishes(serve, fetch, status):
    api = serve(lambda seen: status if seen.number > 100 else {})
    with pytest.raises(Stopped, match="refuses every call"):
        fetch(api.url + "/{id}", range(1000), concurrency=8)
    assert len(api.seen) < 125
    result = fetch(api.url + "/{id}", range(1000), limit=0)
    assert (result.done, result.failed, result.pending) == (100, 0, 900)
    api.handler = lambda _: {}
    assert fetch(api.url + "/{id}", range(1000)).calls == 900


def test_wrong_credentials_stop_even_a_trial_of_one_key(serve, fetch):
    with pytest.raises(Stopped, match="credentials"):
        fetch(serve(lambda _: 401).url + "/{id}", range(1000), limit=1)


@pytest.mark.parametrize("status", [403, 500])
def test_the_next_run_knows_bad_keys_even_when_they_are_all_that_is_left(serve, fetch, status):
    bad = range(260, 300)
    api = serve(lambda seen: status if int(seen.key) in bad else {})
    for _ in range(2):
        result = fetch(api.url + "/{id}", range(300), retries=1)
        assert result.errors["id"].cast(int).to_list() == list(bad)
        assert result.done == 300 - len(bad)


def test_an_unknown_host_stops_the_run_at_once(fetch, monkeypatch):
    import asyncio

    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr("batchrunner.engine.loop.new_loop", asyncio.new_event_loop)
    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(Stopped, match=r"Cannot find api\.invalid"):
        fetch("http://api.invalid/{id}", range(100), patience="1h")


def test_a_closed_port_is_named(fetch):
    with pytest.raises(Stopped, match=r"Cannot connect to 127\.0\.0\.1"):
        fetch(f"http://127.0.0.1:{free_port()}/{{id}}", patience=0.3)


def test_a_login_page_for_every_key_stops_the_run_but_a_stretch_of_bad_replies_does_not(serve, fetch):
    api = serve(lambda seen: web.Response(text="<html>Log in") if seen.number > 50 else {})
    with pytest.raises(Stopped, match="in a row were of no use"):
        fetch(api.url + "/{id}", range(3000), concurrency=4)
    assert len(api.seen) < 100
    api.handler = lambda seen: {"bad": 100 <= int(seen.key) < 400}
    for _ in range(2):
        assert fetch(api.url + "/{id}", range(500), fail_if="bad").failed == 300
