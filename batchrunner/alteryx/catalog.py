"""Every tool that batchrunner knows, and the list that `list-tools` and the docs show."""

import inspect
import textwrap

from batchrunner.alteryx.document import Node
from batchrunner.alteryx.formula.functions import GROUPS
from batchrunner.alteryx.tool import Tool
from batchrunner.alteryx.tools.checks import Message, Test
from batchrunner.alteryx.tools.cleanse import Cleanse, Imputation
from batchrunner.alteryx.tools.control import BlockUntilDone, ControlContainer, Detour, DetourEnd
from batchrunner.alteryx.tools.cross_tab import CrossTab
from batchrunner.alteryx.tools.download import Download, Throttle
from batchrunner.alteryx.tools.find_replace import FindReplace
from batchrunner.alteryx.tools.folders import Directory, DynamicInput
from batchrunner.alteryx.tools.formulas import DateTime, Filter, FormulaTool, MultiFieldFormula
from batchrunner.alteryx.tools.generate_rows import GenerateRows
from batchrunner.alteryx.tools.input import InputData
from batchrunner.alteryx.tools.join import AppendFields, Join, JoinMultiple
from batchrunner.alteryx.tools.json_parse import JSONParse
from batchrunner.alteryx.tools.macro import MacroInput, MacroOutput, MacroTool
from batchrunner.alteryx.tools.multi_row import MultiRowFormula
from batchrunner.alteryx.tools.output import Browse, OutputData
from batchrunner.alteryx.tools.rename import DynamicRename
from batchrunner.alteryx.tools.reshape import Arrange, Transpose
from batchrunner.alteryx.tools.rows import CountRecords, RecordID, Sample, SelectRecords, Sort, Unique
from batchrunner.alteryx.tools.select import DynamicSelect, FieldInfo, Select
from batchrunner.alteryx.tools.split import RegEx, TextToColumns
from batchrunner.alteryx.tools.summarize import RunningTotal, Summarize
from batchrunner.alteryx.tools.text_input import AutoField, TextInput
from batchrunner.alteryx.tools.tile import MultiFieldBinning, Tile
from batchrunner.alteryx.tools.union import Union
from batchrunner.alteryx.tools.xml_parse import XMLParse

CATEGORIES: dict[str, list[type[Tool]]] = {
    "In and out": [InputData, OutputData, TextInput, Browse, Directory],
    "Preparation": [
        *(AutoField, Cleanse, Filter, FormulaTool, GenerateRows, Imputation, MultiFieldBinning),
        *(MultiFieldFormula, MultiRowFormula, RecordID, Sample, Select, SelectRecords, Sort, Tile, Unique),
    ],
    "Join": [AppendFields, FindReplace, Join, JoinMultiple, Union],
    "Parse": [DateTime, JSONParse, RegEx, TextToColumns, XMLParse],
    "Transform": [Arrange, CountRecords, CrossTab, RunningTotal, Summarize, Transpose],
    "Developer": [
        *(BlockUntilDone, ControlContainer, Detour, DetourEnd, Download, DynamicInput, DynamicRename),
        *(DynamicSelect, FieldInfo, Message, Test, Throttle),
    ],
    "Macros": [MacroTool, MacroInput, MacroOutput],
}
TOOLS = {plugin.lower(): tool for tools in CATEGORIES.values() for tool in tools for plugin in tool.plugins}

# Nodes that no table passes through: containers, comments, and the interface of an app or macro.
DECORATIONS = {
    *(
        "ToolContainer",
        "TextBox",
        "HtmlBox",
        "Tab",
        "Label",
        "LabelGroup",
        "Link",
        "Action",
    ),
    *(
        "Condition",
        "Error",
        "ControlParam",
        "QuestionTextBox",
        "NumericUpDown",
        "DropDown",
        "ListBox",
        "Date",
    ),
    *("CheckBoxGroup", "RadioButtonGroup", "FileBrowse", "FolderBrowse", "Tree"),
}
RUNS_CODE = {"RunCommand", "R", "JupyterCode"}


def tool_for(node: Node) -> type[Tool] | None:
    return TOOLS.get(node.plugin.lower(), MacroTool if node.macro else None)


def why_not(node: Node) -> str:
    if node.plugin in RUNS_CODE:
        return "tools that run commands, R or Python are never executed."
    return "this tool is not supported."


def describe_tools() -> str:
    """The tools and formula functions, as Markdown."""
    lines = ["# Alteryx tools and formula functions", ""]
    for category, tools in CATEGORIES.items():
        lines += [f"## {category}", ""]
        lines += [f"- **{tool.name}**: {inspect.getdoc(tool)}" for tool in tools]
        lines.append("")
    lines += ["Tool containers, comments and the interface tools of apps and macros are understood too.", ""]
    lines += ["## Formula functions", ""]
    for group, functions in GROUPS.items():
        names = ", ".join(sorted((function.name for function in functions), key=str.lower))
        lines.append(textwrap.fill(f"- **{group}**: {names}", 100, subsequent_indent="  "))
    return "\n".join(lines) + "\n"
