"""The page's report, at a cost that a run does not notice."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from batchrunner.commands.causes import Cause, causes_of
from batchrunner.commands.locate import FoundJob, FoundStep
from batchrunner.commands.report.page import live_sections
from batchrunner.commands.status import Status
from batchrunner.job.rows import InputRows
from batchrunner.ui.jobs import statuses_of

_CPU_SHARE = 0.005
"""Of one core, for counting. A count of 400,000 keys takes 0.14 s, and so is made twice a minute."""


class LiveReport:
    """To count the keys is to read them all. Between counts, the run's own figures move the last one on."""

    def __init__(self) -> None:
        self._due = 0.0
        self._last: dict[str, Status] = {}
        self._causes: dict[str, list[Cause]] = {}

    def statuses(self, job: FoundJob) -> list[Status]:
        if self._last and time.monotonic() < self._due:
            statuses = [Status.of(step, since=self._last.get(step.name)) for step in job.steps]
        else:
            self._due, self._causes = time.monotonic(), {}
            with self._paid_for():
                statuses = statuses_of(job)
        self._last = {each.step.name: each for each in statuses}
        return [replace(each, input_rows=InputRows()) for each in statuses]  # which only a count tells

    def sections(self, name: str, statuses: list[Status]) -> str:
        return live_sections(name, statuses, self._causes_of)

    @property
    def has_failed_replies(self) -> bool:
        """In the last sections. Unlike a key that got no reply, these may mean that nothing was found."""
        return any(0 < (each.status or 0) < 500 for causes in self._causes.values() for each in causes)

    def _causes_of(self, step: FoundStep) -> list[Cause]:
        causes = self._causes
        if step.name not in causes:
            with self._paid_for():
                causes[step.name] = causes_of(step)
        return causes[step.name]

    @contextmanager
    def _paid_for(self) -> Iterator[None]:
        """The more that this costs, the later the next count."""
        began = time.thread_time()
        yield
        self._due += (time.thread_time() - began) / _CPU_SHARE
