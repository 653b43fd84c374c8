"""Every input row is in the output or in the error log, and the figures add up."""

import json
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchrunner
from batchrunner import Stopped
from batchrunner.tables.flatten.builder import ReplyChunk, flatten
from tests.support import read_csv

KEYS = {"id": ["two", "none", "bad", "two", "bad"], "line": [1, 2, 3, 4, 5]}


def places(seen):
    found = {"two": [{"v": 1}, {"v": 2}], "none": []}.get(seen.key)
    return 404 if found is None else {"places": found, "about": seen.key.upper()}


def test_the_summary_status_and_report_add_up(serve, cli):
    def geocode(seen):
        return 404 if int(seen.key) < 3 else {"places": [{"v": 1}] if int(seen.key) >= 13 else []}

    Path("keys.csv").write_text("id,who\n" + "".join(f"{min(n, 290)},W{n}\n" for n in range(300)))
    run = ("run", "--keys", "keys.csv", "--url", serve(geocode).url + "/{id}", "--records", "places")
    line = "300 rows: 287 with records, 10 with none, 3 failed"
    assert line in cli(*run, "-o", "out.csv", code=1).stderr
    assert line in cli("status").stdout
    assert json.loads(cli("status", "--json").stdout)["input_rows"]["empty"] == 10
    cli("report")
    assert line in Path("out.report.html").read_text(encoding="utf-8")
    assert len(read_csv("out.csv")) == 297
    assert [row["who"] for row in read_csv("out.errors.csv")] == ["W0", "W1", "W2"]
    assert len(cli("export", "--rows", "all").stdout.splitlines()) == 301


def test_each_choice_of_rows(serve, fetch):
    job = {"url": serve(places).url + "/{id}", "keys": KEYS, "records": "places"}
    result = fetch(**job, parents=["about"], select=["line", "about", "v"])
    assert result.frame.rows() == [
        (1, "TWO", 1),
        (1, "TWO", 2),
        (2, "NONE", None),
        (4, "TWO", 1),
        (4, "TWO", 2),
    ]
    assert result.errors.select("id", "line", "status").rows() == [("bad", 3, 404), ("bad", 5, 404)]
    assert fetch(**job, rows="records").frame["line"].to_list() == [1, 1, 4, 4]
    everything = fetch(**job, rows="all", select=["line", "v"]).frame
    assert everything["_state"].to_list() == ["done", "done", "empty", "failed", "done", "done", "failed"]
    assert everything.filter(pl.col("_error").str.contains("404"))["line"].to_list() == [3, 5]
    assert pl.read_parquet("out.parquet").equals(everything)


def test_an_empty_last_page_is_no_row_but_a_key_with_only_that_is(serve, fetch):
    api = serve(lambda seen: [{"v": 1}] if seen.target == "/A?p=1" else [])
    assert fetch(api.url + "/{id}", list("AB"), paginate="page:p").frame.rows() == [("A", 1), ("B", None)]


def test_columns_may_be_selected_although_no_key_has_a_record(serve, fetch):
    result = fetch(serve(lambda _: []).url + "/{id}", select=["id", "v"], types={"v": "integer"})
    assert result.frame.rows() == [("A", None)]


@given(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=8))
def test_each_row_has_its_own_records_or_one_row_of_nulls(replies):
    rows = pl.DataFrame({"id": range(len(replies))}, schema={"id": pl.Int64})
    bodies = [json.dumps([{"id": n, "v": v} for v in values]).encode() for n, values in enumerate(replies)]
    table = flatten(
        lambda: iter([ReplyChunk(rows, bodies)]), records=None, parents=(), scratch=Path(), keep_empty=True
    )
    found = [(row.pop("id"), row.pop("v", None), row) for row in table.frame.collect().to_dicts()]
    assert found == [(n, v, {}) for n, values in enumerate(replies) for v in values or [None]]


