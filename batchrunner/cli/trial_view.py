"""A trial in a terminal: the reply as a tree, beside the table that it gives."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from textwrap import fill
from typing import Any

import click
import polars as pl
from rich import box
from rich.cells import cell_len
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from batchrunner.commands.job_editing import as_toml
from batchrunner.commands.keys import shown
from batchrunner.commands.trial import Proposal, Trial, TriedKey
from batchrunner.commands.words import printable
from batchrunner.jobfile.catalog import ABOUT
from batchrunner.model.units import counted, quoted, span
from batchrunner.tables.columns import as_text

_FIELDS, _DEPTH, _ROWS = 15, 6, 10
_CELL, _TREE, _LEAST_TABLE, _PIPE = 22, 40, 65, 120
"""Widths, in characters."""
_NO_MISS_YET = (
    "If the run fails on keys for which there is nothing to find, use try once more: "
    "it proposes a setting that keeps their rows."
)
_COLOURS = {"done": "green", "empty": "cyan", "failed": "red", "in_doubt": "yellow", "pending": "yellow"}


def show_trial(tried: Trial, *, as_flags: bool) -> None:
    trial, console = tried.as_proposed, Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE
    heading = f"Tried {counted(len(trial.replies), 'key')} with {counted(trial.calls, 'call')}"
    click.secho(heading + (". With the proposals below:" if tried.proposals else ":"), bold=True)
    for each in trial.replies:
        state = click.style(f"{each.state:8}", fg=_COLOURS[each.state])
        error = f": {printable(each.error, keep=chr(10))}" if each.error else ""
        click.echo(f"  {state} {_cut(shown(each.values), 60)}{error}")
    if answered := [each for each in trial.replies if each.body is not None]:
        click.echo()
        _show_side_by_side(
            console, trial, max(answered, key=lambda each: (each.state == "done", not each.error))
        )

    click.echo()
    if tried.proposals:
        click.secho("Proposals", bold=True)
    for proposal in tried.proposals:
        click.secho(f"  {printable(_spelt(proposal, as_flags))}", fg="green")
        click.echo(
            fill(printable(proposal.reason), console.width, initial_indent=" " * 6, subsequent_indent=" " * 6)
        )
    lines = [*[""] * bool(tried.proposals), *(printable(note, keep="\n") for note in trial.notes)]
    if any(each.reply for each in trial.replies):
        keys, calls, seconds = trial.projection
        about = "at least" if trial.has_uncounted_pages else "about"
        lines.append(
            f"The whole job: {counted(keys, 'key')}, {about} {counted(calls, 'call')} "
            f"and {span(max(seconds, 0.1))}, if the API keeps up."
        )
        lines += ["The replies do not say how many pages there are."] * trial.has_uncounted_pages
        if keys > len(trial.replies) and all(each.state == "done" for each in trial.replies):
            lines.append(_NO_MISS_YET)
    if lines:
        click.echo("\n".join(lines))


def _show_side_by_side(console: Console, trial: Trial, example: TriedKey) -> None:
    is_beside = console.width >= _TREE + _LEAST_TABLE
    title = f"The reply for {shown(example.values)}" if example.values else "The reply"
    tree = Tree(Text(title, "bold", no_wrap=True, overflow="ellipsis"), guide_style="dim")
    _grow(tree, example.body, "", trial.records)
    table = _table(trial, console.width - (_TREE + 2) * is_beside)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(max_width=_TREE if is_beside else None)
    for row in [(tree, table)] if is_beside else [(tree,), ("",), (table,)]:
        grid.add_row(*row)
    with console.capture() as captured:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _grow(tree: Tree, value: Any, path: str, records: str | None) -> None:
    """Of a list, only the first item is drawn."""
    if type(value) is list and not path:
        tree = tree.add(Text(f"[{counted(len(value), 'item')}]", "dim"))
    while type(value) is list and value:
        value, path = value[0], f"{path}.*"
    if type(value) is not dict:
        if value != []:
            tree.add(_line("", value))
        return
    for name, item in islice(value.items(), _FIELDS):
        inner = f"{path}.{name}".lstrip(".")
        branch = tree.add(line := _line(name, item))
        if inner == records:
            line.append(" <- records", "green")
        is_deep = type(item) is dict or (type(item) is list and any(type(each) is dict for each in item[:1]))
        if is_deep and inner.count(".") < _DEPTH:
            _grow(branch, item, inner, records)
    if len(value) > _FIELDS:
        tree.add(Text(f"and {len(value) - _FIELDS:,} more", "dim"))


def _line(name: str, value: Any) -> Text:
    if type(value) is list and (not value or type(value[0]) is dict):
        words = f"[{counted(len(value), 'item')}]"
    else:
        words = "" if type(value) is dict and value else json.dumps(value, ensure_ascii=False)
    name = printable(name) + " " * bool(name and words)
    return Text.assemble(name, (printable(words[:200]), "dim"), no_wrap=True, overflow="ellipsis")


def _table(trial: Trial, width: int) -> Group:
    frame = trial.table
    cells = {each.name: list(_cells(each.head(_ROWS))) for each in frame}
    # The user knows their own columns, so those give way first.
    keys = trial.replies[0].values
    fitting = []
    for name in sorted(cells, key=lambda name: name in trial.input_columns and name not in keys):
        if (width := width - max(map(cell_len, cells[name])) - 3) >= -3:
            fitting.append(name)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    drawn = [cells[name] for name in cells if name in fitting]
    for name, kind, *_ in drawn:
        table.add_column(Text.assemble(name, "\n", (kind, "dim not bold")), no_wrap=True)
    for row in zip(*(each[2:] for each in drawn), strict=True):
        table.add_row(*map(Text, row))
    title = f"The table: {counted(frame.height, 'row')}, {counted(frame.width, 'column')}"
    rest = printable(", ".join(name for name in cells if name not in fitting))
    return Group(Text(title, "bold"), table, *([Text(_cut(f"Also: {rest}", 300), "dim")] if rest else []))


def _cells(column: pl.Series) -> Iterator[str]:
    """Its name, its type and its values."""
    kind = column.dtype
    words = (
        "integer" if kind.is_integer() else "float" if kind.is_float() else kind.base_type().__name__.lower()
    )
    for text in [column.name, words.replace("string", "text"), *as_text(column)]:
        yield _cut(printable((text or "")[:200]), _CELL)


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _spelt(proposal: Proposal, as_flag: bool) -> str:
    name, value, _ = proposal
    flag = ABOUT[name].flag
    if value is None:
        return f"no {flag if as_flag else name}"
    if not as_flag:
        return as_toml(name, value)
    values = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else [str(value)]
    return flag if value is True else " ".join(f"{flag} {quoted(each)}" for each in values)
