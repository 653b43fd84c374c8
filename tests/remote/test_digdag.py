import re
import tomllib

import pytest
from aiohttp import web

from batchrunner import InputError, Stopped
from tests.remote.fakes import FOREVER, is_submit
from tests.support import reply


def test_a_row_has_the_values_that_its_tasks_stored(run, digdag):
    assert run(digdag, "a").frame.select("status", "outputs.rows").row(0) == ("success", 12)
    assert digdag.jobs["1001"].values == {"dept": "a"}


@pytest.mark.parametrize("loss", ["hang up", 500])
def test_a_lost_reply_is_resent_and_its_409_adopted(run, digdag, loss):
    digdag.after = lambda seen, job: seen.hang_up() if loss == "hang up" else loss
    assert run(digdag).frame["job_id"].to_list() == ["1001", "1002", "1003"]
    assert digdag.started() == list("abc")


def test_an_attempt_with_other_params_is_not_adopted(run, digdag):
    digdag.after = lambda seen, job: job.values.update(dept="theirs") or 500
    assert "other params" in run(digdag, "a").first_error


def test_a_full_server_means_wait_even_for_a_resend(run, digdag):
    digdag.most_attempts, digdag.lasts = 1, lambda values: 0.08
    digdag.after = lambda seen, job: seen.hang_up()
    assert run(digdag, retries=1).done == 3
    assert digdag.started() == list("abc")


def test_a_server_that_stays_full_stops_the_run(run, digdag):
    digdag.most_attempts = 0
    with pytest.raises(Stopped, match="has been full"):
        run(digdag, deadline="0.1s")
    digdag.most_attempts = 5
    assert run(digdag).done == 3


def test_a_lost_race_is_resent_and_a_bad_request_is_not(run, digdag):
    answers = [reply({"message": "Too many tasks"}, 400), reply({"message": "session attempt name=x"}, 404)]
    digdag.before = lambda seen: answers.pop(0) if is_submit(seen) and answers else None
    result = run(digdag, "ab")
    assert "Too many tasks" in result.first_error and digdag.started() == ["b"]
    assert run(digdag, "ab").ok


def test_a_resumed_job_keeps_its_revision_and_session_time(run, digdag, capsys):
    digdag.lasts = lambda values: FOREVER
    run(digdag, concurrency=1, deadline="50ms")
    digdag.push({})
    digdag.end_all()
    assert run(digdag).ok and "stays on revision r1" in capsys.readouterr().err
    assert run(digdag, "abcd", {"revision": "r2"}, keep=True).ok
    assert [job.body["workflowId"] for job in digdag.jobs.values()] == ["71", "71", "71", "72"]
    assert len({job.body["sessionTime"] for job in digdag.jobs.values()}) == 1


@pytest.mark.parametrize(
    ("table", "row", "message"),
    [
        ({}, {"region": "a"}, "_export sets 'region'"),
        ({}, {"session_date": "a"}, "built-in 'session_date'"),
        ({}, {"dept": "${1 + 1}"}, "line 2.*JavaScript"),
        ({"params": {"x": "${{{dept}}}"}}, {"dept": "1"}, "JavaScript"),
        ({"params": {"d": "{dept}", "password": "hunter22"}}, {"dept": "a"}, "holds a credential"),
        ({"session_time": "{dept}"}, {"dept": "2026-01-31"}, "a date, a time and a zone"),
        ({"workflow": "clsoe"}, {"dept": "a"}, "Did you mean 'close'"),
        ({"project": "hr"}, {"dept": "a"}, "no project 'hr'"),
        ({"revision": "r9"}, {"dept": "a"}, "could not be looked up"),
    ],
)
def test_traps_are_refused_before_any_submit(run, digdag, table, row, message):
    digdag.push({"+each": {"_do": {"+load": {"_export": {"region": "EU"}}}}})
    with pytest.raises(InputError, match=message):
        run(digdag, table=table, keys=[dict.fromkeys(row, "fine"), row])
    assert not any(map(is_submit, digdag.api.seen))


def test_expressions_can_be_allowed(run, digdag):
    assert run(digdag, ["${session_date}"], {"allow_expressions": True}).ok
    assert "${" not in digdag.jobs["1001"].body["retryAttemptName"]


