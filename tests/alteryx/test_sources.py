"""What Input Data, Output Data and Dynamic Input make of files."""

import csv
import datetime as dt
import io
import zipfile

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font
from openpyxl.workbook.defined_name import DefinedName
from sigilyx import read_yxdb_fields, write_yxdb_with_overrides

from batchrunner.alteryx.rules.delimited import read_csv
from batchrunner.alteryx.rules.workbooks import read_excel
from batchrunner.alteryx.script.convert import convert_workflow
from batchrunner.alteryx.workflow import run_workflow
from batchrunner.model.errors import InputError
from tests.alteryx.build import Workflow, cells, file, formula, tags


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    book.save(path)
    return book


def dynamic(source, *changes, **settings):
    modify = "".join(f'<Modify Action="{action}">{tags(**each)}</Modify>' for action, each in changes)
    mode = tags(Mode="ModifySQL" if changes else "ReadList", **settings)
    template = f"<InputConfiguration><Configuration>{source}</Configuration></InputConfiguration>"
    return f"{template}{mode}<Modifications>{modify}</Modifications>"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.tuples(st.text('a ,"é', max_size=4), st.booleans()), min_size=2, max_size=2)),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "iso8859-1"]),
)
def test_only_an_unquoted_value_loses_the_spaces_after_it(tmp_path_factory, rows, end, encoding):
    rows = [[(text, quoted or bool(set(text) & set(',"'))) for text, quoted in row] for row in rows]
    lines = [",".join('"' + t.replace('"', '""') + '"' if quoted else t for t, quoted in row) for row in rows]
    path = tmp_path_factory.getbasetemp() / "padded.csv"
    path.write_bytes(end.join(["x,y", *lines]).encode(encoding))
    expected = [tuple(text if quoted else text.rstrip(" ") for text, quoted in row) for row in rows]
    assert read_csv(path, encoding=encoding).fill_null("").collect().rows() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "iso8859-1", "utf-16"])
@pytest.mark.parametrize(("odd", "read"), [("é", "é"), ('5" y', '5" y'), ('"q" ', "q"), ('"a"b ', "ab")])
def test_one_odd_row_changes_no_other(tmp_path, encoding, odd, read):
    (path := tmp_path / "in.csv").write_bytes(f'a,b\r\n"",\r\n"x\r\ny","z "\r\n{odd},1 \r\n'.encode(encoding))
    assert read_csv(path, encoding=encoding).collect().rows() == [("", None), ("x\r\ny", "z "), (read, "1")]


@pytest.mark.parametrize("below", ["2,b\n", '2,b\n3,5" nail\n4,c\n'])
def test_a_quote_that_would_swallow_rows_is_refused(tmp_path, below):
    (path := tmp_path / "in.csv").write_text(f'n,s\n1,"open\n{below}')
    with pytest.raises(InputError, match="not closed, before 'open'"):
        read_csv(path)


def test_the_usual_calls_need_only_a_path(flow, tmp_path):
    (tmp_path / "sales.csv").write_text("a\n1\n")
    usual = {"CodePage": 28591, "Delimeter": ",", "HeaderRow": True}
    sales = flow.add("DbFileInput", file("sales.csv", 0, "", 'RecordLimit="-1"', FieldLen=254, **usual))
    flow.add("DbFileOutput", file("out.csv", 0, LineEndStyle="CRLF", WriteBOM=True, **usual), sales)
    assert 'ayx.read_csv(HERE / "sales.csv")' in (script := flow.script())
    assert 'ayx.write_csv(sales, HERE / "out.csv")' in script
    assert flow.run().files[0].read_bytes() == b"a\r\n1\r\n"


def test_a_csv_file_in_utf_16(flow):
    flow.add("DbFileOutput", file("o.csv", 0, CodePage="UTF16", WriteBOM=True), flow.rows("a; 日"))
    assert flow.run().files[0].read_bytes() == "\ufeffa\r\n日\r\n".encode("utf-16-le")


def test_a_field_can_be_the_whole_name_of_a_file(flow):
    each = tags(MultiFile=True, MultiFileType="FileName", MultiFileField="g")
    flow.add("DbFileOutput", file("o.csv", 0, each), flow.rows("g; a; b.csv"))
    assert [path.name for path in flow.run().files] == ["a.csv", "b.csv"]


def test_a_blank_file_can_be_suppressed(flow):
    for name, rows in (("none", "a"), ("some", "a; 1")):
        flow.add("DbFileOutput", file(f"{name}.csv", 0, SuppressBlankFile=True), flow.rows(rows))
    assert [path.name for path in flow.run().files] == ["some.csv"]


