"""The status in a terminal, once or live."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator, Sequence

import click

from batchrunner.commands.locate import FoundStep
from batchrunner.commands.status import Status, statuses_as_json
from batchrunner.commands.words import printable

_BAR_WIDTH = 40
_COLOURS = {"done": "green", "failed": "red", "in_doubt": "yellow", "pending": "bright_black"}


def show_status(steps: Sequence[FoundStep], *, watch: bool, as_json: bool) -> None:
    if not watch:
        statuses = [Status.of(step) for step in steps]
        click.echo(json.dumps(statuses_as_json(statuses), indent=2) if as_json else _text(statuses))
        return
    with contextlib.suppress(KeyboardInterrupt):
        if as_json or not sys.stdout.isatty():
            for statuses in _polls(steps):
                click.echo(json.dumps(statuses_as_json(statuses)) if as_json else _text(statuses) + "\n")
            return
        from rich.live import Live
        from rich.text import Text

        with Live(auto_refresh=False) as live:
            for statuses in _polls(steps):
                live.update(Text.from_ansi(_text(statuses)), refresh=True)


def _polls(steps: Sequence[FoundStep]) -> Iterator[list[Status]]:
    """A poll each second, until two in a row find nothing running: one may fall between two steps."""
    was_idle = False
    while True:
        yield (statuses := [Status.of(step) for step in steps])
        idle = not any(status.running for status in statuses)
        if idle and was_idle:
            return
        was_idle = idle
        time.sleep(1)


def _text(statuses: Sequence[Status]) -> str:
    blocks = []
    for status in statuses:
        bar = [_bar(status)] if status.total and sys.stdout.isatty() else []
        head = f"{click.style(printable(status.step.name), bold=True)}: {status.headline}"
        blocks.append("\n  ".join([head, *bar, *status.lines(), *status.advice()]))
    return "\n\n".join(blocks)


def _bar(status: Status) -> str:
    counts = status.counts._asdict()
    # However few keys a state has, it shows.
    widths = {state: count and max(1, _BAR_WIDTH * count // status.total) for state, count in counts.items()}
    widths[max(counts, key=counts.__getitem__)] += _BAR_WIDTH - sum(widths.values())
    return "".join(click.style("━" * widths[state], fg=colour) for state, colour in _COLOURS.items())
