"""A workflow under a scheduler's settings, and a macro over keys from pandas."""

import json

import pandas as pd
import pytest

import batchrunner
from tests.alteryx.macros import regions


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