def test_a_sheet_without_field_names(flow):
    flow.add("DbFileOutput", file("o.xlsx|||S", 25, SkipFieldNames=True), flow.rows("a; 1; 2"))
    assert list(openpyxl.load_workbook(flow.run().files[0])["S"].values) == [(1,), (2,)]


def test_json_with_a_byte_order_mark_and_typed_values(flow, tmp_path):
    (tmp_path / "in.json").write_text('{"é": 1}', encoding="utf-8-sig")
    names, row = flow.result(flow.add("DbFileInput", file("in.json", 54, CodePage=28591, SingleField=False)))
    assert (names[2], row[:3]) == ("JSON_ValueInt", ["é", "", "1"])


def test_xml_gives_a_row_for_each_element(flow, tmp_path):
    (tmp_path / "in.xml").write_text('<all><r id="1"><v>a</v></r><r id="2"><v>b</v></r></all>')
    table = flow.add("DbFileInput", file("in.xml", 37, XmlElement="r", ChildValues=True))
    assert flow.result(table) == cells("r|id|v; |1|a; |2|b")


def test_excel_times_are_whole_seconds_and_an_empty_column_is_text(tmp_path):
    row = [dt.datetime(2024, 1, 1, 11, 59, 59, 999_000), dt.time(8, 30, 0, 1000), None, 1]
    workbook(tmp_path / "in.xlsx", S=[["at", "time", "none", "n"], row])
    table = read_excel(tmp_path / "in.xlsx").collect()
    assert table.rows() == [(dt.datetime(2024, 1, 1, 12), dt.time(8, 30), None, 1)]
    assert table.dtypes[2:] == [pl.String, pl.Float64]


def test_a_sheet_reaches_as_far_as_its_formatted_cells(tmp_path):
    book = workbook(tmp_path / "in.xlsx", S=[[None], ["a"]])
    book["S"]["A1"].font = book["S"]["B3"].font = Font(bold=True)
    book.save(tmp_path / "in.xlsx")
    table = read_excel(tmp_path / "in.xlsx").collect()
    assert table.to_dict(as_series=False) == {"F1": ["a", None], "F2": [None, None]}


def test_a_named_range(flow, tmp_path):
    book = workbook(tmp_path / "in.xlsx", S=[["title"], [None, "a"], [None, 1], [None, 2]])
    book.defined_names["Area"] = DefinedName("Area", attr_text="S!$B$2:$B$3")
    book.save(tmp_path / "in.xlsx")
    assert flow.result(flow.add("DbFileInput", file("in.xlsx|||`Area`", 25))) == cells("a; 1")


def test_a_workbook_that_only_openpyxl_opens(flow, tmp_path):
    from python_calamine import CalamineError, CalamineWorkbook

    workbook(packed := io.BytesIO(), S=[["a", "d"], [1, dt.date(2024, 1, 2)]])
    with zipfile.ZipFile(packed) as usual, zipfile.ZipFile(tmp_path / "in.xlsx", "w") as odd:
        for name in usual.namelist():
            odd.writestr(name, usual.read(name).replace(b'state="visible"', b'state="none"'))
    with pytest.raises(CalamineError):
        CalamineWorkbook.from_path(tmp_path / "in.xlsx")
    assert flow.result(flow.add("DbFileInput", file("in.xlsx|||`S$`", 25))) == cells("a|d; 1|2024-01-02")


@pytest.mark.parametrize("part", ["`S$`", "<List of Sheet Names>"])
def test_a_workbook_s_full_path_ends_in_its_sheet(flow, tmp_path, part):
    workbook(tmp_path / "in.xlsx", S=[["a"], [1]])
    table = flow.add("DbFileInput", file(f"in.xlsx|||{part}", 25, attributes='OutputFileName="Path"'))
    assert flow.result(table, script=False)[1][1] == f"{tmp_path / 'in.xlsx'}|||{part}"


def test_sheets_are_listed_by_name_and_an_empty_column_takes_the_type_of_the_others(flow, tmp_path):
    workbook(tmp_path / "in.xlsx", Z=[["k", "n"], ["z", 2]], A=[["k", "n"], ["a", None]])
    names = flow.add("DbFileInput", file("in.xlsx|||<List of Sheet Names>", 25))
    listing = dynamic(file("in.xlsx|||`Z$`", 25), ReadList_Field="Sheet Names", ReadList_Type="FileName")
    flow.add("DbFileOutput", file("o.parquet"), flow.add("DynamicInput", listing, names))
    assert pl.read_parquet(flow.run().files[0]).rows() == [("a", None), ("z", 2.0)]


