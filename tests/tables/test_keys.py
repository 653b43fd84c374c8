import csv
import dataclasses
import datetime as dt
import io
import subprocess
import sys
import uuid
from collections import namedtuple
from decimal import Decimal
from itertools import chain
from pathlib import PurePosixPath

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from batchrunner.model.errors import InputError
from batchrunner.tables.columns import as_text
from batchrunner.tables.sources import delimited
from batchrunner.tables.sources.keys import query_keys, read_keys

CLEAN = "id,city\n0870,Zürich\nNA,Köln\n1E5,\n"
ROWS = [("0870", "Zürich"), ("NA", "Köln"), ("1E5", None)]


@pytest.fixture
def read(tmp_path):
    def read(content, name="keys.csv", wanted=("id",), **settings):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_keys(path, wanted=wanted, **settings)

    return read


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def sent(keys, name="id"):
    return as_text(keys.frame[keys.columns[name]]).to_list()


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "sep line": "sep=|\r\n" + CLEAN.replace(",", "|"),
    "title": "Regions to fetch\n\n" + CLEAN,
    "title named like a column": "ID,\n,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n,\n \n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "spaces around quotes": 'id, "city"\n "0870" ,Zürich \nNA, "Köln"\n1E5\n',
    "unused columns": CLEAN.replace("\n", ",,\n"),
    "trailing commas under the header": CLEAN.replace("Köln", "Köln,,,"),
    "workbook": workbook(Keys=[["Regions"], [], [None, "id", "city "], *([None, *row] for row in ROWS)]),
}


@pytest.mark.parametrize("wanted", [["id"], []])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form, wanted):
    frame = read(SAVED[form], wanted=wanted).frame
    assert (frame.columns, frame.rows()) == (["id", "city"], ROWS)


def test_names_match_in_any_case(read):
    keys = read(" Region ID ,YEAR\n1,2\n", wanted=["region id"], optional=["year", "month"])
    assert keys.columns == {"region id": "Region ID", "year": "YEAR"}


def test_encodings(read):
    assert "Windows-1252" in read(CLEAN.encode("cp1252")).notes[0]
    assert read(CLEAN.encode("utf-16")).notes == []
    assert sent(read("id\nZürich\0\nBern\n")) == ["Zürich\0", "Bern"]
    assert sent(read("id\nŁódź\n".encode("cp1250"), encoding="cp1250")) == ["Łódź"]


def test_lines_count_from_the_top_and_rows_with_an_empty_key_stay(read):
    keys = read('Title\nid,note\nA,"two\nlines"\n\n,no key\nB,\n')
    assert list(zip(keys.lines, sent(keys), strict=True)) == [(3, "A"), (6, ""), (7, "B")]


def test_a_quoted_cell_is_exact(read):
    assert sent(read('id,n\n" a ",1\n b ,2\n5" pipe,3\n"x,""y""",4\n')) == [" a ", "b", '5" pipe', 'x,"y"']


def test_a_lone_column_keeps_its_commas(read):
    assert sent(read("id\nSmith, J\nLee; K\n")) == ["Smith, J", "Lee; K"]
    assert sent(read("Smith, J\nLee, K\n", "keys.txt", header_row=0)) == ["Smith, J", "Lee, K"]


@pytest.mark.parametrize(
    ("name", "text"), [("keys.txt", "London\nParis"), ("keys.csv", "R-1\nR-22\n"), ("keys.txt", "0870")]
)
def test_a_plain_list_takes_the_wanted_name(read, name, text):
    keys = read(text, name)
    assert sent(keys) == text.split()
    assert "has no header" in keys.notes[0]


def test_header_row_settles_it(read):
    assert read("a,b\nc,d\n", wanted=["x", "y"], header_row=0).frame.to_dicts()[0] == {"x": "a", "y": "b"}
    assert sent(read("id,x\nid,y\n1,2\n", header_row=2)) == ["1"]


