"""Find the actions of a batch macro that only bind a parameter to a Text Input, a formula or a file name.

Those need no patching of the XML for each control row: the value becomes a variable, and stays data.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

import polars as pl

from batchrunner.alteryx.document import Document, Node, is_on, value_of
from batchrunner.alteryx.fields import HIDDEN
from batchrunner.alteryx.formula.syntax import TOKEN, FormulaError, parse
from batchrunner.alteryx.interface import RUNTIME, destination_of, questions_of
from batchrunner.model.errors import InputError

_FIRST_MARK = 0xF0000  # private-use characters stand for the values while actions are applied
_MARK = re.compile("([\U000f0000-\U000f0fff])")
_NUMBER = r"^-?(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)$"
_FORMULAS = {"Formula": "FormulaField", "Filter": "Expression", "MultiFieldFormula": "Expression"}
# Other functions may need a later argument, such as a format, before any row is read.
_TAKE_ANY_VALUE = ("iif", "contains", "startswith", "endswith", "replace", "coalesce")


class Cell(NamedTuple):
    """A cell of a Text Input. A number among its parts stands for that control value."""

    column: int
    row: int
    parts: list[str | int]


def variable_name(kind: str, number: int) -> str:
    return f"{HIDDEN}{kind}_{number}"


@dataclass
class ParameterBindings:
    document: Document  # without the actions that bind, and with variables in its formulas
    cells: dict[int, list[Cell]] = field(default_factory=lambda: defaultdict(list))  # by ToolID
    numbers: set[int] = field(default_factory=set)  # the control values that stand as numbers in a formula
    file_names: dict[int, list[str | int]] = field(default_factory=dict)  # their actions stay in the document
    only_binds: bool = True  # nothing else in the macro depends on the control row

    @property
    def complete(self) -> bool:
        """One pass needs no action to be applied."""
        return self.only_binds and not self.file_names

    @classmethod
    def of(cls, saved: Document, parameters: Mapping[str, int], values: pl.DataFrame) -> "ParameterBindings":
        """`parameters` gives each control parameter's column in `values`, which are text."""
        bindings = cls(document := Document(saved.path, copy.deepcopy(saved.root)))
        asking = {q.tool: parameters[q.name] for q in questions_of(document) if q.name in parameters}
        wired = defaultdict(list)
        for edge in document.edges:
            if edge.input == "Question":
                wired[edge.destination].append(asking.get(edge.origin))
        unexplained = {tool for tool, sources in wired.items() if any(each is not None for each in sources)}

        targets: dict[tuple[Element, str], list[tuple[Element, Element]]] = defaultdict(list)
        for branch in document.root.iterfind(f"{RUNTIME}/Actions/*/*"):
            for action in branch.iterfind("Action"):
                try:
                    targets[destination_of(action, document)].append((branch, action))
                except InputError:  # reported if it is ever applied
                    continue
        always = document.root.findall(f"{RUNTIME}/Actions/NoCondition/True")
        explained: set[Element] = set()
        for (target, attribute), actions in targets.items():
            sources = [wired[_tool_of(action)] for _, action in actions]
            plain = all(branch in always and _only_writes(action, document) for branch, action in actions)
            if plain and all(len(each) == 1 and each[0] is not None for each in sources):
                text = target.get(attribute, "") if attribute else target.text or ""
                for (_, action), (number,) in zip(actions, sources, strict=True):
                    text = _with_mark(text, action, number or 0)
                node = document.nodes[int(actions[0][1].findtext("Destination", "").partition("/")[0])]
                if bindings._bind(node, target, attribute, text, values):
                    explained.update(action for _, action in actions)
                    for branch, action in () if node.id in bindings.file_names else actions:
                        branch.remove(action)
        left = set(document.root.iterfind(f"{RUNTIME}/Actions//Action")) - explained
        unexplained -= set(map(_tool_of, explained)) - set(map(_tool_of, left))
        bindings.only_binds = not unexplained and not _reads_control_constants(document)
        return bindings

    def _bind(self, node: Node, target: Element, attribute: str, text: str, values: pl.DataFrame) -> bool:
        if node.plugin == "DbFileOutput" and target.tag == "File" and not attribute:
            return self._name_file(node, text, values)
        if node.plugin == "Filter" and target.tag == "Operand" and _MARK.fullmatch(text):
            target.text = f"[{variable_name('text', ord(text) - _FIRST_MARK)}]"
            return True
        if node.plugin == "TextInput" and target.tag == "c" and not attribute:
            if re.search(r"%\w+\.", text):  # a constant
                return False
            for row, cells in enumerate(node.configuration.iterfind("Data/r")):
                if target in cells:
                    self.cells[node.id].append(Cell(list(cells).index(target), row, _parts(text)))
            return True
        if _FORMULAS.get(node.plugin) != target.tag or attribute not in ("", "expression"):
            return False
        if (formula := _with_variables(text)) is None:
            return False
        numbers = {n for n in range(values.width) if f"[{variable_name('number', n)}]" in formula}
        if not all(values[:, n].str.contains(_NUMBER).all() for n in numbers):
            return False  # the control rows hold pieces of formula
        self.numbers |= numbers
        if attribute:
            target.set(attribute, formula)
        else:
            target.text = formula
        return True

    def _name_file(self, node: Node, marked: str, values: pl.DataFrame) -> bool:
        """A file for each iteration, all in one folder and of one format."""
        path = PureWindowsPath(marked.strip())
        parts = _parts(path.name)
        plain = path.suffix and not (
            _MARK.search(f"{path.parent}{path.suffix}") or re.search("[%|]", path.name)
        )
        nested = any(values[:, n].str.contains(r"[\\/:|%]|^\s").any() for n in parts if isinstance(n, int))
        if plain and not nested and not is_on(node.configuration.find("MultiFile")):
            self.file_names[node.id] = parts
        return node.id in self.file_names


