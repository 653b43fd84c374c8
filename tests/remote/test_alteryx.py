import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import example, given
from hypothesis import strategies as st

from batchrunner import InputError, Stopped
from batchrunner.macros.remote.alteryx import _file_names
from tests.remote.fakes import FOREVER, is_submit
from tests.support import reply


def test_columns_answer_the_questions_by_name(run, alteryx):
    options = {"priority": "high", "credential_id": "cred7", "worker_tag": "big"}
    frame = run(alteryx, table=options, keys=[{"DEPT": "0870", "year": "{x} ${y}"}]).frame
    assert alteryx.jobs["1001"].body == {
        "questions": [{"name": "dept", "value": "0870"}, {"name": "Year", "value": "{x} ${y}"}],
        "priority": "High",
        "credentialId": "cred7",
        "workerTag": "big",
    }
    assert frame["messages"][0][0] == {"level": "info", "tool_id": 7, "text": "12 records were written"}


def test_questions_can_say_what_is_sent(run, alteryx):
    table = {"questions": {"dept": "{code}", "Year": "{year}"}}
    run(alteryx, table=table, keys=[{"code": "a", "owner": "b"}], params={"year": 2026})
    assert alteryx.jobs["1001"].values == {"dept": "a", "Year": "2026"}


@pytest.mark.parametrize(
    ("table", "column", "message"),
    [
        ({}, "depts", "no question 'depts'. Did you mean 'dept'"),
        ({"workflow": "Monthly close"}, "dept", "its id and not its name"),
        ({"priority": "urgent"}, "dept", "priority must be"),
        ({"api_version": "v1", "credential_id": "c"}, "dept", "takes no credential_id"),
    ],
)
def test_mistakes_are_refused_before_any_submit(run, alteryx, table, column, message):
    with pytest.raises(InputError, match=message):
        run(alteryx, table=table, keys=[{column: "a"}])
    assert not any(map(is_submit, alteryx.api.seen))
    assert run(alteryx).ok


def test_an_unknown_workflow_without_questions_is_refused(run, alteryx):
    with pytest.raises(InputError, match="no workflow 'app2'"):
        run(alteryx, None, {"workflow": "app2"})
    assert run(alteryx, None).ok


@pytest.mark.parametrize(
    ("version", "path"), [("v1", "/v1/workflows/app1/jobs/"), (2, "/user/v2/workflows/app1/jobs")]
)
def test_older_apis(run, alteryx, version, path):
    assert run(alteryx, "a", {"api_version": version, "priority": "Critical"}).ok
    (submit,) = filter(is_submit, alteryx.api.seen)
    assert (submit.path, submit.json["priority"]) == (f"/webapi{path}", "3")
    assert alteryx.api.seen[-1].path == "/webapi/v1/jobs/1001/"


@pytest.mark.parametrize(
    ("ending", "passes"),
    [
        ({"disposition": "Warning"}, True),
        ({"disposition": "Mystery"}, False),
        ({"status": "Cancelled"}, False),
        ({"status": "Error"}, False),
    ],
)
def test_completed_is_not_success(run, alteryx, capsys, ending, passes):
    alteryx.ending = ending
    result = run(alteryx, "a")
    assert result.ok == passes
    assert "warnings" in capsys.readouterr().err if passes else [*ending.values()][-1] in result.first_error


@pytest.mark.parametrize("loss", ["hang up", 500, 503, 408, {}])
def test_a_lost_reply_is_in_doubt_and_lists_the_candidates(run, alteryx, loss):
    alteryx.start({"dept": "last year"}).at = datetime(2020, 1, 1, tzinfo=UTC)
    run(alteryx, ["a", "bad"])
    alteryx.after = lambda seen, job: (
        (seen.hang_up() if loss == "hang up" else loss) if job.values["dept"] == "c" else None
    )
    for _ in range(2):
        result = run(alteryx, ["a", "bad", "b", "c", "d"])
        assert (result.done, result.failed, result.in_doubt) == (3, 1, 1)
    message = result.errors.filter(state="in_doubt")["error"].item()
    assert "newest first: 1005 (created" in message and message.count("(created") == 1
    assert alteryx.started() == ["last year", "a", "bad", "b", "c", "d"]


def test_a_server_that_loses_every_reply_stops_the_run(run, alteryx):
    alteryx.after = lambda seen, job: 502
    with pytest.raises(Stopped, match="in doubt"):
        run(alteryx, [f"d{n}" for n in range(30)])
    assert len(alteryx.jobs) == 10


