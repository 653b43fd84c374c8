import contextlib
import datetime as dt
import json
import sqlite3
import subprocess
import sys
from decimal import Decimal

import duckdb
import openpyxl
import polars as pl
import pytest

from batchrunner.model.errors import InputError
from batchrunner.tables.atomic import replacing
from batchrunner.tables.columns import as_text
from batchrunner.tables.excel import read_sheet, write_sheets
from batchrunner.tables.sinks.choose import destination_for

ENDINGS = [".parquet", ".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".duckdb", ".sqlite", ".yxdb"]
every_format = pytest.mark.parametrize("ending", ENDINGS)

TABLE = pl.DataFrame(
    {
        "id": ["0870", "NA"],
        "code": ["10-11-12", "0123456789abcdef0123456789abcdef"],
        "=1+1": ["=2+2", ' two\nlines, "é"\t'],
        "long": [1234567890123456789, None],
        "n": [-5, 7],
        "share": [0.1 + 0.2, 2.5],
        "open": [True, None],
        "day": [dt.date(2024, 3, 1), None],
        "price": [Decimal("1.25"), None],
        "tags": [[1, None], []],
        'the "items"': [[{"x": "y"}], None],
    }
)


def texts(frame):
    return {column.name: as_text(column).to_list() for column in frame}


@every_format
def test_every_value_comes_back(tmp_path, ending):
    output = destination_for(tmp_path / "new [folder]" / f"out{ending}")
    output.check()
    assert output.stamp() is None and not list(tmp_path.iterdir())
    output.write(TABLE.head(1).lazy())
    stamp = output.stamp()
    output.write(TABLE.lazy())
    assert output.stamp() not in (None, stamp)
    stamp = output.stamp()
    assert texts(output.scan().collect()) == texts(TABLE)
    assert output.stamp() == stamp
    assert list(output.place.parent.iterdir()) == [output.place]


@every_format
def test_no_rows(tmp_path, ending):
    output = destination_for(tmp_path / f"out{ending}")
    output.write(TABLE.clear().lazy())
    assert output.scan().collect().is_empty()


@every_format
def test_a_failure_half_way_leaves_the_old_output(tmp_path, ending):
    output = destination_for(tmp_path / f"out{ending}")
    output.write(TABLE.lazy())
    with pytest.raises(InputError):
        output.write(TABLE.lazy().select(pl.col("id").cast(pl.Int64)))
    assert texts(output.scan().collect()) == texts(TABLE)
    assert list(tmp_path.iterdir()) == [output.place]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_stops_and_leaves_the_old_output(tmp_path):
    program = """
import pathlib, resource, sys, polars as pl
from batchrunner import Stopped
from batchrunner.tables.sql import query
from batchrunner.tables.sinks.choose import destination_for
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
rows = pl.select(pl.int_range(50_000).hash().cast(pl.String)).lazy()
for name in sys.argv[1:]:
    try:
        destination_for(pathlib.Path(name)).write(rows)
    except Stopped as error:
        print(str(error).partition(" was not written")[0])
try:
    query("select hash(range)::text from range(50000)", tables={}, params={}, folder=pathlib.Path())
except Stopped as error:
    print(str(error).partition(" was not written")[0])
"""
    outputs = [destination_for(tmp_path / f"out{ending}") for ending in ENDINGS]
    for output in outputs:
        output.write(TABLE.lazy())
    paths = [output.place for output in outputs]
    done = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)
    expected = [f"The disk is full, so {name}" for name in [*paths, "the result of --sql"]]
    assert done.stdout.splitlines() == expected, done.stderr
    assert all(texts(output.scan().collect()) == texts(TABLE) for output in outputs)
    assert set(tmp_path.iterdir()) == set(paths)


def test_what_a_killed_writer_left_is_swept_away(tmp_path):
    program = """
import os, pathlib, sys
from batchrunner.tables.atomic import replacing
with replacing(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("half")
    os._exit(1)
"""
    path = tmp_path / "out[1].csv"
    path.write_text("old")
    for _ in range(2):
        subprocess.run([sys.executable, "-c", program, path])
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("new", [path])


def test_a_file_that_excel_holds_open(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr("os.replace", refuse)
    with pytest.raises(InputError, match="such as Excel"):
        destination_for(tmp_path / "out.csv").write(TABLE.lazy())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("out.parqet", {}, "Did you mean '.parquet'"),
        ("out.csv", {"table": "t"}, "--table"),
        ("out.db", {"partition_by": "id"}, "--partition-by"),
        ("folder.csv", {}, "is a folder"),
        ("file.csv", {"partition_by": "id"}, "needs a folder"),
        ("file.csv/out.csv", {}, "cannot be written"),
        ("file.db", {}, "not a DuckDB or SQLite file"),
    ],
)
def test_check(tmp_path, name, settings, message):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file.csv").write_text("x")
    (tmp_path / "file.db").write_text("x")
    with pytest.raises(InputError, match=message):
        destination_for(tmp_path / name, **settings).check()


