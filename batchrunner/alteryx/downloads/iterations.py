"""Overlap the requests of a batch macro's iterations.

Each iteration runs until it needs replies, and then makes way for the next. When all are waiting, their
requests go to the engine together. Nothing runs at the same time, so the order of work is always the same.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from batchrunner.alteryx.downloads.messages import Replies, Rows

T = TypeVar("T")
Fetch = Callable[[Sequence[Rows]], list[Replies]]
Task = tuple[Mapping[str, str], Callable[[], T]]  # control values, and the work


class IterationFailed(Exception):
    """One of its requests failed, so it gives no rows and writes no more files."""


class Iteration(greenlet):
    def __init__(self, number: int, control: Mapping[str, str], work: Callable[[], Any]) -> None:
        super().__init__()
        outer = current_iteration()
        self.control: Mapping[str, str] = {**({} if outer is None else outer.control), **control}
        self.number: int = number if outer is None else outer.number  # of the outermost control row
        self.visits = Counter[str]()
        self.result: Any = None
        self._work = work

    def run(self, *_: object) -> None:
        try:
            self.result = self._work()
        except IterationFailed:
            self.result = None

    def wait_for(self, tables: Sequence[Rows]) -> list[Replies]:
        """With no tables, wait until every other iteration has had all its replies."""
        assert self.parent is not None
        replies: list[Replies] = self.parent.switch(tables)
        return replies


def current_iteration() -> Iteration | None:
    return iteration if isinstance(iteration := getcurrent(), Iteration) else None


def side_by_side(tasks: Iterable[Task[T]], fetch: Fetch, width: int) -> Iterator[T | None]:
    """Each task's result, in order, or None if it failed."""
    remaining = enumerate(tasks)
    while wave := [Iteration(number, *task) for number, task in islice(remaining, width)]:
        due: dict[Iteration, list[Replies]] = {each: [] for each in wave}
        while due:
            waiting = {each: tables for each, replies in due.items() if (tables := each.switch(replies))}
            found = iter(fetch([rows for tables in waiting.values() for rows in tables]) if waiting else ())
            due = {each: list(islice(found, len(tables))) for each, tables in waiting.items()}
            due = due or {each: [] for each in wave if not each.dead}
        results = [iteration.result for iteration in wave]
        if current_iteration() is not None and any(result is None for result in results):
            raise IterationFailed  # a part of an outer iteration would pass for the whole
        yield from results
