"""What goes wrong on Windows: names, drives, files in use, code pages and cmd. Most runs anywhere."""

import asyncio
import contextlib
import ctypes
import os
import re
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import batchrunner
from batchrunner.engine.loop import execute
from batchrunner.tables.plain_sqlite import open_sqlite
from tests.support import ON_WINDOWS, missing_drive, read_csv, write_keys

NO_UTF8 = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}


def as_an_ordinary_user():
    """Options for a process that permissions bind, which they do not bind root."""
    if ON_WINDOWS or os.geteuid():
        return {}
    prctl, drop_capability, dac_override, dac_read_search = ctypes.CDLL(None).prctl, 24, 1, 2
    return {"preexec_fn": lambda: [prctl(drop_capability, each) for each in (dac_override, dac_read_search)]}


@contextlib.contextmanager
def held_by_excel(name):
    """Elsewhere, a file with no permissions gives the same error."""
    if ON_WINDOWS:
        import _winapi

        handle = _winapi.CreateFile(name, _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
        yield
        _winapi.CloseHandle(handle)
    else:
        Path(name).chmod(0)
        yield
        Path(name).chmod(0o600)


def workflow(source, target="out.csv"):
    Path("flow.yxmd").write_text(
        f"""<AlteryxDocument yxmdVer="2023.1"><Nodes>
        <Node ToolID="1"><GuiSettings Plugin="AlteryxBasePluginsGui.DbFileInput.DbFileInput"/><Properties>
          <Configuration><File FileFormat="0">{source}</File><FormatSpecificOptions>
          <HeaderRow>True</HeaderRow><Delimeter>,</Delimeter></FormatSpecificOptions>
          </Configuration></Properties></Node>
        <Node ToolID="2"><GuiSettings Plugin="AlteryxBasePluginsGui.DbFileOutput.DbFileOutput"/><Properties>
          <Configuration><File FileFormat="0">{target}</File></Configuration></Properties></Node>
        </Nodes><Connections><Connection><Origin ToolID="1" Connection="Output"/>
        <Destination ToolID="2" Connection="Input"/></Connection></Connections></AlteryxDocument>"""
    )
    return "flow.yxmd"


@pytest.mark.skipif(ON_WINDOWS, reason="chmod does not protect a folder there")
@pytest.mark.parametrize("output", [["locked/new/out.csv"], ["locked", "--write", "append"]])
def test_a_folder_that_cannot_be_written_is_refused_before_any_call(cli, serve, output):
    api = serve()
    Path("locked").mkdir(0o500)
    job = ["--keys", write_keys("A"), "--url", api.url + "/{id}", "--checkpoint", "c.db", "-o", *output]
    said = cli("run", *job, code=2, **as_an_ordinary_user()).stderr
    assert "Permission denied" in said and api.seen == []


@pytest.mark.parametrize(
    "name",
    ["n" * 240 + ".csv", *["what?.xlsx", "at 12:30.csv", "a|b/out.csv"] * ON_WINDOWS],
    ids=lambda name: name[:12],
)
def test_a_name_that_the_system_will_not_take_is_refused_before_any_call(fetch, folder, serve, name):
    api = serve()
    with pytest.raises(batchrunner.InputError, match="cannot be written"):
        fetch(api.url + "/{id}", output=name, checkpoint="c.db")
    assert (api.seen, list(folder.iterdir())) == ([], [])


@pytest.mark.skipif(not ON_WINDOWS, reason="only Windows has drives")
def test_an_output_on_a_missing_drive_is_refused_before_any_call(fetch, serve):
    api = serve()
    with pytest.raises(batchrunner.InputError, match="not a drive or share"):
        fetch(api.url + "/{id}", output=rf"{missing_drive()}\Team\out.csv")
    assert api.seen == []


def test_a_tilde_is_the_home_folder_only_before_a_slash(folder, serve, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder / "me"))
    monkeypatch.setenv("USERNAME", "me")
    write_keys("A", "~draft.csv")
    Path("job.toml").write_text(f"keys = '~draft.csv'\nurl = '{serve().url}/{{id}}'\noutput = '~/out.csv'")
    batchrunner.run("job.toml", quiet=True)
    assert read_csv("me/out.csv") == [{"id": "A", "echo": "A"}]


def test_a_workflows_input_on_a_missing_drive_is_found_beside_it(folder):
    write_keys("A", "regions.csv")
    batchrunner.run(workflow(rf"{missing_drive()}\Team\in\regions.csv"), quiet=True)
    assert read_csv("out.csv") == [{"id": "A"}]


def test_a_workflows_output_on_a_missing_drive_needs_another_folder(folder):
    flow = workflow(write_keys("A"), rf"{missing_drive()}\Team\out.csv")
    with pytest.raises(batchrunner.InputError, match="--output-dir"):
        batchrunner.run(flow, quiet=True)
    batchrunner.run(flow, output_dir="here", quiet=True)
    assert read_csv("here/out.csv") == [{"id": "A"}]


def test_sqlite_opens_a_path_that_begins_as_a_share_does(folder):
    name = "50% #1 é.sqlite"
    path = Path(rf"\\?\{folder}" if ON_WINDOWS else f"/{folder}", name)
    with contextlib.closing(sqlite3.connect(name)) as database:
        database.execute("create table t as select 7")
    with open_sqlite(path, "ro") as database:
        assert database.execute("select * from t").fetchall() == [(7,)]
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            database.execute("drop table t")


