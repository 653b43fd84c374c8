"""One schema for all replies: it turns values into columns, and widens whenever they do not fit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any

import polars as pl
from msgspec import Raw

from batchrunner.tables.replies import as_floats, as_texts

MAX_FIELDS = 2_000  # also the most columns that SQLite takes
MAX_DEPTH = 20

_KINDS = {
    bool: "true/false",
    int: "numbers",
    Raw: "numbers",
    str: "text",
    list: "lists",
    dict: "objects",
}


@dataclass(eq=False)
class Field:
    """One place in the replies, and what has been seen there. What it knows only ever grows."""

    path: tuple[str, ...] = ()
    types: set[type] = field(default_factory=set)
    children: dict[str, "Field"] = field(default_factory=dict)
    item: "Field | None" = None  # describes the items of its lists
    beyond_double: bool = False  # it has held an integer that a double cannot
    as_text: bool = False  # its numbers or lists fit no typed column
    sparse: bool = False  # most of its objects lack most of its names
    folded: bool = False  # its objects stay whole, as JSON text

    def walk(self) -> Iterator["Field"]:
        """This field and all those in its objects, in the order of their first appearance."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    @property
    def own_types(self) -> set[type]:
        """The types that stay in this field's column, rather than going to its children's."""
        return self.types - {dict} if self.children else self.types

    @property
    def kinds(self) -> list[str]:
        """What it has held, in the user's words."""
        return sorted({_KINDS[each] for each in self.types})


class TooManyFields(Exception):
    """A field was folded to make room, so the work on these values starts again."""


