"""Text Input, and the guessing of types that it shares with Auto Field."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import polars as pl

from batchrunner.alteryx.fields import FieldType, convert, distinct_names
from batchrunner.alteryx.flow import Flow, Table
from batchrunner.alteryx.tool import Configuration, Tool


def typed_rows(types: Mapping[str, FieldType], rows: Sequence[Sequence[str | None]]) -> pl.LazyFrame:
    table = pl.LazyFrame(rows, schema=dict.fromkeys(types, pl.String), orient="row")
    return table.select(convert(pl.nth(n), pl.String(), to) for n, to in enumerate(types.values()))


def smallest_type(text: pl.Series) -> FieldType:
    """The smallest type that holds every value. Leading zeros and overlong numbers stay text."""
    values = text.filter(text != "")

    def all_match(pattern: str) -> bool:
        return all(part.str.contains(f"^(?:{pattern})$").all() for part in (values.head(20), values))

    if values.len():
        if all_match("(?i)true|false"):
            return FieldType("Bool")
        if all_match("[-+]?(?:0|[1-9][0-9]*)"):
            numbers = values.cast(pl.Int64, strict=False)
            for each in map(FieldType, ("Byte", "Int16", "Int32", "Int64")):
                if not numbers.cast(each.dtype, strict=False).has_nulls():
                    return each
        elif all_match(r"[-+]?(?:(?:0|[1-9][0-9]{0,17})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"):
            return FieldType("Double")
        day, clock = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d"
        for name, pattern in (("Date", day), ("Time", clock), ("DateTime", f"{day}(?: {clock})?")):
            read = convert(pl.first(), pl.String(), FieldType(name))
            if all_match(pattern) and not values.to_frame().select(read).to_series().has_nulls():
                return FieldType(name)
    return FieldType("V_WString", max(text.str.len_chars().drop_nulls().top_k(1), default=None))


def auto_field(
    table: pl.LazyFrame, names: Sequence[str], unlisted: Sequence[str] | None = None
) -> pl.LazyFrame:
    """Give text fields their smallest types: those in `names`, and all but `unlisted` if that is given."""
    frame = table.collect()
    for column in frame.select(pl.col(pl.String)):
        if column.name in names or (unlisted is not None and column.name not in unlisted):
            frame = frame.with_columns(convert(pl.col(column.name), column.dtype, smallest_type(column)))
    return frame.lazy()


@lru_cache(256)  # a macro plans the same cells in every iteration
def type_of_cells(cells: tuple[str | None, ...]) -> FieldType:
    return smallest_type(pl.Series(cells, dtype=pl.String))


def plan_rows(settings: Configuration, flow: Flow, path: str = ".") -> Table:
    """The table that is typed into a Text Input, or into a Macro Input as its sample."""
    names = distinct_names(field.get("name", "") for field in settings.all(f"{path}/Fields/Field"))
    cells = [
        [settings.graph.fill(cell.text or "") or None for cell in row]
        for row in settings.all(f"{path}/Data/r")
    ]
    rows = [(row + [None] * len(names))[: len(names)] for row in cells]
    types = {name: type_of_cells(tuple(row[n] for row in rows)) for n, name in enumerate(names)}
    if settings.graph.document.amp:
        wider = {"Byte": "Int32", "Int16": "Int32"}
        types = {name: FieldType(wider.get(each.name, each.name)) for name, each in types.items()}
    unsized = {name: FieldType(each.name) for name, each in types.items()}
    return flow.call(typed_rows, unsized, rows, text_types=types)


class TextInput(Tool):
    """Types are guessed from the cells, as each of Alteryx's engines does."""

    name, plugins, options = "Text Input", ("TextInput",), "NumRows Fields Data"
    inputs, keeps_iterations_apart = (), True

    def plan(self, flow: Flow) -> Table:
        return plan_rows(self.settings, flow)


class AutoField(Tool):
    """Gives text fields the smallest type that holds their values."""

    name, plugins, options = "Auto Field", ("AutoField",), "Fields"
    order, shaped_by_data = "passes", True

    def plan(self, flow: Flow, table: Table) -> Table:
        choice = self.settings.field_choice("Fields")
        chosen = choice.of(table)
        if choice.unknown:
            return flow.call(auto_field, table, [], [name for name in table.types if name not in chosen])
        return flow.call(auto_field, table, chosen)
