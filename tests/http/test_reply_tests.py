"""The job's tests see every reply: its status, its headers, and the body of an error."""

import sqlite3
import time
import urllib.request
from datetime import UTC, datetime
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

import batchrunner
from batchrunner import InputError, Stopped
from batchrunner.macros.conditions import Condition
from batchrunner.model.outcomes import Reply
from tests.support import read_csv, reply, write_keys

NOT_FOUND = {"error": {"code": "NOT_FOUND", "message": "No matches found!"}}


def drugs(seen):
    return reply(NOT_FOUND, 404) if seen.key == "B" else {"results": [{"name": seen.key.lower()}]}


@pytest.mark.parametrize(
    "test",
    [
        404,
        "404, 410",
        [410, 404],
        "status() == `404`",
        "error.code == 'NOT_FOUND'",
        "contains(error.message, 'No m')",
    ],
)
@pytest.mark.parametrize("shape", [{"records": "results"}, {"records": "results", "json": {"q": "{id}"}}])
def test_an_error_may_mean_no_records(serve, fetch, test, shape):
    api = serve(drugs)
    result = fetch(api.url + "/{id}", list("ABC"), empty_if=test, **shape)
    assert result.ok and result.frame.rows() == [("A", "a"), ("B", None), ("C", "c")]
    assert fetch(api.url + "/{id}", list("ABC"), empty_if=test, **shape).calls == 0


def test_the_command_counts_the_empty_keys_and_keeps_the_error_out_of_the_table(serve, cli):
    api = serve(lambda seen: web.Response(status=410, text="<h1>Gone") if seen.key == "B" else {"n": 1})
    ran = cli(
        "run", "--keys", write_keys("ABC"), "--url", api.url + "/{id}", "--empty-if=404,410", "-o", "o.csv"
    )
    assert "3 rows: 2 with records, 1 with none" in ran.stdout + ran.stderr
    assert [tuple(row.values()) for row in read_csv("o.csv")] == [("A", "1"), ("B", ""), ("C", "1")]


def test_stored_replies_follow_the_test_with_no_call(serve, fetch):
    api = serve(lambda seen: {"found": seen.key != "B", "price": -1 if seen.key == "B" else 5})
    job = api.url + "/{id}", list("AB")
    assert fetch(*job).frame["price"].to_list() == [5, -1]
    assert fetch(*job, empty_if="!found").frame["price"].to_list() == [5, None]
    assert fetch(*job).frame["price"].to_list() == [5, -1]
    assert len(api.seen) == 2


def test_without_the_test_a_stored_error_fails_again(serve, fetch):
    job = serve(drugs).url + "/{id}", list("AB")
    assert fetch(*job, records="results", empty_if=404).ok
    assert fetch(*job, records="results", empty_if="404,410").calls == 0
    assert fetch(*job, records="results").errors["id"].to_list() == ["B"]


def test_it_goes_before_fail_if_and_keeps_the_parents(serve, fetch):
    statuses = {"A": "OK", "B": "ZERO_RESULTS", "C": "DENIED"}
    api = serve(lambda seen: {"status": statuses[seen.key], "results": [{"n": 1}] * (seen.key == "A")})
    tests = {"fail_if": "status != 'OK'", "empty_if": "status == 'ZERO_RESULTS'"}
    result = fetch(api.url + "/{id}", list("ABC"), records="results", parents=["status"], **tests)
    assert result.frame.rows() == [("A", "OK", 1), ("B", "ZERO_RESULTS", None)]
    assert result.errors["id"].to_list() == ["C"]


@pytest.mark.parametrize("status", [400, 403, 500, 503])
@pytest.mark.parametrize("test", ["!results", "length(results) == `0`", "status() == `404` || !results"])
def test_a_test_for_absence_takes_no_error_for_an_empty_reply(serve, fetch, status, test):
    api = serve(lambda seen: reply({"results": []}, status) if seen.key == "C" else {"results": [{"n": 1}]})
    result = fetch(api.url + "/{id}", list("ABC"), records="results", empty_if=test, concurrency=1)
    assert result.errors["id"].to_list() == ["C"]


def test_nor_one_that_comes_with_status_200(serve, fetch):
    bodies = {
        "A": {"results": []},
        "B": {"results": [], "error_message": "Over quota"},
        "C": {"note": "none"},
    }
    result = fetch(
        serve(lambda seen: bodies[seen.key]).url + "/{id}",
        list("ABC"),
        records="results",
        empty_if="!results",
    )
    assert result.errors["id"].to_list() == ["B"]


