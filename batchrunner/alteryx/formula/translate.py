"""From a formula's text to a Polars expression over a table's fields."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any

import polars as pl

from batchrunner.alteryx.code import Code, P, Subexpression, evaluate
from batchrunner.alteryx.formula.functions import CLOCKS, FUNCTIONS, SETTINGS
from batchrunner.alteryx.formula.operators import chain, operate
from batchrunner.alteryx.formula.stack import deepen_stack
from batchrunner.alteryx.formula.syntax import FormulaError, Tree, parse
from batchrunner.alteryx.formula.terms import (
    NULL,
    Term,
    coerce,
    column,
    folded_constant,
    kind_of_value,
    literal,
    settled,
    stored,
    truth,
)
from batchrunner.alteryx.parameters import Parameter, fixed
from batchrunner.alteryx.rules.fields import TEXT, FieldType, as_text
from batchrunner.model.errors import InputError, did_you_mean

Fields = Mapping[str, FieldType | Term]
ARITHMETIC = ("+", "-", "*", "/")
NESTING_IN_A_LINE = 10
DEEP, TOO_DEEP = 30, 300
STARTED = "engine.started"


class Formula:
    """Making one checks all that can be checked without a table: its syntax, functions and formats."""

    def __init__(self, source: str, constants: Mapping[str, Any], purpose: str = "") -> None:
        self.source, self.purpose = source, purpose
        self.constants = {name.lower(): value for name, value in constants.items()}
        with self.located():
            self.tree = parse(source)
            calls = [tree for tree in self.tree.walk() if tree.kind == "function"]
            if unknown := [call for call in calls if call.text.lower() not in FUNCTIONS]:
                names = ", ".join(dict.fromkeys(call.text for call in unknown))
                hint = did_you_mean(unknown[0].text, (function.name for function in FUNCTIONS.values()))
                raise FormulaError(f"the function {names} is not supported.{hint}", unknown[0].position)
        self.is_random = any(FUNCTIONS[call.text.lower()].is_random for call in calls)
        for call in calls:
            self._check(call)

    def _check(self, call: Tree) -> None:
        """Fix what must be constant, and try the call with null for all but its literal arguments."""
        function = FUNCTIONS[call.text.lower()]
        with self.located(call):
            kinds = function.kinds(len(call.operands))
        constant = [each for each, (kind, _) in zip(call.operands, kinds, strict=False) if kind in SETTINGS]
        for name in (name for each in constant for name in self.references(each)):
            fixed(self._constant(name))
        if all(each.kind in ("text", "number") for each in constant):
            stand_ins = [
                self.term({}, each) if each.kind in ("text", "number") else NULL for each in call.operands
            ]
            with self.located(call):
                function.translate(stand_ins)

    @contextmanager
    def located(self, tree: Tree | None = None) -> Iterator[None]:
        """Show where in the formula an error is."""
        try:
            yield
        except (FormulaError, InputError) as error:
            position = getattr(error, "position", None)
            position = position if position is not None else tree.position if tree else 0
            before = self.source[:position].split("\n")
            line = self.source.split("\n")[len(before) - 1].replace("\t", " ").rstrip()
            start = max(len(before[-1]) - 60, 0)
            subject = f"the formula for {self.purpose}" if self.purpose else "its formula"
            ending = "" if str(error).endswith((".", "?")) else "."
            raise InputError(
                f"in {subject}, line {len(before)}, column {len(before[-1]) + 1}: {error}{ending}\n"
                f"  {line[start : start + 100]}\n  {' ' * (len(before[-1]) - start)}^"
            ) from None

    def references(self, tree: Tree | None = None) -> list[str]:
        return [each.text for each in (tree or self.tree).walk() if each.kind in ("field", "name")]

    def term(self, fields: Fields, tree: Tree | None = None) -> Term:
        """Translate the formula, or a part of it. `fields` gives what each [field] stands for."""
        return self._translated(fields, tree or self.tree, is_fixed=False)

    def _translated(self, fields: Fields, whole: Tree, is_fixed: bool) -> Term:
        names = {name.lower(): name for name in fields}

        def field(name: str) -> Term:
            return column(name, found) if isinstance(found := fields[name], FieldType) else found

        def part(tree: Tree, depth: int) -> Term:
            if depth > TOO_DEEP:  # as AND and OR in turn can be, with no brackets
                raise RecursionError
            if depth == DEEP:  # for all who walk through its code
                deepen_stack()
            term = translate(tree, depth)
            is_deep = depth % NESTING_IN_A_LINE == 0 and tree.operands and term.constant is None
            return replace(term, code=Subexpression(term.code, "part"), floating=None) if is_deep else term

        def translate(tree: Tree, depth: int = 0) -> Term:
            symbols, operands = _flattened(tree)
            function = FUNCTIONS[tree.text.lower()] if tree.kind == "function" else None
            kinds = [kind for kind, _ in function.kinds(len(operands))] if function else []
            terms = []
            for place, operand in enumerate(operands):
                terms.append(
                    constant(operand) if kinds and kinds[place] in SETTINGS else part(operand, depth + 1)
                )
            with self.located(tree):
                match tree.kind:
                    case "number":
                        return literal(int(tree.text, 16) if "x" in tree.text.lower() else Decimal(tree.text))
                    case "text":
                        return literal(tree.text)
                    case "operator":
                        return chain(symbols, terms) if tree.text in ARITHMETIC else operate(tree.text, terms)
                if function and function.name == "DateTimeStart" and STARTED in self.constants:
                    return _constant_term(self.constants[STARTED], is_fixed)
                if function:
                    return function.translate(terms)
                if tree.text.lower() in names:
                    return field(names[tree.text.lower()])
                if tree.kind == "name" and tree.text.lower() in ("true", "false"):
                    return literal(tree.text.lower() == "true")
                if (value := self._constant(tree.text)) is None:
                    raise FormulaError(f"there is no field [{tree.text}].{did_you_mean(tree.text, fields)}")
                return _constant_term(value, is_fixed)

        def constant(tree: Tree) -> Term:
            term = self._translated(fields, tree, is_fixed=True)
            read = (field(names[name]) for name in map(str.lower, self.references(tree)) if name in names)
            varies = any(each.constant is None for each in read) or any(map(_changes, tree.walk()))
            return term if varies or term.constant is not None else folded_constant(term)

        try:
            return translate(whole)
        except RecursionError:
            raise InputError("its formula is too long. Split it over several fields.") from None

    def _constant(self, name: str) -> Any:
        keys = (prefix + name.lower() for prefix in ("", "user.", "question.", "engine."))
        return next((self.constants[key] for key in keys if self.constants.get(key) is not None), None)

    def value(self, fields: Fields, to: FieldType) -> Code:
        """As a field of this type holds it."""
        return stored(self.term(fields), to)

    def condition(self, fields: Fields) -> Code:
        """Null counts as false, as in `filter`, `remove` and `when`."""
        return coerce(self.term(fields), "bool").code

    def holds(self) -> bool:
        """The truth of a formula that reads only constants."""
        return bool(
            pl.select(evaluate(truth(self._translated({}, self.tree, is_fixed=True)).code, {})).item()
        )

    def text_value(self) -> str:
        term = settled(self._translated({}, self.tree, is_fixed=True))
        code = as_text(term.code, pl.Boolean()) if term.kind == "bool" else stored(term, TEXT)
        return pl.select(row=0).select(evaluate(code, {})).item() or ""


def _changes(tree: Tree) -> bool:
    """Whether it is a random value or reads the clock."""
    function = FUNCTIONS[tree.text.lower()] if tree.kind == "function" else None
    return bool(function and (function.is_random or function in CLOCKS))


def _flattened(tree: Tree) -> tuple[list[str], list[Tree]]:
    """A chain's operators and operands, or an IF's with those of the IFs in its ELSE: neither nests."""
    if tree.kind != "operator" or tree.text not in (*ARITHMETIC, "and", "or", "if"):
        return [], list(tree.operands)
    if tree.text == "if":
        operands = list(tree.operands)
        while (operands[-1].kind, operands[-1].text) == ("operator", "if"):
            operands[-1:] = operands[-1].operands
        return [], operands
    family = next(each for each in (("+", "-"), ("*", "/"), ("and",), ("or",)) if tree.text in each)
    symbols, operands = [], []
    while tree.kind == "operator" and tree.text in family:
        symbols.append(tree.text)
        tree, last = tree.operands
        operands.append(last)
    return symbols[::-1], [tree, *reversed(operands)]


def _constant_term(value: Any, is_fixed: bool) -> Term:
    if is_fixed or not isinstance(value, Parameter):
        return literal(fixed(value))
    kind = kind_of_value(value.value)
    if kind == "float":
        return Term(P.lit(value.code, P.Float64) if value.column is None else value.column, kind, False)
    return Term(value.expression, kind, False, bound=2**32 if kind == "int" else None)