def test_a_column_can_give_the_session_time(run, digdag):
    keys = [{"dept": "a", "session_date": "2026-01-31"}]
    run(digdag, table={"session_time": "{session_date}T00:00:00Z"}, keys=keys, basic_auth="ann:opensesame")
    job = digdag.jobs["1001"]
    assert (job.body["sessionTime"], job.values) == ("2026-01-31T00:00:00Z", {"dept": "a"})
    assert all(seen.headers["Authorization"].startswith("Basic ") for seen in digdag.api.seen)


LOAD = {"+load": {"echo>": "${dept}"}}
FIXED = {"_export": {"dept": "EU"}} | LOAD
REQUIRE = {"require>": "load", "params": {"dept": "${dept}"}}
OWN = REQUIRE | {"retry_attempt_name": "${retry_attempt_name}"}
DAILY = {"session_time": "{day}"}
DAYS = [{"dept": "a", "day": "2026-01-01T00:00:00Z"}, {"dept": "b", "day": "2026-01-02T00:00:00Z"}]


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        (REQUIRE, {"load": LOAD}, "require> of 'load'"),
        ({"if>": "${true}", "_do": REQUIRE | {"rerun_on": "all"}}, {"load": LOAD}, "require>"),
        (REQUIRE | {"retry_attempt_name": "${session_uuid}"}, {"load": LOAD}, "require>"),
        ({"_type": "require", "_command": "load", "project_name": "hr"}, {}, "require>"),
        ({"call>": "a"}, {"a": {"+a": REQUIRE}, "load": LOAD}, "require>"),
        (OWN, {"load": {"+a": {"require>": "deeper"}}, "deeper": LOAD}, "require> of 'deeper'"),
        (OWN, {"load": FIXED}, "load.dig, _export sets 'dept'"),
        ({"call>": "load.dig"}, {"load": FIXED}, "load.dig, _export sets 'dept'"),
        ({"call>": "./sub/a"}, {"sub/a": {"+a": {"call>": "b"}}, "sub/b": FIXED, "b": LOAD}, "sub/b.dig"),
        ({"call>": "sub/${dept}.dig"}, {"sub/a": LOAD, "sub/b": FIXED}, "sub/b.dig"),
        ({"call>": "sub/gone.dig"}, {}, "cannot be read"),
        ({"for_each>": {"dept": ["x", "y"]}, "_do": LOAD}, {}, "for_each> sets 'dept'"),
    ],
)
def test_a_workflow_that_would_skip_a_rows_work_is_refused(run, digdag, task, files, message):
    digdag.push({"+first": task}, files)
    with pytest.raises(InputError, match=message):
        run(digdag)
    assert not digdag.jobs


@pytest.mark.parametrize(
    ("task", "files"),
    [
        (OWN, {"load": LOAD}),
        (REQUIRE | {"retry_attempt_name": "for ${attempt_id}"}, {"load": LOAD}),
        ({"call>": "load.dig"}, {"load": {"_export": {"td": {"dept": "x"}}} | LOAD, "unused": FIXED}),
        ({"call>": "sub/a"}, {"sub/a": {"+a": {"call>": "../load"}}, "load": LOAD, "sub/load": FIXED}),
        ({"call>": "sub/${dept}"}, {"sub/a": LOAD, "sub/b": LOAD, "sub/c": LOAD, "other": FIXED}),
        ({"_export": {"note": "require> or call>", "rb": {"require": "x"}}, "echo>": "${dept}"}, {}),
    ],
)
def test_a_workflow_that_does_each_rows_work_runs(run, digdag, task, files):
    digdag.push({"+first": task}, files)
    assert run(digdag).ok and digdag.ran == list("abc")


@pytest.mark.parametrize(("task", "ran"), [(REQUIRE, ["EU"]), ({"call>": "load.dig"}, ["EU"] * 3)])
def test_the_refusal_gives_the_setting_that_settles_it(run, digdag, task, ran):
    digdag.push({"+first": task}, {"load": FIXED})
    with pytest.raises(InputError) as refusal:
        run(digdag)
    assert run(digdag, table=tomllib.loads(re.search("shared = .*", str(refusal.value))[0])).ok
    assert digdag.ran == ran