def test_json_is_one_array(tmp_path):
    destination_for(tmp_path / "out.json").write(pl.LazyFrame({"a": ["x\ny", None], "b": [[1], []]}))
    assert json.loads((tmp_path / "out.json").read_text()) == [{"a": "x\ny", "b": [1]}, {"a": None, "b": []}]


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
def test_other_tables_are_left_alone(tmp_path, connect):
    path = tmp_path / "shop.db"
    with contextlib.closing(connect(str(path))) as database:
        database.execute("CREATE TABLE other AS SELECT 1 AS n")
    destination_for(path, table='my "stores"').write(TABLE.lazy())
    destination_for(path).write(TABLE.lazy())
    with contextlib.closing(connect(str(path))) as database:
        query = 'SELECT other.n, a.long, shop.id FROM other, "my ""stores""" a, shop WHERE a.n + shop.n = -10'
        assert database.execute(query).fetchall() == [(1, 1234567890123456789, "0870")]


def test_excel_keeps_text_as_text(tmp_path):
    url = "https://example.com/" + "x" * 2_080
    row = {"=1+1": "=2+2", "n": -5, "id": 1234567890123456789, "ID": "{=A1}", "url": url, "xml": "<r>&</r>"}
    destination_for(tmp_path / "out.xlsx").write(pl.LazyFrame([row]))
    header, cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [(cell.value, cell.data_type) for cell in header] == [(name, "s") for name in row]
    assert [cell.value for cell in cells] == ["=2+2", -5, "1234567890123456789", "{=A1}", url, "<r>&</r>"]
    assert "".join(cell.data_type for cell in cells) == "snssss"


def test_excel_dates_escapes_and_several_sheets(tmp_path):
    odd = pl.DataFrame({"text": ["a\r\n\x01", "_x0041_x0042_", None], "x": [float("inf"), None, 1e-7]})
    times = pl.DataFrame({"at": [dt.datetime(2024, 3, 1, 10, 30, 5)], "old": [dt.date(1850, 1, 1)]})
    write_sheets(path := tmp_path / "out.xlsx", {"Odd": odd, "None": pl.DataFrame(), "R&D": times})
    assert read_sheet(path).rows() == [("a\r\n\x01", "inf"), ("_x0041_x0042_", None), (None, "0.0000001")]
    assert list(openpyxl.load_workbook(path, read_only=True)["R&D"].values)[1:] == [
        (times[0, 0], "1850-01-01")
    ]


@pytest.mark.parametrize("values", [range(1_048_576), ["x" * 40_000], ["😀" * 17_000]])
def test_what_excel_cannot_hold_is_an_error(tmp_path, values):
    (path := tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(InputError, match=r"Excel.*\.parquet"):
        destination_for(path).write(pl.LazyFrame({"x": values}))
    assert path.read_text() == "old"


def test_partitions_have_safe_names(tmp_path):
    values = ["North", "Zürich", "a", "A", "../up", "a/b", "a_b", "CON", "", None, "x" * 300, "North"]
    output = destination_for(tmp_path / "regions.csv", partition_by="Region")
    output.write(pl.LazyFrame({"region": values, "n": range(len(values))}))
    names = [path.name for path in output.place.glob("*.csv")]
    assert len({name.lower() for name in names}) == len(set(values))
    assert sorted(name for name in names if "~" not in name) == ["North.csv", "Zürich.csv", "a_b.csv"]
    assert (output.place / "North.csv").read_text() == "region,n\nNorth,0\nNorth,11\n"
    assert output.scan().collect().height == len(values)
    assert list(tmp_path.iterdir()) == [output.place]


def test_stale_partitions_go_and_other_files_stay(tmp_path):
    output = destination_for(tmp_path / "regions", partition_by="id")
    output.write(pl.LazyFrame({"id": [1, 2]}))
    (output.place / "9.parquet").write_text("mine")
    output.write(pl.LazyFrame({"id": [2, 3]}))
    assert sorted(path.stem for path in output.place.glob("*.parquet")) == ["2", "3", "9"]
    with pytest.raises(InputError, match=r"9\.parquet"):
        output.write(pl.LazyFrame({"id": [9]}))
    assert output.scan().collect()["id"].to_list() == [2, 3]
    assert output.stamp()
    (output.place / "2.parquet").unlink()
    assert output.stamp() is None
