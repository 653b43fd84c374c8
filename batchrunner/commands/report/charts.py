"""The geometry of the page's charts. The runs lie end to end on one axis, without the time between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from batchrunner.commands.status import RunSummary, Status
from batchrunner.commands.words import clock, figure
from batchrunner.model.units import span
from checkpoints import reading

WIDTH, HEIGHT = 440, 120
_GAP = 6
_RUNS_DRAWN = 10
_SLICES = 110
_LEAST_SHARE = 0.04
"""Of the runs' whole time, so that a trial beside a long run can still be seen."""


class Slice(NamedTuple):
    """A stretch of one run."""

    left: float
    right: float
    at: float
    progress: int
    """The keys done by its end, over all runs."""
    keys: float
    """This and the next two are by the second."""
    throttled: float
    retried: float
    latency: float | None
    limit: float | None
    """The keys a second that a rate limit allowed, if it was near enough to matter."""


class Lane(NamedTuple):
    """One run's part of the axis."""

    run: RunSummary
    left: float
    width: float
    done_before: int
    slices: Sequence[Slice]

    @property
    def label(self) -> str:
        if self.width > 85:
            return f"Run {self.run.number} · {span(self.run.seconds)}"
        return f"Run {self.run.number}" if self.width > 42 else str(self.run.number)


class Series(NamedTuple):
    name: str
    line: str
    area: str
    """SVG paths, like the line."""


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    ticks: Sequence[tuple[float, str]]
    series: Sequence[Series]
    """Empty if there is nothing but zeros."""
    hints: Sequence[tuple[Slice, str]]


def lanes_of(status: Status) -> list[Lane]:
    """The latest runs."""
    starts, done = {}, 0
    for run in status.runs:
        # A run may be asked for keys that were done before, as by --refresh.
        starts[run.number] = done = max(0, min(done, status.total - run.asked))
        done += run.done
    runs = [run for run in status.runs if run.seconds and run.calls][-_RUNS_DRAWN:]
    least = _LEAST_SHARE * sum(run.seconds for run in runs)
    weights = [max(run.seconds, least) for run in runs]
    lanes, left = [], 0.0
    for run, weight in zip(runs, weights, strict=True):
        width = (WIDTH - _GAP * (len(runs) - 1)) * weight / sum(weights)
        lane = Lane(run, left, width, starts[run.number], ())
        lanes.append(lane._replace(slices=list(_slices(status, lane))))
        left += width + _GAP
    return lanes


def _slices(status: Status, lane: Lane) -> Iterator[Slice]:
    run = lane.run
    step = max(1.0, run.seconds / (_SLICES * lane.width / WIDTH))
    with status.step.open() as log:
        samples = reading.thinned_samples(log, run.number, start=run.started_at, step=step)
    samples = [sample for sample in samples if run.started_at < sample["at"] <= run.ended_at]
    if len(samples) > 1 and samples[-1]["at"] - samples[-2]["at"] < step / 2:
        del samples[-2]  # a sliver of time gives a wild rate
    if not samples:
        return
    scale = lane.width / (samples[-1]["at"] - run.started_at)
    keys_a_call = (run.done + run.failed) / max(1, run.calls - run.retried - run.throttled)
    calls_a_second = run.calls / run.seconds
    before = timed = dict.fromkeys(samples[0], 0) | {"at": run.started_at}
    for sample in samples:
        # A call is counted as it starts and timed as it ends, so a mean must wait for both.
        calls, waited = (sample[name] - timed[name] for name in ("calls", "seconds_in_calls"))
        latency = waited / calls if calls and waited else None
        timed = sample if latency else timed
        left, right = (lane.left + (each["at"] - run.started_at) * scale for each in (before, sample))
        keys, throttled, retried = (
            (sample[name] - before[name]) / (sample["at"] - before["at"])
            for name in ("done", "throttled", "retried")
        )
        limit = sample["pace"] * keys_a_call if (sample["pace"] or math.inf) < 2 * calls_a_second else None
        progress = lane.done_before + sample["done"]
        yield Slice(left, right, sample["at"], progress, keys, throttled, retried, latency, limit)
        before = sample


def charts_of(lanes: Sequence[Lane], total: int) -> list[Chart]:
    slowest = max((each.latency or 0 for lane in lanes for each in lane.slices), default=0)
    unit, scale = ("seconds", 1) if slowest > 2 else ("ms", 1000)
    return [
        _progress(lanes, total),
        _chart(
            lanes, "Throughput", "keys a second", done=lambda each: each.keys, limit=lambda each: each.limit
        ),
        _chart(lanes, "Latency", f"{unit}, mean", latency=lambda each: each.latency and each.latency * scale),
        _chart(
            lanes,
            "Pushback",
            "calls a second",
            throttled=lambda each: each.throttled,
            retried=lambda each: each.retried,
        ),
    ]


def _progress(lanes: Sequence[Lane], total: int) -> Chart:
    curves = [
        [(lane.left, lane.done_before), *((each.right, each.progress) for each in lane.slices)]
        for lane in lanes
    ]
    top = max(1, total, *(curve[-1][1] for curve in curves))
    hints = [(each, f"{clock(each.at)}: {each.progress:,} done") for lane in lanes for each in lane.slices]
    ticks = [(_y(value, top), _short(value)) for value in (0, top // 2, top)]
    return Chart("Progress", "keys done", ticks, [_series("done", curves, top)], hints)


def _chart(
    lanes: Sequence[Lane], title: str, unit: str, **measures: Callable[[Slice], float | None]
) -> Chart:
    slices = [each for lane in lanes for each in lane.slices]
    highest = max((measure(each) or 0 for measure in measures.values() for each in slices), default=0)
    top = _round_up(highest or 1)
    series = [
        _series(name, [curve for lane in lanes for curve in _curves(lane, measure)], top)
        for name, measure in measures.items()
        if any(map(measure, slices))
    ]
    hints = []
    for each in slices:
        values = [(name, value) for name, measure in measures.items() if (value := measure(each)) is not None]
        figures = ", ".join(f"{name} {figure(value)}" for name, value in values)
        hints.append((each, f"{clock(each.at)}: {figures or 'no calls'}"))
    return Chart(title, unit, [(_y(value, top), _short(value)) for value in (0, top / 2, top)], series, hints)


def _curves(lane: Lane, measure: Callable[[Slice], float | None]) -> Iterator[list[tuple[float, float]]]:
    """A curve through the middle of each slice, broken where nothing was measured."""
    for unmeasured, group in groupby(lane.slices, lambda each: measure(each) is None):
        if not unmeasured:
            some = list(group)
            middles = [((each.left + each.right) / 2, measure(each) or 0) for each in some]
            yield [(some[0].left, middles[0][1]), *middles, (some[-1].right, middles[-1][1])]


def _series(name: str, curves: Sequence[Sequence[tuple[float, float]]], top: float) -> Series:
    lines = ["M" + " ".join(f"{x:.1f},{_y(value, top)}" for x, value in curve) for curve in curves]
    areas = [f"{line}V{HEIGHT}H{curve[0][0]:.1f}Z" for line, curve in zip(lines, curves, strict=True)]
    return Series(name, "".join(lines), "".join(areas))


def _y(value: float, top: float) -> float:
    return round(HEIGHT * (1 - value / top), 1)


def _round_up(value: float) -> float:
    """To a figure whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * step for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if power * step >= value)


def _short(value: float) -> str:
    if value >= 100_000:
        return f"{value / 1e6:.3g}M" if value >= 999_500 else f"{value / 1e3:.0f}k"
    return f"{value:,g}"