@pytest.mark.parametrize("output", ["places.parquet", "places.csv"])
@pytest.mark.parametrize("rows", ["answered", "all"])
def test_steps_pass_down_only_rows_that_have_a_record(serve, folder, output, rows):
    first = {
        "name": "places",
        "keys": ["two", "none"],
        "url": serve(places).url + "/{id}",
        "records": "places",
    }
    steps = [
        first | {"output": output, "rows": rows, "select": ["v", *["_state"] * (rows == "all")]},
        {"name": "squares", "keys": "places", "macro": lambda v: {"square": int(v) ** 2}},
        {"name": "count", "sql": "select count(*) from places"},
    ]
    result = batchrunner.run(steps=steps)
    assert (result.ok, result.steps["places"].rows, result.frame.item()) == (True, 3, 2)
    assert result.steps["squares"].frame["square"].to_list() == [1, 4]
    assert "0 of 2 keys pending" in str(batchrunner.run(steps=steps, dry_run=True).steps["squares"])


def test_the_old_output_stands_when_no_key_is_done(serve, fetch):
    api = serve()
    fetch(api.url + "/{id}", list("AB"))
    api.handler = lambda _: 404
    result = fetch(api.url + "/{id}", list("AB"), fresh=True)
    assert (result.rows, pl.read_parquet("out.parquet").height) == (None, 2)
    assert "left as it is" in str(result)


@pytest.mark.parametrize("handler", [None, lambda _: 404])
def test_a_file_of_the_users_is_no_error_log(serve, fetch, handler):
    Path("out.errors.csv").write_text("my,notes\n")
    assert "not batchrunner's" in str(fetch(serve(handler).url + "/{id}"))
    assert Path("out.errors.csv").read_text() == "my,notes\n"


def batch(serve, fetch, answer, match="@position"):
    api = serve(lambda seen: answer(seen.key.split(",")))
    return fetch(api.url + "/{id}", list("ABC"), batch_size=3, batch_match=match, fresh=True)


@pytest.mark.parametrize(("field", "better"), [("index", "@position=index"), ("of", "of")])
def test_records_that_come_shuffled_reach_their_own_keys(serve, fetch, field, better):
    def reverse(keys):
        return [{field: n if field == "index" else key, "v": key.lower()} for n, key in enumerate(keys)][::-1]

    with pytest.raises(Stopped, match=f'batch_match = "{better}"'):
        batch(serve, fetch, reverse)
    assert batch(serve, fetch, reverse, better).frame["v"].to_list() == list("abc")
    assert batch(serve, fetch, reverse, "@order").frame["v"].to_list() == list("cba")


@pytest.mark.parametrize("indexes", [[0, 1, 2], [1, 2, 3], [70, 3, 12], [0, 0, 0]])
def test_an_index_that_is_in_order_or_is_data_changes_nothing(serve, fetch, indexes):
    assert batch(serve, fetch, lambda _: [{"index": n} for n in indexes]).frame["index"].to_list() == indexes


@pytest.mark.parametrize("match", ["@position", "@name"])
def test_a_vector_is_one_row(serve, fetch, match):
    vectors = {key: [n + 0.5, 0.25] for n, key in enumerate("ABC")}
    result = batch(serve, fetch, lambda _: vectors if match == "@name" else [*vectors.values()], match)
    assert result.frame.rows() == list(vectors.items())


def test_a_key_whose_records_come_in_two_spellings_loses_none_unseen(serve, fetch):
    result = batch(serve, fetch, lambda keys: [{"id": key} for key in [*keys, "b"]], "id")
    assert result.errors["id"].to_list() == ["B"]


def test_records_that_echo_their_key_further_in_are_not_swapped(serve, fetch):
    with pytest.raises(Stopped, match=r'batch_match = "input\.id"'):
        batch(serve, fetch, lambda keys: [{"input": {"id": key}} for key in keys[::-1]])


def test_an_error_log_may_be_the_next_key_file(serve, fetch):
    api, keys = serve(lambda _: 404), {"id": ["A"], "status": ["mine"], "result.status": ["mine too"]}
    assert fetch(api.url + "/{id}", keys).errors.row(0)[:5] == ("A", "mine", "mine too", "failed", 404)
    api.handler = lambda _: {}
    assert fetch(api.url + "/{id}", keys).ok and not Path("out.errors.csv").exists()