def test_a_called_file_is_read_with_what_it_includes(run, digdag):
    texts = {"sub/a.dig": "_export:\n  !include : ../env.yml\n+load:\n  echo>: ${dept}\n", "bad.dig": "{"}
    digdag.push({"+first": {"call>": "sub/a"}}, {"sub/a": LOAD}, texts | {"env.yml": "dept: EU"})
    with pytest.raises(InputError, match="_export sets 'dept'"):
        run(digdag)
    digdag.push({"+first": {"call>": "sub/a"}}, {"sub/a": LOAD}, texts | {"env.yml": "region: EU"})
    assert run(digdag).ok
    digdag.before = lambda seen: 403 if seen.key == "archive" else None
    with pytest.raises(InputError, match="cannot be read"):
        run(digdag, "abcd")


def test_require_needs_a_session_that_no_other_row_has_had(run, digdag):
    digdag.push({"+first": REQUIRE}, {"load": LOAD})
    assert run(digdag, table=DAILY, keys=DAYS[:1]).ok and run(digdag, table=DAILY, keys=DAYS).ok
    with pytest.raises(InputError, match="require>"):
        run(digdag, table=DAILY, keys=[{"dept": "c", "day": "2026-01-01T01:00:00+01:00"}])
    assert digdag.ran == ["a", "b"]


def test_a_require_that_names_its_session_is_shared_by_all_rows(run, digdag):
    digdag.push({"+first": REQUIRE | {"session_time": "2026-01-01T00:00:00Z"}}, {"load": LOAD})
    with pytest.raises(InputError, match="require>"):
        run(digdag, table=DAILY, keys=DAYS)
    assert run(digdag, "a").ok and digdag.ran == ["a"]


def test_outputs_merge_as_a_last_task_would_see_them(run, digdag):
    def query(row):
        return {"td>": row, "store_last_results": True}

    tasks = {"+a": {"call>": "early"}, "+b": query('{"n": 2}'), "+c": {"td>": "insert"}}
    digdag.push(tasks, {"early": {"+q": query('{"n": 1, "stale": 1}')}})
    row = run(digdag, "a").frame.row(0, named=True)
    outputs = {name: value for name, value in row.items() if name.startswith("outputs")}
    assert outputs == {"outputs.td.last_results.n": 2, "outputs.td.last_job_id": "4"}


def test_stored_objects_merge_and_keep_every_digit(run, digdag):
    tasks = b"""{"tasks": [
        {"fullName": "+a", "state": "success", "storeParams": {"sums": {"a": 0.12345678901234567890123}}},
        {"fullName": "+b", "state": "success", "storeParams": {"sums": {"b": 2}}}]}"""
    digdag.before = lambda seen: web.Response(body=tasks) if seen.key == "tasks" else None
    frame = run(digdag, "a").frame
    assert frame.select("outputs.sums.a", "outputs.sums.b").row(0) == ("0.12345678901234567890123", 2)


def test_a_server_that_ignores_the_name_starts_no_other_workflow(run, digdag):
    every = {"workflows": [{"id": "9", "name": "purge"}, digdag.revisions["r1"]]}
    digdag.before = lambda seen: every if seen.key == "workflows" else None
    assert run(digdag, "a").ok and digdag.jobs["1001"].body["workflowId"] == "71"


def test_a_check_is_not_done_without_a_failed_attempts_errors(run, digdag):
    run(digdag, ["bad"])
    digdag.before = lambda seen: 400 if seen.key == "tasks" else None
    result = run(digdag, keys=[{"job_id": "1001"}], job_id="{job_id}", wait=False, output="now.csv")
    assert "results are missing" in result.first_error


def test_a_row_whose_submit_keeps_failing_holds_up_no_other(run, digdag):
    def fails_until_the_others_start(seen):
        return (
            500 if is_submit(seen) and seen.json["params"]["dept"] == "a" and len(digdag.jobs) < 2 else None
        )

    digdag.before = fails_until_the_others_start
    assert run(digdag, patience="30s").done == 3 and digdag.started() == list("bca")
