import datetime as dt
import zipfile

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from batchrunner.alteryx.rules.sheet_ranges import write_range
from batchrunner.alteryx.script.convert import convert_workflow
from batchrunner.alteryx.workflow import run_workflow
from batchrunner.model.errors import InputError
from batchrunner.tables.yxdb import read_yxdb, write_yxdb
from tests.alteryx.build import cells, file, formula, tags

TYPED = "s|n|x|d|b; é日|1|1.5|2024-01-31|True; 007||||False"


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (b"a,b\r\n007,caf\xe9\r\n", {}, "a|b; 007|café"),
        ("a,b\n1,café".encode("utf-8-sig"), {"CodePage": 28591}, "a|b; 1|café"),
        ("a\tb\r\n1\t日\r\n".encode("utf-16"), {"Delimeter": r"\t"}, "a|b; 1|日"),
        ("a¦b\n1¦2\n".encode(), {"Delimeter": "¦", "CodePage": 65001}, "a|b; 1|2"),
        (b"a,b\r1,2\r", {}, "a|b; 1|2"),
        (b'a,a,\n"x,""y""",2\n', {}, 'a|a2|Field_3; x,"y"|2|'),
        (b'"a"",b",c\n1,2\n', {}, 'a",b|c; 1|2'),
        (b"title\na,b\n1,2\n", {"ImportLine": 2}, "a|b; 1|2"),
        (b'title\n1,"2\n', {"ImportLine": 2, "HeaderRow": False, "Delimeter": r"\0"}, 'Field_1; 1,"2'),
        (b"a\nabcdef\n", {"FieldLen": 3}, "a; abc"),
        (b"a,b\n1,2,3\n", {"IgnoreErrors": True}, "a|b; 1|2"),
        (b"a,b\n1\n\n3,4", {}, "a|b; 1|; |; 3|4"),
        (b'a,b\n"\xe9,\r\n",\n', {}, [["a", "b"], ["é,\r\n", ""]]),
        (b'a,b\n5" nail,2\n3,4\n', {}, 'a|b; 5" nail|2; 3|4'),
        (b"a\ncaf\xe9\n", {"CodePage": 65001}, "a; caf\ufffd"),
        (b"a,b\n", {}, "a|b"),
    ],
)
def test_csv_options(flow, tmp_path, data, options, expected):
    (tmp_path / "Data").mkdir()
    (tmp_path / "Data" / "In.csv").write_bytes(data)
    assert flow.result(flow.add("DbFileInput", file(r".\data\in.csv", 0, **options))) == (
        cells(expected) if isinstance(expected, str) else expected
    )


