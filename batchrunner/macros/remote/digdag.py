"""Digdag. Each row's attempt has a name that is committed first, so sending it again starts nothing."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from batchrunner.macros.base import Memory
from batchrunner.macros.documents import decode, excerpt
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.statuses import failure_for
from batchrunner.macros.remote.digdag_workflows import Require, Survey, files_in, merged
from batchrunner.macros.remote.server import Full, RemoteJob, StepAside, WorkflowServer, exact, id_in
from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.remote.table import RemoteTable
from batchrunner.macros.subtable import Text
from batchrunner.macros.templates import Scope
from batchrunner.model.contract import Call
from batchrunner.model.errors import InputError, Stopped, did_you_mean
from batchrunner.model.outcomes import Failure, Key, Transient
from batchrunner.model.secrets import HIDDEN, looks_secret
from batchrunner.model.settings import Kind, Pairs
from batchrunner.tables.columns import listing

_OF_AN_ATTEMPT = ("attempt_id", "retry_attempt_name", "session_id", "session_uuid")
_OF_SESSION_TIMES = {
    f"{which}session_{part}"
    for which in ("", "last_", "next_", "last_executed_")
    for part in ("time", "date", "date_compact", "local_time", "tz_offset", "unixtime")
}
_BUILT_IN = {"timezone", "task_name", "project_id", *_OF_AN_ATTEMPT, *_OF_SESSION_TIMES}
_CHOOSE = 'or say in [digdag] exactly what to send: params = { name = "{column}" }'


class DigdagTable(RemoteTable):
    title = "[digdag]"
    required, required_to_submit = ("url",), ("project", "workflow")
    project: Text = ""
    workflow: Text = ""
    revision: Text = ""
    params: Pairs | None = None
    session_time: Text = ""
    allow_expressions: bool = False
    shared: Annotated[Sequence[str], Kind("NAME", 'a list of names, as in ["prepare"]')] = ()


class _Named(msgspec.Struct):
    id: str | int
    name: str
    revision: str = ""
    config: Any = None


class _Task(msgspec.Struct, rename="camel"):
    full_name: str
    state: str
    id: str | int | None = None
    parent_id: str | int | None = None
    config: dict[str, Any] | None = None
    error: dict[str, Any] | None = None
    store_params: msgspec.Raw = msgspec.Raw(b"null")


class Digdag(WorkflowServer):
    def __init__(self, settings: RemoteSettings, scope: Scope) -> None:
        self._table = table = DigdagTable.within(settings)
        super().__init__(settings, scope, table, "params")
        where = {name: table.constant(name, scope) for name in ("project", "workflow", "revision")}
        self._project, self._workflow, self._revision = (template.fill() for template in where.values())
        time = table.session_time if self.submits else ""
        where["session_time"] = self._session_time = scope.compile(time, "session_time in [digdag]")
        self.shown |= {name: template.shown for name, template in where.items() if template.parts}
        self._only_for_the_time = _BUILT_IN.intersection(scope.columns if self.reads_every_column else ())
        self._rows: list[Key] = []
        self._workflow_id, self._shared_time = "(looked up)", datetime.now(UTC).isoformat(timespec="seconds")
        for name, template in self.templates.items():
            reads_a_secret = any(map(looks_secret, re.findall(r"\$\{(\w+)\}", template.shown)))
            value = template.fill(("",) * len(scope.columns))
            if template.shown == HIDDEN or reads_a_secret or scope.secrets.holds_known(value):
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
        self._rows = []
        for line, key in keys:
            self._rows.append(key)
            for name, value in self.values(key).items():
                if "${" in value and not self._table.allow_expressions:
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
        kept, project = memory.recall("digdag"), await self._find_project(call)
        workflow = await self._find_workflow(call, project)
        if kept and memory.holds_work():
            self._shared_time = kept["session_time"]
            if kept["wanted"] == wanted and kept["workflow_id"] != str(workflow.id):
                newest, request = workflow.revision, self.request("/api/workflows/{}", kept["workflow_id"])
                workflow = await self.get(call, request, _Named)
                call.tell(
                    f"This job stays on revision {workflow.revision}, with which it began. For the "
                    f'newest, set revision = "{newest}" in [digdag] and add --keep.'
                )
        survey = await self._survey(call, project, workflow)
        self._refuse_overrides(survey)
        if survey.requires:
            self._refuse_shared_sessions(survey.requires, memory)
        self._workflow_id = str(workflow.id)
        pinned = {"wanted": wanted, "workflow_id": self._workflow_id, "session_time": self._shared_time}
        memory.remember(digdag=pinned)

    async def _survey(self, call: Call, project: str, workflow: _Named) -> Survey:
        """It asks for no more of the project than the workflow's call> and require> make necessary."""
        files = {workflow.name: workflow.config}

        def survey() -> Survey:
            return Survey(files, workflow.name, self.names, self._table.shared)

        if not any(word in str(workflow.config) for word in ("call", "require")):
            return survey()
        listed = await self._workflows(call, project, workflow.revision)
        files = {each.name: each.config for each in listed} | files
        if (found := survey()).unread or found.has_computed_calls:
            request = self.request("/api/projects/{}/archive", project, revision=workflow.revision)
            archive = await call.send(self.client.fetch, call, request, (403, 404))
            files = files_in(archive.body) | files
        return survey()

    def _refuse_overrides(self, survey: Survey) -> None:
        if survey.overrides:
            by, param, file, called_as = survey.overrides[0]
            same = called_as and f" If that file is meant to ignore the row, {self._sharing([called_as])}"
            raise InputError(
                f"In {file}.dig, {by} sets {param!r}, which would silently override yours. "
                f"Take it out of {by}, rename the column, {_CHOOSE}.{same or ''}"
            )
        if survey.unread and self.names:
            raise InputError(
                f"The workflow calls {listing(survey.unread)}, which cannot be read from the project's "
                f"archive and may override your params. If it sets none, {self._sharing(survey.unread)}"
            )

    def _refuse_shared_sessions(self, requires: list[Require], memory: Memory) -> None:
        """Refuse unless each row has a session that no other row has, in this run or an earlier one."""
        owners: dict[str, str] = memory.recall("digdag_sessions") or {}
        rows, any_is_shared = set(), False
        for key in self._rows:
            time = datetime.fromisoformat(self._session_time.fill(key) or self._shared_time)
            row = hashlib.sha256(json.dumps(self.values(key), sort_keys=True).encode()).hexdigest()[:16]
            rows.add(row)
            any_is_shared |= owners.setdefault(str(int(time.timestamp())), row) != row
        skipped = [each for each in requires if any_is_shared or (each.names_its_session and len(rows) > 1)]
        if names := [each.workflow for each in skipped]:
            raise InputError(
                f"The workflow has require> of {listing(names)}, which Digdag runs once for each session "
                "time: for the first row, and not for the others. To run it for each row, add "
                "retry_attempt_name: ${retry_attempt_name} to that task, or use call>. "
                f"If once is right, {self._sharing(names)}"
            )
        memory.remember(digdag_sessions=owners)

    def _sharing(self, names: list[str]) -> str:
        every = list(dict.fromkeys([*self._table.shared, *names]))
        return f"put this in [digdag]: shared = {json.dumps(every, ensure_ascii=False)}"

    async def _find_project(self, call: Call) -> str:
        request = self.request("/api/projects", name=self._project)
        for project in await self.get(call, request, list[_Named], "projects"):
            if project.name == self._project:
                return str(project.id)
        raise InputError(f"The server has no project {self._project!r} that you may see. Check project.")

    async def _workflows(self, call: Call, project: str, revision: str, **query: Any) -> list[_Named]:
        query |= {"revision": revision} if revision else {}
        request = self.request("/api/projects/{}/workflows", project, **query)
        return await self.get(call, request, list[_Named], "workflows")

    async def _find_workflow(self, call: Call, project: str) -> _Named:
        for workflow in await self._workflows(call, project, self._revision, name=self._workflow):
            if workflow.name == self._workflow:
                return workflow
        names = [workflow.name for workflow in await self._workflows(call, project, self._revision)]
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

    async def submit(self, call: Call, step_aside: StepAside) -> str:
        if call.note is None:
            await call.commit(self._new_identity(call.keys[0]))
        request = self.submission(call.keys[0], call.note)

        async def put() -> str:
            try:
                return await self._put(call, request)
            except Transient:  # perhaps only for this row, which the others could show
                await step_aside()
                raise

        try:
            return await call.send(put)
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

    def read(self, job_id: str, body: bytes) -> RemoteJob:
        document = exact(body)
        times = {"session_time": document.get("sessionTime"), "finished_at": document.get("finishedAt")}
        if not document["done"]:
            return RemoteJob(job_id, "running", "running", {"status": "running"} | times)
        status = "success" if document["success"] else "killed" if document["cancelRequested"] else "error"
        fields = {"status": status} | times
        return RemoteJob(job_id, "succeeded" if status == "success" else "failed", status, fields)

    async def collect(self, call: Call, job: RemoteJob) -> None:
        tasks = await self.get(call, self.request("/api/attempts/{}/tasks", job.id), list[_Task], "tasks")
        failed = [task for task in tasks if task.state == "error"]
        errors = [f"{task.full_name}: {(task.error or {}).get('message')}" for task in failed]
        stored = _stored(tasks)
        job.reason = "; ".join(errors)
        job.fields |= {"messages": errors} | ({"outputs": stored} if stored else {})


def _stored(tasks: list[_Task]) -> dict[str, Any]:
    """The stored values, as a task after all of these would see them."""
    # Tasks that call> or a loop adds are listed last, but ran in their parent's turn.
    places: dict[Any, tuple[int, ...]] = {}
    for number, task in enumerate(tasks):
        places[task.id or task.full_name] = (*places.get(task.parent_id, ()), number)
    stored: dict[str, Any] = {}
    for task in sorted(tasks, key=lambda task: places[task.id or task.full_name]):
        values = exact(bytes(task.store_params)) or {}
        is_query = not {"td>", "td_run>"}.isdisjoint(task.config or ())
        if is_query and "last_results" in values.get("td", ()) and isinstance(stored.get("td"), dict):
            stored["td"].pop("last_results", None)  # a query's row replaces the last one whole
        stored = merged(stored, values)
    return stored


def _is_instant(text: str) -> bool:
    try:
        return "T" in text and datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False
