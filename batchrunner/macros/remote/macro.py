"""Submit, commit the job's id, poll until it ends, and record it as the key's row.

A call's note says how far it got: nothing yet, what an adapter wrote before it submitted, or the job's id.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from time import monotonic

from batchrunner.macros.base import Identity, JobMacro, Memory, Paging
from batchrunner.macros.documents import decode
from batchrunner.macros.http.request import describe
from batchrunner.macros.remote.alteryx import AlteryxServer
from batchrunner.macros.remote.described import DescribedApi
from batchrunner.macros.remote.digdag import Digdag
from batchrunner.macros.remote.server import Full, RemoteJob, Server
from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.replies import ReplyRules
from batchrunner.macros.templates import Scope
from batchrunner.model.contract import Call, Safety, Workload
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.outcomes import Denied, Failure, InDoubt, Key, Outcome, Reply, Transient
from batchrunner.model.secrets import Secrets
from batchrunner.model.units import seconds, span

_ADAPTERS: dict[str, Callable[[RemoteSettings, Scope], Server]] = {
    "alteryx_server": AlteryxServer,
    "digdag": Digdag,
    "remote": DescribedApi,
}
_MOST_DOUBTS_IN_A_ROW = 10  # each is a row that someone must look up on the server
_LOOKS_FOR_A_MISSING_JOB = 3  # a new job may take a moment to appear
_POLLS_BEFORE_ADVICE = 12  # a short stay in a queue is usual


class RemoteMacro(JobMacro):
    workload = Workload.REMOTE_JOBS

    def __init__(self, settings: RemoteSettings) -> None:
        secrets = Secrets(settings.secrets)
        scope = Scope(settings.param_texts, secrets)
        adapter = next(kind for name, kind in _ADAPTERS.items() if getattr(settings, name) is not None)
        self._server = server = adapter(settings, scope)
        self._job_id = None if settings.job_id is None else scope.compile(settings.job_id, "job_id")
        shown = server.shown | {"wait": str(settings.waits).lower()}
        shown |= {"job_id": self._job_id.shown} if self._job_id else {}
        rules = ReplyRules(settings, secrets, reads_signs=False)
        super().__init__(settings, Identity(shown, scope.variables), rules)
        self.rules.fingerprint.append(bool(settings.remote and settings.remote.get("trust_result")))
        self.columns = tuple(scope.columns)
        self.reads_every_column = server.reads_every_column
        self.safety = Safety.UNSAFE if server.submits and not settings.idempotent else Safety.IDEMPOTENT

        self._waits = settings.waits
        self._poll, self.deadline = seconds(settings.poll), seconds(settings.deadline)
        self._submitting = asyncio.Lock()
        self._doubts_in_a_row = 0
        self._moved_at = monotonic()

    def bind(self, columns: Sequence[str]) -> None:
        self.columns = self._server.columns = tuple(columns)

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:
        if self._server.submits:
            self._server.check(keys)

    def review(self, stored: Reply, paged_as: Paging) -> Reply:
        if (row := decode(stored.body)).get("outcome") == "succeeded":
            self._server.review(row)
        return super().review(stored, paged_as)

    async def prepare(self, call: Call, memory: Memory) -> None:
        if not self._server.submits:
            return
        try:
            await self._server.prepare(call, memory)
        except Failure as failure:
            kind = Stopped if isinstance(failure, Transient | Denied) else InputError
            raise kind(
                f"The workflow could not be looked up: {failure.sentence} "
                "Check the server's url and your access to the workflow."
            ) from None

    async def close(self) -> None:
        await self._server.client.close()

    def preview(self, keys: Sequence[Key]) -> str:
        if self._job_id:
            return describe(self._server.inquiry(self._job_id.fill(keys[0]).strip(), keys[0]), self.secrets)
        return describe(self._server.submission(keys[0]), self.secrets)

    async def __call__(self, call: Call) -> Sequence[Outcome]:
        if self._job_id:
            job_id = self._job_id.fill(call.keys[0]).strip()
        elif call.note and "job_id" in call.note:
            job_id = call.note["job_id"]
        else:
            job_id = await self._start(call)
            await asyncio.sleep(min(self._poll, self.deadline) if self._waits else 0)

        if self._waits:
            job = await self._await_end(call, job_id)
        elif self._server.submits:
            job = RemoteJob(job_id, "submitted")
        else:
            job = await self._server.look(call, job_id)
        if job.outcome in ("succeeded", "failed"):
            await self._collect(call, job)

        row = job.row()
        if job.outcome == "failed" and self._waits:
            message = f"Job {job.id} failed ({job.status}){': ' if job.reason else '.'}{job.reason}"
            raise Failure(message, detail=self.secrets.redact(row).decode())
        return [self.rules.accept(row)]

    async def _start(self, call: Call) -> str:
        """One at a time, up to the commit of its id, so that a crash leaves at most one row in doubt."""
        async with AsyncExitStack() as turn:
            if self.safety is Safety.UNSAFE:  # any other may be sent again, and need hold up no row
                await turn.enter_async_context(self._submitting)
            if self._doubts_in_a_row >= _MOST_DOUBTS_IN_A_ROW:
                raise Stopped(
                    f"{self._doubts_in_a_row} submits in a row are in doubt, so the run has stopped before "
                    "the next. Run again when the server is working."
                )
            try:
                job_id = await self._submit_when_there_is_room(call, turn)
            except Failure as failure:
                _stop_if_denied(call, failure)
                self._doubts_in_a_row += isinstance(failure, InDoubt)
                if isinstance(failure, Transient):
                    call.leave_running()  # if it was sent, it may have started
                raise
            self._doubts_in_a_row = 0
            await call.commit({"job_id": job_id})
            return job_id

    async def _submit_when_there_is_room(self, call: Call, turn: AsyncExitStack) -> str:
        until = monotonic() + self.deadline
        while True:
            try:
                return await self._server.submit(call, turn.aclose)
            except Failure as failure:
                is_busy = isinstance(failure, Transient) and (failure.status == 429 or failure.wait)
                if not (is_busy or isinstance(failure, Full)):
                    raise
                if monotonic() >= until:
                    raise Stopped(
                        f"The server has been full for {span(self.deadline)}: {failure.sentence} "
                        "Run again later, or wait longer with --deadline."
                    ) from None
                call.tell("The server is full. Waiting for it to have room.")
            await asyncio.sleep(self._poll)

    async def _await_end(self, call: Call, job_id: str) -> RemoteJob:
        began = monotonic()
        while True:
            job = await self._look(call, job_id)
            if not job.reason or job.outcome != "running":
                self._moved_at = monotonic()
            if job.outcome != "running":
                return job
            if monotonic() - max(began, self._moved_at) >= _POLLS_BEFORE_ADVICE * self._poll and job.reason:
                call.tell(job.reason)  # it is stuck, and not just in line behind our own jobs
            if (left := began + self.deadline - monotonic()) <= 0:
                call.leave_running()
                raise Failure(
                    f"Job {job_id} is still {job.status} after the deadline of {span(self.deadline)}. "
                    f"The next run waits for it again, and does not start another. {job.reason}".strip(),
                    resumable=True,
                )
            await asyncio.sleep(min(self._poll, left))

    async def _look(self, call: Call, job_id: str) -> RemoteJob:
        misses = 0
        while True:
            try:
                return await self._server.look(call, job_id)
            except Failure as failure:
                _stop_if_denied(call, failure)
                if failure.status != 404:
                    call.leave_running()
                    raise _carrying_on(failure, f"The status of job {job_id} is unknown") from None
                if (misses := misses + 1) == _LOOKS_FOR_A_MISSING_JOB or not call.sent:
                    again = " To start another, use batchrunner reset --key." if call.sent else ""
                    message = f"The server has no job {job_id} (HTTP 404): it may have been deleted.{again}"
                    raise Failure(message, status=404, resumable=True) from None
            await asyncio.sleep(self._poll)

    async def _collect(self, call: Call, job: RemoteJob) -> None:
        try:
            await self._server.collect(call, job)
        except Failure as failure:
            _stop_if_denied(call, failure)
            if job.outcome == "succeeded" or not self._waits:  # else the key fails, even without details
                what = f"Job {job.id} {job.outcome}, but its results are missing"
                raise _carrying_on(failure, what) from None


def _stop_if_denied(call: Call, failure: Failure) -> None:
    if call.sent and isinstance(failure, Denied):  # no fault of a row that the server has taken on
        raise Stopped(
            f"The server refuses the credentials: {failure.sentence} "
            "Correct them and run again: the jobs that have started are not started again."
        ) from None


def _carrying_on(failure: Failure, what: str) -> Failure:
    message = f"{what}: {failure.sentence} The next run asks again, and does not start another job."
    return Failure(message, status=failure.status, detail=failure.detail, resumable=True)
