"""A run plans for the fields that it finds. A script is written once, so it checks what it relies on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from batchrunner.alteryx.code import Apply, Code, Member, Variable, call, children, rebuilt, walk
from batchrunner.alteryx.plan import UNKNOWN, Statement, Table, tables_in
from batchrunner.alteryx.rules import renaming
from batchrunner.alteryx.rules.fields import expect_no, expect_types, kind_of_field
from batchrunner.alteryx.rules.iterations import control_table
from batchrunner.alteryx.rules.joining import join, unmatched
from batchrunner.alteryx.rules.reshaping import reorder, set_types, transpose

Origin = tuple[Code, str]  # a table that data has shaped, and a field of it
# By a field's name in lower case, or its place until it has a new name.
Lineage = dict[str | int, set[Origin]]
OTHERS = UNKNOWN.lower()  # stands for what other data may bring

# These take fields by name, whatever their types.
ANY_TYPE_METHODS = ("drop", "select", "sort", "group_by")
ANY_TYPE_RULES = (join, unmatched, reorder)
# What a join, Make Columns or a Multi-Row Formula puts before a name, and what sets a repeated name apart.
PREFIX = re.compile(r"^(?:(?:right|source|input_.*?|column_\d+)_|row[-+]\d+:)")
NUMBER = re.compile(r"_?\d+$")


class Assumptions:
    def __init__(self) -> None:
        self._fields: dict[Code, set[str]] = defaultdict(set)
        self._kinds: dict[Code, dict[str, str]] = {}  # that data has decided, and all passes agree on
        self._lineages: dict[Code, Lineage] = {}
        self._relied_on: set[Origin] = set()
        self._added: dict[Code, dict[str, None]] = defaultdict(dict)

    def note_source(self, table: Table, typed_by_data: bool) -> None:
        self._fields[table.code].update(map(str.lower, table.types))
        if typed_by_data:
            kinds = {name: kind_of_field(each.dtype) for name, each in table.types.items()}
            seen = self._kinds.setdefault(table.code, kinds)
            self._kinds[table.code] = {name: kind for name, kind in seen.items() if kinds.get(name) == kind}

    def checked(self, statements: Sequence[Statement]) -> list[Statement]:
        self._follow(list(statements))
        return list(map(self._with_checks, statements))

    def _with_checks(self, code: Any) -> Any:
        code = rebuilt(code, list(map(self._with_checks, children(code))))
        if not isinstance(code, Statement) or (source := code.result) is None or source not in self._fields:
            return code
        kinds = defaultdict(list)
        for name, kind in self._kinds.get(source, {}).items():
            if (source, name) in self._relied_on:
                kinds[kind].append(name)
        table = call(expect_types, code.code, **kinds) if kinds else code.code
        added = [name for name in self._added[source] if name.lower() not in self._fields[source]]
        return replace(code, code=call(expect_no, table, *added) if added else table)

    def _follow(self, code: Any) -> Lineage:
        """Where the fields of its tables come from. Those that it names in a typed way are noted."""
        match code:
            case Variable():
                return self._lineages.get(code, {})
            case Statement(result=Variable() as result):
                own = [*self._kinds.get(result, ()), *[OTHERS] * (result in self._fields)]
                sources: Lineage = {name.lower(): {(result, name)} for name in own}
                self._lineages[result] = _merged([self._follow(code.code), sources])
                return self._lineages[result]
            case Table(code=Variable() as variable):
                lineage = self._follow(variable)
                places = [*enumerate(code.types), *[(-1, OTHERS)] * code.open]
                return {
                    name.lower(): _origins(lineage, name) | lineage.get(place, set())
                    for place, name in places
                }
            case Apply(function=Member(attribute="rename", owner=table), args=(dict() as names,)):
                lineage = self._follow(table)
                moved = ({new.lower(): _origins(lineage, old)} for old, new in names.items())
                return _merged([_without(lineage, names), *moved])
            case Apply(args=(table, dict() as types)) if code.function is set_types:
                return _without(self._follow(table), types)
        lineage = _merged(map(self._follow, children(code)))
        if lineage and isinstance(code, Apply):
            self._relied_on.update(*(_origins(lineage, name) for name in _typed_names(code)))
            for source, _ in lineage.get(OTHERS, ()):
                self._added[source] |= dict.fromkeys(_added_names(code))
            if code.function is control_table:  # it takes the fields that it names, and no others
                return {}
            if tables := _renamed_by_position(code):
                return _merged([{OTHERS: lineage.get(OTHERS, set())}, *map(self._by_place, tables)])
            if code.function is transpose:
                return {**lineage, "value": {each for origins in lineage.values() for each in origins}}
        return lineage

    def _by_place(self, table: Table) -> Lineage:
        lineage = self._follow(table)
        return {place: _origins(lineage, name) for place, name in enumerate(table.types)}


def _merged(lineages: Iterable[Lineage]) -> Lineage:
    merged: Lineage = {}
    for lineage in lineages:
        merged |= {name: origins | merged.get(name, set()) for name, origins in lineage.items()}
    return merged


def _without(lineage: Lineage, names: Iterable[str]) -> Lineage:
    gone = set(map(str.lower, names))
    return {name: each for name, each in lineage.items() if name not in gone}


def _origins(lineage: Lineage, name: str) -> set[Origin]:
    name = name.lower()
    earlier = {PREFIX.sub("", name), name if name in lineage else NUMBER.sub("", name)} - {name}
    return lineage.get(name, set()).union(*(_origins(lineage, each) for each in earlier))


def _renamed_by_position(step: Apply) -> list[Table]:
    if step.kwargs.get("by_position"):
        return tables_in(step.args)
    return tables_in(step.args)[:1] if getattr(step.function, "__module__", "") == renaming.__name__ else []


def _typed_names(step: Apply) -> list[str]:
    """The texts in a step that could name a field whose type it was written for.

    A macro's function counts whole, since its arguments are not followed into it.
    """
    function, arguments = step.function, [*step.args, *step.kwargs.values()]
    if isinstance(function, Member) and function.attribute == "pipe":
        function = step.args[0]
    is_plain = isinstance(function, Member) and function.attribute in ANY_TYPE_METHODS
    if is_plain or any(function is each for each in ANY_TYPE_RULES):
        arguments = [each for each in arguments if isinstance(each, Code)]
    elif not isinstance(function, Member):
        arguments.append(function)
    parts = [*step.kwargs, *walk(arguments, Table)]
    parts += [key for each in parts if isinstance(each, dict) for key in each]
    return [each for each in parts if isinstance(each, str)]


def _added_names(step: Apply) -> list[str]:
    match step.function:
        case Member(attribute="with_columns", owner=table):
            aliased = (each for each in step.args if isinstance(each, Apply) and _is_alias(each))
            names = [*step.kwargs, *(each.args[0] for each in aliased)]
            return [name for name in names if not (isinstance(table, Table) and table.find(name))]
    return []


def _is_alias(code: Apply) -> bool:
    return isinstance(code.function, Member) and code.function.attribute == "alias"
