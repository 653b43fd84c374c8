"""What `convert` writes: short, movable, and open to new data and other answers."""

import ast
import datetime as dt
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchrunner import InputError
from batchrunner.alteryx.code import Alias, Interpolation, Operation, evaluate
from batchrunner.alteryx.rules.fields import number_to_text
from batchrunner.alteryx.script.convert import convert_workflow
from batchrunner.alteryx.script.expressions import Expressions
from batchrunner.alteryx.script.layout import lines_of
from batchrunner.alteryx.script.library import rules_library, rules_module
from tests.alteryx.build import (
    Workflow,
    cells,
    fields,
    file,
    formula,
    join_on,
    multi_row,
    rows_xml,
    select,
    summarize,
    tags,
)
from tests.alteryx.macros import BatchMacro, fetched, keep, parsed
from tests.alteryx.rules import RULES, simple
from tests.alteryx.test_workflows import ask
from tests.alteryx.tool_settings import rename, sort
from tests.manual.pages import blocks


def run_alone(script, *options, code=0):
    """From another folder, where batchrunner cannot be imported."""
    program = "; ".join([
        "import os, runpy, sys",
        "sys.modules['batchrunner'] = None",
        "del sys.argv[0]",
        "sys.path.insert(0, os.path.dirname(sys.argv[0]))",
        "runpy.run_path(sys.argv[0], run_name='__main__')",
    ])  # fmt: skip
    done = subprocess.run(
        [sys.executable, "-c", program, script, *options], cwd=script.anchor, capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    return done.stderr


def written(flow, name="s.py", **options):
    path = flow.path.parent / name
    convert_workflow(flow.save(), path, **options).write(path)
    return path


def browsed(script, **arguments):
    script["main"](**arguments)
    return next(script["HERE"].glob("browse_*.csv")).read_text(encoding="utf-8").split()


def constant(flow, name, value, numeric=False):
    saved = tags(Namespace="User", Name=name, Value=value, IsNumeric=numeric)
    flow.properties += f"<Constants><Constant>{saved}</Constant></Constants>"


def annotate(flow, text):
    annotation = f"<Annotation>{tags(AnnotationText=text)}</Annotation></Properties>"
    flow.nodes[-1] = flow.nodes[-1].replace("</Properties>", annotation)


@pytest.fixture
def sales(tmp_path):
    (folder := tmp_path / "work/in").mkdir(parents=True)
    (folder / "sales.csv").write_text("Region,Status,Qty\nN,paid,7\nN,Cancelled,9\nS,paid,2\n")
    flow = Workflow(tmp_path / "work/sales.yxmd")
    constant(flow, "Minimum", 1, numeric=True)
    table = flow.add("DbFileInput", file(r".\in\sales.csv", 0, FieldLen=254))
    table = flow.add(
        "AlteryxSelect", '<SelectFields><SelectField field="Qty" type="Int64"/></SelectFields>', table
    )
    table = flow.add("Filter", tags(Expression='[Status] != "cancelled" AND [Qty] > [User.Minimum]'), table)
    table = flow.add("Summarize", summarize("GroupBy Region", "Sum Qty Total"), table)
    annotate(flow, "Totals by region")
    flow.add("DbFileOutput", file(r".\out\totals.csv", 0), table)
    return flow


def test_the_page_shows_a_script_as_it_is_written(sales):
    assert blocks("docs/alteryx-scripts.md", "python")[0] in sales.script()


def test_the_page_shows_a_loop_and_a_download_as_they_are_written(flow, tmp_path):
    macro = BatchMacro(tmp_path / "yearly.yxmc")
    total = macro.add("Summarize", summarize("Sum year total"), macro.text_input(year="2026"))
    fetched(flow, macro.call(flow, total, flow.rows("year; 2026")), "'https://example.com'")
    _, *shown = blocks("docs/alteryx-scripts.md", "python")
    assert [block in flow.script() for block in shown] == [True, True]


def test_a_folder_can_be_moved_and_a_constant_is_an_option(sales, tmp_path):
    written(sales)
    moved = Path(shutil.move(tmp_path / "work", tmp_path / "moved"))
    assert str(tmp_path) not in (moved / "s.py").read_text(encoding="utf-8")
    run_alone(moved / "s.py")
    assert (moved / "out/totals.csv").read_text().split() == ["Region,Total", "N,7", "S,2"]
    run_alone(moved / "s.py", "--minimum", "2.5")
    assert (moved / "out/totals.csv").read_text().split() == ["Region,Total", "N,7"]


def test_scripts_share_rules_that_are_never_replaced(sales):
    rules = written(sales).with_name("alteryx_rules.py")
    written(sales, "other.py")
    rules.write_text(mine := rules.read_text(encoding="utf-8") + "# mine\n", encoding="utf-8")
    with pytest.raises(InputError, match="has been edited"):
        written(sales, "third.py")
    assert (rules.read_text(encoding="utf-8"), rules.with_name("third.py").exists()) == (mine, False)
    rules.unlink()
    run_alone(written(sales, single_file=True))
    assert not rules.exists()


def test_every_rule_keeps_its_name_and_only_polars_is_imported_at_once():
    renamed = [key for key, name in rules_library().names.items() if ".rules." in key[0] and name != key[1]]
    top = [each for each in ast.parse(rules_module()).body if isinstance(each, ast.Import | ast.ImportFrom)]
    modules = {(getattr(each, "module", None) or each.names[0].name).partition(".")[0] for each in top}
    assert (renamed, modules - sys.stdlib_module_names) == ([], {"polars"})
    assert not re.search(r"^\s*(from|import) batchrunner\.", rules_module(), re.MULTILINE)


def test_a_large_text_input_becomes_a_csv_file(flow, tmp_path):
    rows = [["n", "text", "day"], *([str(n), f'"{n},\n', "2026-01-02"] for n in range(40)), ["", "", ""]]
    expected = flow.result(flow.rows(rows))
    run_alone(script := written(flow))
    assert "2026" not in script.read_text(encoding="utf-8")
    assert pl.read_csv(tmp_path / "s.tool_1.csv").height == len(expected) - 1
    assert (tmp_path / "browse_2.csv").read_bytes() == (tmp_path / "run/browse_2.csv").read_bytes()
    (tmp_path / "s.tool_1.csv").write_text("edited")
    with pytest.raises(InputError, match="has other rows"):
        written(flow)


def test_a_package_is_unpacked_by_its_script(sales, tmp_path):
    with zipfile.ZipFile(package := tmp_path / "sales.yxzp", "w") as archive:
        archive.write(sales.save(), "sales.yxmd")
        archive.write(tmp_path / "work/in/sales.csv", "in/sales.csv")
    convert_workflow(package, script := tmp_path / "s.py").write(script)
    run_alone(script)
    assert (tmp_path / "out/totals.csv").exists()


@pytest.mark.parametrize("rule", RULES)
def test_a_tool_is_a_few_lines_with_no_sql(flow, rule):
    tool, settings, *inputs, _ = RULES[rule]
    plugin, _, output = tool.partition(":")
    anchor = flow.add(plugin, settings, *map(flow.rows, inputs))
    flow.add("BrowseV2", "", anchor[output or anchor.name])
    script = flow.script()
    assert len(script.splitlines()) <= 20 + 8 * flow.count
    assert not re.search("SELECT|CASE WHEN|FieldType", script)


def test_an_annotation_stays_a_comment_and_names_the_table(flow):
    table = flow.rows("a; 1")
    annotate(flow, 'Größte "Kunden"\nraise SystemExit\r\\')
    assert flow.result(table) == cells("a; 1")
    assert "    grote_kunden_raise_system = " in flow.script()


@pytest.mark.parametrize("name", ["pl", "class", "write csv", "read_csv", "2026", "日本", "main", "Path"])
def test_a_table_takes_no_name_that_the_script_needs(flow, name):
    table = flow.rows("a; 1")
    annotate(flow, name)
    assert flow.result(flow.add("Formula", formula("a + 1"), table)) == cells("a|out; 1|2")


def test_a_question_is_an_argument_whose_default_is_as_saved(flow):
    table = flow.add("Filter", simple(">", "a", Operand=1), flow.rows("a; 1; 2; 3"))
    ask(flow, "NumericUpDown", "NumericUpDown", "2/Simple/Operands/Operand")
    flow.add("BrowseV2", "", table)
    assert browsed(flow.converted()) == ["a", "2", "3"]
    assert browsed(flow.converted(), size=2) == browsed(flow.converted(params={"size": "2"})) == ["a", "3"]


def test_an_answer_names_the_input_and_stays_text_in_a_formula(flow, tmp_path):
    for name in ("a", "b", "b'"):
        (tmp_path / f"{name}.csv").write_text(f"v\n{name}\n")
    constant(flow, "name", "a")
    table = flow.add("DbFileInput", file("%Engine.WorkflowDirectory%%User.name%.csv", 0))
    flow.add("BrowseV2", "", flow.add("Formula", formula("v + '-%User.name%'"), table))
    script = flow.converted()
    assert browsed(script, name="b") == ["v,out", "b,b-b"]
    with pytest.raises(script["InputError"], match="changes a formula"):
        script["main"](name="b'")


def test_a_number_keeps_its_spelling_and_text_its_type(flow):
    constant(flow, "version", "1.10", numeric=True)
    constant(flow, "cell", "x")
    table = flow.add(
        "Formula", formula("'v%User.version%' + ToString([User.version] * 10)"), flow.rows("a; %User.cell%")
    )
    assert flow.result(table)[1] == ["x", "v1.1011"]
    with pytest.raises((script := flow.converted())["InputError"], match="no longer"):
        script["main"](cell="10")


def test_a_script_stops_if_data_gives_a_field_another_type(flow, tmp_path):
    (tmp_path / "in.csv").write_text("a,other\n1,1\n")
    typed = flow.add("AutoField", fields("Fields", "*Unknown"), flow.add("DbFileInput", file("in.csv", 0)))
    flow.add("BrowseV2", "", flow.add("Formula", formula("a + 1", "a"), typed))
    script = flow.converted()
    (tmp_path / "in.csv").write_text("a,other\n2,x\n")
    assert browsed(script) == ["a,other", "3,x"]
    (tmp_path / "in.csv").write_text("a,other\n1.5,x\n")
    with pytest.raises(script["InputError"], match="'a' is now Double, not Byte"):
        script["main"]()


def save_workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


def test_a_script_takes_a_workbook_with_no_rows_and_not_text_for_a_number(flow, tmp_path):
    save_workbook(book := tmp_path / "in.xlsx", ["n", "m"], [1, 2])
    table = flow.add(
        "AlteryxSelect", select({"field": "m", "rename": "k"}), flow.add("DbFileInput", file("in.xlsx", 25))
    )
    flow.add("BrowseV2", "", flow.add("Filter", tags(Expression="n > 0 AND k > 0"), table))
    script = flow.converted()
    save_workbook(book, ["n", "m"])
    assert browsed(script) == ["n,k"]
    save_workbook(book, ["n", "m"], [1, "n/a"])
    with pytest.raises(script["InputError"], match="'m' is now text"):
        script["main"]()


def test_a_script_follows_the_run_where_a_select_sets_the_type_or_none_is_needed(flow, tmp_path):
    save_workbook(book := tmp_path / "in.xlsx", ["id", "m", "note", "day"], [1, 2, "abcd", None])
    settings = select(
        {"field": "id", "rename": "key"},
        {"field": "m", "type": "Double"},
        {"field": "note", "size": 3},
        {"field": "day", "type": "Date"},
        {"field": "*Unknown", "selected": False},
    )
    table = flow.add("AlteryxSelect", settings, flow.add("DbFileInput", file("in.xlsx", 25)))
    table = flow.add("Formula", formula("m * 2 + DateTimeDay(day)"), table)
    table = flow.add("Sort", sort("key"), flow.add("Join", join_on("key"), table, table))
    flow.add("BrowseV2", "", table)
    script = flow.converted()
    rows = ["b", "n/a", 12345, dt.date(2026, 1, 2)], ["a", 4, 6, dt.date(2026, 1, 3)]
    save_workbook(book, ["id", "m", "note", "day"], *rows)
    flow.run()
    assert browsed(script) == next((tmp_path / "run").glob("browse_*.csv")).read_text().split()
    assert browsed(script)[1:] == [
        "a,4,6,2026-01-03,11,a,4,6,2026-01-03,11",
        "b,,12345,2026-01-02,,b,,12345,2026-01-02,",
    ]


@pytest.mark.parametrize(
    "tools",
    [
        [("Sort", sort("a", locale=1033))],
        [("Formula", formula("'x'", "a"))],
        [("Transpose", fields("DataFields", "*Unknown")), ("Filter", tags(Expression="Value > 0"))],
        [
            ("DynamicRename", rename("Formula", tags(Expression="'b'"))),
            ("Filter", tags(Expression="b > 0")),
        ],
        [("MultiFieldFormula", tags(FieldType="Text", Expression="'x'") + fields("Fields", "*Unknown"))],
    ],
)
def test_a_script_stops_if_a_step_was_written_for_another_type(flow, tmp_path, tools):
    save_workbook(book := tmp_path / "in.xlsx", ["a"], [1])
    only_a = select({"field": "a"}, {"field": "*Unknown", "selected": False})
    table = flow.add("AlteryxSelect", only_a, flow.add("DbFileInput", file("in.xlsx", 25)))
    for tool in tools:
        table = flow.add(*tool, table)
    flow.add("BrowseV2", "", table)
    script = flow.converted()
    save_workbook(book, ["a"], ["one"])
    with pytest.raises(script["InputError"], match="'a' is now text"):
        script["main"]()


@pytest.mark.parametrize("reference", ["Row-1:a", "Source_a2", "A"])
def test_a_script_follows_a_field_s_type_under_another_name(flow, tmp_path, reference):
    save_workbook(book := tmp_path / "in.xlsx", ["a"], ["one"])
    table = read = flow.add("DbFileInput", file("in.xlsx", 25))
    if reference == "A":
        table = flow.add("Union", "", flow.rows("A; x"), read)
    if reference == "Source_a2":
        table = flow.add("AppendFields", "", flow.add("AppendFields", "", read, read), read)
    flow.add(
        "BrowseV2",
        "",
        flow.add("MultiRowFormula", multi_row(f"[Row-1:x] + [{reference}]", "V_WString"), table),
    )
    script = flow.converted()
    save_workbook(book, ["a"], [1.5])
    with pytest.raises(script["InputError"], match="'a' is now Double"):
        script["main"]()


def test_a_script_stops_if_the_input_gains_a_field_that_a_formula_adds(flow, tmp_path):
    (tmp_path / "in.csv").write_text("a\n5\n")
    table = flow.add(
        "Formula", formula("ToNumber(a) / 2", "Half a", "Int32"), flow.add("DbFileInput", file("in.csv", 0))
    )
    table = flow.add("Summarize", summarize("GroupBy a", "Count a n"), table)
    flow.add("BrowseV2", "", flow.add("Formula", formula("n + 1", "later"), table))
    script = flow.converted()
    (tmp_path / "in.csv").write_text("a,later\n5,x\n")
    assert browsed(script) == ["a,n,later", "5,1,2"]
    (tmp_path / "in.csv").write_text("a,HALF A\n5,x\n")
    with pytest.raises(script["InputError"], match="'HALF A'"):
        script["main"]()


def test_a_field_that_has_gone_is_a_message(sales, tmp_path):
    script = written(sales)
    (tmp_path / "work/in/sales.csv").write_text("Region,Status\nN,paid\n")
    said = run_alone(script, code=2)
    assert ("Qty" in said, "convert the workflow again" in said, "Traceback" in said) == (True, True, False)


def test_a_temporary_file_is_not_found_from_the_script(flow):
    flow.add("DbFileOutput", file("%temp%out.csv", 0), flow.rows("a; 1"))
    assert 'Path(ayx.temp_folder(), "out.csv")' in flow.script()


@given(st.floats(allow_nan=False, allow_infinity=False, max_value=1e308, min_value=-1e308))
def test_a_double_as_text_has_15_digits_and_no_negative_zero(number):
    text = pl.select(number_to_text(pl.lit(number, pl.Float64))).item()
    assert len(text.partition("e")[0].replace(".", "").strip("-0")) <= 15
    assert (text != "-0", float(text)) == (True, pytest.approx(number, rel=1e-14, abs=1e-320))


def test_a_long_id_matches_only_itself(flow, tmp_path):
    macro, ids = BatchMacro(tmp_path / "m.yxmc"), ["9007199254740992", "9007199254740993"]
    chosen = macro.add("Filter", simple("=", "id", Operand="0"), macro.rows([["id"], *zip(ids)]))
    macro.feed("c", f"{chosen.tool}/Simple/Operands/Operand")
    assert flow.result(macro.call(flow, chosen, flow.rows(f"c; {ids[1]}"))) == [["id"], ids[1:]]


def test_a_macro_whose_action_builds_a_cell_inside_another_macro(flow, tmp_path):
    inner, outer = BatchMacro(tmp_path / "inner.yxmc"), BatchMacro(tmp_path / "outer.yxmc")
    cell = inner.text_input(id="x")
    built = "<Type>UpdateValueFormula</Type><Expression>'id-' + [#1]</Expression>"
    inner.actions[-1] = inner.actions[-1].replace("<Type>UpdateValue</Type>", built)
    table = inner.call(outer, cell, outer.text_input(id="x"))
    assert flow.result(outer.call(flow, table, flow.rows("id; a; b"))) == cells("id; id-a; id-b")


def test_an_answer_that_shapes_the_code_is_no_argument(flow):
    table = flow.add("Unique", fields("UniqueFields", "a"), flow.rows("a|b; 1|x; 1|y"))
    ask(flow, "QuestionTextBox", "TextBox", "2/UniqueFields/Field/@field", name="Which field")
    assert flow.result(table, params={"Which field": "b"}) == cells("a|b; 1|x; 1|y")
    conversion = convert_workflow(flow.path)
    assert "def main():" in conversion.script
    assert "'Which field'" in conversion.notes[0]


def test_a_batch_macro_reads_the_files_that_new_control_rows_name(flow, tmp_path):
    macro = BatchMacro(tmp_path / "read one.yxmc")
    table = macro.add("DbFileInput", file("a.csv", 0))
    macro.feed("name", f"{table.tool}/File")
    (tmp_path / "list.csv").write_text("name\na.csv\n")
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"v\n{name}\n")
    assert flow.result(macro.call(flow, table, flow.add("DbFileInput", file("list.csv", 0)))) == cells("v; a")
    assert re.search(r"def read_one\(.*\[read_one\(row, files\) for row in", flow.script(), re.DOTALL)
    script = flow.converted()
    (tmp_path / "list.csv").write_text("name\nb.csv\na.csv\n")
    assert browsed(script) == ["v", "b", "a"]