@pytest.mark.parametrize(("key", "start"), [("Zürich", b"\xef\xbb\xbfid,"), ("Bern", b"id,")])
def test_the_error_log_tells_excel_that_it_is_utf8(fetch, serve, key, start):
    url = serve(lambda seen: 404 if seen.attempt == 1 else {"n": 1}).url + "/{id}"
    fetch(url, [key])
    assert Path("out.errors.csv").read_bytes().startswith(start)
    assert pl.read_csv("out.errors.csv")["id"].to_list() == [key]
    assert fetch(url, [key]).ok and not Path("out.errors.csv").exists()


@pytest.mark.parametrize("is_workflow", [False, True])
def test_an_input_that_excel_holds_says_to_close_it(cli, serve, is_workflow):
    keys = write_keys("A")
    job = (
        [workflow(keys)] if is_workflow else ["--keys", keys, "--url", serve().url + "/{id}", "-o", "out.csv"]
    )
    with held_by_excel(keys):
        assert "open in Excel" in cli("run", *job, code=2, **as_an_ordinary_user()).stderr
    cli("run", *job)


@pytest.mark.parametrize(("asked", "shown"), [("", "東京.csv"), ("cp1252", r"\u6771\u4eac.csv")])
def test_a_redirected_log_is_utf8_unless_told_otherwise(cli, serve, asked, shown):
    job = ["--keys", write_keys(["東京.csv"]), "--url", serve(lambda _: 404).url + "/{id}", "-o", "out.csv"]
    cli("run", *job, code=1)
    assert shown in cli("errors", "out.csv", env=NO_UTF8 | {"PYTHONIOENCODING": asked}).stdout


def test_a_worker_prints_as_the_command_does(cli):
    Path("m.py").write_text("def show(id):\n    print(id)\n    return 1")
    job = ["--keys", write_keys(["東京"]), "--macro", "m.py:show", "--workers", 1, "-o", "out.csv"]
    assert "東京" in cli("run", *job, env=NO_UTF8).stdout


def test_the_readmes_command_runs_in_this_systems_shell(folder, serve):
    readme = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
    arguments = re.search(r"^batchrunner (run --keys .*)", readme, re.MULTILINE)[1]
    assert not set("'$\\") & set(arguments), "sh, cmd and PowerShell read these differently"
    api = serve(lambda seen: {"stores": [{"name": "North"}]})
    write_keys(["0870"], "regions.csv", "region_id")
    command = f'"{sys.executable}" -m batchrunner {arguments.replace("https://api.example.com", api.url)}'
    assert api.url in command
    subprocess.run(command, shell=True, check=True, capture_output=True)
    assert api.keys == ["0870"] and Path("stores.xlsx").exists()


@pytest.mark.parametrize(
    ("name", "header", "value", "has_hint"),
    [
        ("API_KEY", "X-Api-Key", '"k-51c0ffee"', True),
        ("API_KEY", "X-Api-Key", "k-51c0ffee", False),
        ("ETAG", "If-Match", '"k-51c0ffee"', False),
    ],
)
def test_quotes_that_cmd_left_on_a_credential_are_pointed_out(cli, serve, name, header, value, has_hint):
    api = serve()
    job = ["--keys", write_keys("A"), "--url", api.url + "/{id}", "-H", f"{header}: ${{{name}}}"]
    said = cli("run", *job, "-o", "out.csv", env={name: value}).stderr
    assert (f"set {name}=VALUE" in said) == has_hint
    assert api.seen[0].headers[header] == value and "51c0ffee" not in said


def test_the_loops_timers_do_not_fire_early_while_it_is_busy():
    async def nap():
        began = time.perf_counter()
        timer = asyncio.ensure_future(asyncio.sleep(0.012))
        while not timer.done():
            await asyncio.sleep(0)
        naps.append(time.perf_counter() - began)

    naps = []
    for _ in range(5):
        execute(nap())
    assert min(naps) > 0.01  # uvloop counts whole milliseconds


@pytest.mark.skipif(not ON_WINDOWS, reason="elsewhere no event loop uses select()")
def test_concurrency_fits_the_event_loop_that_jupyter_chooses(fetch, serve, monkeypatch, capsys):
    url = serve().url + "/{id}"
    assert fetch(url, ["A"], concurrency=1000).ok and "lowered" not in capsys.readouterr().err
    monkeypatch.setattr(asyncio, "new_event_loop", asyncio.SelectorEventLoop)
    assert fetch(url, ["B"], concurrency=1000).ok and "lowered to 416" in capsys.readouterr().err


@pytest.mark.skipif(not ON_WINDOWS, reason="elsewhere an open file can be replaced")
@pytest.mark.parametrize("name", ["out.parquet", "out.checkpoint.db"])
def test_a_file_that_is_open_for_a_moment_is_waited_for(fetch, serve, monkeypatch, name):
    url = serve().url + "/{id}"
    fetch(url)
    with Path(name).open("rb") as scanner:
        with pytest.raises(batchrunner.BatchrunnerError, match="Close"):
            fetch(url, ["B"], fresh=True)
        monkeypatch.setattr(
            "batchrunner.tables.atomic.time", SimpleNamespace(sleep=lambda _: scanner.close())
        )
        assert fetch(url, ["C"], fresh=True).ok
    assert pl.read_parquet("out.parquet")["id"].to_list() == ["C"]
