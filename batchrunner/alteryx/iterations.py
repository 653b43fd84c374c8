"""The steps of a batch macro: for running it once for each control row, and once for all of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl

from batchrunner.alteryx.bindings import Cell, variable_name
from batchrunner.alteryx.fields import HIDDEN, ITERATION, FieldType, as_text, convert
from batchrunner.alteryx.tools.text_input import smallest_type
from batchrunner.alteryx.tools.union import union
from batchrunner.model.errors import InputError

GROUP = f"{HIDDEN}group"

Frames = dict[str, pl.LazyFrame]
Task = tuple[Mapping[str, str], Callable[[], Frames]]


def stack(passes: Sequence[Frames], mode: str) -> Frames:
    """The outputs of all passes, one under another. In the mode AllSame, their fields must agree."""
    by_position, strict = mode != "AutoByName", mode == "AllSame"
    stacked = {}
    for name in dict.fromkeys(name for each in passes for name in each):
        frames = (each[name].collect() for each in passes if name in each)
        alike = [pl.concat(run).lazy() for _, run in groupby(frames, lambda frame: frame.schema)]
        stacked[name] = union(alike, by_position, strict=strict)
    return stacked


def control_values(control: pl.LazyFrame, fields: Sequence[str]) -> pl.LazyFrame:
    """What the macro reads of each control row, as text."""
    schema = control.collect_schema()
    texts = [as_text(pl.col(name), schema[name]).fill_null("").alias(name) for name in fields]
    return control.with_columns(texts).select(fields).collect().lazy()


def type_of_values(values: pl.Series) -> FieldType:
    """One type for all iterations, with room for other values of its kind."""
    name = smallest_type(values).name
    return FieldType("Int64" if name in ("Byte", "Int16", "Int32") else name)


def expect_types(values: pl.LazyFrame, types: Mapping[str, str]) -> None:
    """The blocks below were written for control values of these types."""
    for column in values.select(list(types)).collect():
        found = type_of_values(column).name
        if (column != "").any() and types[column.name] not in (found, "Double" if found == "Int64" else ""):
            raise InputError(f"{column.name} is no longer {types[column.name]}. Convert the workflow again.")


def expect_values(values: pl.LazyFrame, rows: Sequence[Sequence[str]]) -> None:
    """The macro's actions rewrite its tools, so the blocks below were written for these control rows."""
    if values.collect().rows() != list(map(tuple, rows)):
        raise InputError("The control rows of a batch macro have changed. Convert the workflow again.")


def with_group(table: pl.LazyFrame, field: str) -> pl.LazyFrame:
    return table.with_columns(
        as_text(pl.col(field), table.collect_schema()[field]).fill_null("").alias(GROUP)
    )


def rows_of_group(table: pl.LazyFrame, value: str) -> pl.LazyFrame:
    return table.filter(pl.col(GROUP) == value).drop(GROUP)


def filled_in(parts: Sequence[str | int]) -> pl.Expr:
    pieces = [
        pl.lit(each) if isinstance(each, str) else pl.col(variable_name("text", each)) for each in parts
    ]
    return pl.concat_str(pieces or [pl.lit("")])


def fill_cells(
    table: pl.LazyFrame,
    height: int,
    cells: Sequence[Cell],
    types: Mapping[str, FieldType],
    control: Mapping[str, str] | None = None,
) -> pl.LazyFrame:
    """Put control values into a Text Input's cells. Without `control`, each row carries its own."""
    schema, values = table.collect_schema(), list((control or {}).values())
    texts = {name: as_text(pl.col(name), schema[name]) for name in types}
    for column, row, parts in cells:
        name = schema.names()[column]
        text = filled_in([values[part] if values and isinstance(part, int) else part for part in parts])
        texts[name] = pl.when(pl.int_range(pl.len()) % height == row).then(text).otherwise(texts[name])
    return table.with_columns(
        convert(pl.when(text != "").then(text), pl.String(), types[name]).alias(name)
        for name, text in texts.items()
    )


def in_order(tasks: Iterable[Task]) -> Iterator[Frames | None]:
    return (work() for _, work in tasks)