def test_a_macro_that_control_rows_rewrite_is_one_function_for_those_rows(flow, tmp_path):
    macro = BatchMacro(tmp_path / "m.yxmc")
    total = macro.add("Summarize", summarize("Sum a total"), macro.rows("a|b|c; 1|10|1.5; 2|20|2"))
    macro.feed("field", f"{total.tool}/SummarizeFields/SummarizeField/@field")
    (tmp_path / "list.csv").write_text("field\nb\na\nc\nb\n")
    call = macro.call(flow, total, flow.add("DbFileInput", file("list.csv", 0)))
    assert flow.result(call) == cells("total; 30; 3; 3.5; 30")
    assert flow.script().count("(Summarize)") == 1
    script = flow.converted()
    (tmp_path / "list.csv").write_text("field\na\n")
    with pytest.raises(script["InputError"], match="control rows of a batch macro have changed"):
        script["main"]()


def test_passes_with_the_same_code_follow_new_control_rows(flow, tmp_path):
    macro, every = (
        BatchMacro(tmp_path / "m.yxmc"),
        tags(Expression="UpperCase([_CurrentField_])") + fields("Fields", "a", "b"),
    )
    table = macro.add("MultiFieldFormula", every, macro.text_input(a="x", b="y"))
    assert flow.result(macro.call(flow, table, flow.rows("a|b; p|q; r|s"))) == cells("a|b; P|Q; R|S")
    assert "expect_rows" not in flow.script()


