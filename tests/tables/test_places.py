"""Where files go, what they may replace, and what their folders are called."""

import datetime as dt
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import openpyxl
import polars as pl
import pytest

import batchrunner
from batchrunner.model.errors import InputError
from batchrunner.tables.scratch import Scratch
from batchrunner.tables.sinks.choose import destination_for
from batchrunner.tables.sql import query
from tests.support import ON_WINDOWS, UNDER_WINE, read_csv, write_keys

needs_junctions = pytest.mark.skipif(UNDER_WINE, reason="Wine has no junctions")
ODD = ["Sales [2024]", "O'Brien", "{x} $y", "Zürich 東京"]
ODD += [pytest.param(name, marks=needs_junctions) for name in ("year=2024", "id=7", "Smith, J")]
ODD += ["S*"] * (os.name != "nt")  # no name on Windows may hold a star


@pytest.mark.parametrize("name", ODD)
def test_a_folders_name_changes_nothing(folder, serve, monkeypatch, name):
    for each, key in (("Sales 2", "wrong"), (name, "A")):
        (folder / each / "temp").mkdir(parents=True)
        write_keys([key], f"{each}/keys.csv")
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "Sales 2" / "temp"))
    api = serve(lambda seen: {"n": 1})
    Path(name, "job {a}.toml").write_text(f"""
        [[steps]]
        name = "one"
        keys_sql = "FROM 'keys.csv'"
        url = "{api.url}/{{id}}"
        partition_by = "id"
        output = "parts"
        [[steps]]
        name = "two"
        keys = "one"
        url = "{api.url}/{{id}}"
        sql = "SELECT r.*, k.* FROM result r JOIN read_csv('k*.csv') k USING (id), 'keys.csv'"
        [[steps]]
        name = "three"
        sql = "FROM two"
        output = "out.duckdb"
    """, encoding="utf-8")  # fmt: skip
    assert batchrunner.run(Path(name, "job {a}.toml"), quiet=True).frame.rows() == [("A", 1, "A")]

    monkeypatch.setattr(tempfile, "tempdir", str(folder / name / "temp"))
    output = destination_for(folder / name / "again.duckdb")
    batchrunner.run(
        keys=folder / name / "keys.csv", url=api.url + "/{id}", output=output.place, sql="FROM result"
    )
    assert output.scan().collect().to_dicts() == [{"id": "A", "n": 1}]
    assert set(api.keys) == {"A"}


@needs_junctions
def test_a_querys_own_patterns_and_partitions_still_work(tmp_path):
    home = tmp_path / "year=2024"
    (home / "day=3").mkdir(parents=True)
    for name in ("day=3/k.csv", "k[1].csv", "k1.csv"):
        (home / name).write_text(f"id\n{name}\n")

    def rows(sql):
        return query(sql, tables={}, params={}, folder=home).collect().rows()

    assert rows("FROM '*/k.csv'") == [("day=3/k.csv", 3)]
    assert rows("FROM 'k[1].csv'") == [("k[1].csv",)]
    assert rows("SELECT filename FROM 'k[0-9].csv'") == [(str(home / "k1.csv"),)]
    assert len(list(home.iterdir())) == 3


@pytest.mark.parametrize("setting", ["keys", "output", "checkpoint"])
@pytest.mark.parametrize("path", ["ftp://me:hunter2@127.0.0.1/x.csv", "d_{end}.csv", "${UNSET_OUT}/e.csv"])
def test_an_unknown_url_or_placeholder_is_no_path(folder, setting, path):
    Path("job.toml").write_text(f"{setting} = '{path}'")
    rest = {"keys": ["A"], "url": "http://127.0.0.1/{id}", "output": "out.csv", "dry_run": True}
    del rest[setting if setting in rest else "output"]
    step = {"name": "one", setting: path}
    for given in ({setting: path}, {setting: Path(path)}, {"job": "job.toml"}, {"steps": [step]}):
        with pytest.raises(InputError, match=f"{setting} (is a URL|holds)") as error:
            batchrunner.run(**rest, **given)
        assert "hunter2" not in str(error.value)
    assert [each.name for each in folder.iterdir()] == ["job.toml"]


def test_no_command_takes_a_url_for_a_file(cli, serve):
    job = ["--keys", write_keys("A"), "--url", serve().url + "/{id}"]
    cli("run", *job, "-o", "out.csv")
    for command in (["run", *job], ["export", "out.csv"], ["init"]):
        assert "is a URL (ftp://...)" in cli(*command, "-o", "ftp://127.0.0.1/e.csv", code=2).stderr


