"""All the Download tools of one run."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from batchrunner.alteryx.downloads.job import DownloadJob, facts_in
from batchrunner.alteryx.downloads.macro import Access
from batchrunner.alteryx.downloads.messages import Answers, Source, Want
from batchrunner.alteryx.downloads.turns import IterationFailed, Task, current_turn, side_by_side
from batchrunner.alteryx.settings import WorkflowSettings
from batchrunner.engine.loop import Execute, execute
from batchrunner.job.files import CHECKPOINT_ENDING
from batchrunner.job.progress import watcher_for
from batchrunner.job.result import Result
from batchrunner.job.watch import Watcher
from batchrunner.model.errors import BatchrunnerError, InputError
from batchrunner.model.job import JobOf
from batchrunner.model.secrets import HIDDEN, SHORTEST, looks_secret

T = TypeVar("T")
_SHORTEST_CONSTANT = 6  # a shorter credential, such as 2026, may stand in a request as data
WAVE = 2000  # iterations that wait together; each holds its own tools and tables


class RequestsFailed(BatchrunnerError):
    """A converted script has written what it could."""

    exit_code = 1


class Downloads:
    """Of several `tools`, each adds its own name to the checkpoint's. `settings` are any job's."""

    def __init__(
        self,
        checkpoint: Path,
        *,
        tools: int = 1,
        watcher: Watcher | None = None,
        execute: Execute = execute,
        rehearsal: bool = False,
        **settings: Any,
    ) -> None:
        self.checkpoint, self.tools, self.rehearsal = checkpoint, tools, rehearsal
        self.plans: dict[str, str] = {}
        """In a dry run, what each tool would send, where that can be known."""
        self._access = Access(JobOf.of(settings, WorkflowSettings))
        self._watcher, self._execute = watcher or watcher_for(quiet=False), execute
        self._jobs: dict[str, DownloadJob] = {}
        self._visits = Counter[str]()
        for name, value in self._access.settings.param_texts.items():
            self.hide(name, value)

    def hide(self, name: str, value: str) -> None:
        """Keep a constant out of the checkpoints, if it may be a credential."""
        access, name = self._access, name.removeprefix("user.").removeprefix("question.")
        if name.startswith("engine."):
            return
        if access.secrets.note(name, value) and len(value) >= _SHORTEST_CONSTANT:
            access.vault.add(value.removeprefix("Bearer "))
        elif self.may_be_secret(name) and len(value) >= SHORTEST:
            access.vault.suspected[value] = "" if access.secrets.is_known(name) else name

    def may_be_secret(self, name: str) -> bool:
        return looks_secret(name) or self._access.secrets.is_known(name)

    def describe_rows(self, table: pl.DataFrame) -> None:
        """Have the error log show these columns of a control row, in place of its control values."""
        masks = {name: pl.lit(HIDDEN) for name in table.columns if self.may_be_secret(name)}
        self._access.row_details = table.with_columns(**masks)

    def doubt(self, doubts: Sequence[str]) -> None:
        """Send nothing unsafe for keys that were read on a guess."""
        self._access.doubts = doubts

    @property
    def unanswered(self) -> dict[int, tuple[str, str | None]]:
        """The state and the error of each control row that lacks a reply."""
        return {row: why for job in reversed(self._jobs.values()) for row, why in job.unanswered.items()}

    @property
    def has_called(self) -> bool:
        return any(result.calls for job in self._jobs.values() for result in job.results)

    @property
    def know_less_than_before(self) -> bool:
        return any(job.knows_less_than_before for job in self._jobs.values())

    def answers(self, want: Want) -> Answers:
        """The replies to one table's requests. Within an iteration, it is all or nothing."""
        source, asks, rows, control, fields = want
        if not asks:
            return []
        if source.user and not self._access.settings.basic_auth:
            raise InputError(
                "Alteryx has encrypted its password. Give it with --basic-auth 'USER:${PASSWORD}'."
            )
        turn = current_turn()
        if source.in_loop:
            visits = self._visits if turn is None else turn.visits
            asks = [ask._replace(turn=visits[source.name]) for ask in asks]
            visits[source.name] += 1
        if turn is not None:
            outer = [pl.Series(name, [value] * len(asks)) for name, value in turn.control.items()]
            rows = [turn.number] * len(asks)
            control = pl.DataFrame([*outer, *(each for each in control if each.name not in turn.control)])
            named = [each for each in outer if self.may_be_secret(each.name) and each.name not in fields]
            fields = pl.DataFrame([*fields, *named])
        want = Want(source, asks, rows, control, fields)
        if self.rehearsal:
            if self._access.job.run.dry_run and turn is None and not source.in_loop:
                self.plans[source.name] = self._job(source).plan(want)
            return [None] * len(asks)
        (answers,) = self._fetch([want])
        if turn is not None and None in answers:
            raise IterationFailed
        return answers

    def overlapping(self, tasks: Iterable[Task[T]]) -> Iterator[T | None]:
        return side_by_side(islice(tasks, 1) if self.rehearsal else tasks, self._fetch, WAVE)

    def one_by_one(self, tasks: Iterable[Task[T]]) -> Iterator[T | None]:
        return side_by_side(islice(tasks, 1) if self.rehearsal else tasks, self._fetch, 1)

    def finish(self, *, wrote_files: bool = True) -> dict[str, Result]:
        """Mark the run as ended, so that the next one is no resumption."""
        jobs = [job for job in self._jobs.values() if job.results]
        troubled = any(job.lost or any(result.in_doubt for result in job.results) for job in jobs)
        ending = "stopped" if any(job.cut_short for job in jobs) else "troubled" if troubled else "finished"
        return {job.source.name: job.finish(ending, wrote_files) for job in jobs}

    def _job(self, source: Source) -> DownloadJob:
        if source.name not in self._jobs:
            checkpoint = self._checkpoint_of(source)
            self._jobs[source.name] = DownloadJob(
                source, checkpoint, self._access, self._watcher, self._execute
            )
        return self._jobs[source.name]

    def _checkpoint_of(self, source: Source) -> Path:
        """A tool keeps its checkpoint when others are added to the workflow, or taken from it."""
        plain = self.checkpoint
        own = plain.with_name(
            f"{plain.name.removesuffix(CHECKPOINT_ENDING)}.{source.name}{CHECKPOINT_ENDING}"
        )
        if own.exists() or plain in (job.checkpoint for job in self._jobs.values()):
            return own
        if tool := facts_in(plain)["tool"]:
            return plain if tool == source.name else own
        return plain if self.tools == 1 else own

    def _fetch(self, wants: Sequence[Want]) -> list[Answers]:
        if (turn := current_turn()) is not None:
            return turn.wait_for(wants)
        by_source = defaultdict(list)
        for want in wants:
            by_source[want.source].append(want)
        found = {}
        for source, alike in by_source.items():
            asks = [ask for want in alike for ask in want.asks]
            rows = [row for want in alike for row in want.rows]
            control = _stacked([(len(want.asks), want.control) for want in alike])
            fields = _stacked([(len(want.asks), want.fields) for want in alike])
            found[source] = iter(self._job(source).fetch(Want(source, asks, rows, control, fields)))
        return [list(islice(found[want.source], len(want.asks))) for want in wants]


def _stacked(parts: Sequence[tuple[int, pl.DataFrame]]) -> pl.DataFrame:
    """Tables of these heights, of which some may have no columns."""
    if not any(table.width for _, table in parts):
        return pl.DataFrame()
    return pl.concat(
        [table if table.width else pl.DataFrame(height=height) for height, table in parts], how="diagonal"
    )


def wait_for_earlier_iterations() -> None:
    """Files are written in the order of the control rows, whichever iteration had its replies first."""
    if (turn := current_turn()) is not None:
        turn.wait_for([])


def summarize_downloads(downloads: Downloads) -> None:
    """The end of a converted script."""
    results = downloads.finish()
    for name, result in results.items():
        print(f"{name}: {result}", file=sys.stderr)
    if not all(result.ok for result in results.values()):
        raise RequestsFailed("Some requests failed. The rest is written.")
