"""Key files that can be misread, each beside files that look alike and must pass."""

import csv
import datetime as dt
import io
import struct
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from batchrunner.model.errors import InputError
from batchrunner.tables.columns import as_keys
from batchrunner.tables.sources.keys import read_keys
from batchrunner.tables.sources.number_formats import shown_id
from batchrunner.tables.sources.workbook import _format_codes
from tests.support import read_csv


@pytest.fixture
def read(tmp_path):
    def read(content, name="keys.csv", wanted=("id",), **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_keys(tmp_path / name, wanted=wanted, **settings)

    return read


def sent(keys):
    return as_keys(keys.frame[keys.columns["id"]]).to_list()


def workbook(*rows, formats={}, merged=(), hidden=()):  # noqa: B006
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, code in formats.items():
        book.active[cell].number_format = code
    for cells in merged:
        book.active.merge_cells(cells)
    for number in hidden:
        book.active.row_dimensions[number].hidden = True
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("number", "code", "shown"),
    [
        (21341234, r"00000\-0000", "02134-1234"),
        (2125550100, "(000) 000-0000", "(212) 555-0100"),
        (2125550100, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(212) 555-0100"),
        (5550100, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-0100"),
        (7, '"ID"000', "ID007"),
        (12345, '"ID"000', "ID12345"),
        (7, '"INV-"General', "INV-7"),
        (0, "[Blue]000;@", "000"),
        (1234567890, r'000\.000\.000"-"00', "012.345.678-90"),
        (8.4, "000.00", "008.40"),
        (612345678, r'0#" "##" "##" "##" "##', "06 12 34 56 78"),
        (870.5, "00000", "870.5"),
        (-5, "00000", "-5"),
        *(
            (1234, code, "1234")
            for code in (
                *(
                    "0",
                    "0.000",
                    "#,##0",
                    r"#\ ##0",
                    '0" kg"',
                    '"EUR "0',
                    '"$"0',
                    "[$€-407]0",
                    "00%",
                    "00.0E+00",
                ),
                *('_("$"* #,##0_);_("$"* (#,##0);_("$"* "-"_);_(@_)', "# ?/?", "#,#00"),
            )
        ),
    ],
)
def test_an_id_is_what_its_cell_shows_and_a_quantity_is_its_number(read, number, code, shown):
    assert sent(read(workbook(["id"], [number], formats={"A2": code}), "keys.xlsx")) == [shown]


@given(st.integers(0, 10**15 - 1), st.text("0-", max_size=12))
def test_a_format_keeps_every_digit(number, middle):
    assert shown_id(number, f"0{middle}0").replace("-", "") == str(number).zfill(middle.count("0") + 2)


def test_a_merged_cell_is_in_each_of_its_rows(read):
    rows = [["Title"], ["id", "n"], ["A", 1], [None, 2], [], ["B", 3], [None, 4]]
    keys = read(workbook(*rows, merged=["A1:B1", "A3:A5"]), "keys.xlsx")
    assert keys.frame.rows() == [("A", 1), ("A", 2), ("B", 3), (None, 4)]


@pytest.mark.parametrize("wanted", [["id"], ["id", "city"], ["city"], []])
@pytest.mark.parametrize("title", [[], [["Shops"], []]])
def test_a_header_that_is_merged_over_two_rows(read, wanted, title):
    rows = [*title, ["id", "address", None, "note"], [None, "street", "city"], ["A", "Elm", "Ely", "x"]]
    top = len(title) + 1
    merged = [f"A{top}:A{top + 1}", f"B{top}:C{top}", f"D{top}:D{top + 1}"]
    keys = read(workbook(*rows, merged=merged), "keys.xlsx", wanted)
    assert keys.frame.to_dicts() == [{"id": "A", "street": "Elm", "city": "Ely", "note": "x"}]
    assert keys.sheet.header == top + 1


def test_a_row_of_units_under_a_merged_header_is_no_key_and_no_name(read):
    keys = read(workbook(["id", "weight"], [None, "kg"], ["A", 2], merged=["A1:A2"]), "keys.xlsx")
    assert keys.frame.to_dicts() == [{"id": "A", "weight": 2}]


def test_a_lower_name_does_not_take_the_place_of_the_key(read):
    rows = ["Manager", None, "id"], ["id", "name"], ["m1", "Bo", "A"]
    assert sent(read(workbook(*rows, merged=["A1:B1", "C1:C2"]), "keys.xlsx"))[-1] == "A"


def test_a_merge_beside_the_key_takes_no_row_from_it(read):
    assert sent(read(workbook(["id", "note"], ["A"], ["B", "x"], merged=["B1:B2"]), "keys.xlsx")) == [
        "A",
        "B",
    ]


def test_a_merged_cell_in_opendocument(read):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" office:string-value="{text}" {more}/>'

    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [
        gap + cell("id") + cell("n"),
        gap + cell("A", 'table:number-rows-spanned="2"') + cell("x"),
        gap + "<table:covered-table-cell/>" + cell("y"),
        gap + "<table:table-cell/>" + cell("z"),
    ]
    content = (
        '<table:table xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0" xmlns:office="office" '
        f'table:name="Keys"><table:table-row table:number-rows-repeated="2">{gap}</table:table-row>'
        f"{''.join(f'<table:table-row>{row}</table:table-row>' for row in rows)}</table:table>"
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", content)
    assert read(file.getvalue(), "keys.ods").frame.rows() == [("A", "x"), ("A", "y"), (None, "z")]


def test_a_formula_with_no_value_and_an_error_are_reported(fetch, serve):
    Path("keys.xlsx").write_bytes(workbook(["id"], ["A"], ["#N/A"], [], ['="B"']))
    result = fetch((api := serve()).url + "/{id}", "keys.xlsx")
    assert (result.ok, api.keys) == (False, ["A"])
    assert "lines 3, 5" in result.first_error and "Row 5" in str(result)


def test_a_zero_that_stands_in_for_a_formulas_value_is_no_key(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["id", "=1+1", 0])
        sheet.write_formula("A4", "=2+2", value=4)
    assert sent(read(file.getvalue(), "keys.xlsx")) == ["", "0", "4"]


def test_other_workbooks_with_formats_for_ids_stop(read):
    def ods(digits):
        cells = ['"string" office:string-value="id"', '"float" office:value="870"']
        rows = "".join(
            f"<table:table-row><table:table-cell office:value-type={cell}/></table:table-row>"
            for cell in cells
        )
        with zipfile.ZipFile(file := io.BytesIO(), "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest/>")
            book.writestr("styles.xml", f'<number:number number:min-integer-digits="{digits}"/>')
            book.writestr("content.xml", f'<table:table table:name="Keys">{rows}</table:table>')
        return file.getvalue()

    with pytest.raises(InputError, match=r"Save it as \.xlsx"):
        read(ods(5), "keys.ods")
    assert sent(read(ods(5), "keys.ods", keys_as_is=True)) == sent(read(ods(1), "keys.ods")) == ["870"]
    assert list(_format_codes(struct.pack("<4HB", 0x41E, 10, 164, 5, 0) + b"00000")) == ["00000"]


def test_a_column_has_one_spelling():
    midnight, late = dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 1, 23)
    both = ["2024-03-01T00:00:00", "2024-03-01T23:00:00"]
    assert as_keys(pl.Series([midnight, late, None])).to_list() == [*both, ""]
    assert as_keys(pl.Series([midnight, None])).to_list() == ["2024-03-01", ""]
    assert sent(read_keys([midnight.date(), late], wanted=["id"])) == both


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_a_float_has_no_exponent(numbers):
    texts = as_keys(pl.Series(numbers)).to_list()
    assert "e" not in "".join(texts) and list(map(float, texts)) == numbers


def test_a_new_row_that_respells_a_column_repeats_no_unsafe_call(fetch, serve):
    api, days = serve(), [dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 1, 23), dt.datetime(2024, 3, 2)]
    for count in (1, 3):
        fetch(api.url + "/{id}", days[:count], method="POST")
    assert sorted(api.keys) == ["2024-03-01", "2024-03-01T23:00:00", "2024-03-02T00:00:00"]


TITLES = 'id\ttitle\n1\t"Open Road\n2\tBlue\n3\tSingle 12"\n'


@pytest.mark.parametrize(
    ("content", "options", "message", "remedy", "keys"),
    [
        (TITLES, {}, "line 2 .* line 4 .*--quotes none", {"quotes": "none"}, "123"),
        (TITLES, {}, "--quotes standard", {"quotes": "standard"}, "1"),
        (TITLES.replace("\t", ","), {}, "--quotes none", {"quotes": "none"}, "123"),
        ('id\n"a\nb\n7"\n', {}, "--quotes none", {"quotes": "none"}, ['"a', "b", '7"']),
        ('id,n\n"a \\"b\\"",1\n', {}, "Line 2 .*backslash", {"quotes": "backslash"}, ['a "b"']),
        ('id,n\n"12\\", \\\\",1\n', {}, "backslash", {"quotes": "backslash"}, ['12", \\']),
        ("AL\nAK\nID\nIL\n", {}, "Line 3 .*--header-row 0", {"header_row": 0}, ["AL", "AK", "ID", "IL"]),
        ("AL\nID\nIL\n", {}, "--header-row 2", {"header_row": 2}, ["IL"]),
        ("id\nМосква\n".encode("cp1251"), {}, "line 2 .*--encoding", {"encoding": "cp1251"}, ["Москва"]),
        ("id\nWrocław\n".encode("cp1250"), {}, "--encoding", {"encoding": "cp1250"}, ["Wrocław"]),
        ("id,n\n1,Москва\n".encode("cp1251"), {}, "--encoding", {"encoding": "cp1251"}, ["1"]),
        (
            "id,n\nGdynia,\nB,Wrocław\n".encode("cp1250"),
            {},
            "line 3",
            {"encoding": "cp1250"},
            ["Gdynia", "B"],
        ),
        ("id\n東京\n".encode("shift_jis"), {}, "--encoding", {"encoding": "shift_jis"}, ["東京"]),
    ],
)
def test_a_file_with_two_readings_stops_until_it_is_settled(read, content, options, message, remedy, keys):
    with pytest.raises(InputError, match=message):
        read(content, **options)
    assert sent(read(content, **options, **remedy)) == list(keys)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id\nZürich\n".encode() + "Köln\n".encode("cp1252"), "line 2 looks like UTF-8, and line 3"),
        ("id\n東京\n".encode() + "Köln\n".encode("cp1252"), "mixes encodings"),
        (b"id\r\n" + b"1234\r\n" * 50 + "5\r\n".encode("utf-16-le"), "partly in UTF-16"),
        ("id\r\n1\r\n".encode("utf-16") + b"22\r\n", "partly in UTF-16"),
        ("id,n\nA,1\nn,id\n2,B\n", "Line 3 .* another order"),
        (workbook(["id", "n"], ["A", "=1+1"]), "Row 2 .* never calculated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_with_no_right_reading_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, wanted=["id", "n"])


@pytest.mark.parametrize(
    ("key", "encoding"),
    [
        *(
            (each, "cp1250")
            for each in ["Plzeň", "Děčín", "Přerov", "Čakovec", "Győr", "Gdańsk", "Poznań", "Braşov", "Bacău"]
        ),
        *((each, "cp1250") for each in ["Poreč", "POREČ", "Perić", "Kovářová", "Michał", "Dębica", "Iaşi"]),
        *((each, "cp1254") for each in ["İstanbul", "Muğla", "Eskişehir"]),
    ],
)
def test_another_alphabet_that_looks_western_is_asked_about(read, key, encoding):
    with pytest.raises(InputError, match=r"line 2 .*--encoding"):
        read(f"id\n{key}\n".encode(encoding))


def test_beside_the_keys_it_is_asked_about_unless_it_is_rare(read):
    with pytest.raises(InputError, match=r"line 3 has Poreè.*--encoding"):
        read("id,town\n1,Pula\n2,Poreč\n".encode("cp1250"))
    assert read(("id,town\n1,Garður\n" + "2,Genève\n" * 20).encode("cp1252")).frame["town"][0] == "Garður"


def test_a_windows_with_another_code_page_takes_no_file_for_western(read, monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "cp1250")
    with pytest.raises(InputError, match="line 2 has Láznì"):
        read("id\nLázně\n".encode("cp1250"))
    assert sent(read("id\nLázně\n")) == ["Lázně"]


WESTERN = "Genève Tromsø Forlì Cantù Niccolò Logroño Camões Maracanã Ève Røed Nº5 1ºB Århus Besançon"
WESTERN += " Zürich Málaga Ciriè Giosuè Liège Sæby Støen Mêda Zêzere Wœrth Bœuf Sòria Covilhã CRÈME 2ºEsq 3ªB"


@pytest.mark.parametrize(
    "key", ["€5", "£7", "„Fuß“", "«\xa0été\xa0»", "CAFÉ’S", "päätös", "m³", "São João", *WESTERN.split()]
)
def test_western_text_is_read(read, key):
    assert sent(read(f"n,id\nA,{key}\né,{key}\n".encode("cp1252"))) == [key, key]


@pytest.mark.parametrize(
    "note", ["€€€€", "£per night", "¿Qué tal?", "a¦b", "••••1234", "Ærøskøbing", "5m³/h"]
)
def test_and_so_is_free_text_beside_the_keys(read, note):
    assert read(f"id,n\nA,{note}\n".encode("cp1252")).frame["n"].item() == note


@pytest.mark.parametrize(
    ("content", "options", "remedy"),
    [
        ("id,n\nA,1\nTotal,1\n", {}, {"keys_as_is": True}),
        ("name,id\nA,1\nGrand Total:,9\n,\nPrinted today,\n", {}, {"keys_as_is": True}),
        ("id,n\nNorth region,\n1,a\n2,b\n3,c\n", {}, {"keys_as_is": True}),
        ("id,n\n1,a\n2,b\n\nSource: finance,\n", {}, {"keys_as_is": True}),
        ("id\nA\nSubtotal\nB\n", {}, {"keys_as_is": True}),
        ("id\nA\n\n(1 rows affected)\n", {}, {"keys_as_is": True}),
        ("id\n1.23457E+15\n", {}, {"keys_as_is": True}),
        ("id\nZÃ¼rich\n", {}, {"keys_as_is": True}),
        ("id\nA\nid\nB\n", {}, {"keys_as_is": True}),
        (workbook(["id"], ["A"], ["B"], hidden=[2]), {}, {"keys_as_is": True}),
        ("id\nKöln\n".encode("cp1252"), {}, {"encoding": "cp1252"}),
        ("customer\nAcme\n", {}, {"header_row": 0}),
        ("address1\nA7\n", {}, {"header_row": 0}),
        ("Smith, J\nLee, K\n", {"header_row": 0}, {"delimiter": "none"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_unsafe_is_sent_on_a_guess(fetch, serve, content, options, remedy):
    name = "keys.csv" if options else "keys.txt"
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    api = serve()
    job = {"url": api.url + "/x", "keys": name, "json": {"id": "{id}"}, **options}
    with pytest.raises(InputError, match="--" + next(iter(remedy)).replace("_", "-")):
        fetch(**job)
    assert not api.keys
    assert fetch(**job, **remedy).done


@pytest.mark.parametrize(
    "content",
    [
        "id\nTotal\nTotalEnergies\nTotal Wine & More\n",
        "kind,id\nTotal,1\nTotal,2\n",
        "id\n1E5\n2E+3x\nSÃO PAULO\n",
        "id\nAL\nID\nIL\n",
        "1001\n1002\n",
        "user1\nuser2\n",
        "R-001\nR-002\n",
        "ann@example.com\nbo@example.com\n",
        "Regions to fetch\n\nid\nNew York City\n",
        "Exported,2024-03-01\nBy,Ann\nid,n\nA,1\n",
        'id,address\nA,"1 Main St\nParis, TX"\n',
        'id\tnote\nA\t"two\nlines"\n',
        'id,path\nA,"C:\\dir\\"\nB,"{""a"":""\\""""}"\n',
        'id,n\n"Weird Al" Yankovic,1\n5" pipe,2\n',
        "id,n\nA,1\nID,N\nB,2\n",
        "id\nKöln\n".encode("utf-16"),
    ],
)
def test_ordinary_files_raise_no_doubt(read, content):
    assert not read(content, "keys.txt").doubts


@given(st.lists(st.tuples(*[st.text('aé0 ,"\\', min_size=1, max_size=5)] * 2), max_size=4))
def test_whatever_is_escaped_with_backslashes_comes_back(read, rows):
    options = {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}
    csv.writer(file := io.StringIO(), **options).writerows([("id", "x"), *rows])
    assert read(file.getvalue(), quotes="backslash").frame.rows() == rows


def test_the_settings_are_flags(cli, serve):
    Path("keys.tsv").write_text(TITLES + "Total\t\n")
    job = ["run", "--keys", "keys.tsv", "--url", serve().url + "/{id}", "--method", "POST", "-o", "out.csv"]
    assert "--quotes none" in cli(*job, code=2).stderr
    assert "--keys-as-is" in cli(*job, "--quotes", "none", code=2).stderr
    cli(*job, "--quotes", "none", "--keys-as-is")
    assert [row["title"] for row in read_csv("out.csv")] == ['"Open Road', "Blue", 'Single 12"', ""]


@pytest.mark.parametrize(
    "rows", ["New York,\nSan Jose,1\nLima,2\nOslo,3\nRome,4", "New York,\nLima,\nOslo,3"]
)
def test_a_key_of_several_words_is_no_heading_among_its_like(read, rows):
    assert not read(f"id,n\n{rows}\n").doubts


def test_a_key_that_is_guarded_against_excel_is_what_excel_shows(read):
    keys = read('id,n\n="00870",="01"\n"=""00871""",2\n872,3\n', keys_as_is=True)
    assert keys.frame.rows() == [("00870", '="01"'), ("00871", "2"), ("872", "3")]
