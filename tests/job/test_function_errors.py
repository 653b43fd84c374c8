"""What a function's exceptions mean, with the libraries that really raise them."""

import asyncio
import time
import urllib.request
from collections import Counter
from functools import cache
from pathlib import Path

import aiohttp
import boto3
import botocore.config
import geopy
import httpx
import openai
import pytest
import requests
import urllib3

import batchrunner
from batchrunner import Retry, Stop, Stopped
from batchrunner.macros.exceptions import failure_from
from batchrunner.model.outcomes import Denied, Failure, Overloaded, Throttled, Transient
from tests.support import free_port, read_csv, reply, wait_until, write_keys

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def run(macro, keys=range(3), **settings):
    settings = {"output": "out.parquet", "quiet": True, "version": 1} | settings
    return batchrunner.run(keys=keys, macro=macro, **settings)


def with_requests(url):
    requests.get(url, timeout=30).raise_for_status()


def with_httpx(url):
    httpx.get(url).raise_for_status()


def with_urllib(url):
    urllib.request.urlopen(url).close()


def with_urllib3(url):
    urllib3.request("GET", url, retries=urllib3.Retry(0, status_forcelist=range(400, 600)))


def with_aiohttp(url):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session, asyncio.TaskGroup() as group:
            group.create_task(session.get(url))

    asyncio.run(get())


def with_openai(url):
    with openai.OpenAI(base_url=url, api_key="dummy", max_retries=0) as client:
        client.models.list()


@cache
def aws():
    return boto3.Session("dummy", "dummy", region_name="us-east-1")


def with_boto3(url):
    once = botocore.config.Config(retries={"total_max_attempts": 1})
    aws().client("dynamodb", endpoint_url=url, config=once).list_tables()


def with_geopy(url):
    geopy.Nominatim(domain=url.removeprefix("http://"), scheme="http", user_agent="test", timeout=30).geocode(
        "x"
    )


def with_a_wrapper(url):
    try:
        with_requests(url)
    except OSError as error:
        raise RuntimeError("lookup failed") from error


WITH_A_BODY = [with_requests, with_httpx, with_urllib, with_openai, with_geopy, with_a_wrapper]
LIBRARIES = [*WITH_A_BODY, with_aiohttp, with_boto3, with_urllib3]


