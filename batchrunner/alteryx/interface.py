"""Constants, and the questions and actions of apps and macros. Actions patch a copy of the XML."""

import copy
import datetime as dt
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

from batchrunner.alteryx.document import Document, is_on, parse_xml, value_of
from batchrunner.alteryx.fed_files import safe_part
from batchrunner.alteryx.flow import Variable
from batchrunner.alteryx.formula import Formula
from batchrunner.model.errors import InputError, did_you_mean

RUNTIME = "Properties/RuntimeProperties"
# What actions note on an Output Data tool: its file before them, and what they have put into the name.
SAVED_FILE, FED_VALUES = "SavedFile", "FedValues"
NOT_QUESTIONS = {"Tab", "Label", "LabelGroup", "Link", "MacroInput", "MacroOutput"}
ACTION_TYPES = {"UpdateValue", "UpdateValueFormula", "Dynamic", "UpdateRawXml", "Error"}


@dataclass(frozen=True)
class Question:
    tool: int
    name: str
    description: str
    type: str
    default: str | None
    choices: Mapping[str, str]  # the label of each value in a list

    def typed(self, answer: str) -> Decimal | bool | str:
        if self.type == "NumericUpDown":
            return number(answer, self.description or self.name)
        if self.type in ("BooleanGroup", "RadioGroup"):
            if answer.strip().lower() not in ("true", "false", "1", "0", ""):
                raise InputError(f"{self.description or self.name} should be true or false, not {answer!r}.")
            return answer.strip().lower() in ("true", "1")
        return self.choices.get(answer, answer)


def number(text: str, name: str) -> Decimal:
    try:
        if (value := Decimal(text.strip() or 0)).is_finite():
            return value
    except InvalidOperation:
        pass
    raise InputError(f"{name} should be a number, not {text!r}.")


def questions_of(document: Document) -> list[Question]:
    found = []
    for element in document.root.iterfind(f"{RUNTIME}/Questions//Question"):
        if (kind := element.findtext("Type", "")) not in NOT_QUESTIONS:
            pairs = (line.partition(":") for line in element.findtext("Manual_Values", "").splitlines())
            found.append(
                Question(
                    int(value_of(element.find("ToolId")) or 0),
                    element.findtext("Name", ""),
                    element.findtext("Description", ""),
                    kind,
                    value_of(element.find("Default")) or ("" if kind == "TextBox" else None),
                    {label: value for label, colon, value in pairs if colon},
                )
            )
    return found


def constants_of(document: Document, started: dt.datetime) -> dict[str, Any]:
    folder = Variable('f"{WORKFLOW_FOLDER}{os.sep}"', f"{document.path.parent}{os.sep}")
    constants: dict[str, Any] = {
        "Engine.WorkflowDirectory": folder,
        "Engine.ModuleDirectory": folder,
        "Engine.WorkflowFileName": document.path.name,
        "Engine.ModuleFileName": document.path.name,
        "Engine.TempFilePath": tempfile.gettempdir() + os.sep,
        "Engine.GuiInteraction": Decimal(0),
        "Engine.IterationNumber": Decimal(0),
        "Engine.Started": Variable("STARTED", started),
    }
    for element in document.root.iterfind("Properties/Constants/Constant"):
        name, value = (
            f"{element.findtext('Namespace')}.{element.findtext('Name')}",
            element.findtext("Value", ""),
        )
        numeric = is_on(element.find("IsNumeric")) and re.fullmatch(
            r"\s*[-+]?\d*\.?\d+([eE][-+]?\d+)?\s*", value
        )
        constants[name] = number(value, name) if numeric else value
    return constants


def apply_params(
    document: Document, params: Mapping[str, str], started: dt.datetime
) -> tuple[Document, dict[str, Any]]:
    """Set the constants and answer the questions that --param names."""
    constants, questions = constants_of(document, started), questions_of(document)
    settable = [name for name in constants if name.startswith("User.")]
    answers = {}
    for given, value in params.items():
        key = given.strip().lower()
        asked = [q for q in questions if key in (q.name.lower(), f"question.{q.name}".lower())]
        asked = asked or [q for q in questions if key.rstrip(":?") == q.description.lower().strip(":? ")]
        named = [name for name in settable if name.lower() in (key, f"user.{key}")]
        if len(asked) > 1:
            raise InputError(
                f"--param {given} could answer {[q.name for q in asked]}. Use one of these names."
            )
        if not asked and not named:
            names = [name.removeprefix("User.") for name in settable]
            names += [text for q in questions for text in (q.description, q.name) if text]
            hint = did_you_mean(given, names) or f" It has: {', '.join(names) or 'none'}."
            raise InputError(f"{document.path.name} has no constant or question named {given!r}.{hint}")
        answers.update({question.name: value for question in asked})
        for name in named:
            constants[name] = number(value, name) if isinstance(constants[name], Decimal) else value
    return answered(document, answers, constants)


def answered(
    document: Document, answers: Mapping[str, str], constants: Mapping[str, Any]
) -> tuple[Document, dict[str, Any]]:
    """The document after its actions, and its constants. With no answer at all, it stays as it was saved."""
    constants, values = dict(constants), {}
    for question in questions_of(document):
        name = "Question." + ("ControlParam." if question.type == "ControlParam" else "") + question.name
        if (answer := answers.get(question.name, question.default)) is not None:
            values[question.tool] = question.typed(answer)
            if answers or name not in constants:
                constants[name] = values[question.tool]
    # A question can also be wired straight into a tool, whose formulas then read [#1].
    for edge in document.edges:
        if edge.input == "Question" and edge.origin in values:
            constants[f"{edge.destination}{edge.name}"] = values[edge.origin]
    if not answers:
        return document, constants
    patched = Document(document.path, copy.deepcopy(document.root))
    for action, inputs in due_actions(document, values, constants):
        try:
            apply_action(action, inputs, patched, constants)
        except InputError as error:
            raise InputError(f"Tool {value_of(action.find('ToolId'))} (Action): {error}") from error
    return Document(document.path, patched.root), constants