def _tool_of(action: Element) -> int:
    return int(value_of(action.find("ToolId")) or 0)


def _only_writes(action: Element, document: Document) -> bool:
    kind, node = action.findtext("Type"), document.nodes.get(_tool_of(action))
    passes_on = action.findtext("Expression", "").strip() == "{{INPUT}}"
    return (kind == "UpdateValue" or (kind == "Dynamic" and passes_on)) and not (node and node.disabled)


def _with_mark(text: str, action: Element, number: int) -> str:
    mark = chr(_FIRST_MARK + number)
    if not is_on(action.find("Replace")):
        return mark
    return text.replace(sought, mark) if (sought := action.findtext("ReplaceText")) else text


def _parts(text: str) -> list[str | int]:
    return [ord(part) - _FIRST_MARK if _MARK.match(part) else part for part in _MARK.split(text) if part]


def _with_variables(marked: str) -> str | None:
    """The formula, if each mark is inside quotes or stands for a whole number."""
    pieces = []
    for token in TOKEN.finditer(marked):
        text = token[0]
        if token.lastgroup == "skip" or not _MARK.search(text):
            pieces.append(_MARK.sub("", text))
        elif token.lastgroup == "text":
            parts: Sequence[str | int] = _parts(text[1:-1])
            terms = (
                text[0] + p + text[0] if isinstance(p, str) else f"[{variable_name('text', p)}]"
                for p in parts
            )
            pieces.append(f"({' + '.join(terms)})")
        elif token.lastgroup == "stray":
            pieces.append(f"[{variable_name('number', ord(text) - _FIRST_MARK)}]")
        else:
            return None
    try:
        tree = parse(formula := "".join(pieces))
    except FormulaError:  # as when a mark is a part of a number or a name
        return None
    for call in tree.walk():
        if call.kind == "function" and call.text.lower() not in _TAKE_ANY_VALUE:
            later = (each for operand in call.operands[1:] for each in operand.walk())
            if any(each.text.startswith(HIDDEN) for each in later):
                return None
    return formula


def _reads_control_constants(document: Document) -> bool:
    places = [node.configuration for node in document.nodes.values()]
    places += document.root.iterfind(f"{RUNTIME}/Actions//Expression")
    places += document.root.iterfind(f"{RUNTIME}/Actions//Variable")
    text = "".join(tostring(place, encoding="unicode") for place in places).lower()
    return "controlparam." in text or "iterationnumber" in text
