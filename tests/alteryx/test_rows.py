"""A Download's reply is done only if it is good, and a macro job accounts for every row."""

from pathlib import Path

import openpyxl
import polars as pl
import pytest
from aiohttp import web

import batchrunner
from batchrunner.tables.sinks.choose import destination_for
from tests.alteryx.build import Workflow, formula, summarize, tags
from tests.alteryx.macros import BatchMacro, calling, fetched, keep, numbers, parsed
from tests.support import read_csv, reply

REFUSED = {"error": "bad API key"}


@pytest.fixture
def api(serve, quick_retries):
    return serve(lambda seen: REFUSED if seen.key == "b" else {"n": 1})


def test_an_error_with_a_success_status_is_not_done(api, tmp_path):
    flow = calling(tmp_path, f"'{api.url}/' + id", "id; a; b")
    result = flow.run()
    assert (result.ok, numbers(result), "--errors-are-data" in str(result)) == (False, [1], True)
    api.handler = lambda seen: {"n": 2}
    assert numbers(flow.run()) == [1, 2]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_such_an_error_can_be_called_data(api, tmp_path, method):
    flow = calling(tmp_path, f"'{api.url}/' + id", "id; a; b", method=method)
    assert not flow.run().ok
    result = flow.run(errors_are_data=True)
    assert (result.ok, result.frame.height, len(api.seen)) == (True, 2, 3 if method == "GET" else 2)


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("test", "ok"), [("Contains(DownloadData, 'error')", True), ("Left(DownloadHeaders, 12)", False)]
)
def test_a_workflow_that_looks_for_errors_gets_them_and_they_stay_undone(
    api, flow, tmp_path, method, test, ok
):
    macro = BatchMacro(tmp_path / "m.yxmc")
    table = fetched(macro, macro.text_input(id="x"), f"'{api.url}/' + id", method=method)
    flow.add(
        "BrowseV2", "", macro.call(flow, macro.add("Formula", formula(test), table), flow.rows("id; a; b"))
    )
    for _ in range(2):
        result = flow.run()
        assert (result.ok, result.failed, result.frame["id"].to_list()) == (ok, 1, ["a", "b"])
    assert api.keys.count("b") == (2 if method == "GET" else 1)


@pytest.mark.parametrize(
    "document",
    [
        {"error": None},
        {"errors": []},
        {"id": 1, "status": "failed"},
        [REFUSED],
        {"next": "/2", "has_more": True},
    ],
)
def test_replies_that_only_look_alike_pass(api, tmp_path, document):
    api.handler = lambda seen: document
    assert calling(tmp_path, f"'{api.url}/' + id", "id; a; b").run().ok


@pytest.mark.parametrize(
    ("test", "more", "ok"),
    [
        ("Contains(DownloadHeaders, '200 OK')", {}, True),
        ("Contains(DownloadHeaders, 'Link:')", {}, False),
        ("Contains(DownloadHeaders, 'Link:')", {"errors_are_data": True}, True),
    ],
)
def test_to_read_another_header_is_not_to_handle_errors(api, flow, test, more, ok):
    api.handler = lambda seen: 404 if seen.key == "b" else {}
    flow.add(
        "BrowseV2",
        "",
        flow.add("Formula", formula(test), fetched(flow, flow.rows("id; a; b"), f"'{api.url}/' + id")),
    )
    result = flow.run(**more)
    assert (result.ok, result.frame.height) == (ok, 2)


def test_a_result_that_is_not_ready_and_a_sign_in_page_are_not_done(api, tmp_path):
    def handler(seen):
        if seen.key in ("login", "moved"):
            return web.Response(text="<html>", content_type="text/html")
        if seen.key in ("b", "c"):
            return reply({}, 302, location={"b": "/login", "c": "/moved"}[seen.key])
        return reply({}, 202 if seen.key == "d" or seen.attempt == 1 else 200)

    api.handler = handler
    result = calling(tmp_path, f"'{api.url}/' + id", "id; a; b; c; d").run(retries=1)
    assert (result.frame["DownloadData"].to_list(), result.errors["id"].to_list()) == (
        ["{}", "<html>"],
        ["b", "d"],
    )


@pytest.fixture(params=["at once", "in a loop"])
def job(request, api, tmp_path, folder):
    api.handler = lambda seen: {"a": {"v": 1, "w": 2}, "b": {"skip": 0}}.get(seen.key, 404)
    macro = BatchMacro(tmp_path / "m.yxmc")
    table = parsed(macro, fetched(macro, macro.text_input(id="x"), f"'{api.url}/' + id"))
    table = macro.add("Filter", tags(Expression="JSON_Name != 'skip'"), table)
    if request.param == "in a loop":
        table = macro.add("Summarize", summarize("GroupBy JSON_Name JSON_Name"), table)
    macro.call(flow := Workflow(tmp_path / "unused.yxmd"), keep(macro, table, "JSON_Name"), flow.rows("id"))
    Path("keys.csv").write_text("id,note\nb,1\nc,2\na,3\nc,4\n")
    return {"keys": "keys.csv", "macro": str(macro.path), "output": "out.csv"}


