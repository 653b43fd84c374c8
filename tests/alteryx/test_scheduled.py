"""A workflow under a scheduler's settings, and a macro over keys from pandas."""

import json

import pandas as pd
import pytest

import batchrunner
from tests.alteryx.macros import calling, numbers, regions


@pytest.fixture
def api(serve, folder):
    regions(folder, ["R1", "R2", "bad"])
    return serve(lambda seen: 404 if seen.key == "bad" else {"id": seen.key})


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], 1),
        (["--max-failed", "1", "--output-dir", "out"], 0),
        (["--max-failed", "10%"], 1),
        (["--max-time", "500ms", "--rate", "1/min"], 3),
    ],
)
def test_a_workflow_keeps_to_its_limits_and_ends_in_a_summary(api, cli, flags, code):
    done = cli("run", "regions.yxmd", "--param", f"api={api.url}", "--log", "json", *flags, code=code)
    summary = [json.loads(line) for line in done.stdout.splitlines()][-1]
    status = json.loads(cli("status", "regions.yxmd", "--json").stdout)
    assert (summary["exit_code"], summary["total"], done.stderr) == (code, 3, "")
    assert {name: summary[name] for name in status} == status


def test_a_workflow_has_no_column_to_refresh_on(api):
    with pytest.raises(batchrunner.InputError, match="would do nothing here"):
        batchrunner.run("regions.yxmd", refresh_on="region_id")


def test_a_batch_macro_keeps_the_index(api):
    keys = pd.DataFrame({"region_id": ["R2", "bad", "R1"], "api": api.url}, ["x", "y", "z"])
    table = batchrunner.run("fetch_region.yxmc", keys=keys, checkpoint="c.db", quiet=True).to_pandas()
    assert list(table["region_id"].items()) == [("x", "R2"), ("z", "R1")]


@pytest.fixture
def shop(serve, folder):
    """An API whose every reply costs two credits."""
    regions(folder, [])
    return serve(lambda seen: {"id": seen.key, "credits": 2})


def over_regions(shop, ids, **settings):
    given = {"macro": "fetch_region.yxmc", "params": {"api": shop.url}, "output": "out.csv", "quiet": True}
    return batchrunner.run(keys={"region_id": list(ids)}, **given | settings)


@pytest.mark.parametrize("budget", ["3 calls", "6 credits"])
def test_a_download_keeps_to_a_budget_over_all_its_runs(shop, budget):
    meters = {"credits": "credits"}
    for _ in range(2):
        with pytest.raises(batchrunner.Stopped, match="budget"):
            over_regions(shop, "ABCDE", meters=meters, budget=budget)
        assert len(shop.seen) == 3
    result = over_regions(shop, "ABCDE", meters=meters, budget="10 credits")
    assert (result.ok, result.meters) == (True, {"calls": 5, "credits": 10})
    assert "10 credits" in str(result)


def test_a_row_with_an_empty_key_is_not_sent(shop):
    result = over_regions(shop, ["R1", " ", "R2"])
    assert (result.ok, sorted(shop.keys), result.input_rows.failed) == (False, ["R1", "R2"], 1)
    assert "The key is empty" in result.errors["error"][0]


def test_a_key_whose_refresh_fails_keeps_its_old_rows_and_says_so(serve, folder):
    regions(folder, [])
    api = serve(lambda seen: 404 if (seen.key, seen.attempt) == ("R2", 2) else {"try": seen.attempt})
    over_regions(api, ["R1", "R2"])
    result = over_regions(api, ["R1", "R2"], refresh=0, rows="all")
    assert result.frame["value", "_state"].rows() == [("2", "done"), ("1", "failed")]
    assert "--empty-if" not in str(result)


def test_an_interrupted_fresh_start_still_reaches_the_second_download(serve, tmp_path):
    api = serve(working := lambda seen: {"n": seen.attempt})
    flow = calling(tmp_path, f"'{api.url}/' + id", "id; a", token_url=f"'{api.url}/first'")
    assert numbers(flow.run(idempotent=True)) == [1]
    api.handler = lambda seen: 401
    with pytest.raises(batchrunner.Stopped):
        flow.run(idempotent=True, fresh=True)
    api.handler = working
    assert [numbers(flow.run(idempotent=True)) for _ in range(2)] == [[2], [2]]