def test_a_test_of_the_error_itself_is_believed(serve, fetch):
    api = serve(lambda seen: {"success": False, "message": "No such address"})
    assert fetch(api.url + "/{id}", empty_if="!success").input_rows.empty == 1


def test_a_misspelt_test_drops_no_record(serve, fetch):
    api = serve(lambda seen: {"results": [{"n": 1}]})
    assert fetch(api.url + "/{id}", records="results", empty_if="!result").frame["n"].to_list() == [1]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("test", ["error", "status != 'OK'", "status == 'error'"])
def test_fail_if_leaves_a_passing_error_its_retries(serve, fetch, status, test):
    bad = {"status": "error", "error": "later"}
    api = serve(lambda seen: reply(bad, status) if seen.attempt == 1 else {"status": "OK"})
    assert fetch(api.url + "/{id}", fail_if=test).ok


def test_fail_if_with_a_status_ends_the_retries(serve, fetch):
    api = serve(lambda seen: 500 if seen.key == "B" else {"n": 1})
    assert fetch(api.url + "/{id}", list("AB"), fail_if=500).failed == 1
    assert api.keys.count("B") == 1


@pytest.mark.parametrize("body", [None, {"q": "{id}"}])
def test_retry_if_sees_an_error(serve, fetch, body):
    api = serve(lambda seen: 409 if seen.attempt < 3 else {"n": 1})
    assert fetch(api.url + "/{id}", retry_if=409, json=body).calls == 3


def test_an_unsafe_call_that_took_effect_is_not_retried_by_a_test(serve, fetch):
    api = serve(lambda seen: reply({}, 303, location="/receipt") if seen.method == "POST" else 404)
    assert fetch(api.url + "/{id}", retry_if=404, json={}).failed == 1
    assert [seen.method for seen in api.seen] == ["POST", "GET"]


def test_a_header_that_is_kept_is_not_masked_on_a_guess(serve, fetch, monkeypatch):
    monkeypatch.setenv("REGION", "eu-west-1")
    api = serve(lambda seen: reply({"n": 1}, x_region="eu-west-1"))
    frame = fetch(api.url + "/${REGION}/{id}", parents=["@header.X-Region"]).frame
    assert frame["_header.X-Region"].to_list() == ["eu-west-1"]


def test_an_unsafe_call_in_doubt_is_not_retried_by_a_test(serve, fetch):
    api = serve(lambda seen: 500)
    assert fetch(api.url + "/{id}", retry_if=500, json={}).in_doubt == 1
    assert len(api.seen) == 1


@pytest.mark.parametrize(
    ("status", "body", "test"),
    [
        (400, {"error": {"code": 80004}}, "error.code == `80004`"),
        (
            403,
            {"error": {"errors": [{"reason": "userRateLimit"}]}},
            "error.errors[?reason == 'userRateLimit']",
        ),
        (200, {"errors": [{"code": "THROTTLED"}]}, "errors[0].code == 'THROTTLED'"),
    ],
)
def test_a_retry_if_that_keeps_holding_is_a_rate_limit(serve, cli, status, body, test):
    tokens, filled = 10.0, time.perf_counter()

    def limited(seen):
        nonlocal tokens, filled
        tokens, filled = min(10, tokens + 60 * (seen.at - filled)), seen.at
        if tokens < 1:
            return reply(body, status)
        tokens -= 1
        return {"n": 1}

    api = serve(limited)
    cli(
        "run", "--keys", write_keys(range(300)), "--url", api.url + "/{id}", "--retry-if", test, "-o", "o.csv"
    )
    assert len(read_csv("o.csv")) == 300 and len(api.seen) < 600


def test_a_few_keys_of_which_it_always_holds_are_no_rate_limit(serve, fetch):
    api = serve(lambda seen: {"state": "BUSY" if int(seen.key) % 50 == 0 else "OK"})
    result = fetch(api.url + "/{id}", list(map(str, range(500))), retry_if="state == 'BUSY'")
    assert (result.failed, result.calls) == (10, 500 + 10 * 4)
    with sqlite3.connect(result.checkpoint) as db:
        assert db.execute("select max(pace) from samples").fetchone() == (None,)


def test_nor_is_a_long_stretch_of_them(serve, fetch):
    api = serve(lambda seen: {"state": "BUSY" if 100 <= int(seen.key) < 200 else "OK"})
    job = {"retry_if": "state == 'BUSY'", "concurrency": 8, "retries": 1}
    result = fetch(api.url + "/{id}", list(map(str, range(300))), **job)
    assert (result.done, result.failed) == (200, 100)


