"""The regions workflow and its macro, as saved, through every interface."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from aiohttp import web

import batchrunner
from batchrunner.alteryx.script.convert import convert_workflow
from tests.alteryx.macros import regions
from tests.support import read_csv, wait_until

KEYS = ["R1", "0870", "10000", "1e5", "true"]


def region(seen):
    return {"id": seen.key, "stores": [{"name": 'a "b",\nc'}]}


def outputs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*region*.csv")}


@pytest.fixture
def api(serve, folder):
    regions(folder, KEYS)
    return serve(region)


def run(api, **settings):
    return batchrunner.run("regions.yxmd", params={"api": api.url}, quiet=True, **settings)


def test_killed_halfway_with_a_failing_region_it_ends_as_if_undisturbed(serve, cli, folder):
    broken, keys = {"R7"}, [f"R{n}" for n in range(400)]

    async def handler(seen):
        await asyncio.sleep(0.005)
        return 404 if seen.key in broken else region(seen)

    api = serve(handler)
    command = "run", regions(folder, keys), "--param", f"api={api.url}", "--concurrency", 8
    doomed = cli.start(*command)
    wait_until(lambda: len(api.seen) >= 200)
    doomed.kill()
    doomed.wait()
    assert 0 < json.loads(cli("status", "regions.yxmd", "--json").stdout)["pending"] < 400

    cli(*command, code=1)
    assert len([key for key in api.keys if key != "R7"]) <= 399 + 2 * 8
    assert api.most_in_flight <= 2 * 8
    (error,) = read_csv("regions.errors.csv")
    assert (error["region_id"], error["api"], error["status"]) == ("R7", api.url, "404")
    assert "R7" in cli("errors", "regions.yxmd").stdout
    assert (len(list(folder.glob("region_*.csv"))), Path("region_R7.csv").exists()) == (399, False)

    broken.clear()
    api.forget()
    Path("region_R1.csv").unlink()
    cli(*command)
    assert api.keys == ["R7"]
    assert batchrunner.run(regions(folder / "calm", keys), params={"api": api.url}).ok
    assert outputs(folder) == outputs(folder / "calm")


def test_from_python_every_id_stays_as_it_was(api):
    result = run(api)
    assert isinstance(result, batchrunner.WorkflowResult)
    assert (result.ok, result.done, len(result.files)) == (True, 5, 6)
    assert "5 of 5 keys done" in str(result)
    assert sorted(api.keys) == sorted(KEYS)
    assert [row["value"] for row in read_csv("all_regions.csv")][::2] == KEYS
    expected = '\ufeffregion_id,name,value\r\n1e5,id,1e5\r\n1e5,stores.0.name,"a ""b"",\nc"\r\n'
    assert Path("region_1e5.csv").read_bytes() == expected.encode()


def test_it_is_incremental_until_refresh_fresh_or_reset(api, cli):
    assert [run(api, **more).calls for more in ({}, {}, {"refresh": "1h"}, {"refresh": 0})] == [5, 0, 0, 5]
    assert run(api, fresh=True).calls == 5
    cli("reset", "regions.yxmd", "--key", f"{api.url}/regions/R1")
    assert run(api).calls == 1


def test_a_trial_replaces_no_fuller_output(api):
    assert (run(api, limit=2).ok, len(read_csv("all_regions.csv"))) == (True, 4)
    assert (run(api, limit=2).pending, len(read_csv("all_regions.csv"))) == (1, 8)
    run(api)
    assert "was left as it is" in str(run(api, limit=1, fresh=True))
    assert len(read_csv("all_regions.csv")) == 10


def test_a_reply_that_is_not_json_fails_only_its_region(api):
    api.handler = lambda seen: web.Response(text="<html>") if seen.key == "R1" else region(seen)
    result = run(api)
    assert (result.ok, result.errors["region_id"].to_list()) == (False, ["R1"])
    api.handler = region
    assert (run(api).calls, len(read_csv("all_regions.csv"))) == (1, 10)


def test_a_dry_run_advises_and_neither_sends_nor_writes(api, folder):
    before = set(folder.iterdir())
    said = " ".join(str(run(api, dry_run=True)).split())
    for words in ("5 of 5 keys pending", "output inside the macro", "one key a request", "no error path"):
        assert words in said
    assert (api.seen, set(folder.iterdir())) == ([], before)


def test_status_finds_a_run_in_its_output_folder(api, cli):
    run(api, output_dir="out")
    assert json.loads(cli("status", "regions.yxmd", "--json").stdout)["done"] == 5


def test_a_setting_that_means_nothing_is_refused(api):
    with pytest.raises(batchrunner.InputError, match="Use --output-dir"):
        run(api, output="all.csv")


def test_the_converted_script_resumes_too(api, folder):
    script = Path("script/s.py")
    convert_workflow("regions.yxmd", script, params={"api": api.url}, output_dir="script").write(script)
    source = script.read_text(encoding="utf-8")
    assert len(source.splitlines()) <= 80
    assert set(re.findall(r"batchrunner\.(\w+)", source)) == {"run", "Downloads"}
    assert "/// script" not in source
    assert not api.seen
    api.handler = lambda seen: 404 if seen.key == "R1" else region(seen)
    first = subprocess.run([sys.executable, "s.py"], cwd="script", capture_output=True, text=True)
    assert (first.returncode, "Traceback" in first.stderr) == (1, False)
    api.handler = region
    subprocess.run([sys.executable, "s.py"], cwd="script", check=True)
    assert len(api.seen) == 6
    run(api)
    assert outputs(folder / "script") == {k: v for k, v in outputs(folder).items() if k != "regions.csv"}


@pytest.mark.parametrize("file", ["regions.yxmd", "fetch_region.yxmc"])
def test_convert_prints_a_job_file_that_makes_the_same_requests(api, cli, file):
    said = cli("convert", file, "-o", "s.py", *["--param", f"api={api.url}"] * file.endswith("d")).stderr
    Path("job.toml").write_text("\n".join(line for line in said.splitlines() if line.startswith("    ")))
    Path("keys.csv").write_text("region_id,api\n" + "".join(f"{key},{api.url}\n" for key in KEYS))
    assert batchrunner.run("job.toml").frame["id"].to_list() == KEYS
    assert {seen.path for seen in api.seen} == {f"/regions/{key}" for key in KEYS}


def test_the_macro_runs_without_its_driver(api, cli):
    api.handler = lambda seen: 404 if seen.key == "R1" else region(seen)
    flags = "--keys", "regions.csv", "--macro", "fetch_region.yxmc", "-o", "all.parquet"
    assert "api" in cli("run", *flags, code=2).stderr
    cli("run", *flags, "--param", f"api={api.url}", code=1)
    assert [row["region_id"] for row in read_csv("all.errors.csv")] == ["R1"]
    assert json.loads(cli("status", "all.parquet", "--json").stdout)["failed"] == 1
    assert pl.read_parquet("all.parquet").row(0, named=True) == {
        "region_id": "0870",
        "name": "id",
        "value": "0870",
    }


def test_the_macro_from_python_keeps_the_keys_other_columns(api):
    keys = pl.DataFrame({"Region_ID": [7, 7], "api": api.url, "name": ["x", "y"]})
    result = batchrunner.run(keys=keys, macro="fetch_region.yxmc", output="all.csv", quiet=True)
    assert (result.calls, result.frame.columns) == (1, ["Region_ID", "api", "name", "result.name", "value"])
    assert result.frame["name"].to_list() == ["x", "x", "y", "y"]


def test_the_macro_as_a_step(api):
    Path("job.toml").write_text(
        f'params.api = "{api.url}"\n'
        '[[steps]]\nname = "fetch"\nkeys = "regions.csv"\nmacro = "fetch_region.yxmc"\n'
        '[[steps]]\nname = "total"\nsql = "select count(*) as n from \\"fetch\\""\n'
    )
    assert batchrunner.run("job.toml", dry_run=True).ok
    assert [batchrunner.run("job.toml").calls for _ in range(2)] == [5, 0]
    assert batchrunner.run("job.toml").frame.item() == 10


def test_it_runs_on_the_callers_event_loop(api):
    assert asyncio.run(batchrunner.arun("regions.yxmd", params={"api": api.url})).done == 5
