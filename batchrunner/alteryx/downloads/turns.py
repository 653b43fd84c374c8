"""Overlap the requests of a batch macro's iterations.

Each iteration runs until it needs replies, and then makes way for the next. When all are waiting, their
requests go to the engine together. Nothing runs at the same time, so the order of work is always the same.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from batchrunner.alteryx.downloads.messages import Answers, Want

T = TypeVar("T")
Fetch = Callable[[Sequence[Want]], list[Answers]]
Task = tuple[Mapping[str, str], Callable[[], T]]  # control values, and the work


class IterationFailed(Exception):
    """One of its requests failed, so it gives no rows and writes no more files."""


class Turn(greenlet):
    def __init__(self, number: int, control: Mapping[str, str], work: Callable[[], Any]) -> None:
        super().__init__()
        outer = current_turn()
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

    def wait_for(self, wants: Sequence[Want]) -> list[Answers]:
        """With no wants, wait until every other iteration has had all its replies."""
        assert self.parent is not None
        answers: list[Answers] = self.parent.switch(wants)
        return answers


def current_turn() -> Turn | None:
    return turn if isinstance(turn := getcurrent(), Turn) else None


def side_by_side(tasks: Iterable[Task[T]], fetch: Fetch, width: int) -> Iterator[T | None]:
    """Each task's result, in order, or None if it failed."""
    remaining = enumerate(tasks)
    while wave := [Turn(number, *task) for number, task in islice(remaining, width)]:
        due: dict[Turn, list[Answers]] = {turn: [] for turn in wave}
        while due:
            waiting = {turn: wants for turn, answers in due.items() if (wants := turn.switch(answers))}
            found = iter(fetch([want for wants in waiting.values() for want in wants]) if waiting else ())
            due = {turn: list(islice(found, len(wants))) for turn, wants in waiting.items()}
            due = due or {turn: [] for turn in wave if not turn.dead}
        results = [turn.result for turn in wave]
        if current_turn() is not None and any(result is None for result in results):
            raise IterationFailed  # a part of an outer iteration would pass for the whole
        yield from results