def test_an_iterative_macro_whose_rows_change_their_type(flow, tmp_path):
    macro = Workflow(tmp_path / "m.yxmc")
    rows = macro.add(
        "MacroInput",
        tags(Name="In") + f"<TextInput><Configuration>{rows_xml('n; 0')}</Configuration></TextInput>",
    )
    halved = keep(
        macro,
        macro.add(
            "Formula", formula("ToNumber(ToString(n) + '%Engine.IterationNumber%') / 40", "m", "Double"), rows
        ),
        "m",
    )
    renamed = macro.add(
        "AlteryxSelect", '<SelectFields><SelectField field="m" rename="n"/></SelectFields>', halved
    )
    unfinished = macro.add("Filter", tags(Expression="n > 1"), renamed)
    macro.add("MacroOutput", tags(Name="Again"), unfinished)
    macro.add("MacroOutput", tags(Name="Output"), renamed)
    loop = tags(Input="In", Output="Again")
    macro.properties = f"<RuntimeProperties><IterativeMacro>{loop}</IterativeMacro></RuntimeProperties>"
    macro.save()
    assert flow.result(flow.add("m.yxmc", In=flow.rows("n; 16"))) == cells("n; 4; 1.025; 0.02563")


def test_a_script_keeps_an_old_output_when_no_request_is_answered(flow, serve, tmp_path):
    api = serve(lambda seen: 404)
    flow.add(
        "DbFileOutput", file("out.csv", 0), fetched(flow, flow.rows("n; 1; 2"), f"'{api.url}/' + ToString(n)")
    )
    (tmp_path / "out.csv").write_text("old")
    done = subprocess.run([sys.executable, written(flow)], capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "out.csv").read_text()) == (1, "old")