def verdict(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    failure = failure_from(caught.value, str)
    return type(failure), failure.status, failure.wait


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_exception_is_judged_like_its_response(serve, library):
    api = serve()
    spent = {"x_ratelimit_remaining": 0, "x_ratelimit_reset": 9}
    cases = [(404, {}, Failure, None), (401, {}, Denied, None), (503, {}, Overloaded, None)]
    cases += [(429, {}, Throttled, None)]
    if library is not with_urllib3:  # which keeps only the status
        cases += [(429, {"retry_after": 7}, Throttled, 7), (403, spent, Throttled, 9)]
    for status, headers, kind, wait in cases:
        api.handler = lambda _, status=status, headers=headers: reply({}, status, **headers)
        assert verdict(library, api.url) == (kind, status, wait)
    api.handler = lambda seen: seen.hang_up()
    assert verdict(library, api.url) == (Transient, None, None)
    assert verdict(library, f"http://127.0.0.1:{free_port()}") == (Transient, None, None)


def test_a_body_that_aiohttp_finds_cut_off_may_pass():
    async def cut_off(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{")
        writer.close()

    async def get():
        async with (
            await asyncio.start_server(cut_off, "127.0.0.1") as server,
            aiohttp.ClientSession() as session,
        ):
            await (await session.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")).read()

    assert verdict(asyncio.run, get()) == (Transient, None, None)


@pytest.mark.parametrize("library", WITH_A_BODY)
def test_the_body_tells_spent_credit_from_a_limit(serve, library):
    api = serve(lambda _: reply({"error": {"code": "insufficient_quota"}}, 429))
    assert verdict(library, api.url) == (Denied, 429, None)


@pytest.mark.parametrize(
    ("code", "kind"),
    [("ThrottlingException", Throttled), ("ExpiredTokenException", Denied), ("ValidationException", Failure)],
)
def test_aws_says_it_in_a_code(serve, code, kind):
    assert verdict(with_boto3, serve(lambda _: reply({"__type": code}, 400)).url)[0] is kind


@pytest.mark.parametrize(
    "fields",
    [
        {"code": 429},
        {"status": 503},
        {"status_code": "busy"},
        {"status_code": 1062},
        {"response": {"status": 401}},
        {"response": property(lambda _: 1 / 0)},
    ],
)
def test_a_number_that_only_looks_like_a_status_is_none(fields):
    failure = failure_from(type("Odd", (Exception,), fields)("row 429: 401 Unauthorized"), str)
    assert (type(failure), failure.status) == (Failure, None)


def test_a_mistake_in_an_except_block_is_not_the_error_that_it_handles(serve):
    def falls_back(url):
        try:
            with_requests(url)
        except OSError:
            return {}[url]

    assert verdict(falls_back, serve(lambda _: 401).url) == (Failure, None, None)


def limited(calls, pause):
    """After so many calls the next one starts a pause, so no client is too slow to be refused."""
    accepted, closed_at = 0, None

    def answer(seen):
        nonlocal accepted, closed_at
        if accepted == calls:
            closed_at = closed_at or seen.at
            if seen.at < closed_at + pause:
                return 429
            accepted, closed_at = 0, None
        accepted += 1
        return {}

    return answer


def test_a_limit_costs_no_key(serve):
    api = serve(limited(200, pause=0.5))
    url = api.url
    assert run(lambda n: with_requests(f"{url}/{n}"), range(600)).done == 600
    assert len(api.seen) > 600


def test_an_outage_costs_no_key(serve):
    api = serve(lambda seen: 503 if seen.number > 100 and seen.at < api.seen[100].at + 5 else {})
    url = api.url
    assert run(lambda n: with_requests(f"{url}/{n}"), range(600)).done == 600


def test_a_refused_connection_is_an_outage_but_a_dead_host_costs_only_its_key(serve, quick_retries):
    dead, alive = f"http://127.0.0.1:{free_port()}", serve().url
    with pytest.raises(Stopped, match="Every call has failed"):
        run(lambda n: with_requests(dead), range(30), patience="0.5s")
    assert not Path("out.errors.csv").exists()
    result = run(with_requests, [*(f"{alive}/{n}" for n in range(20)), dead], output="hosts.csv")
    assert (result.done, result.errors["url"].to_list()) == (20, [dead])


def test_bad_credentials_stop_the_run_within_a_few_calls(serve, cli):
    api = serve(lambda _: 401)
    Path("m.py").write_text(
        f"import requests\ndef f(id):\n    requests.get('{api.url}').raise_for_status()\n"
    )
    ended = cli("run", "--keys", write_keys(range(600)), "--macro", "m.py:f", "-o", "out.csv", code=3)
    assert "Check the credentials" in ended.stderr
    assert len(api.seen) <= 25


def test_a_404_fails_its_key_at_once(serve):
    url = serve(lambda seen: 404 if seen.key == "1" else {}).url
    result = run(lambda n: with_requests(f"{url}/{n}"))
    assert result.errors.select("n", "status", "attempts").rows() == [("1", 404, 1)]


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize("where", [(), ("--workers", 1)])
def test_stop_ends_the_run_and_leaves_its_key_pending(cli, kind, where):
    Path("m.py").write_text(
        f"import os, batchrunner\nPASSWORD = 'hunter2hunter2'\n{kind} f(id):\n"
        "    if id == '5' and not os.path.exists('paid'):\n"
        "        raise batchrunner.Stop(f'No credit for {PASSWORD}.')\n"
    )
    job = ("run", "--keys", write_keys(range(50)), "--macro", "m.py:f", "-o", "out.csv", *where)
    said = cli(*job, code=3).stderr
    assert "No credit for" in said and "hunter2" not in said
    assert not Path("out.csv").exists() and not Path("out.errors.csv").exists()
    Path("paid").touch()
    cli(*job)
    assert len(read_csv("out.csv")) == 50


@pytest.mark.parametrize(
    ("answer", "state"), [(404, "failed"), (401, "in_doubt"), (503, "in_doubt"), ("late", "in_doubt")]
)
def test_an_unsafe_function_is_called_once(serve, answer, state):
    api = serve(lambda seen: {} if seen.key != "1" else asyncio.sleep(5) if answer == "late" else answer)
    url = api.url
    for _ in range(2):
        result = run(lambda n: with_requests(f"{url}/{n}"), idempotent=False, timeout=2, workers=2)
        assert result.errors.select("n", "state").rows() == [("1", state)]
    assert sorted(api.keys) == ["0", "1", "2"]


@pytest.mark.parametrize("more", [{}, {"fresh": True}, {"refresh": 0}])
def test_leaving_out_the_flag_repeats_no_unsafe_call(serve, more):
    api = serve(lambda seen: 503 if (seen.key, seen.attempt) == ("1", 1) else {})
    url = api.url
    call = lambda n: with_requests(f"{url}/{n}")  # noqa: E731
    assert run(call, idempotent=False).in_doubt == 1
    with pytest.raises(batchrunner.InputError, match="--no-idempotent"):
        run(call, **more)
    assert len(api.seen) == 3
    assert run(call, idempotent=True, **more).done == 3


def test_an_errors_body_keeps_no_credential_that_the_function_came_by(serve):
    api = serve(lambda seen: reply({"Authorization": "Bearer open-sesame", "why": "too late"}, 400))
    url = api.url
    stored = run(lambda n: with_requests(f"{url}/{n}")).checkpoint.read_bytes()
    assert b"too late" in stored and b"open-sesame" not in stored


@pytest.mark.parametrize("batches", [{}, {"batch_size": 3, "batch_match": "n"}])
def test_retry_if_does_not_repeat_an_unsafe_function(batches):
    calls = []

    def macro(n):
        calls.extend(n if batches else [n])
        return [{"n": each, "busy": True} for each in n] if batches else {"busy": True}

    for _ in range(2):
        assert run(macro, idempotent=False, retry_if="busy", **batches).done == 0
    assert sorted(calls) == [0, 1, 2]


def test_a_limit_may_come_after_the_effect_so_it_stops_an_unsafe_function(serve):
    api = serve(lambda seen: 429 if seen.path == "/receipt/1" else {})
    url = api.url

    def macro(n):
        with_requests(f"{url}/charge/{n}")
        with_requests(f"{url}/receipt/{n}")

    with pytest.raises(Stopped, match=r"raise batchrunner\.Retry"):
        run(macro, idempotent=False, concurrency=1)
    result = run(macro, idempotent=False)
    assert (result.done, result.in_doubt) == (2, 1)
    assert set(Counter(seen.path for seen in api.seen).values()) == {1}


def test_an_unsafe_function_that_raises_retry_sits_out_limits_and_outages(serve):
    spells, began = {11: 429, 41: 503}, {}

    def answer(seen):
        if status := spells.get(seen.number):
            began[status] = time.monotonic()
        return next((status for status, at in began.items() if time.monotonic() < at + 1.5), {})

    api = serve(answer)
    url, charged = api.url, []

    def macro(n):
        try:
            with_requests(f"{url}/{n}")
        except requests.HTTPError as error:
            raise Retry from error
        charged.append(n)

    assert run(macro, range(60), idempotent=False, retries=0, concurrency=4).done == 60
    assert sorted(charged) == list(range(60))


def test_stop_does_not_say_that_an_unsafe_function_did_nothing():
    def macro(n):
        if n == 1:
            raise Stop("That was the last of the credit.")

    with pytest.raises(Stopped, match="last of the credit"):
        run(macro, idempotent=False, concurrency=1)
    assert run(macro, idempotent=False).errors.select("n", "state").rows() == [("1", "in_doubt")]


def test_a_kill_leaves_an_unsafe_function_in_doubt(cli):
    Path("m.py").write_text("import time\ndef f(id):\n    open('calls', 'a').write(id)\n    time.sleep(60)\n")
    Path("job.toml").write_text(
        f'keys = "{write_keys("A")}"\nmacro = "m.py:f"\noutput = "o.csv"\nidempotent = false'
    )
    process = cli.start("run", "job.toml")
    wait_until(lambda: Path("calls").exists() and Path("calls").read_text())
    process.kill()
    process.wait()
    cli("run", "job.toml", code=1)
    assert (Path("calls").read_text(), read_csv("o.errors.csv")[0]["state"]) == ("A", "in_doubt")
