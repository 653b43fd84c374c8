"""Batch macros: at once, in a loop and as a script, they give the same."""

import asyncio
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchrunner
from batchrunner import InputError
from tests.alteryx.build import Workflow, cells, file, formula, summarize, tags
from tests.alteryx.macros import BatchMacro, fetched, keep, parsed
from tests.alteryx.rules import simple

EXPRESSION = "FormulaFields/FormulaField/@expression"


@pytest.fixture
def macro(tmp_path):
    return BatchMacro(tmp_path / "m.yxmc")


def both_ways(flow, **settings):
    """Every file of a run over all control rows at once, which a run for each must equal."""
    assert "once over all control rows" in str(flow.run(dry_run=True))
    found = []
    for way in ("at once", "in a loop"):
        with pytest.MonkeyPatch.context() as patch:
            if way == "in a loop":
                patch.setattr(
                    "batchrunner.alteryx.planning.batch.Batch.hindrance", lambda *_: "a test says so"
                )
            result = flow.run(output_dir=flow.path.parent / way, **settings)
        found.append({path.name: path.read_text(encoding="utf-8") for path in result.files})
    assert found[0] == found[1]
    return found[0]


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "07", "7", "it's", "x,y", "é"]), st.integers(-2, 3)), max_size=5)
)
def test_both_ways_give_the_same_files(rows):
    with tempfile.TemporaryDirectory() as folder:
        flow, macro = Workflow(Path(folder, "f.yxmd")), BatchMacro(Path(folder, "m.yxmc"))
        source = macro.rows("name|k; sample|1; other|2")
        macro.feed("name", f"{source.tool}/Data/r[1]/c[1]")
        marked = macro.add("Formula", formula("'<NAME>' + ToString(k * 99)"), source)
        macro.feed("name", f"{marked.tool}/{EXPRESSION}", "NAME")
        macro.feed("n", f"{marked.tool}/{EXPRESSION}", "99")
        split = macro.add("Filter", tags(Expression="k > 99"), marked)
        macro.feed("n", f"{split.tool}/Expression", "99")
        each = tags(MultiFile=True, MultiFileType="Suffix", MultiFileField="name")
        macro.add("DbFileOutput", file("of_.csv", 0, each, CodePage=65001), split)
        macro.add("DbFileOutput", file("last.csv", 0, CodePage=65001), split["False"])
        named = macro.add("DbFileOutput", file("by_NAME.csv", 0, CodePage=65001), split)
        macro.feed("name", f"{named.tool}/File", "NAME")
        control = flow.rows([["name", "n"], *([name, str(n)] for name, n in rows)])
        flow.add("BrowseV2", "", macro.call(flow, macro.add("Union", "", split, split["False"]), control))
        files = both_ways(flow)
        assert len(files["browse_3.csv"].splitlines()) == 1 + 2 * len(rows)


def test_a_failed_request_takes_out_its_whole_iteration(flow, macro, serve):
    api = serve(lambda seen: 404 if seen.key == "b2" else {"v": seen.key})
    source = macro.rows("id|page; x|1; x|2")
    for row in (1, 2):
        macro.feed("id", f"{source.tool}/Data/r[{row}]/c[1]")
    macro.add(
        "DbFileOutput",
        file("a_.csv", 0, tags(MultiFile=True, MultiFileType="Suffix", MultiFileField="id")),
        source,
    )
    table = parsed(macro, fetched(macro, source, f"'{api.url}/' + id + ToString(page)"))
    flow.add(
        "BrowseV2", "", macro.call(flow, keep(macro, table, "JSON_ValueString"), flow.rows("id; a; b; c"))
    )
    files = both_ways(flow)
    assert sorted(files) == ["a_a.csv", "a_c.csv", "browse_3.csv"]
    assert files["browse_3.csv"].split()[1:] == ["a1", "a2", "c1", "c2"]


def test_each_iteration_gets_its_group(flow, macro):
    table = macro.add("Formula", formula("'G' + ToString(v)"), macro.add("MacroInput", tags(Name="In")))
    macro.feed("c", f"{table.tool}/{EXPRESSION}", "G")
    call = macro.call(
        flow, table, flow.rows("c; b; z; a"), "Control=c\nIn=g", In=flow.rows("g|v; a|1; b|2; a|3")
    )
    assert flow.result(call) == cells("g|v|out; b|2|b2; a|1|a1; a|3|a3")
    both_ways(flow)


def test_iterations_that_run_one_by_one_still_overlap_their_calls(flow, macro, serve):
    async def slow(seen):
        await asyncio.sleep(0.05)
        return [1, 2]

    api = serve(slow)
    table = parsed(macro, fetched(macro, macro.text_input(id="x"), f"'{api.url}/' + id"))
    total = macro.add("Summarize", summarize("Count id n"), table)
    flow.add("BrowseV2", "", macro.call(flow, total, flow.rows([["id"], *([f"k{n}"] for n in range(20))])))
    assert "Tool 7 (Summarize) does not work row by row" in " ".join(str(flow.run(dry_run=True)).split())
    assert flow.run().frame["n"].to_list() == [2] * 20
    assert api.most_in_flight > 1


