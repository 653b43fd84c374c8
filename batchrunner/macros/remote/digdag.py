"""Digdag. Each row's attempt has a name that is committed first, so sending it again starts nothing."""

import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from batchrunner.macros.documents import decode, excerpt
from batchrunner.macros.http.client import oauth_for
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.statuses import failure_for
from batchrunner.macros.protocol import Call, Memory
from batchrunner.macros.remote.server import Full, Job, WorkflowServer, exact, id_in
from batchrunner.macros.remote.table import RemoteTable
from batchrunner.macros.templates import Scope
from batchrunner.model.errors import InputError, Stopped, did_you_mean
from batchrunner.model.outcomes import Failure, Key, Transient
from batchrunner.model.secrets import HIDDEN, looks_secret
from batchrunner.model.settings import Settings
from batchrunner.tables.columns import listing

_SETTINGS = ("url", "project", "workflow", "revision", "params", "session_time", "allow_expressions")
_BUILT_IN = {
    *(
        "timezone",
        "attempt_id",
        "task_name",
        "project_id",
        "retry_attempt_name",
        "session_id",
        "session_uuid",
    ),
    *(
        f"{which}session_{part}"
        for which in ("", "last_", "next_", "last_executed_")
        for part in ("time", "date", "date_compact", "local_time", "tz_offset", "unixtime")
    ),
}
_CHOOSE = 'or say in [digdag] exactly what to send: params = { name = "{column}" }'


class _Named(msgspec.Struct):
    id: str | int
    name: str
    revision: str = ""
    config: Any = None


class _Projects(msgspec.Struct):
    projects: list[_Named]


class _Workflows(msgspec.Struct):
    workflows: list[_Named]


class _Task(msgspec.Struct, rename="camel"):
    full_name: str
    state: str
    error: dict[str, Any] | None = None
    store_params: dict[str, Any] | None = None


class _Tasks(msgspec.Struct):
    tasks: list[_Task]