@pytest.mark.parametrize("text", ["id\n", "id,city"])
def test_no_keys(read, text):
    assert sent(read(text)) == []


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("Title\nident;city\n1;x\n2;y\n", {}, "no column 'id'.* 'ident', 'city'"),
        ("region\nR1\nR2\n", {"name": "keys.txt"}, "'region'.*--header-row 0"),
        ("\n", {}, "is empty"),
        ("zip5\n10001\n", {}, "'zip5'"),
        (workbook(A=[["id"], [1], [1234567890123456789]]), {}, "Row 3 .* 15 digits"),
        ("London\nParis\n", {}, "--header-row 0"),
        ("ID,Id\n1,2\n", {}, "2 columns named 'id'"),
        ("id,city\n1,x\n2,Paris, TX\n", {}, "Line 3 .* more cells"),
        ('id,city\n1,x\n"2,y\n3,z\n', {}, "Line 3 .* quote"),
        (CLEAN, {"encoding": "klingon"}, "--encoding klingon"),
        (CLEAN, {"encoding": "ascii"}, "not in ascii"),
        (CLEAN, {"delimiter": "::"}, "--delimiter"),
        (CLEAN, {"header_row": 9}, "--header-row 9"),
        (CLEAN, {"sheet": "x"}, "--sheet"),
        (CLEAN, {"name": "keys.parquet"}, "Parquet"),
        (CLEAN, {"name": "keys.duckdb"}, "--keys-sql"),
        (b"PK\x03\x04 cut off", {"name": "keys.xlsx"}, "workbook"),
        ('{"id":1}\n{"id":\n', {"name": "keys.jsonl"}, "line 2"),
        (workbook(A=[["id"], [1]], B=[["id"], [2]]), {}, "'A', 'B'.*--sheet"),
        (workbook(A=[["id"], [1]]), {"sheet": "C"}, "sheets are: A"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_remedy(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "regions.csv").touch()
    with pytest.raises(InputError, match=r"Did you mean 'regions\.csv'"):
        read_keys(tmp_path / "region.csv", wanted=["id"])


def test_excel_cells_are_sent_as_a_person_sees_them(read):
    rows = [["id", "mixed", "day"], [1001, 1001, dt.datetime(2024, 3, 1)], [], [1002, "0870", None]]
    book = workbook(Notes=[["Read me"]], Keys=rows, Other=[["x"], [1]])
    keys = read(book, "keys.xlsx", wanted=["id", "mixed", "day"])
    assert keys.frame.rows() == [(1001, "1001", dt.date(2024, 3, 1)), (1002, "0870", None)]
    assert keys.lines.to_list() == [2, 4]
    assert sent(read(book, "keys.xlsx", wanted=["x"], sheet="other"), "x") == ["1"]


def test_zeros_that_a_number_format_shows_are_part_of_the_key(read):
    book = openpyxl.Workbook()
    book.active["B2"], book.active["B3"], book.active["B5"] = "id", 870, 871
    book.active["B3"].number_format = "00000"
    book.save(file := io.BytesIO())
    assert sent(read(file.getvalue(), "keys.xlsx")) == ["00870", "871"]


def test_keys_that_look_like_a_spreadsheets_doing_are_pointed_out(read):
    keys = read("id\n1.23457E+15\nTotal\n")
    assert sent(keys) == ["1.23457E+15", "Total"]
    assert [note[:6] for note in keys.notes] == ["Line 3", "Line 2"]


@pytest.mark.parametrize(
    "text",
    ['["07", 8]', '[{"id":"07"},{"id":8}]', '{"data":[{"id":"07"},{"id":8}]}', '{"id":"07"}\n\n{"id":8}\n'],
)
def test_json(read, text):
    assert sent(read(text, "keys.json")) == ["07", "8"]


def test_parquet_keeps_its_types(tmp_path):
    frame = pl.DataFrame({"id": [1, 2], "day": [dt.date(2024, 1, 2), None]})
    frame.write_parquet(tmp_path / "keys[1].parquet")
    assert read_keys(tmp_path / "keys[1].parquet", wanted=["id"]).frame.equals(frame)


def test_standard_input_needs_no_heavy_library():
    program = (
        "import sys; from batchrunner.tables.sources.keys import read_keys;"
        "print(*read_keys('-', wanted=['id']).frame['id'],"
        " *{'duckdb', 'pandas', 'pyarrow'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", program], input="01\n02\n", capture_output=True, text=True)
    assert done.stdout.split() == ["01", "02"], done.stderr


Row = namedtuple("Row", "other id")
Record = dataclasses.make_dataclass("Record", ["id"])


@pytest.mark.parametrize(
    "source",
    [
        range(1, 3),
        {2, 1},
        iter([1, None, 2]),
        [(1,), (2,)],
        [{"ID": 1}, {"ID": 2, "late": "x"}],
        [Row("x", 1), Row("y", 2)],
        [Record(1), Record(2)],
        {"id": [1, 2]},
        pl.LazyFrame({"id": [1, 2]}),
        pl.Series("other", [1, 2]),
        pd.DataFrame({"x": ["a", None], "id": [1, 2]}).set_index("id"),
        pd.Series([1, 2]),
        pd.Series([1, 2]).to_numpy(),
        list(pd.Series([1, 2]).to_numpy()),
        pa.table({"id": [1, 2]}),
        pa.array([1, 2]),
    ],
    ids=lambda source: type(source).__name__,
)
def test_python_sources(source):
    keys = read_keys(source, wanted=["id"])
    assert [repr(each) for each in keys.frame[keys.columns["id"]]] == ["1", "2"]