def test_tokens_are_renewed_and_never_stored(run, alteryx):
    alteryx.uses_per_token = 7
    alteryx.ending = {"messages": [{"status": 1, "text": f"echo {alteryx.SECRET} token-with-number-0"}]}
    assert run(alteryx, "abcdefgh", concurrency=2).ok  # with one poll each, still 16 requests
    assert alteryx.started() == list("abcdefgh") and len(alteryx.tokens) > 2
    stored = b"".join(path.read_bytes() for path in Path().iterdir())
    assert alteryx.SECRET.encode() not in stored and b"token-with-number" not in stored


def test_a_url_without_the_apis_path_is_refused(run, alteryx):
    with pytest.raises(InputError, match="/webapi"):
        run(alteryx, table={"url": alteryx.url})


def test_a_wrong_secret_stops_the_run(run, alteryx):
    with pytest.raises(Stopped, match="refuses the client"):
        run(alteryx, table={"client_secret": "wrong-one"})


def test_a_job_that_stays_queued_points_at_the_caller(run, alteryx, capsys):
    alteryx.running_status, alteryx.lasts = "Queued", lambda values: FOREVER
    assert "blocked by the caller itself" in run(alteryx, "a", deadline="0.8s").first_error
    assert "blocked by the caller itself" in capsys.readouterr().err


def test_outputs_are_downloaded_under_safe_names(run, alteryx):
    names = ["Sales 2026.xlsx", "../../up.txt", r"C:\out\UP.txt", "CON.csv", "..", "a:b?.t/x"]
    alteryx.files = {name: name.encode() for name in names}
    paths = [Path(each["path"]) for each in run(alteryx, "a", {"download": "files"}).frame["outputs"][0]]
    assert [path.read_text() for path in paths] == names
    assert {path.parent for path in paths} == {Path("files/1001").resolve()}
    assert paths[0].name == "Sales 2026.xlsx" and len({path.name.lower() for path in paths}) == len(names)


@given(st.lists(st.text("aA./\\: é\0CON1", max_size=8) | st.text(max_size=300), max_size=6))
@example(["a", "a", "a 1"])
def test_any_file_names_come_out_plain_and_distinct(names):
    outputs = [{"id": str(number), "name": name} for number, name in enumerate(names)]
    safe = _file_names(outputs, ["Raw"] * len(names))
    assert len({name.casefold() for name in safe}) == len(names)
    assert all(re.fullmatch(r"\w[\w ~-]{0,60}(\.[A-Za-z0-9]+)?", name) for name in safe)


def test_a_failed_download_is_tried_again_without_a_new_job(run, alteryx):
    alteryx.files = {"big.yxdb": b"x" * 5000}
    table = {"download": "files", "download_format": "csv"}
    assert "results are missing" in run(alteryx, "a", table, max_reply="2kB").first_error
    assert run(alteryx, "a", table).ok and len(alteryx.jobs) == 1
    assert Path("files/1001/big.csv").is_file() and alteryx.api.seen[-1].query["format"] == "Csv"


def test_an_error_message_outweighs_the_disposition(run, alteryx):
    alteryx.ending = {"disposition": "Warning", "messages": [{"status": 3, "text": "No file", "toolId": 2}]}
    assert "tool 2: No file" in run(alteryx, "a").first_error


def test_two_columns_cannot_answer_one_question(run, alteryx):
    with pytest.raises(InputError, match="would answer the question 'dept'"):
        run(alteryx, table={"questions": {"dept": "{dept}", "DEPT": "x"}})
    assert not alteryx.jobs


def test_a_download_replaces_no_other_file(run, alteryx):
    alteryx.files, table = {"sales.csv": b"theirs"}, {"download": "files"}
    run(alteryx, "a", table)
    check = {"keys": [{"job_id": "1001"}], "job_id": "{job_id}", "wait": False, "output": "now.parquet"}
    assert Path(run(alteryx, table=table, **check).frame["outputs"][0][0]["path"]).name == "sales.csv"
    Path("files/1001/sales.csv").write_text("mine")
    for _ in range(2):
        assert Path(run(alteryx, table=table, **check).frame["outputs"][0][0]["path"]).read_text() == "theirs"
    assert sorted(path.read_text() for path in Path("files/1001").iterdir()) == ["mine", "theirs"]


@pytest.mark.parametrize(("name", "saved"), [("sales.csv", False), ("report.html", True)])
def test_a_web_page_is_not_saved_in_place_of_an_output(run, alteryx, name, saved):
    def redirect(seen):
        if seen.key == "elsewhere":
            return web.Response(text="<html>", content_type="text/html")
        return reply({}, 302, location="/elsewhere") if "/output/" in seen.path else None

    alteryx.files, alteryx.before = {name: b""}, redirect
    assert run(alteryx, "a", {"download": "files"}).ok == Path("files/1001", name).exists() == saved