def test_a_script_whose_test_fails_fetches_anew_next_time(flow, serve):
    api = serve()
    replies = fetched(flow, flow.rows("n; 1; 2"), f"'{api.url}/' + ToString(n)")
    flow.add(
        "Test", f"<Tests><Test>{tags(Name='none', Type='RecCountValue', Value=0)}</Test></Tests>", replies
    )
    script = written(flow)
    assert [subprocess.run([sys.executable, script], capture_output=True).returncode for _ in range(2)] == [
        1,
        1,
    ]
    assert len(api.seen) == 4


def test_an_edited_script_asks_before_it_posts_again(flow, serve):
    api = serve()
    table = flow.add("Formula", formula("'n=' + ToString(n)", "body"), flow.rows("n; 1; 2"))
    fetched(flow, table, f"'{api.url}'", method="POST", body="body")
    subprocess.run([sys.executable, script := written(flow)], check=True)
    script.write_text(script.read_text(encoding="utf-8").replace('"n="', '"number="'), encoding="utf-8")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, "might be sent twice" in done.stderr, len(api.seen)) == (2, True, 2)


def test_a_script_keeps_a_constant_that_is_a_credential_off_the_disk(flow, serve, tmp_path):
    api = serve(lambda seen: 404 if seen.key == "2" else {})
    constant(flow, "api_key", "plainword")
    flow.add(
        "BrowseV2",
        "",
        keep(
            flow,
            fetched(flow, flow.rows("n; 1; 2"), f"'{api.url}/' + [User.api_key] + '/' + ToString(n)"),
            "n",
        ),
    )
    assert (
        subprocess.run(
            [sys.executable, written(flow), "--api-key", "otherword"], capture_output=True
        ).returncode
        == 1
    )
    assert {seen.path for seen in api.seen} == {"/otherword/1", "/otherword/2"}
    assert b"otherword" not in b"".join(path.read_bytes() for path in tmp_path.glob("flow.[ce]*"))