def test_headers_are_tested_kept_and_shown(serve, fetch):
    api = serve(lambda seen: reply({"n": 1}, 201, etag=f"v-{seen.key}", x_match=seen.key != "B"))
    parents, before = ["@status", "@header.ETag", "@fetched_at"], datetime.now(UTC)
    job = api.url + "/{id}", list("AB")
    frame = fetch(*job, empty_if="header('x-match') == 'False'", parents=parents).frame
    assert frame.columns == ["id", "_status", "_header.ETag", "_fetched_at", "n"]
    assert frame.drop("_fetched_at").rows() == [("A", 201, "v-A", 1), ("B", 201, "v-B", None)]
    assert before <= frame["_fetched_at"].min() <= datetime.now(UTC)
    assert fetch(*job, fail_if="header('X-Match') == 'Never'").frame["n"].to_list() == [1, 1]
    assert len(api.seen) == 2


def test_a_header_that_was_not_kept_is_asked_about(serve, fetch, cli):
    job = serve(lambda seen: reply({"n": 1}, etag="v1")).url + "/{id}", list("AB")
    fetch(*job)
    assert (
        "without @header.ETag"
        in cli("export", "out.parquet", "--parent=@header.ETag", "-o", "x.csv", code=2).stderr
    )
    with pytest.raises(Stopped, match="without their header etag"):
        fetch(*job, parents=["@header.ETag"])
    assert fetch(*job, parents=["@header.ETag"]).frame["_header.ETag"].to_list() == ["v1", "v1"]


def test_an_error_that_is_stored_as_empty_holds_no_suspected_credential(serve, fetch, monkeypatch):
    monkeypatch.setenv("APP", "hunter2hunter2")
    api = serve(lambda seen: reply({"no": seen.target}, 404))
    result = fetch(api.url + "/{id}?appid=${APP}", empty_if=404)
    with sqlite3.connect(result.checkpoint) as db:
        assert db.execute("select body from replies").fetchall() == [('{"no": "/A?appid=[hidden]"}',)]


def test_one_unknown_key_does_not_empty_its_batch(serve, fetch):
    def lookup(seen):
        ids = seen.query["ids"].split(",")
        return 404 if "C" in ids else [{"id": each, "found": each != "E", "n": 1} for each in ids]

    batch = {"batch_size": 6, "batch_match": "id", "empty_if": "status() == `404` || found == `false`"}
    result = fetch(serve(lookup).url + "/?ids={id}", list("ABCDEF"), **batch)
    assert result.ok and result.frame["n"].to_list() == [1, 1, None, 1, None, 1]


def test_a_record_may_say_that_its_key_has_none(serve, fetch):
    api = serve(lambda seen: [{"id": each, "found": each != "B"} for each in seen.query["ids"].split(",")])
    job, batch = (api.url + "/?ids={id}", list("ABC")), {"batch_size": 3, "batch_match": "id"}
    assert fetch(*job, **batch, empty_if="!found").frame["found"].to_list() == [True, None, True]
    assert fetch(*job, **batch).frame["found"].to_list() == [True, False, True]
    assert fetch(*job, **batch, empty_if="!found").frame["found"].to_list() == [True, None, True]
    assert len(api.seen) == 1


def test_what_a_function_raises_is_tested_too(serve, folder):
    url = serve(drugs).url

    def drug(id):
        with urllib.request.urlopen(f"{url}/{id}") as response:
            return {"bytes": len(response.read())}

    job = {"keys": list("AB"), "output": Path("out.parquet"), "quiet": True}
    result = batchrunner.run(macro=drug, empty_if="error.code == 'NOT_FOUND'", **job)
    assert result.ok and result.frame["bytes"].is_null().to_list() == [False, True]


def test_a_header_is_named_in_quotes(fetch):
    with pytest.raises(InputError, match=r"header\('X-Status'\)"):
        fetch("http://127.0.0.1:1/{id}", fail_if="header(ETag)")


@given(st.sets(st.integers(100, 599), min_size=1, max_size=5), st.integers(100, 599))
def test_a_list_holds_of_just_its_statuses(statuses, status):
    for spelt in (sorted(statuses), ",".join(map(str, statuses))):
        test, head = Condition(spelt, "--empty-if"), Reply(b"", status)
        assert bool(test({}, head)) == test.holds_of_error({}, head) == (status in statuses)
