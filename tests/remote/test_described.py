import pytest
from aiohttp import web

from batchrunner import InputError, Stopped
from tests.remote.fakes import is_poll
from tests.support import reply

KEY = {"X-Api-Key": "key-of-the-api"}


def test_the_result_url_gives_the_records(run, exports):
    table = {"result_url": exports.url + "/exports/{job_id}/rows?for={dept}"}
    frame = run(exports, "ab", table, records="result.rows", headers=KEY).frame
    assert frame.rows() == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert {seen.query.get("for") for seen in exports.api.seen} == {None, "a", "b"}
    assert all("X-Api-Key" in seen.headers for seen in exports.api.seen)


def test_the_id_can_be_a_location(run, exports):
    frame = run(exports, "a", {"id": "@location", "status_url": None}).frame
    assert frame.select("job_id", "state").row(0) == ("/exports/1001", "ready")


@pytest.mark.parametrize("by_location", [False, True])
def test_credentials_stay_away_from_a_status_on_another_origin(run, exports, serve, by_location):
    other = serve(lambda seen: {"state": "ready"})
    table = {"status_url": other.url + "/{job_id}"}
    if by_location:
        table = {"id": "@location", "status_url": None}
        exports.after = lambda seen, job: reply({}, 202, location=f"{other.url}/1")
    assert run(exports, "a", table, headers=KEY).ok
    assert "X-Api-Key" not in other.seen[0].headers


def test_a_lost_reply_is_in_doubt(run, exports):
    exports.after = lambda seen, job: seen.hang_up() if job.id == "1002" else None
    assert run(exports).in_doubt == run(exports).in_doubt == 1
    assert exports.started() == list("abc")


def test_a_wrong_id_path_shows_the_right_one(run, exports):
    with pytest.raises(Stopped, match="no id at 'id'"):
        run(exports, table={"id": "id"})
    result = run(exports)
    assert (result.in_doubt, exports.started()) == (1, list("abc")) and "export.id" in result.first_error


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"failed_if": None}, "needs failed_if"),
        ({"trust_result": "yes"}, r"In \[remote\], trust_result must be true or false"),
        ({"form": {"a": [1]}}, "form must be a table of names and values"),
        ({"done_if": "state == ready"}, "single quotes"),
        ({"status_url": "http://127.0.0.1:1/exports/{id}"}, "needs {job_id}"),
        ({"status_url": "{job_id}"}, "must name its host"),
    ],
)
def test_an_incomplete_description_is_refused(run, exports, table, message):
    with pytest.raises(InputError, match=message):
        run(exports, table=table)
    assert not exports.api.seen


def test_every_value_of_the_status_reaches_the_row(run, exports):
    status = rb"""{"state": "ready", "job_id": 1001, "outcome": "fine", "result": "short",
                   "sum": 0.12345678901234567890123, "cut": "\ud83d"}"""
    exports.before = lambda seen: web.Response(body=status) if is_poll(seen) else None
    row = run(exports, "a", {"result_url": exports.url + "/exports/{job_id}/rows"}).frame.row(0, named=True)
    assert row == {
        "dept": "a",
        "job_id": "1001",
        "outcome": "succeeded",
        "state": "ready",
        "status.outcome": "fine",
        "status.result": "short",
        "sum": "0.12345678901234567890123",
        "cut": r"\ud83d",
        "result.rows": [{"n": 1}, {"n": 2}],
    }


@pytest.mark.parametrize("status", [202, 206])
def test_a_promise_or_a_part_is_not_the_result(run, exports, status):
    early = [reply({"rows": []}, status)]
    exports.before = lambda seen: early.pop() if seen.key == "rows" and early else None
    table = {"result_url": exports.url + "/exports/{job_id}/rows"}
    assert run(exports, "a", table, records="result.rows").frame["n"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("document", "headers", "why"),
    [
        ({"rows": [{"n": 1}], "next_page_token": "abc123"}, {}, "one page of several"),
        ({"rows": [{"n": 1}], "total_count": 5}, {}, "one page of several"),
        ({"rows": [{"n": 1}]}, {"link": '</more>; rel="next"'}, "one page of several"),
        ({"rows": [{"n": 1}], "error": "Timed out"}, {}, "reports an error"),
    ],
)
def test_a_doubtful_result_fails_until_it_is_trusted(run, exports, document, headers, why):
    exports.before = lambda seen: reply(document, **headers) if seen.key == "rows" else None
    table = {"result_url": exports.url + "/exports/{job_id}/rows"}
    result = run(exports, "a", table, records="result.rows")
    assert why in result.first_error and "trust_result = true" in result.errors["error"][0]
    assert run(exports, "a", table | {"trust_result": True}, records="result.rows").ok
    assert exports.started() == ["a"]


@pytest.mark.parametrize(
    ("fields", "passes"),
    [
        ({"error": {"message": "Out of memory"}}, False),
        ({"has_more": True}, False),
        ({"error": None, "errors": [], "next": None, "total_count": 1}, True),
    ],
)
def test_a_status_that_holds_the_records_is_judged_as_a_result(run, exports, fields, passes):
    exports.before = lambda seen: {"state": "ready", "rows": [{"n": 1}]} | fields if is_poll(seen) else None
    assert run(exports, "a", records="rows").ok == passes


def test_a_test_of_a_field_that_is_absent_ends_no_job(run, exports):
    assert "The reply has: state" in run(exports, "a", {"done_if": "stat != 'working'"}).first_error
    assert run(exports, "a", {"done_if": "state != 'working'"}).ok and exports.started() == ["a"]


@pytest.mark.parametrize("sign", [{"has_more": True}, {"error": "Timed out"}])
def test_a_stored_result_is_judged_again_with_no_call(run, exports, sign):
    exports.before = lambda seen: reply({"rows": [{"n": 1}], **sign}) if seen.key == "rows" else None
    table = {"result_url": exports.url + "/exports/{job_id}/rows"}
    assert run(exports, "a", table | {"trust_result": True}).ok
    exports.api.forget()
    assert "trust_result = true" in run(exports, "a", table).errors["error"].item()
    assert run(exports, "a", table | {"trust_result": True}).ok
    assert not exports.api.seen