def test_no_control_row_sends_nothing(flow, macro, serve):
    api = serve()
    table = macro.add(
        "Summarize", summarize("Count id n"), fetched(macro, macro.text_input(id="x"), f"'{api.url}'")
    )
    assert flow.result(macro.call(flow, table, flow.rows("id")), script=False) == [["n"]]
    assert not api.seen


def test_a_script_is_a_function_and_a_loop_that_follow_new_control_rows(flow, macro, tmp_path):
    (tmp_path / "c.csv").write_text("n\n1\n2\n")
    total = macro.add("Summarize", summarize("Sum n total"), macro.text_input(n="5"))
    call = macro.call(flow, total, flow.add("DbFileInput", file("c.csv", 0)))
    assert flow.result(call) == cells("total; 1; 2")
    script = flow.converted()
    for rows, expected in (("n\n700\n", ["total", "700"]), ("n\n", ["total"])):
        (tmp_path / "c.csv").write_text(rows)
        script["main"]()
        assert (tmp_path / "script/browse_3.csv").read_text().split() == expected
    (tmp_path / "c.csv").write_text("n\nseven\n")
    with pytest.raises(script["InputError"], match="Convert the workflow again"):
        script["main"]()


def test_control_rows_may_hold_formulas(flow, macro):
    table = macro.add("Formula", formula("0"), macro.rows("v; 3"))
    macro.feed("f", f"{table.tool}/{EXPRESSION}")
    assert flow.result(macro.call(flow, table, flow.rows("f; v * 2; v + 1"))) == cells("v|out; 3|6; 3|4")


def test_a_batch_macro_inside_a_batch_macro(flow, macro, serve, tmp_path):
    api, outer = serve(lambda seen: 404 if seen.key == "b2" else {}), BatchMacro(tmp_path / "outer.yxmc")
    inner = macro.add(
        "Summarize", summarize("First id id"), fetched(macro, macro.text_input(id="x"), f"'{api.url}/' + id")
    )
    ids = outer.add("AppendFields", "", outer.rows("n; 1; 2"), outer.text_input(letter="x"))
    ids = outer.add("Formula", formula("letter + ToString(n)", "id"), ids)
    flow.add("BrowseV2", "", outer.call(flow, macro.call(outer, inner, ids), flow.rows("letter; a; b; c")))
    result = flow.run()
    assert result.frame["id"].to_list() == ["a1", "a2", "c1", "c2"]
    assert result.errors.select("letter", "id").rows() == [("b", "b2")]


def test_an_error_names_the_tool_inside_the_macro(flow, macro):
    macro.call(flow, macro.add("Formula", formula("missing"), macro.text_input(n="1")), flow.rows("n; 1"))
    with pytest.raises(InputError, match=r"Tool 2 \(Macro\) > Tool 4 \(Formula\)"):
        flow.run()


@pytest.mark.parametrize(
    ("field", "control", "expected"),
    [("t", "c; B; a", "2; 1"), ("n", "c; 2.0; 1", "2; 1"), ("d", "c; 2026-01-02", "2")],
)
def test_a_control_value_in_a_basic_filter_and_a_file_name(flow, macro, tmp_path, field, control, expected):
    rows = macro.rows("t|n|d; a|1|2026-01-01; b|2|2026-01-02")
    chosen = macro.add("Filter", simple("=", field, Operand="0"), rows)
    macro.feed("c", f"{chosen.tool}/Simple/Operands/Operand")
    macro.feed("c", f"{macro.add('DbFileOutput', file('of_X.parquet'), chosen['False']).tool}/File", "X")
    table = macro.call(flow, keep(macro, chosen, "n"), flow.rows(control))
    assert flow.result(table) == cells(f"n; {expected}")
    assert "once over all" in str(flow.run(dry_run=True))
    written = [sorted(path.name for path in (tmp_path / way).glob("of_*")) for way in ("run", "script")]
    assert written[0] == written[1]
    assert len(written[0]) == control.count(";")


def test_macros_of_every_kind_run_over_keys(flow, macro, tmp_path):
    macro.call(
        flow, macro.add("Summarize", summarize("Sum n total"), macro.text_input(n="5")), flow.rows("n")
    )
    output = tmp_path / "out.csv"
    assert batchrunner.run(keys=[3, 4], macro=macro.path, output=output).frame.rows() == [(3, 3), (4, 4)]
    assert batchrunner.run(keys=[], macro=macro.path, output=output).frame.columns == ["n", "total"]

    plain = Workflow(tmp_path / "plain.yxmc")
    doubled = plain.add("Formula", formula("n * [User.by]"), plain.add("MacroInput", tags(Name="In")))
    plain.add("MacroOutput", tags(Name="Out"), doubled)
    constant = tags(Namespace="User", Name="by", Value=1, IsNumeric=True)
    plain.properties = f"<Constants><Constant>{constant}</Constant></Constants>"
    result = batchrunner.run(plain.save(), keys={"n": [4]}, params={"by": 2}, output=output)
    assert result.frame.rows() == [(4, "8")]
    assert (
        batchrunner.run(plain.path, keys={"n": [4]}, sql="from result where n > 4", output=output).rows == 0
    )
    with pytest.raises(InputError, match="--write merge needs a batch macro"):
        batchrunner.run(plain.path, keys={"n": [4]}, write="merge", output=output)
    with pytest.raises(InputError, match="needs one Macro Output, and"):
        batchrunner.run(plain.path, keys={"n": [4]}, records="Other", output=output)
