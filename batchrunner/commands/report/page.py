"""The report: one HTML page, with no script and nothing to fetch."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from batchrunner._version import __version__
from batchrunner.commands import words
from batchrunner.commands.causes import Cause, causes_of
from batchrunner.commands.locate import FoundJob, FoundStep
from batchrunner.commands.report import charts
from batchrunner.commands.status import Status
from batchrunner.job.identity import stored_parts, url_of
from batchrunner.model.errors import InputError, os_errors
from batchrunner.model.units import counted, span
from batchrunner.tables.atomic import replacing

_Causes = Callable[[FoundStep], list[Cause]]


def write_page(job: FoundJob, step: str | None, path: Path | None) -> Path:
    name = step or job.name
    path = path or job.path.with_name(f"{name}.report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, so --output must end in .html, unlike {path}.")
    page = _template("page.html").render(
        name=name,
        sections=[_section(Status.of(each)) for each in job.chosen(step)],
        made=f"{words.clock(time.time())} {time.strftime('%Z')}",
        version=__version__,
        is_live=False,
    )
    with os_errors(f"write {path}", "Choose another --output."), replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return path


def live_sections(name: str, statuses: Sequence[Status], causes: _Causes = causes_of) -> str:
    """The report's body, for the local page."""
    sections = [_section(each, causes) for each in statuses]
    return _template("sections.html").render(name=name, sections=sections, is_live=True)


def _section(status: Status, causes: _Causes = causes_of) -> dict[str, Any]:
    step = status.step
    if not step.has_run:
        return {"status": status}
    with step.open() as log:
        parts = stored_parts(log) or {}
    lanes = charts.lanes_of(status)
    return {
        "status": status,
        "request": f"{parts['method'].shown if 'method' in parts else ''} {url_of(parts)}".strip(),
        "lanes": lanes,
        "charts": charts.charts_of(lanes, status.total) if lanes else [],
        "causes": causes(step) if status.counts.failed or status.counts.in_doubt else [],
    }


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("batchrunner.commands.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clock": words.clock,
        "counted": counted,
        "figure": words.figure,
        "number": "{:,}".format,
        "percent": words.percent,
        "printable": words.printable,
        "on_one_line": words.on_one_line,
        "span": span,
    }
    return environment.get_template(name, globals={"width": charts.WIDTH, "height": charts.HEIGHT})