class Schema:
    """The fields of the records, and those of the parents that are repeated beside them."""

    def __init__(self) -> None:
        self.record = Field()
        self.parents = Field()
        self.layout = 0  # goes up when values move between columns, which outdates earlier columns
        self._size = 0

    def columns(self, root: Field, values: list[Any]) -> dict[Field, pl.Series]:
        """The values as columns. A field that holds only nulls here has none."""
        while True:
            try:
                return dict(self.split(root, values))
            except TooManyFields:
                continue

    def split(self, field: Field, values: list[Any]) -> Iterator[tuple[Field, pl.Series]]:
        """The columns of one field and of all below it."""
        types = set(map(type, values))
        only_objects = types == {dict}
        types.discard(NoneType)
        had_objects = dict in field.types
        field.types |= types
        if dict in types and not field.folded:
            objects = values if only_objects else [each if type(each) is dict else {} for each in values]
            names = set().union(*objects)
            if had_objects and names and not field.children:
                self.layout += 1  # until now its objects were empty, and stood in its own column
            self._learn_names(field, names, objects)
            if field.children:
                yield from self._child_columns(field, sorted(names), objects)
                types.remove(dict)
                values = [None if type(each) is dict else each for each in values] if types else []
        if types:
            column = self._typed(field, values, len(field.path))
            yield field, pl.Series(as_texts(values), dtype=pl.String) if column is None else column

    def _child_columns(
        self, field: Field, names: list[str], objects: list[dict[str, Any]]
    ) -> Iterator[tuple[Field, pl.Series]]:
        if len(names) < 20 or sum(map(len, objects)) * 5 > len(names) * len(objects):
            for name in names:
                yield from self.split(field.children[name], [each.get(name) for each in objects])
            return
        # Most objects lack most names, so visit what they have instead of asking each for all.
        field.sparse = True
        found: dict[str, dict[int, Any]] = {name: {} for name in names}
        for row, each in enumerate(objects):
            for name, value in each.items():
                found[name][row] = value
        nowhere = pl.Series(dtype=pl.UInt32).extend_constant(None, len(objects))
        for name, by_row in found.items():
            places = nowhere.clone().scatter(pl.Series(list(by_row)), pl.Series(range(len(by_row))))
            for child, column in self.split(field.children[name], list(by_row.values())):
                yield child, column.gather(places)

    def _learn_names(self, field: Field, names: set[str], objects: list[dict[str, Any]]) -> None:
        if names <= field.children.keys():
            return
        if len(field.path) >= MAX_DEPTH:
            field.folded = True
            return
        for name in dict.fromkeys(chain.from_iterable(objects)):
            if name not in field.children:
                field.children[name] = Field((*field.path, name))
                self._size += 1
        if self._size > MAX_FIELDS:
            self._fold_widest()
            raise TooManyFields

    def _fold_widest(self) -> None:
        """Keep whole the object with the most names: it is most likely a map, such as prices by date."""
        fields = [*self.record.walk(), *self.parents.walk()]
        widest = max(
            (each for each in fields if each is not self.parents), key=lambda each: len(each.children)
        )
        self._size -= sum(1 for _ in widest.walk()) - 1
        widest.children, widest.folded = {}, True
        self.layout += 1

    def _typed(self, field: Field, values: list[Any], depth: int) -> pl.Series | None:
        """The values in the one type that holds all that the field has seen, if there is one."""
        types = field.own_types
        if types <= {str}:
            return pl.Series(values, dtype=pl.String if types else pl.Null)
        if types == {bool}:
            return pl.Series(values, dtype=pl.Boolean)
        if field.as_text or not (types == {list} or types <= {int, Raw}):
            return None
        column = self._lists(field, values, depth) if types == {list} else _numbers(field, values)
        field.as_text = column is None
        return column

    def _lists(self, field: Field, lists: list[Any], depth: int) -> pl.Series | None:
        field.item = field.item or Field()
        items = self._items(field.item, list(chain.from_iterable(filter(None, lists))), depth + 1)
        if items is None:
            return None
        if items.is_empty():  # slicing nothing would lose the items' type
            empties: list[Any] = [None if each is None else [] for each in lists]
            return pl.Series(empties, dtype=pl.List(pl.Null)).cast(pl.List(items.dtype))
        lengths = pl.lit(pl.Series([None if each is None else len(each) for each in lists], dtype=pl.Int64))
        slices = pl.lit(items.implode()).list.slice(lengths.cum_sum() - lengths, lengths)
        return pl.select(slices).to_series().cast(pl.List(items.dtype))

    def _items(self, field: Field, values: list[Any], depth: int) -> pl.Series | None:
        """The items of lists as one series, if it would give each of them back as it is."""
        if depth > MAX_DEPTH:
            return None
        field.types |= set(map(type, values)) - {NoneType}
        if dict not in field.types:
            return self._typed(field, values, depth)
        if field.types != {dict}:
            return None
        objects = [each for each in values if each is not None]
        if not field.children:
            names = list(objects[0])
            distinct = {name.casefold() for name in names if name and "\0" not in name}
            if not 0 < len(distinct) == len(names) <= 200:  # or other programs could not read the struct
                return None
            field.children = {name: Field() for name in names}
        if any(each.keys() != field.children.keys() for each in objects):
            return None  # a struct cannot tell a missing name from a null
        members = {}
        for name, child in field.children.items():
            members[name] = self._items(child, list(map(itemgetter(name), objects)), depth + 1)
            if members[name] is None:
                return None
        structs = pl.DataFrame(members).to_struct()
        if len(objects) == len(values):
            return structs
        present = pl.Series([each is not None for each in values])
        return structs.gather((present.cum_sum() - 1).set(~present, None))


def _numbers(field: Field, values: list[Any]) -> pl.Series | None:
    if Raw in field.types:
        floats = None if field.beyond_double else as_floats(values)
        return None if floats is None else pl.Series(floats, dtype=pl.Float64)
    try:
        column = pl.Series(values, dtype=pl.Int64)
    except (OverflowError, TypeError):
        return None
    extremes: list[Any] = [column.min(), column.max()]
    field.beyond_double |= any(abs(each or 0) > 2**53 for each in extremes)
    return column