def test_a_bad_line_is_blamed_on_the_input_tool(flow, tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,2,3\n")
    flow.add("BrowseV2", "", flow.add("Formula", formula("a"), flow.add("DbFileInput", file("in.csv", 0))))
    with pytest.raises(InputError, match=r"Tool 1 \(Input Data\): a line has more fields"):
        flow.run()


@pytest.mark.parametrize("name", ["t.yxdb", "t.parquet", "t.avro", "t.xlsx|||Data", "t.csv"])
def test_a_later_tool_reads_back_what_was_redirected(flow, tmp_path, name):
    flow.add("DbFileOutput", file(rf"Z:\out\{name}", CodePage=65001), flow.rows(TYPED))
    assert flow.result(flow.add("DbFileInput", file(rf"Z:\out\{name}", CodePage=65001))) == cells(TYPED)
    assert not list(tmp_path.glob("t.*"))


def test_csv_output_options(flow, tmp_path):
    flow.add("DbFileOutput", file("o.txt", 0, Delimeter="|", ForceQuotes=True), flow.rows("a|b; é日|1"))
    assert flow.run(output_dir=None).files == [tmp_path / "o.txt"]
    assert (tmp_path / "o.txt").read_bytes() == b'"a"|"b"\r\n"\xe9?"|"1"\r\n'


def test_json_is_read_as_names_and_values(flow, tmp_path):
    (tmp_path / "in.json").write_text('[{"a": 1}]')
    assert flow.result(flow.add("DbFileInput", file("in.json", 54))) == cells(
        "JSON_Name|JSON_ValueString; 0.a|1"
    )


def test_wildcards_stack_files_with_their_names(flow, tmp_path):
    for name in ("b2.csv", "B1.CSV", "other.csv"):
        (tmp_path / name).write_text(f"a\n{name[1]}\n")
    table = flow.add("DbFileInput", file("b*.csv", 0, attributes='OutputFileName="FileName"'))
    assert flow.result(table) == cells("a|FileName; 1|B1; 2|b2")


def test_a_file_for_each_value_stays_in_its_folder(flow, tmp_path):
    each = tags(MultiFile=True, MultiFileType="Suffix", MultiFileField="g", KeepField=False)
    flow.add("DbFileOutput", file("r_.csv", 0, each), flow.rows("g|v; a|1; ../b|2; a|3"))
    assert [path.name for path in flow.run().files] == ["r_a.csv", "r_.._b.csv"]
    for folder in (tmp_path / "run", flow.run_script()):
        assert (folder / "r_a.csv").read_bytes() == b"v\r\n1\r\n3\r\n"


def test_outputs_of_one_name_from_two_folders_stay_apart(flow):
    for folder in "ab":
        flow.add("DbFileOutput", file(rf"{folder}\o.csv", 0), flow.rows(f"v; {folder}"))
    assert [path.read_text().split() for path in flow.run().files] == [["v", "a"], ["v", "b"]]


def test_writing_a_sheet_keeps_the_others(flow, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "=1+1"
    book.save(tmp_path / "o.xlsx")
    for mode in ("Overwrite", "Append"):
        flow.add("DbFileOutput", file("o.xlsx|||New", 25, OutputOption=mode), flow.rows("a; =2+2"))
    flow.run(output_dir=None)
    book = openpyxl.load_workbook(tmp_path / "o.xlsx")
    assert book["Sheet"]["A1"].value == "=1+1"
    assert [(c.value, c.data_type) for c in book["New"]["A"]] == [("a", "s"), ("=2+2", "s"), ("=2+2", "s")]


def test_a_range_of_a_sheet(flow, tmp_path):
    book = openpyxl.Workbook()
    for row in (["title"], [None, "a", "b"], [None, 1, 2], [None, 3, 4]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    assert flow.result(flow.add("DbFileInput", file("in.xlsx|||`Sheet$B2:B3`", 25))) == cells("a; 1")


def test_an_input_is_read_before_it_is_overwritten(flow, tmp_path):
    (tmp_path / "a.csv").write_text("v\nold\n")
    old = flow.add("DbFileInput", file("a.csv", 0))
    flow.add("DbFileOutput", file("a.csv", 0), flow.rows("v; new"))
    new = flow.add("DbFileInput", file("a.csv", 0))
    flow.add("DbFileOutput", file("b.csv", 0), flow.add("Union", "", old, new))
    flow.run(output_dir=None)
    assert (tmp_path / "b.csv").read_text().split() == ["v", "old", "new"]


def test_a_missing_file_says_how_to_map_its_folder(flow, tmp_path):
    table = flow.add("DbFileInput", file(r"Q:\Team\in.csv", 0))
    with pytest.raises(InputError, match=r'--param "Q:\\Team=FOLDER"'):
        flow.run()
    (tmp_path / "mount").mkdir()
    (tmp_path / "mount" / "in.csv").write_text("a\n1\n")
    assert flow.result(table, params={r"q:\team": str(tmp_path / "mount")}) == cells("a; 1")


def test_a_package_runs_and_converts(flow, tmp_path):
    flow.add("DbFileOutput", file("out.csv", 0), flow.add("DbFileInput", file(r"_externals\1\in.csv", 0)))
    with zipfile.ZipFile(package := tmp_path / "p.yxzp", "w") as archive:
        archive.write(flow.save(), "flow.yxmd")
        archive.writestr(r"_externals\1\in.csv", "a\n1\n")
    assert run_workflow(package).files == [tmp_path / "out.csv"]
    flow.save = lambda: package
    assert (
        (flow.run_script() / "out.csv").read_bytes() == (tmp_path / "out.csv").read_bytes() == b"a\r\n1\r\n"
    )


@pytest.mark.parametrize("name", ["../out.txt", r"..\out.txt", "/out.txt", r"C:\out.txt"])
def test_a_package_cannot_hold_a_path_outside_itself(tmp_path, name):
    with zipfile.ZipFile(package := tmp_path / "p.yxzp", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "")
    with pytest.raises(InputError, match="outside the package"):
        convert_workflow(package)


def test_yxdb_text_in_latin1_keeps_its_accents(tmp_path):
    from sigilyx import write_yxdb_with_overrides

    path = tmp_path / "t.yxdb"
    write_yxdb_with_overrides(path, pl.DataFrame({"s": ["caf~"]}), {"s": {"type": "String", "size": 4}})
    head, _, tail = path.read_bytes().rpartition(b"caf~")
    path.write_bytes(head + b"caf\xe9" + tail)
    assert read_yxdb(path)["s"].to_list() == ["café"]


def test_yxdb_keeps_long_text_and_nulls(tmp_path):
    frame = pl.DataFrame({"s": ["日" * 70_000, "", None], "n": [2**62, None, -1]})
    write_yxdb(frame, tmp_path / "t.yxdb")
    assert read_yxdb(tmp_path / "t.yxdb").equals(frame)
    (tmp_path / "t.yxdb").write_text("no table")
    with pytest.raises(InputError, match="Cannot read"):
        read_yxdb(tmp_path / "t.yxdb")


def layout(switches=""):
    listed = [("id", "V_String", 3), ("n", "Int16", 2), ("price", "FixedDecimal", 5)]
    each = "".join(f'<field name="{n}" type="{t}" length="{size}" scale="2"/>' for n, t, size in listed)
    return f'<flatfile version="1"><file trimWhiteSpace="t" {switches}/><fields>{each}</fields></flatfile>'


def fixed_width(flow, saved, **options):
    inside = f"<FlatFileXML>{saved}</FlatFileXML></FormatSpecificOptions>"
    return flow.add("DbFileInput", file("in.txt", 21, **options).replace("</FormatSpecificOptions>", inside))


@pytest.mark.parametrize(
    ("data", "switches", "options", "expected"),
    [
        (b"007 2 1.5 \r\n\xe9  1012.25\r\n", "", {}, "007|2|1.50; é|10|12.25"),
        ("é   2 1.5 \n\n".encode("utf-8-sig"), "", {}, "é|2|1.50"),
        (b"007 2 1.5 b  10     ", 'eoltype="none"', {}, "007|2|1.50; b|10|"),
        (b"007 2 1.5 \r\n", 'eoltype="none" allowShortLines="t"', {}, "007|2|1.50"),
        (b"007\nb  1012.25!", 'allowShortLines="t"', {"AllowLongLines": True}, "007||; b|10|12.25"),
    ],
)
def test_fixed_widths(flow, tmp_path, data, switches, options, expected):
    (tmp_path / "in.txt").write_bytes(data)
    assert flow.result(fixed_width(flow, layout(switches), **options)) == cells(f"id|n|price; {expected}")


def test_a_line_must_fit_a_layout_from_another_file(flow, tmp_path):
    (tmp_path / "in.txt").write_text("007 2 1.5 \n007 2 1.5 !\n")
    (tmp_path / "in.flat").write_text(layout())
    table = fixed_width(flow, r'<flatfile external=".\in.flat"/>')
    with pytest.raises(InputError, match=r"line 2 of .* has 11 characters, not 10"):
        flow.result(table)


@pytest.fixture
def template(tmp_path):
    book = openpyxl.Workbook()
    page = book.active
    page.title = "Report"
    for row in (["title"], [None, "old", "old", "=B2"], [None, "old", "old"], [None, "old", "old"]):
        page.append(row)
    page["C2"].number_format = "0.0%"
    book.defined_names["Figures"] = openpyxl.workbook.defined_name.DefinedName(
        "Figures", attr_text="Report!$B$2:$C$4"
    )
    book.save(path := tmp_path / "report.xlsx")
    return path


@pytest.mark.parametrize("place", ["FIGURES", "`Report$B2:C4`"])
def test_a_range_is_filled_and_the_rest_of_a_template_stays(flow, template, place):
    before, options = template.read_bytes(), {"OutputOption": "Overwrite", "SkipFieldNames": True}
    settings = file(f"report.xlsx|||{place}", 25, PreserveFormat=True, **options)
    flow.add("DbFileOutput", settings, flow.rows("s|x; =1|0.5; b|"))
    flow.run()
    for folder in (template.with_name("run"), flow.run_script()):
        (page,) = openpyxl.load_workbook(folder / template.name)
        assert list(page.values) == [
            ("title", None, None, None),
            (None, "=1", 0.5, "=B2"),
            (None, "b", None, None),
        ]
        assert [page["B2"].data_type, page["D2"].data_type, page["C2"].number_format] == ["s", "f", "0.0%"]
    assert template.read_bytes() == before


@pytest.fixture
def report(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "report.xlsx") as book:
        page, other = book.add_worksheet("Bob's"), book.add_worksheet("Other")
        for row in range(4):
            page.write_row(row, 0, ["old"] * 3, book.add_format({"border": 1, "num_format": "0.0"}))
        page.insert_textbox("F1", "A note")
        page.merge_range("A7:B7", "merged")
        other.write_formula("A1", "=1+1", None, 2)
        other.write_array_formula("C1:C2", "{=A1:A2}")
        other.add_table("E1:E3", {"columns": [{"header": "Amount"}]})
        book.define_name("Cells", "='Bob''s'!$A$2:$C$3")
        book.define_name("Lines", "='Bob''s'!$2:$3")
        book.define_name("Other!Local", "='Bob''s'!$A$2:$C$3")
        book.define_name("Moving", "=OFFSET(Other!$A$3,0,0,2,2)")
    return path


@pytest.mark.parametrize("name", ["Cells", "Lines", "Local"])
def test_a_named_range_takes_values_as_they_are_and_no_other_part_changes(report, name):
    def parts():
        with zipfile.ZipFile(report) as book:
            return [book.read(f"xl/{each}.xml") for each in ("drawings/drawing1", "worksheets/sheet2")]

    before = parts()
    write_range(pl.LazyFrame({"id": [2**62 + 1], "day": [dt.date(2026, 1, 2)]}), report, name)
    page, _ = openpyxl.load_workbook(report)
    filled = [("id", "day", None), (str(2**62 + 1), dt.datetime(2026, 1, 2), None)]
    assert list(page.values)[:4] == [("old",) * 3, *filled, ("old",) * 3]
    assert [cell.border.left.style for cell in page[3]] == ["thin"] * 3
    assert parts() == before


@pytest.mark.parametrize(
    ("sheet", "area", "problem"),
    [
        ("Moving", "", "not one plain range"),
        ("US", "AUD", "not a range of cells"),
        ("Bob's", "B6:B7", "A7:B7 are merged"),
        ("Other", "A1:C1", "C1:C2 share a formula"),
        ("Other", "E1:E3", "lose its heading 'Amount'"),
    ],
)
def test_a_range_that_would_damage_the_workbook_is_refused(report, sheet, area, problem):
    before = report.read_bytes()
    with pytest.raises(InputError, match=problem):
        write_range(pl.LazyFrame({"a": [1]}), report, sheet, area, header=":C1" not in area)
    assert report.read_bytes() == before


def test_a_range_may_be_in_a_new_workbook_or_sheet(tmp_path):
    for sheet in ("One", "Two"):
        write_range(pl.LazyFrame({"a": [sheet]}), tmp_path / "new.xlsx", sheet, "B1:B")
    found = [list(page.values) for page in openpyxl.load_workbook(tmp_path / "new.xlsx")]
    assert found == [[(None, "a"), (None, sheet)] for sheet in ("One", "Two")]


def test_rows_that_do_not_fit_a_range_leave_the_workbook_as_it_was(flow, template):
    before = template.read_bytes()
    settings = file("report.xlsx|||Report$B2:C3", 25, OutputOption="Overwrite")
    flow.add("DbFileOutput", settings, flow.rows("s; a; b"))
    with pytest.raises(InputError, match="3 rows of 1 fields do not fit"):
        flow.run(output_dir=None)
    assert template.read_bytes() == before


@pytest.mark.parametrize("target", [("out.hyper", 64), ("out.xml", 37), ("odbc:DSN=Shop|||sales", 23)])
@pytest.mark.parametrize("everywhere", [False, True])
def test_a_disabled_output_needs_no_support(flow, tmp_path, target, everywhere):
    rows = flow.rows("a; 1")
    flow.add("DbFileOutput", file(*target, "" if everywhere else '<Disable value="True"/>'), rows)
    flow.properties = '<DisableAllOutput value="True"/>' * everywhere
    assert flow.result(rows) == cells("a; 1")
    assert not list(tmp_path.rglob("out.*"))