def test_a_listed_file_with_other_fields_is_named(flow, tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    (tmp_path / "b.csv").write_text("y\n1\n")
    flow.add("DynamicInput", dynamic(file("a.csv", 0), ReadList_Field="f"), flow.rows("f; a.csv; b.csv"))
    with pytest.raises(InputError, match=r"b\.csv has other fields than a\.csv"):
        flow.run()


@pytest.mark.parametrize("source", [file("in.xlsx|||SELECT * FROM `East$`", 25), file("East.csv", 0)])
def test_a_text_in_the_name_of_a_file_or_sheet_is_replaced(flow, tmp_path, source):
    sheets = {"East": [["v"], [1]], "West": [["v"], [2], [3]]}
    workbook(tmp_path / "in.xlsx", **sheets)
    for name, rows in sheets.items():
        with (tmp_path / f"{name}.csv").open("w", newline="") as opened:
            csv.writer(opened).writerows(rows)
    changes = ("PassField", {"Field": "r"}), ("ReplaceString", {"Field": "r", "ReplaceText": "East"})
    table = flow.add("DynamicInput", dynamic(source, *changes), flow.rows("r; West; East"))
    assert flow.result(table) == cells("r|v; West|2; West|3; East|1")


def test_text_from_a_yxdb_file_keeps_its_size(flow, tmp_path):
    sizes = {"s": {"type": "V_String", "size": 3}}
    write_yxdb_with_overrides(tmp_path / "in.yxdb", pl.DataFrame({"s": ["ab"]}), sizes)
    table = flow.add("Formula", formula("[s] + 'cd'", "s"), flow.add("DbFileInput", file("in.yxdb", 19)))
    assert flow.result(table) == cells("s; abc")


def test_a_yxdb_file_that_is_written_has_room_for_any_text(flow):
    flow.add("DbFileOutput", file("o.yxdb", 19), flow.rows("a|b; x|é"))
    fields = read_yxdb_fields(flow.run().files[0])
    assert [(each.field_type, each.size > 10**9) for each in fields] == [
        ("V_String", True),
        ("V_WString", True),
    ]


def package(folder, name, **following):
    with zipfile.ZipFile(folder / name, "w") as archive:
        for stem, then in following.items():
            flow = Workflow(folder / "packed.yxwz")
            flow.add("DbFileOutput", file(f"{stem}.csv", 0), flow.rows("a; 1"))
            flow.properties = f"<RuntimeProperties>{tags(Wiz_ChainRunWizard=then)}</RuntimeProperties>"
            archive.write(flow.save(), f"{stem}.yxwz")
    return folder / name


def test_a_package_runs_the_workflow_of_its_name(tmp_path):
    assert run_workflow(package(tmp_path, "b%20c.yxzp", a="", **{"b c": ""})).files == [tmp_path / "b c.csv"]


def test_a_package_runs_the_first_of_its_chained_apps_and_says_so(tmp_path):
    told = []
    result = run_workflow(package(tmp_path, "p.yxzp", a="", b="a.yxwz"), tell=told.append)
    assert result.files == [tmp_path / "b.csv"]
    assert "Designer would open a.yxwz next" in told[0]


def test_one_of_a_package_s_workflows_can_be_named(tmp_path):
    path = package(tmp_path, "p.yxzp", a="", b="")
    with pytest.raises(InputError, match=r"holds a\.yxwz, b\.yxwz\. Name one, as in .*p\.yxzp.a\.yxwz"):
        run_workflow(path)
    assert run_workflow(path / "b.yxwz").files == [tmp_path / "b.csv"]
    assert '"b.csv"' in convert_workflow(path / "b.yxwz", tmp_path / "b.py").script


def test_numbers_and_times_among_texts_read_as_in_excel(tmp_path):
    workbook(tmp_path / "in.xlsx", S=[["v"], ["a"], [90980], [6.99e67], [dt.datetime(2024, 1, 2, 3, 4)]])
    texts = read_excel(tmp_path / "in.xlsx").collect()["v"].to_list()
    assert texts == ["a", "90980", "6.99E+67", "2024-01-02 03:04:00"]


XML_TRIPS = '<?xml version="1.0" encoding="ISO-8859-1"?><all><trip id="{}"><town>Nîmes</town></trip></all>'


def zipped(name, **options):
    return file(name, 57, **{"FileFormatInner": 0, "LargeZipFiles": False, "Delimeter": "|"} | options)


@pytest.fixture
def archives(tmp_path):
    for number in (1, 2):
        with zipfile.ZipFile(tmp_path / f"trips{number}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("in/Rides.csv", f"id|town\n{number}|Lyon\n")
            archive.writestr("../out.csv", f"id|town\n0{number}|Nice\n")
            archive.writestr("empty.csv", "")
            archive.writestr("ragged.csv", "id|town\n1|Lyon|69\n")
            archive.writestr("a.json", f'[{{"id": {number}, "town": "Nîmes"}}]'.encode("utf-16"))
            archive.writestr("a.xml", XML_TRIPS.format(number).encode("latin-1"))
    (tmp_path / "cut.zip").write_bytes(b"PK")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (r"trips1.zip|||in\rides.csv", "1|Lyon"),
        ("trips2.zip|||../out.csv", "02|Nice"),
        ("trips*.zip|||in/Rides.csv", "1|Lyon; 2|Lyon"),
    ],
)
def test_a_file_is_read_from_a_zip(flow, archives, name, expected):
    assert flow.result(flow.add("DbFileInput", zipped(name))) == cells(f"id|town; {expected}")


