"""A workflow under a scheduler's settings, and a macro over keys from pandas."""

import json
from itertools import count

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
    """An API whose every reply costs two credits, and says how many calls it has had."""
    regions(folder, [])
    numbers = count(1)
    return serve(lambda seen: {"id": seen.key, "credits": 2, "call": next(numbers)})


def over_regions(shop, versions, column="version", **settings):
    keys = [{"region_id": key, column: version} for key, version in versions.items()]
    given = {"macro": "fetch_region.yxmc", "params": {"api": shop.url}, "output": "out.csv", "quiet": True}
    return batchrunner.run(keys=keys, **given | settings)


def call_numbers(frame):
    return {row["region_id"]: int(row["value"]) for row in frame.to_dicts() if row["name"] == "call"}


def test_a_batch_macro_asks_again_for_the_keys_that_have_changed(shop):
    before = over_regions(shop, {"R1": "a", "R2": "a"}, refresh_on="version").frame
    assert over_regions(shop, {"R1": "a", "R2": "a"}, refresh_on="version").calls == 0
    after = over_regions(shop, {"R1": "a", "R2": "b", "R3": "a"}, refresh_on="version")
    assert sorted(seen.key for seen in shop.seen[2:]) == ["R2", "R3"]
    old, new = (call_numbers(frame) for frame in (before, after.frame))
    assert new["R1"] == old["R1"] and new["R2"] > 2


def test_a_batch_macro_with_done_keys_asks_before_it_takes_refresh_on(shop):
    over_regions(shop, {"R1": "a"})
    with pytest.raises(batchrunner.InputError, match="refresh_on is new"):
        over_regions(shop, {"R1": "a"}, refresh_on="version")
    assert over_regions(shop, {"R1": "a"}, refresh_on="version", keep=True).calls == 0
    assert over_regions(shop, {"R1": "b"}, refresh_on="version").calls == 1


@pytest.mark.parametrize("column", ["token", "Request"])
def test_a_column_that_a_download_does_not_keep_cannot_make_a_key_due(shop, column):
    with pytest.raises(batchrunner.InputError, match="another name"):
        over_regions(shop, {"R1": "a"}, column, refresh_on=column)
    assert not shop.seen


@pytest.mark.parametrize("budget", ["3 calls", "6 credits"])
def test_a_download_keeps_to_a_budget_over_all_its_runs(shop, budget):
    versions, meters = dict.fromkeys("ABCDE", ""), {"credits": "credits"}
    for _ in range(2):
        with pytest.raises(batchrunner.Stopped, match="budget"):
            over_regions(shop, versions, meters=meters, budget=budget)
        assert len(shop.seen) == 3
    result = over_regions(shop, versions, meters=meters, budget="10 credits")
    assert (result.ok, result.meters) == (True, {"calls": 5, "credits": 10})
    assert "10 credits" in str(result)