class Digdag(WorkflowServer):
    def __init__(self, settings: Settings, scope: Scope) -> None:
        table = RemoteTable(settings, "digdag", _SETTINGS)
        super().__init__(settings, scope, table, "params", oauth_for(settings, scope))
        where = {
            name: table.constant(name, scope, required=self.submits and name != "revision")
            for name in ("project", "workflow", "revision")
        }
        self._project, self._workflow, self._revision = (template.fill() for template in where.values())
        time = table.text("session_time") if self.submits else None
        where["session_time"] = self._session_time = scope.compile(time or "", "session_time in [digdag]")
        self.shown |= {name: template.shown for name, template in where.items() if template.parts}
        self._only_for_the_time = _BUILT_IN.intersection(scope.columns if self.reads_every_column else ())
        self._allows_expressions = table.flag("allow_expressions")
        self._workflow_id, self._shared_time = "(looked up)", datetime.now(UTC).isoformat(timespec="seconds")
        for name, template in self.templates.items():
            variables = re.findall(r"\$\{(\w+)\}", template.shown)
            value = template.fill(("",) * len(scope.columns))
            if (
                template.shown == HIDDEN
                or scope.secrets.holds_known(value)
                or any(map(looks_secret, variables))
            ):
                raise InputError(
                    f"The param {name} holds a credential, which every reader of the attempt would see. "
                    "Keep it in the project's secrets on the server."
                )

    def values(self, key: Key) -> dict[str, str]:
        return {name: v for name, v in super().values(key).items() if name not in self._only_for_the_time}

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:
        if taken := sorted(_BUILT_IN.intersection(self.names) - self._only_for_the_time):
            raise InputError(
                f"Digdag's built-in {listing(taken)} would override yours. Rename it, {_CHOOSE}."
            )
        for line, key in keys:
            for name, value in self.values(key).items():
                if "${" in value and not self._allows_expressions:
                    raise InputError(
                        f"On line {line}, {name} holds ${{...}}, which Digdag would run as JavaScript on the "
                        "server. Change the value, or set allow_expressions = true in [digdag]."
                    )
            if self._session_time.parts and not _is_instant(time := self._session_time.fill(key)):
                raise InputError(
                    f"On line {line}, session_time is {time!r}. Digdag needs a date, a time and a zone, "
                    "as in 2026-01-31T00:00:00Z."
                )

    async def prepare(self, call: Call, memory: Memory) -> None:
        """Every row of a job runs the same revision at the same session time, however often it resumes."""
        wanted = [self.shown["url"], self._project, self._workflow, self._revision]
        kept, workflow = memory.recall("digdag"), await self._find_workflow(call)
        if kept and memory.holds_work():
            self._shared_time = kept["session_time"]
            if kept["wanted"] == wanted and kept["workflow_id"] != str(workflow.id):
                newest = workflow.revision
                workflow = await self.get(
                    call, self.request("/api/workflows/{}", kept["workflow_id"]), _Named
                )
                call.tell(
                    f"This job stays on revision {workflow.revision}, with which it began. For the "
                    f'newest, set revision = "{newest}" in [digdag] and add --keep.'
                )
        if overridden := sorted(set(_exported(workflow.config)).intersection(self.names)):
            raise InputError(
                f"The workflow's _export sets {listing(overridden)}, which would silently override yours. "
                f"Take it out of _export, rename the column, {_CHOOSE}."
            )
        self._workflow_id = str(workflow.id)
        memory.remember(
            digdag={"wanted": wanted, "workflow_id": self._workflow_id, "session_time": self._shared_time}
        )

    async def _find_workflow(self, call: Call) -> _Named:
        found = await self.get(call, self.request("/api/projects", name=self._project), _Projects)
        if not found.projects:
            raise InputError(f"The server has no project {self._project!r} that you may see. Check project.")
        path, project = "/api/projects/{}/workflows", str(found.projects[0].id)
        query: Any = {"revision": self._revision} if self._revision else {}
        named = await self.get(call, self.request(path, project, name=self._workflow, **query), _Workflows)
        if named.workflows:
            return named.workflows[0]
        every = await self.get(call, self.request(path, project, **query), _Workflows)
        names = [workflow.name for workflow in every.workflows]
        raise InputError(
            f"The project {self._project} has no workflow {self._workflow!r}."
            f"{did_you_mean(self._workflow, names)} Its workflows: {listing(names)}."
        )

    def _new_identity(self, key: Key) -> dict[str, str]:
        label = self._scope.secrets.hide(excerpt(" ".join(key), 60))
        return {
            "sessionTime": self._session_time.fill(key) or self._shared_time,
            # The name is a param of the attempt too, so it must hold nothing that Digdag would evaluate.
            "retryAttemptName": f"batchrunner {uuid.uuid4().hex} {label}".replace("$", "_").strip(),
        }

    def submission(self, key: Key, identity: dict[str, str] | None = None) -> Request:
        identity = identity or self._new_identity(key)
        body = {"workflowId": self._workflow_id, **identity, "params": self.values(key)}
        return self.request("/api/attempts", method="PUT", body=body)

    async def submit(self, call: Call) -> str:
        if call.note is None:
            await call.commit(self._new_identity(call.keys[0]))
        try:
            return await call.send(self._put, call, self.submission(call.keys[0], call.note))
        except Failure as failure:
            # No refusal proves that an earlier PUT started nothing, so the identity is never given up.
            failure.resumable = True
            raise

    async def _put(self, call: Call, request: Request) -> str:
        response = await self.client.fetch(call, request, (400, 404, 409))
        if response.status in (400, 404):
            raise self._refusal(response)
        if (attempt_id := id_in(response, "id")) is None:
            raise self.unreadable(Transient, "The reply to the submit names no attempt", response)
        if response.status == 409:
            attempt = decode(response.body)
            is_ours = attempt.get("retryAttemptName") == call.note["retryAttemptName"]
            if not (is_ours and self.values(call.keys[0]).items() <= (attempt.get("params") or {}).items()):
                raise Failure(
                    f"Attempt {attempt_id} has this row's identity, but another name or other params. "
                    "Look at it on the server; to start the row anew, use batchrunner reset --key.",
                    status=409,
                )
        return attempt_id

    def _refusal(self, response: Response) -> Failure:
        if b"Too many attempts running" in response.body:
            return self.unreadable(Full, "HTTP 400", response)
        if response.status == 400:
            return failure_for(response, self._scope.secrets)
        if b"session attempt name=" in response.body:  # it lost a race inside its session
            return self.unreadable(Transient, "HTTP 404", response)
        raise Stopped(
            f"The server no longer has the workflow {self._workflow} (id {self._workflow_id}). "
            "Push its project again, then run with --fresh, which repeats no attempt."
        )

    def inquiry(self, job_id: str, key: Key) -> Request:
        return self.request("/api/attempts/{}", job_id)

    def read(self, job_id: str, body: bytes) -> Job:
        document = exact(body)
        if not document["done"]:
            status = "running"
        else:
            status = (
                "success" if document["success"] else "killed" if document["cancelRequested"] else "error"
            )
        fields = {
            "status": status,
            "session_time": document.get("sessionTime"),
            "finished_at": document.get("finishedAt"),
        }
        if status == "running":
            return Job(job_id, "running", status, fields)
        return Job(job_id, "succeeded" if status == "success" else "failed", status, fields)

    async def collect(self, call: Call, job: Job) -> None:
        tasks = (await self.get(call, self.request("/api/attempts/{}/tasks", job.id), _Tasks)).tasks
        errors = [
            f"{task.full_name}: {(task.error or {}).get('message')}"
            for task in tasks
            if task.state == "error"
        ]
        stored = {name: value for task in tasks for name, value in (task.store_params or {}).items()}
        job.reason = "; ".join(errors)
        job.fields |= {"messages": errors} | ({"outputs": stored} if stored else {})


def _exported(config: Any) -> Iterator[str]:
    """The names under every `_export`, at any depth."""
    for name, value in config.items() if isinstance(config, dict) else ():
        if name == "_export" and isinstance(value, dict):
            yield from value
        yield from _exported(value)
    for item in config if isinstance(config, list) else ():
        yield from _exported(item)


def _is_instant(text: str) -> bool:
    try:
        return "T" in text and datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False