@pytest.mark.parametrize(("rows", "notes"), [(None, "133"), ("records", "33"), ("all", "12334")])
def test_a_macro_job_accounts_for_every_row(job, rows, notes):
    result = batchrunner.run(**job, rows=rows)
    assert "4 rows: 1 with records, 1 with none, 2 failed." in str(result)
    written = read_csv("out.csv")
    assert "".join(row["note"] for row in written) == notes
    assert [(row["id"], row["note"]) for row in read_csv("out.errors.csv")] == [("c", "2"), ("c", "4")]
    if rows == "all":
        assert [row["_state"] for row in written] == ["empty", "failed", "done", "done", "failed"]
        assert "404" in written[1]["_error"]


def test_a_trial_leaves_the_other_rows_pending(job):
    assert batchrunner.run(**job, limit=1).input_rows == (0, 1, 0, 0, 3)


def test_a_macro_job_with_no_answer_leaves_the_old_output(job, api):
    batchrunner.run(**job)
    api.handler = lambda seen: 404
    assert "left as it is" in str(batchrunner.run(**job, fresh=True))
    assert len(read_csv("out.csv")) == 3


def test_only_rows_with_a_record_go_down_to_the_next_step(job):
    steps = [
        job | {"name": "one", "allow_failures": True},
        {"name": "two", "sql": "select id from one", "output": "two.csv"},
    ]
    batchrunner.run(steps=steps)
    assert (len(read_csv("out.csv")), read_csv("two.csv")) == (3, [{"id": "a"}] * 2)


def test_a_macro_job_merges_the_rows_of_its_done_keys(job, api):
    job |= {"output": "out.sqlite", "table": "one", "write": "merge", "keys": ["a", "b"]}
    assert batchrunner.run(**job).rows == 3
    api.handler = lambda seen: 404 if seen.key == "b" else {"x": 1}
    for _ in range(2):
        assert batchrunner.run(**job | {"keys": ["a", "b", "d"], "fresh": True}).rows == 3
    held = destination_for("out.sqlite", "one").scan().collect()
    assert sorted(held.rows()) == [("a", "x"), ("b", None), ("d", "x")]
    with pytest.raises(batchrunner.InputError, match="the job needs it"):
        batchrunner.export("out.sqlite", output="out.sqlite", table="one")


def test_a_macro_job_writes_beside_the_rows_of_its_workbook(job):
    pl.read_csv("keys.csv").write_excel("keys.xlsx", worksheet="Shops")
    batchrunner.run(**job | {"keys": "keys.xlsx", "output": "out.xlsx", "write": "beside"})
    sheets = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook("out.xlsx")}
    assert sheets["Shops"] == [
        ("id", "note", "JSON_Name", "_records"),
        ("b", 1, None, 0),
        ("c", 2, None, None),
        ("a", 3, "v", 2),
        ("c", 4, None, None),
    ]
    assert [row[:3] for row in sheets["records"][1:]] == [(4, "a", "v"), (4, "a", "w")]
    assert [row[:4] for row in sheets["errors"][1:]] == [(3, "c", 2, "failed"), (5, "c", 4, "failed")]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"write": "append"}, "Use --write merge"),
        ({"write": "beside", "output": "out.xlsx"}, "not from one"),
        ({"write": "merge", "output": "out.duckdb", "select": ["JSON_Name"]}, "Add that to --select"),
    ],
)
def test_a_macro_job_refuses_before_any_call_what_it_could_not_write(job, api, more, said):
    with pytest.raises(batchrunner.InputError, match=said):
        batchrunner.run(**job | more)
    assert not api.seen


def test_a_macro_job_with_no_answer_still_makes_its_table(job, api):
    batchrunner.run(**job | {"output": "out.duckdb", "table": "one"})
    api.handler = lambda seen: 404
    assert batchrunner.run(**job | {"output": "out.duckdb", "table": "two", "rows": "all"}).rows == 4


@pytest.mark.parametrize(
    ("usual", "error"),
    [
        ({"n": 1}, {"n": 1, "error": "bad key"}),
        ({"data": [1]}, {"data": {"error": "bad key"}}),
        ({"type": "shop"}, {"type": "error"}),
        ({"status": "ok"}, {"status": "failed"}),
    ],
)
def test_an_error_is_seen_after_good_replies_of_its_shape(api, tmp_path, usual, error):
    api.handler = lambda seen: error if seen.key == "c" else usual
    result = calling(tmp_path, f"'{api.url}/' + id", "id; a; b; c; d").run(concurrency=1)
    assert result.errors["id"].to_list() == ["c"]
