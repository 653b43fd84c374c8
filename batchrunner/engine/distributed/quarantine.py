"""Calling a function in a worker because some keys may kill its process. A worker's death names the key."""

from collections.abc import Sequence
from typing import Any

from batchrunner.engine.distributed.macro import DistributedMacro
from batchrunner.macros.base import JobMacro
from batchrunner.model.contract import Macro
from batchrunner.model.errors import BatchrunnerError
from batchrunner.model.job import PaceSettings
from batchrunner.model.outcomes import WORKER_DIED, Failure, Outcome


class Quarantine(Macro):
    def __init__(self, macro: JobMacro, pace: PaceSettings, suspects: set[int]) -> None:
        self.safety, self.workload = macro.safety, macro.workload
        self._macro, self._pace, self._suspects = macro, pace, suspects
        self._is_named = not callable(macro.settings.as_given().get("macro"))
        self._worker: Macro | None = None
        self._notice = "A key may be crashing Python, so a second process is used to find it."

    async def open(self) -> None:
        await self._macro.open()
        try:
            await (worker := DistributedMacro(self._macro, self._pace)).open()
            self._worker = worker
        except BatchrunnerError as error:  # the deaths may have been kills, so the job must still run
            self._notice = f"A key may be crashing Python, and no second process can find it. {error}"

    async def close(self) -> None:
        if self._worker:
            await self._worker.close()
        await self._macro.close()

    async def __call__(self, call: Any) -> Sequence[Outcome]:
        call.tell(self._notice)
        if self._worker and self._is_named:
            return await self._worker(call)
        # A function from a running program may rest on state that a worker lacks: only a death there counts.
        if self._worker and not self._suspects.isdisjoint(call.ids):
            try:
                await self._worker(call)
            except Failure as failure:
                if failure.message == WORKER_DIED:
                    raise
        return await self._macro(call)