@pytest.mark.parametrize(
    ("member", "options", "expected"),
    [
        ("a.json", {"FileFormatInner": 54}, "JSON_Name|JSON_ValueString; 0.id|1; 0.town|Nîmes"),
        ("a.json", {"FileFormatInner": ""}, "JSON_Name|JSON_ValueString; 0.id|1; 0.town|Nîmes"),
        (
            "a.json",
            {"FileFormatInner": 54, "SingleField": False},
            "JSON_Name|JSON_ValueString|JSON_ValueInt|JSON_ValueFloat|JSON_ValueBool;"
            "0.id||1||; 0.town|Nîmes|||",
        ),
        ("a.xml", {"FileFormatInner": 37}, "trip|id|town; |1|Nîmes"),
        ("a.xml", {"FileFormatInner": 37, "XmlElement": "town"}, "town; Nîmes"),
    ],
)
def test_json_and_xml_are_read_from_a_zip(flow, archives, member, options, expected):
    assert flow.result(flow.add("DbFileInput", zipped(f"trips1.zip|||{member}", **options))) == cells(
        expected
    )


def test_a_list_names_archives_of_xml(flow, archives):
    names = flow.rows([["name"], ["trips2.zip"], ["trips1.zip|||A.XML"]])
    settings = dynamic(zipped("trips1.zip|||a.xml", FileFormatInner=37), ReadList_Field="name")
    assert flow.result(flow.add("DynamicInput", settings, names)) == cells("trip|id|town; |2|Nîmes; |1|Nîmes")


def test_a_list_names_archives_and_their_members(flow, archives):
    names = flow.rows([["name"], ["trips2.zip"], ["trips1.zip|||../out.csv"]])
    settings = dynamic(zipped("trips1.zip|||in/Rides.csv"), ReadList_Field="name")
    assert flow.result(flow.add("DynamicInput", settings, names)) == cells("id|town; 2|Lyon; 01|Nice")


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("trips1.zip|||b.csv", {}, "has no file 'b.csv'. It holds: in/Rides.csv"),
        ("trips1.zip|||empty.csv", {}, r"empty.csv in \S+trips1.zip has no lines"),
        ("trips1.zip|||ragged.csv", {}, "a line has more fields than the first"),
        ("trips1.zip|||a.xml", {"FileFormatInner": 54}, r"a.xml in \S+trips1.zip: .* is not valid JSON"),
        ("trips1.zip|||a.json", {"FileFormatInner": 37}, r"a.json in \S+trips1.zip: its XML is broken"),
        ("trips1.zip|||a.xml", {"FileFormatInner": 37, "XmlElement": "b"}, r"trips1.zip has no element <b>"),
        ("trips1.zip|||a.yxdb", {"FileFormatInner": 19}, "reading yxdb from a .zip is not supported"),
        ("trips1.zip|||a.shp", {"FileFormatInner": 4}, r"the file format 4 \(.shp\) is not supported"),
        ("cut.zip|||a.csv", {}, "cannot unzip a.csv"),
        ("trips1.zip|||a.xlsx", {"FileFormatInner": 25}, "reading excel from a .zip is not supported"),
    ],
)
def test_what_cannot_be_read_from_a_zip_is_named(flow, archives, name, options, problem):
    flow.add("BrowseV2", "", flow.add("DbFileInput", zipped(name, **options)))
    with pytest.raises(InputError, match=problem):
        flow.run()
