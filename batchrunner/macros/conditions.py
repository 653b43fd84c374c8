"""A user's tests of a reply: a list of statuses, or JMESPath, read as people mean it.

`!a.b` negates the whole path, a number or a `false` sent as text counts as one, and a function that meets
a field which this reply lacks gives null. `status()` and `header('Name')` reach outside the body.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, ClassVar

from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.parser import Parser
from jmespath.visitor import TreeInterpreter

from batchrunner.macros.documents import excerpt
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, Reply

Node = Any
_ADVICE = "Text goes in single quotes and other values in backticks: status == 'OK' && more == `false`."
_NUMBER = re.compile(r"-?\d{1,100}(\.\d{1,100})?", re.ASCII)
_STATUSES = re.compile(r"\[?[1-5]\d\d(\s*,\s*[1-5]\d\d)*\]?")
_NO_HEAD = Reply(b"")
_TRUTH = {"true": True, "false": False}
_MATCHING = ("eq", "contains", "starts_with", "ends_with")
_DESCENDING = {"subexpression", "pipe", "projection", "filter_projection", "value_projection"}
"""The nodes whose later children look into what the first one gave."""


class Expression:
    """`head` is the reply that a document came in, with the `headers` that this reads."""

    def __init__(self, expression: str, setting: str) -> None:
        self.expression, self.setting = expression, setting
        self._interpreter = _Interpreter()
        try:
            self._tree = _Parser().parse(expression).parsed
            _refuse_bare_values(self._tree)
            self.headers = {_header_name(call) for call in _calls(self._tree, "header")}
            self._interpreter.visit(self._tree, {})  # an unknown function shows only when it is called
        except (JMESPathError, ValueError) as error:
            reason = str(error).splitlines()[0].rstrip(":.")
            raise InputError(f"{setting} is not usable JMESPath: {reason}. {_ADVICE}") from error

    def __call__(self, document: Any, head: Reply = _NO_HEAD) -> Any:
        return self._value(self._tree, document, head)

    def _value(self, node: Node, document: Any, head: Reply) -> Any:
        self._interpreter.head = head
        try:
            found = self._interpreter.visit(node, document)
            return False if found == "false" else found
        except (ValueError, OverflowError) as error:  # in a branch that only this reply reaches
            raise Failure(f"{self.setting} cannot be applied: {excerpt(str(error))}. Correct it.") from None


class Condition(Expression):
    def __init__(self, test: int | str | Sequence[int], setting: str) -> None:
        text = str(test).strip()
        if _STATUSES.fullmatch(text):
            text = " || ".join(f"status() == `{status}`" for status in re.findall(r"\d+", text))
        super().__init__(text, setting)
        self.paths = set(_paths(self._tree))
        """The paths that it reads, as far as they are plain names."""
        self.fields = {path[0] for path in self.paths}
        self.paths |= {("header()", name) for name in self.headers}
        self._on_status = [each for each in _alternatives(self._tree) if any(_calls(each, "status"))]
        self._on_value = [each for each in _alternatives(self._tree) if _names_a_value(each)]

    @property
    def reads_status(self) -> bool:
        return bool(self._on_status)

    def holds_of_error(self, document: Any, head: Reply, *, by_value: bool = True) -> bool:
        """`!results` and `status != 'OK'` are true of any outage, and were not written for one.

        So only those alternatives count that ask for the status or, with `by_value`, for a particular value.
        """
        meant = self._on_status + (self._on_value if by_value else [])
        return any(self._value(each, document, head) for each in meant)

    def is_about(self, value: Any) -> bool:
        """Whether the value has a top-level field that the test reads."""
        return type(value) is dict and not self.fields.isdisjoint(value)

    def paths_in(self, document: Any, head: Reply = _NO_HEAD) -> set[tuple[str, ...]]:
        """Those of its paths that the document has in full. A test of none may rest on a typo."""
        sent = {("header()", name) for name in self.headers if (head.headers or {}).get(name)}
        return sent | {path for path in self.paths if _has(document, path)}


class _Parser(Parser):
    BINDING_POWER: ClassVar = Parser.BINDING_POWER | {"not": 8}  # above ==, below a dot
    _CACHE: ClassVar[dict[str, Any]] = {}


class _Interpreter(TreeInterpreter):
    head = _NO_HEAD

    def _is_false(self, value: Any) -> bool:
        return value == "false" or bool(super()._is_false(value))  # type: ignore[misc]

    def visit_not_expression(self, node: Node, value: Any) -> Any:
        found = self.visit(node["children"][0], value)
        return found == "false" or (not found and type(found) not in (int, float))  # 0 is true in JMESPath

    def visit_comparator(self, node: Node, value: Any) -> Any:
        sides = [self.visit(child, value) for child in node["children"]]
        if bool in map(type, sides):  # XML and CSV have only text
            sides = [side == "true" if side in ("true", "false") else side for side in sides]
        is_order = node["value"] not in ("eq", "ne")
        if {*map(type, sides)} == {bool, str} and any(_calls(node, "header")):
            sides = [_TRUTH.get(str(side).lower(), side) for side in sides]
        # As texts, "0870" and "870" are different ids.
        if str in map(type, sides) and (is_order or type(sides[0]) is not type(sides[1])):
            numbers = [_number(side) for side in sides]
            sides = sides if None in numbers else numbers
        try:
            literals = [{"type": "literal", "value": side} for side in sides]
            return super().visit_comparator(node | {"children": literals}, value)
        except TypeError:  # a word has no order beside a number
            return None

    def visit_function_expression(self, node: Node, value: Any) -> Any:
        if node["value"] == "status":
            return self.head.status
        if node["value"] == "header":
            text = (self.head.headers or {}).get(_header_name(node), "")
            return _TRUTH.get(text.lower(), text or None)
        try:
            return super().visit_function_expression(node, value)
        except (JMESPathTypeError, TypeError):
            return None


def _number(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float, str) and _NUMBER.fullmatch(str(value))
    return Decimal(str(value)) if is_number else None


def _children(node: Node) -> list[Node]:
    return [child for child in node.get("children", ()) if isinstance(child, dict)]


def _calls(node: Node, function: str) -> Iterator[Node]:
    if node["type"] == "function_expression" and node["value"] == function:
        yield node
    for child in _children(node):
        yield from _calls(child, function)


def _header_name(call: Node) -> str:
    match call["children"]:
        case [{"type": "literal", "value": str(name)}]:
            return name.lower()
    raise ValueError("header takes a name in single quotes, as in header('X-Status')")


def _alternatives(node: Node) -> list[Node]:
    is_either = node["type"] == "or_expression"
    return [each for child in _children(node) for each in _alternatives(child)] if is_either else [node]


def _names_a_value(node: Node) -> bool:
    """Whether it can be true only of a reply that holds a certain text or number."""
    kind, children = node["type"], _children(node)
    if kind in ("comparator", "function_expression") and node["value"] in _MATCHING:
        return any(child["type"] == "literal" and child["value"] for child in children)
    if kind == "or_expression":
        return all(map(_names_a_value, children))
    return kind in ("and_expression", *_DESCENDING) and any(map(_names_a_value, children))


def _paths(node: Node) -> Iterator[tuple[str, ...]]:
    children = [child for child in _children(node) if child["type"] != "current"]
    if node["type"] == "field":
        yield (node["value"],)
    elif node["type"] == "subexpression" and all(child["type"] == "field" for child in children):
        yield tuple(child["value"] for child in children)
    else:
        for child in children[:1] if node["type"] in _DESCENDING else children:
            yield from _paths(child)


def _has(value: Any, path: tuple[str, ...]) -> bool:
    for name in path:
        if type(value) is not dict or name not in value:
            return False
        value = value[name]
    return True


def _refuse_bare_values(node: Node) -> None:
    """In JMESPath `x == false` and `x == "OK"` compare x with the *fields* false and OK."""
    children = _children(node)
    if node["type"] == "comparator" and node["value"] in ("eq", "ne") and children[1]["type"] == "field":
        name = children[1]["value"]
        if name in ("true", "false", "null") or children[0]["type"] == "field":
            raise ValueError(f"{name} would be read as a field (write @.{name} if it is one)")
    for child in children:
        _refuse_bare_values(child)
