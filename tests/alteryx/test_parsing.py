"""Text To Columns, RegEx, XML Parse and JSON Build."""

import json
import random

import polars as pl
import pytest

from batchrunner.alteryx.rules import splitting
from batchrunner.alteryx.rules.perl_syntax import polars_pattern
from batchrunner.alteryx.rules.splitting import regex_parse, tokenize_to_rows
from batchrunner.model.errors import InputError
from tests.alteryx.build import cells, fields, items, select, tags
from tests.alteryx.test_patterns import random_pattern
from tests.alteryx.tool_settings import regex

TO_ROWS = f"<ParseSimple>{tags(SplitToRows=True)}</ParseSimple>"


def sized(flow, table, size):
    return flow.add(
        "AlteryxSelect", select({"field": "s", "type": "V_String", "size": size}), flow.rows(table)
    )


@pytest.mark.parametrize("count", [1, 3])
def test_plain_splitting_is_the_same_as_the_rule(flow, count):
    rows = flow.rows([["s"], ["a,b,c,d"], [""], [",a,"], ["a"], [",,,,"]])
    plain, ruled = (
        flow.result(flow.add("TextToColumns", tags(Field="s", Delimeters=each, NumFields=count), rows))
        for each in (",", ",#")
    )
    assert plain == ruled
    assert "split_in" in flow.script() or ".explode" in flow.script()


def test_too_many_pieces_may_be_an_error(flow):
    settings = tags(Field="s", Delimeters=",", NumFields=2, ErrorHandling="Error")
    with pytest.raises(InputError, match="more than 2 parts"):
        flow.result(flow.add("TextToColumns", settings, flow.rows("s; a,b; a,b,c")))


def test_the_end_of_the_text_is_no_token(flow):
    tokens = flow.add("RegEx", regex("ParseSimple", "([^,]*)(?:,|$)", TO_ROWS), flow.rows("s; a,,b; c"))
    assert flow.result(tokens) == cells("s; a; ; b; c")


def test_tokens_to_columns(flow):
    settings = regex(
        "ParseSimple", r"#(\w+)", f"<ParseSimple>{tags(RootName='t', NumFields=2)}</ParseSimple>"
    )
    tokens = flow.add("RegEx", settings, flow.rows("s; #a b #c #d; e"))
    assert flow.result(tokens) == cells("s|t1|t2; #a b #c #d|a|c; e||")


def test_both_engines_give_the_same_tokens_and_groups(monkeypatch):
    def results(table, pattern):
        parsed = regex_parse(table, "s", pattern, ["a", "b"][: polars_pattern(pattern, True).groups])
        return parsed.collect().rows(), tokenize_to_rows(table, "s", pattern).collect().rows()

    dice = random.Random(1)
    for pattern in filter(
        lambda each: polars_pattern(each, True), (random_pattern(dice) for _ in range(150))
    ):
        table = pl.LazyFrame(
            {"s": [None, *("".join(dice.choices("aabAé1 \n-.", k=n % 7)) for n in range(30))]}
        )
        native = results(table, pattern)
        with monkeypatch.context() as patch:
            patch.setattr(splitting, "native_pattern", lambda *_: None)
            assert results(table, pattern) == native, pattern


def test_a_replacement_is_cut_to_its_field(flow):
    replaced = flow.add(
        "RegEx", regex("Replace", "a", '<Replace expression="xyz"/>'), sized(flow, "s; aab", 4)
    )
    assert flow.result(replaced) == cells("s; xyzx")


def test_groups_take_their_types_and_free_names(flow):
    groups = items("ParseComplex", "Field", {"field": "s", "size": 2}, {"field": "n", "type": "Double"})
    parsed = flow.add("RegEx", regex("ParseComplex", r"(\l+)(?<!x)(\S+)", groups), flow.rows("s; abc1.50; -"))
    assert flow.result(parsed) == cells("s|s2|n; abc1.50|ab|1.5; -||")
    assert r"(\l+)(?<!x)(\S+)" in flow.script().replace("\\\\", "\\")


def test_a_row_that_must_match(flow):
    settings = regex("Match", "a.", f"<Match>{tags(ErrorUnmatched=True)}</Match>")
    with pytest.raises(InputError, match="row 2 does not match"):
        flow.result(flow.add("RegEx", settings, flow.rows("s; ab; b")))


def test_xml_fields_are_named_as_in_designer(flow):
    xml = '<w:r id="1"><w:a id="2">x</w:a></w:r>'
    settings = tags(XMLField="s", ParseRoot=True, ChildValues=True, OuterXML=True)
    assert flow.result(flow.add("XMLParse", settings, flow.rows([["s"], [xml]]))) == [
        ["r", "id", "a", "a_id", "a_OuterXML", "r_OuterXML"],
        ["", "1", "x", "2", '<w:a id="2">x</w:a>', xml],
    ]


@pytest.mark.parametrize("element", ["", "b"])
def test_the_commonest_element_is_parsed_whatever_its_namespace(flow, element):
    rows = flow.rows("s; <r><a/><a><n:b>1</n:b><n:b>2</n:b><n:b>3</n:b></a></r>")
    assert flow.result(flow.add("XMLParse", tags(XMLField="s", XMLElement=element), rows)) == cells(
        "b; 1; 2; 3"
    )


def test_json_is_built_back_from_its_values(flow):
    documents = [{"a": [1, {"b": 2.5}], "c": 'é"', "d": True, "e": None}, [{"x": "1"}, {"x": False}]]
    rows = flow.rows([["k", "s"], ["2", json.dumps(documents[1])], ["1", json.dumps(documents[0])]])
    values = {f"{kind}Value_Field": f"JSON_Value{kind}" for kind in ("String", "Int", "Float", "Bool")}
    parsed = flow.add("JSONParse", tags(JSON_Field="s", SingleField=False), rows)
    built = flow.add("JSONBuild", tags(Name_Field="JSON_Name", **values) + fields("GroupFields", "k"), parsed)
    heading, *found = flow.result(built)
    assert heading == ["k", "JSON"]
    assert [text for _, text in found] == [
        json.dumps(d, ensure_ascii=False, separators=(",", ":")) for d in documents
    ]


@pytest.mark.parametrize(("table", "expected"), [("n|v; a.b|1", 'JSON; {"a":{"b":"1"}}'), ("n|v", "JSON")])
def test_json_without_groups(flow, table, expected):
    built = flow.add("JSONBuild", tags(Name_Field="n", StringValue_Field="v"), flow.rows(table))
    assert flow.result(built) == cells(expected)


@pytest.mark.parametrize("table", ["n|v; a|1; a|2", "n|v; a|1; a.b.c|2", "n|v; a.b|1; a|2"])
def test_json_loses_no_value_to_another(flow, table):
    with pytest.raises(InputError, match="two values"):
        flow.result(flow.add("JSONBuild", tags(Name_Field="n", StringValue_Field="v"), flow.rows(table)))