def test_values_of_mixed_types_become_text():
    values = [1, "01", 2.0, True, 2**70, Decimal("1.10"), dt.date(2024, 1, 2), PurePosixPath("a/b")]
    assert sent(read_keys(values, wanted=["id"])) == [
        "1",
        "01",
        "2",
        "true",
        str(2**70),
        "1.10",
        "2024-01-02",
        "a/b",
    ]


@pytest.mark.parametrize("source", [5, [(1, 2)], [1, {"id": 2}], {"id": 1}, {"id": [1], "x": []}])
def test_python_sources_that_make_no_table(source):
    with pytest.raises(InputError):
        read_keys(source, wanted=["id"])


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1001.0, 1.5, 1e17, None, float("nan")], ["1001", "1.5", "100000000000000000", "", ""]),
        ([dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4)], ["2024-01-02", "2024-01-02T03:04:00"]),
        ([dt.datetime(2024, 1, 2, tzinfo=dt.UTC)], ["2024-01-02T00:00:00+00:00"]),
        ([[1, 2], None], ["[1,2]", ""]),
        ([True], ["true"]),
        ([None], [""]),
    ],
)
def test_as_text(values, texts):
    assert as_text(pl.Series(values)).to_list() == texts


def test_a_query_finds_its_files_from_the_folder(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "2024.csv").write_text("id,n\n0870,1\n0871,5\n")
    (tmp_path / "2024.csv").write_text("id,n\nwrong,9\n")
    monkeypatch.chdir(tmp_path)
    for source in ("'2024.csv'", "'{year}.csv'", "read_csv(['*.csv'])", "read_csv('{year}.csv')"):
        sql, params = f"SELECT id FROM {source} WHERE n > {{least}}", {"least": "2", "year": "2024"}
        assert sent(query_keys(sql, wanted=["id"], params=params, folder=tmp_path / "job")) == ["0871"]


cells = st.text(alphabet='aé0 ,;"\t\n\r', min_size=1, max_size=5)


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(cells, cells), max_size=4), st.sampled_from(",;\t"), st.sampled_from([0, 9, 999]))
def test_whatever_is_quoted_comes_back(read, monkeypatch, rows, delimiter, block):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows([("id", "x"), *rows])
    keys = read(file.getvalue())
    assert keys.frame.rows() == rows
    assert keys.lines.to_list() == [2 + n + "".join(chain(*rows[:n])).count("\n") for n in range(len(rows))]


def test_a_number_that_excel_has_rounded_is_refused_among_texts_too(read):
    with pytest.raises(InputError, match=r"Row 3 .* over 15 digits"):
        read(workbook(Keys=[["id"], ["A1"], [1234567890123456789]]), "keys.xlsx")


@pytest.mark.parametrize(
    "text",
    [
        'id,note\r1,"a\nb"\r2,c\r',
        'id,note\n1,"a\nb"\r2,c\n',
        'id,note\r\r\n1,"a\nb"\r\r\n2,c\r\r\n',
        '\ufeffid,note\r\n1,"a\nb"\r\n\ufeffid,note\r\n2,c\r\n\x1a',
    ],
)
def test_mixed_line_endings_and_files_joined_end_to_end(read, text):
    assert read(text.encode()).frame.rows() == [("1", "a\nb"), ("2", "c")]


def test_a_repeated_header_in_a_lone_column_is_pointed_out(read):
    keys = read(b"id\n1\nid\n2\n")
    assert sent(keys) == ["1", "id", "2"] and "Line 3 repeats the header" in keys.notes[0]


@pytest.mark.parametrize("name", ["keys.xls", "keys.txt"])
def test_a_web_page_is_no_list_of_keys(read, name):
    with pytest.raises(InputError, match="holds HTML"):
        read(b"<html>\n<body>Sign in</body>\n</html>", name)


def test_json_keys_keep_their_values(read):
    rows = '[{"id": 0.12345678901234567891, "a": {}, "b": [1]}, {"id": 1e400, "a": {}, "b": [true]}]'
    assert read(rows.encode(), "keys.json").frame.rows() == [
        ("0.12345678901234567891", "{}", "[1]"),
        ("1e400", "{}", "[true]"),
    ]


def test_a_polars_column_of_objects_becomes_text():
    frame = pl.DataFrame({"id": pl.Series([uuid.UUID(int=1)], dtype=pl.Object)})
    assert sent(read_keys(frame, wanted=["id"])) == [str(uuid.UUID(int=1))]
