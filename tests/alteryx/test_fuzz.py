"""Whatever a workflow holds, it gives a result or a clear error."""

import contextlib
import datetime as dt
import re
import xml.etree.ElementTree as ET

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from batchrunner.alteryx.code import evaluate
from batchrunner.alteryx.formula import Formula
from batchrunner.alteryx.formula.functions import FUNCTIONS
from batchrunner.alteryx.rules.fields import DTYPES, FieldType, field_type
from batchrunner.alteryx.workflow import run_workflow
from batchrunner.model.errors import BatchrunnerError, InputError
from tests.alteryx.build import Workflow
from tests.alteryx.rules import RULES

seeded = settings(derandomize=True, deadline=None, max_examples=300)

ROWS = pl.LazyFrame(
    {
        "i": [3, -1, None],
        "x": [2.5, 0.0, None],
        "s": ["a é", "2024-02-29", None],
        "b": [True, False, None],
        "d": [dt.date(2024, 1, 31), dt.date(1400, 1, 1), None],
        "t": [dt.time(1, 2, 3), dt.time(0), None],
        "u": ["Months", "sec", None],
    }
)
VALUES = ["i", "[x]", "[s]", "b", "d", "t", "Null()", "True", "0", "1", "-2", "2.5", "Rand()", "(i * i)"]
VALUES += ["''", "'a'", "'days'", "'%d %b %Y'", "'(a)|\\d'", "'{0}'", '"\'"', "'$1\\'"]
UNITS = ["[u]", "'years'", "'mon'", "'days'", "'HOUR'", "'minutes'", "'seconds'", "'ms'", "'usec'"]
SIGNS = ["+", "-", "*", "/", "=", "!=", "<", ">=", "AND", "OR"]
WORDS = [*VALUES, *SIGNS, *"(),[]'٣", "IF", "THEN", "ELSEIF", "ELSE", "ENDIF", "NOT", "IN", "Left("]
WORDS += ["/*", "//", "0x", "1e999999999"]


def calls(operands):
    def call(function):
        declared = function.parameters.split()
        least = sum("=" not in each for each in declared)
        arguments = st.lists(operands, min_size=least, max_size=len(declared))
        if function.name in ("DateTimeAdd", "DateTimeDiff"):
            arguments = st.tuples(operands, operands, st.sampled_from(UNITS))
        return arguments.map(lambda chosen: f"{function.name}({', '.join(chosen)})")

    return (
        st.sampled_from(list(FUNCTIONS.values())).flatmap(call)
        | st.builds("({} {} {})".format, operands, st.sampled_from(SIGNS), operands)
        | st.builds("({} IN ({}, {}))".format, operands, operands, operands)
    )


def value_of(text, to):
    fields = {name: field_type(dtype) for name, dtype in ROWS.collect_schema().items()}
    return ROWS.with_columns(out=evaluate(Formula(text, {}).value(fields, to), {})).collect()["out"]


@seeded
@given(st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join) | st.text(max_size=30))
def test_any_text_is_a_formula_or_a_located_mistake(text):
    try:
        assert value_of(text, FieldType("V_WString")).len() == 3
    except InputError as error:
        assert "column" in str(error)


@seeded
@given(
    calls(st.sampled_from(VALUES) | calls(st.sampled_from(VALUES))),
    st.sampled_from([*DTYPES, "V_WString", "FixedDecimal"]).map(FieldType),
)
def test_any_call_on_any_kinds_gives_its_fields_type_or_a_located_mistake(text, to):
    try:
        assert value_of(text, to).dtype == to.dtype
    except InputError as error:
        assert re.search("column|code page|pattern", str(error))


JUNK = ["", " ", "0", "-1", "1.5", "1e30", "True", "v", "s", "*Unknown", "Date", "'", "\\", "é\n"]


@seeded
@given(st.sampled_from(list(RULES)), st.data())
def test_a_damaged_workflow_runs_or_is_refused(tmp_path_factory, rule, data):
    tool, configuration, *inputs, _ = RULES[rule]
    plugin, _, output = tool.partition(":")
    flow = Workflow(tmp_path_factory.mktemp("fuzz") / "flow.yxmd")
    anchor = flow.add(plugin, configuration, *map(flow.rows, inputs))
    flow.add("BrowseV2", "", anchor[output or anchor.name])
    document = ET.parse(flow.save())
    settings_only = document.find(f"Nodes/Node[@ToolID='{anchor.tool}']")
    within = data.draw(st.sampled_from([settings_only, settings_only, document.getroot()]))
    parent, child = data.draw(st.sampled_from([(each, child) for each in within.iter() for child in each]))
    damage = data.draw(st.sampled_from([*child.attrib, "text", "drop", "double"]))
    if damage == "drop":
        parent.remove(child)
    elif damage == "double":
        parent.append(child)
    elif damage == "text":
        child.text = data.draw(st.sampled_from(JUNK))
    else:
        child.set(damage, data.draw(st.sampled_from(JUNK)))
    document.write(flow.path, encoding="utf-8")
    with contextlib.suppress(BatchrunnerError):
        assert all(path.exists() for path in run_workflow(flow.path, output_dir=flow.path.parent).files)