def unsupported_actions(document: Document) -> list[str]:
    return [
        f"Tool {value_of(action.find('ToolId'))} (Action): {action.findtext('Type')} is not supported."
        for action in document.root.iterfind(f"{RUNTIME}/Actions//Action")
        if action.findtext("Type") not in ACTION_TYPES
    ]


def due_actions(
    document: Document, values: Mapping[int, Any], constants: Mapping[str, Any]
) -> Iterator[tuple[Element, dict[str, Any]]]:
    """Each action whose condition holds and whose questions have answers, with those by connection name."""

    def inputs_of(element: Element) -> dict[str, Any] | None:
        tool = int(value_of(element.find("ToolId")) or 0)
        edges = [edge for edge in document.edges if edge.destination == tool and edge.input == "Question"]
        if tool in document.nodes and document.nodes[tool].disabled:
            return None
        if any(edge.origin not in values for edge in edges):
            return None
        return {edge.name or "#1": values[edge.origin] for edge in edges}

    for group in document.root.iterfind(f"{RUNTIME}/Actions/*"):
        branch = "True"
        if group.tag == "Condition":
            if (inputs := inputs_of(group)) is None:
                continue
            branch = str(Formula(group.findtext("Expression", ""), {**constants, **inputs}).holds())
        for action in group.iterfind(f"{branch}/Action"):
            if (inputs := inputs_of(action)) is not None:
                yield action, inputs


def apply_action(
    action: Element, inputs: Mapping[str, Any], document: Document, constants: Mapping[str, Any]
) -> None:
    kind, expression = action.findtext("Type"), action.findtext("Expression", "")
    if kind not in ACTION_TYPES:
        raise InputError(f"{kind} is not supported.")
    if kind == "Error":
        if Formula(expression, {**constants, **inputs}).holds():
            raise InputError(action.findtext("Description", ""))
        return
    target, attribute = destination_of(action, document)
    old = target.get(attribute, "") if attribute else target.text or ""
    answer = next(iter(inputs.values()), constants.get(f"Question.{action.findtext('Variable')}", ""))
    if is_plain := kind == "UpdateValue" or expression.strip() == "{{INPUT}}":
        new = format(answer, "f") if isinstance(answer, Decimal) else str(answer)
    else:
        known = {**constants, **inputs, "Destination": old, "INPUT": answer}
        new = Formula(expression.replace("{{INPUT}}", "[INPUT]"), known).text_value()
    sought = action.findtext("ReplaceText", "") if is_on(action.find("Replace")) else None
    node = document.nodes[int(action.findtext("Destination", "").partition("/")[0])]
    if node.plugin == "DbFileOutput" and not attribute and kind != "UpdateRawXml" and target.tag == "File":
        node.element.attrib.setdefault(SAVED_FILE, old)
        node.element.set(FED_VALUES, " + ".join(filter(None, [node.element.get(FED_VALUES), new])))
        if not is_plain:
            new = with_safe_parts(new, map(str, [answer, *inputs.values()]), old)
        elif sought and not stands_for_a_path(sought, new, old):
            new = safe_part(new)
    elif node.plugin == "DbFileOutput" and kind == "UpdateRawXml":
        node.element.attrib.setdefault(SAVED_FILE, node.configuration.findtext("File", ""))
    if sought is not None:
        new = old.replace(sought, new) if sought else old
    if kind == "UpdateRawXml":
        replace_xml(target, new, outer=is_on(action.find("OuterXml")))
    elif attribute:
        target.set(attribute, new)
    else:
        target.text = new


def stands_for_a_path(sought: str, value: str, saved: str) -> bool:
    """Whether an action replaces a path or a folder, and not just a part of a file's name."""
    is_folder = bool(PureWindowsPath(value).anchor) and saved.startswith((f"{sought}\\", f"{sought}/"))
    return is_folder or sought == saved or bool(re.search(r"[\\/|]", sought))


def with_safe_parts(path: str, values: Iterable[str], saved: str) -> str:
    """The path that a formula has built. A value that is itself a path to such a file stays one."""
    ending = PureWindowsPath(saved.partition("|")[0]).suffix.lower()
    for value in values:
        given = PureWindowsPath(value.partition("|")[0])
        if value.strip("./\\") and not (given.anchor or given.suffix.lower() == ending):
            path = path.replace(value, safe_part(value))
    return path


def destination_of(action: Element, document: Document) -> tuple[Element, str]:
    destination = action.findtext("Destination", "")
    found = re.fullmatch(r"(\d+)(?:/(?!@)(.*?))?(?:/@([\w.]+))?", destination, re.DOTALL)
    node = document.nodes.get(int(found[1])) if found else None
    try:
        if found and node and (target := node.configuration.find(found[2] or ".")) is not None:
            return target, found[3] or ""
    except (SyntaxError, TypeError, KeyError):
        pass  # not a path that we can follow
    raise InputError(f"it updates {destination!r}, which is not there. Set the action again in Designer.")


def replace_xml(target: Element, xml: str, *, outer: bool) -> None:
    try:
        new = parse_xml(xml if outer else f"<inner>{xml}</inner>")
    except ValueError as error:
        raise InputError(f"its formula gives no usable XML: {error}.") from error
    target.text, target[:] = new.text, list(new)
    if outer:
        target.tag, target.attrib = new.tag, new.attrib