def for_each(
    body: Callable[..., Frames],
    values: pl.LazyFrame,
    inputs: Frames,
    mode: str,
    group_by: str = "",
    fields: Mapping[str, Mapping[str, FieldType]] | None = None,
    numbered: bool = False,
    schedule: Callable[[Iterable[Task]], Iterator[Frames | None]] = in_order,
) -> Frames:
    """Run a batch macro for each control row. `fields` are those of an output that no iteration gives."""
    groups: dict[str, dict[Any, pl.DataFrame]] = {
        name: table.collect().partition_by(GROUP, as_dict=True, include_key=False)
        for name, table in inputs.items()
        if GROUP in table.collect_schema()
    }

    def iteration(number: int, control: Mapping[str, str]) -> Frames:
        given = dict(inputs)
        for name, parts in groups.items():
            part = parts.get((control[group_by],))
            given[name] = inputs[name].clear().drop(GROUP) if part is None else part.lazy()
        mark = [pl.lit(number, pl.UInt32).alias(ITERATION)] if numbered else []
        results = body(number, control, *given.values())
        return {name: table.select(*mark, pl.all()).collect().lazy() for name, table in results.items()}

    rows = values.collect()
    controls = rows.iter_rows(named=True) if rows.width else [{}] * rows.height
    tasks = ((control, partial(iteration, number, control)) for number, control in enumerate(controls))
    empty = {
        name: pl.LazyFrame(schema={field: each.dtype for field, each in types.items()})
        for name, types in (fields or {}).items()
    }
    return empty | stack([each for each in schedule(tasks) if each is not None], mode)


def number_iterations(
    values: pl.LazyFrame, numbers: Mapping[int, FieldType] | None = None, group_by: str = ""
) -> pl.LazyFrame:
    """A row of hidden columns for each iteration. They ride along with every row that it makes."""
    hidden = {variable_name("text", n): pl.col(name) for n, name in enumerate(values.collect_schema())}
    for number, to in (numbers or {}).items():
        hidden[variable_name("number", number)] = pl.nth(number).cast(to.dtype)
    hidden |= {GROUP: pl.col(group_by)} if group_by else {}
    return values.select(**hidden).with_row_index(ITERATION)


def for_all_iterations(table: pl.LazyFrame, iterations: pl.LazyFrame) -> pl.LazyFrame:
    """The table once for each iteration or, if it is grouped, each iteration's part of it."""
    schema = table.collect_schema()
    if GROUP in schema:
        joined = iterations.join(table, on=GROUP, maintain_order="left_right")
    else:
        joined = iterations.join(table, how="cross", maintain_order="left_right")
    return joined.select(*schema, pl.exclude(schema.names())).drop(GROUP, strict=False)


def completed_iterations(
    iterations: pl.LazyFrame, downloads: Sequence[Sequence[pl.LazyFrame]]
) -> pl.LazyFrame:
    """Those that no Download has lost. Each Download is given as its input and its output."""
    kept = iterations.select(ITERATION)
    for asked, answered in downloads:
        lost = asked.select(ITERATION).join(answered, on=ITERATION, how="anti")
        kept = kept.join(lost, on=ITERATION, how="anti")
    return kept.collect().lazy()


def rows_of_iterations(table: pl.LazyFrame, completed: pl.LazyFrame, numbered: bool = False) -> pl.LazyFrame:
    frame = table.collect()
    frame = frame.filter(pl.col(ITERATION).is_in(completed.collect().to_series().implode()))
    if not frame[ITERATION].is_sorted():  # as after a Union
        frame = frame.sort(ITERATION, maintain_order=True)
    return frame.select(*[ITERATION] * numbered, ~pl.selectors.starts_with(HIDDEN)).lazy()


def rows_written_last(table: pl.LazyFrame, completed: pl.LazyFrame, field: str = "") -> pl.LazyFrame:
    """Each iteration would write over the last one's file, or over those for its values of a field."""
    last = pl.col(ITERATION).max().over(field) if field else completed.collect().to_series().max()
    rows = rows_of_iterations(table, completed, numbered=True)
    return rows.filter(pl.col(ITERATION).eq_missing(last)).drop(ITERATION)


def file_names(iterations: pl.LazyFrame, completed: pl.LazyFrame, parts: Sequence[str | int]) -> pl.LazyFrame:
    """The control values in each file's name, after the last iteration to write it."""
    values = {f"part_{n}": filled_in([part]) for n, part in enumerate(parts) if isinstance(part, int)}
    named = iterations.join(completed, on=ITERATION, how="semi").select(ITERATION, **values, same=pl.lit(0))
    return named.sort(ITERATION).unique([*values, "same"], keep="last", maintain_order=True).drop("same")