@pytest.mark.parametrize("output", ["a{1}.csv", "$5.csv", "s3/e.csv", *["10:30.csv"] * (not ON_WINDOWS)])
def test_names_that_only_look_odd(fetch, serve, output):
    fetch(serve().url + "/{id}", write_keys("A", "{keys}.csv"), output=output)
    assert read_csv(output)[0]["id"] == "A"


@pytest.mark.parametrize("sheets", [["Customers", "Notes"], ["result", "Notes"], ["Sheet1"]])
def test_a_workbook_with_the_users_sheets_is_refused_before_any_call(fetch, serve, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name in sheets:
        book.create_sheet(name).append(["mine"])
    book.save("Master.xlsx")
    before, api = Path("Master.xlsx").read_bytes(), serve()
    with pytest.raises(InputError, match=sheets[-1]):
        fetch(api.url + "/{id}", output="Master.xlsx")
    assert (Path("Master.xlsx").read_bytes(), api.keys) == (before, [])


def test_the_summary_names_the_partitions_that_went_once(fetch, serve):
    Path(".days.partial").mkdir()
    Path(".days.partial/mine").touch()
    url = serve().url + "/{id}"
    summaries = [str(fetch(url, [day], output="days", partition_by="id")) for day in ("Mon", "Tue", "Tue")]
    assert ["'Mon.parquet'" in summary for summary in summaries] == [False, True, False]
    assert Path(".days.partial/mine").exists()


def test_files_named_like_our_temporary_ones_stay(tmp_path):
    mine = [tmp_path / name for name in (".out.csv.original.partial", ".out.csv.20240101.partial.bak")]
    for path in mine:
        path.touch()
    destination_for(tmp_path / "out.csv").write(pl.LazyFrame({"a": [1]}))
    assert all(path.exists() for path in mine)


def test_scratch_of_a_killed_run_goes_and_that_of_a_live_one_stays(tmp_path):
    program = (
        "import sys, pathlib; from batchrunner.tables.scratch import Scratch;"
        "scratch = Scratch(pathlib.Path(sys.argv[1])); print(scratch.path, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as other:
        theirs = Path(other.stdout.readline().strip())
        with Scratch(tmp_path) as ours, Scratch(tmp_path):
            assert theirs.exists() and ours.exists()
        other.kill()
    with Scratch(tmp_path):
        assert not theirs.exists()
    assert not list(tmp_path.iterdir())


def test_macos_flushes_the_drive(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    flushed = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, call: flushed.append((os.fstat(file).st_ino, call)))
    destination_for(path := tmp_path / "out.csv").write(pl.LazyFrame({"a": [1]}))
    assert flushed == [(path.stat().st_ino, 51), (tmp_path.stat().st_ino, 51)]


def test_a_duckdb_file_stays_in_the_format_of_version_1(tmp_path):
    for table in ("one", "two"):
        destination_for(path := tmp_path / "out.duckdb", table).write(pl.LazyFrame({"a": [dt.time(1)]}))
        assert int.from_bytes(path.read_bytes()[12:20], "little") == 64
    with duckdb.connect(path) as database:
        assert database.sql("SELECT typeof(a) FROM two").fetchall() == [("TIME",)]


def test_a_duckdb_file_of_a_later_version_is_written_to(tmp_path):
    duckdb.connect(path := tmp_path / "out.duckdb").close()
    destination_for(path).write(pl.LazyFrame({"a": [1]}))
    assert destination_for(path).scan().collect().rows() == [(1,)]


@pytest.mark.parametrize("ending", [".xlsx", ".yxdb"])
def test_fractions_of_seconds_are_kept(tmp_path, ending):
    whole = dt.datetime(2024, 3, 1, 10, 30, 5)
    row = {"whole": whole, "fine": whole.replace(microsecond=123456), "time": dt.time(1, 2, 3, 500_000)}
    (output := destination_for(tmp_path / f"out{ending}")).write(pl.LazyFrame([row]))
    assert output.scan().collect().rows() == [(whole, "2024-03-01 10:30:05.123456", "01:02:03.500")]


def test_excel_shows_milliseconds(tmp_path):
    moment = dt.datetime(2024, 3, 1, 10, 30, 5, 250_000)
    destination_for(tmp_path / "out.xlsx").write(pl.LazyFrame({"at": [moment]}))
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"]
    assert (cell.value, cell.number_format) == (moment, "yyyy-mm-dd hh:mm:ss.000")
