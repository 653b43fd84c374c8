"""The pool's places. A call that waits for its retry lends its place to the next key."""

import asyncio
from collections import deque
from collections.abc import Callable

_MOST_RESTING = 10_000  # each holds a task, and a new key for each failure would never end


class Slots:
    def __init__(self, start_worker: Callable[[], bool]) -> None:
        self._start_worker = start_worker
        self._size = self._taken = self._resting = 0
        self.returning: deque[asyncio.Future[None]] = deque()
        """Calls that have rested. They go before new keys, so a worker that sees one gives up its place."""

    @property
    def takes_new_keys(self) -> bool:
        return self._resting + 1 < _MOST_RESTING  # also once the call that asks is resting

    def grow(self, size: int) -> None:
        self._size = size
        self._fill()

    def refill(self) -> None:
        """Offer the free places again, to a pool that has declined them."""
        self._fill()

    def shrink(self) -> None:
        """Take one place away for the rest of the run."""
        self._taken += 1

    def release(self) -> None:
        self._taken -= 1
        self._fill()

    def lend(self) -> None:
        self._resting += 1
        self.release()

    async def reclaim(self) -> None:
        try:
            self.returning.append(place := asyncio.get_running_loop().create_future())
            self._fill()
            await place
        finally:
            self._resting -= 1

    def _fill(self) -> None:
        while self._taken < self._size:
            if self.returning:
                if not (place := self.returning.popleft()).cancelled():
                    place.set_result(None)
            elif self._resting >= _MOST_RESTING or not self._start_worker():
                return
            self._taken += 1