def test_a_script_overlaps_the_requests_of_a_loop(flow, serve, tmp_path):
    api, macro = serve(lambda seen: 404 if seen.key == "b" else [1, 2]), BatchMacro(tmp_path / "m.yxmc")
    table = parsed(macro, fetched(macro, macro.text_input(id="x"), f"'{api.url}/' + id"))
    total = macro.add("Summarize", summarize("First id id", "Count id n"), table)
    flow.add("BrowseV2", "", macro.call(flow, total, flow.rows("id; a; b; c")))
    assert subprocess.run([sys.executable, written(flow)], capture_output=True).returncode == 1
    assert (tmp_path / "browse_3.csv").read_text().split() == ["id,n", "a,2", "c,2"]


NUMBERS = st.recursive(
    st.integers(-3, 3).map(Alias),
    lambda inner: (
        st.builds(Operation, st.sampled_from(["+", "-", "*", "&", "|", "<", "=="]), st.tuples(inner, inner))
        | st.builds(Operation, st.just("negate"), st.tuples(inner))
    ),
    max_leaves=60,
)
TEXTS = st.text("ab '\"\\{}\n\0é\U000f0000", max_size=6)
VALUES = st.recursive(
    TEXTS | NUMBERS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=30
)


@given(VALUES | st.tuples(TEXTS, st.just(Alias({"it's": 1})["it's"]) | NUMBERS, TEXTS).map(Interpolation))
def test_printed_code_means_what_it_evaluates_to(code):
    scope = {}
    exec("\n".join(lines_of(Expressions(str, {}).source(code), "", "value = ")), scope)
    assert scope["value"] == evaluate(code, {})
