"""Alteryx Server. Nothing in its API prevents a second job, so a submit is never sent twice."""

import asyncio
import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from batchrunner.macros.base import Memory
from batchrunner.macros.http.messages import Request
from batchrunner.macros.http.oauth import OAuth
from batchrunner.macros.http.statuses import failure_for
from batchrunner.macros.remote.server import RemoteJob, StepAside, WorkflowServer, exact, id_in
from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.remote.table import RemoteTable
from batchrunner.macros.subtable import Text
from batchrunner.macros.templates import Scope
from batchrunner.model.contract import Call
from batchrunner.model.errors import InputError, Stopped, did_you_mean
from batchrunner.model.outcomes import Failure, InDoubt, Key
from batchrunner.model.settings import Pairs
from batchrunner.tables.atomic import replacing
from batchrunner.tables.columns import find_column, listing
from batchrunner.tables.sinks.partitions import file_stems

_SUBMIT = {"v1": "/v1/workflows/{}/jobs/", "v2": "/user/v2/workflows/{}/jobs", "v3": "/v3/workflows/{}/jobs"}
_PRIORITIES = ("Low", "Medium", "High", "Critical")
_LEVELS: dict[Any, str] = {1: "info", 2: "warning", 3: "error", 5: "conversion error"}
_AMBIGUOUS = {408, *range(500, 600)}
_TIME_TO_LIST = 30  # the list is only a help, and not worth sitting out an outage for
_CLOCK_SKEW = 300
_FARTHEST_ZONE = 14 * 3600
_PAGE, _MOST_PAGES, _MOST_CANDIDATES = 100, 5, 10
_NEWEST_FIRST: dict[str, Any] = {"sortField": "createdate", "direction": "desc"}
_QUEUED = (
    "No job is leaving the server's queue. A server with one slot may be blocked by the caller itself: "
    "if this run is part of a job on that server, set wait = false, or run it elsewhere."
)


class AlteryxTable(RemoteTable):
    title = "[alteryx_server]"
    required, required_to_submit = ("url", "client_id", "client_secret"), ("workflow",)
    client_id: Text = ""
    client_secret: Text = ""
    workflow: Text = ""
    questions: Pairs | None = None
    api_version: Text = "v3"
    priority: Text = ""
    credential_id: Text = ""
    worker_tag: Text = ""
    download: Text = ""
    download_format: Text = ""


class _Question(msgspec.Struct):
    name: str


class _Listed(msgspec.Struct, rename="camel"):
    id: str
    create_date: str | None = None


class AlteryxServer(WorkflowServer):
    def __init__(self, settings: RemoteSettings, scope: Scope) -> None:
        table = AlteryxTable.within(settings)
        oauth = OAuth(
            table.constant("url", scope).fill().rstrip("/") + "/oauth2/token",
            scope.setting(table.client_id, "client_id"),
            scope.setting(table.client_secret, "client_secret"),
            scope.secrets,
        )
        super().__init__(settings, scope, table, "questions", oauth)
        workflow = table.constant("workflow", scope)
        self._workflow = workflow.fill().strip()
        self._version = "v" + table.api_version.lower().removeprefix("v")
        if self._version not in _SUBMIT:
            raise InputError('In [alteryx_server], api_version must be "v1", "v2" or "v3".')
        # How and as whom a job runs is no change to the job, so these have a scope of their own.
        self._options = self._job_options(table, Scope(settings.param_texts, scope.secrets))
        self._folder = Path(table.download) if table.download else None
        self._format = table.download_format
        self.shown["workflow"] = workflow.shown
        if self._folder:
            self.shown["download"] = f"{self._folder.name} {self._format}".strip()
        self._spellings: dict[str, str] = {}
        self._our_jobs: set[str] = set()

    def _job_options(self, table: AlteryxTable, scope: Scope) -> dict[str, str]:
        priority, credential, tag = (
            table.constant(name, scope).fill().strip() for name in ("priority", "credential_id", "worker_tag")
        )
        priority = {str(number): name for number, name in enumerate(_PRIORITIES)}.get(priority, priority)
        if (priority := priority.title()) not in ("", "Default", *_PRIORITIES):
            raise InputError(f"In [alteryx_server], priority must be Default, {', '.join(_PRIORITIES)}.")
        if self._version != "v3":
            priority = str(_PRIORITIES.index(priority)) if priority in _PRIORITIES else ""
            if tag or (credential and self._version == "v1"):
                name, needed = ("worker_tag", '"v3"') if tag else ("credential_id", '"v2" or "v3"')
                raise InputError(f"The {self._version} API takes no {name}. Set api_version = {needed}.")
        options = {"priority": priority, "credentialId": credential, "workerTag": tag}
        return {name: value for name, value in options.items() if value}

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:
        if self._folder and self._folder.is_file():
            raise InputError(f"download names the file {self._folder}. Name a folder.")

    async def prepare(self, call: Call, memory: Memory) -> None:
        self._our_jobs = memory.recorded("job_id")
        if not self.names:
            return
        questions = await self._questions(call)
        answered_by: dict[str, str] = {}
        for name in self.names:
            if len(found := find_column(name, questions)) != 1:
                raise InputError(
                    f"The app has no question {name!r}.{did_you_mean(name, questions)} Its questions: "
                    f"{listing(questions)}. Rename the column, or say in [alteryx_server] exactly what to "
                    'send: questions = { Question = "{column}" }.'
                )
            if (twin := answered_by.setdefault(found[0], name)) != name:
                raise InputError(
                    f"Both {twin!r} and {name!r} would answer the question {found[0]!r}. Say in "
                    f'[alteryx_server] which to send: questions = {{ "{found[0]}" = "{{{name}}}" }}.'
                )
        self._spellings = {name: question for question, name in answered_by.items()}

    async def _questions(self, call: Call) -> list[str]:
        paths = ["/v3/workflows/{}/questions", *["/v1/workflows/{}/questions/"] * (self._version != "v3")]
        for path in paths:
            request = self.request(path, self._workflow)
            try:  # these statuses are about the workflow, not about the credentials
                response = await call.send(self.client.fetch, call, request, (403, 404))
            except Stopped as error:
                if getattr(error.__cause__, "status", None) not in (404, 405):
                    raise
                raise InputError("No API answers at url. It is normally https://HOST/webapi.") from None
            if response.status < 300:
                return [each.name for each in self.shaped(response, list[_Question])]
        raise InputError(self._not_found(response.status))

    def _not_found(self, status: int) -> str:
        return (
            f"The server has no workflow {self._workflow!r} that this user may run (HTTP {status}). Check "
            'workflow, which is its id and not its name. An early server needs api_version = "v2" or "v1".'
        )

    def submission(self, key: Key) -> Request:
        answers = [{"name": self._spellings.get(n, n), "value": v} for n, v in self.values(key).items()]
        body = {"questions": answers, **self._options}
        return self.request(_SUBMIT[self._version], self._workflow, method="POST", body=body)

    async def submit(self, call: Call, step_aside: StepAside) -> str:
        try:
            if call.note:
                raise InDoubt("The run ended while this submit was in flight")
            job_id = await call.send(self._post, call, self.submission(call.keys[0]))
        except InDoubt as doubt:
            candidates = "The workflow's jobs could not be listed in time."
            with suppress(TimeoutError):
                async with asyncio.timeout(_TIME_TO_LIST):
                    candidates = await self._candidates(call, call.note["submitted_at"])
            doubt.message = (
                f"{doubt.sentence} The job may have started. {candidates} Look on the server; "
                "if this row has no job there, release it with batchrunner reset."
            )
            raise
        except Failure as failure:
            if failure.status == 404:  # true of every row
                raise (Stopped if self._our_jobs else InputError)(self._not_found(404)) from None
            raise
        self._our_jobs.add(job_id)
        return job_id

    async def _post(self, call: Call, request: Request) -> str:
        note = {"submitted_at": time.time()}  # so that the next run can list the jobs since then
        response = await self.client.fetch_once(call, request, _AMBIGUOUS, note)
        if response.status in _AMBIGUOUS:
            raise failure_for(response, self._scope.secrets).recast(InDoubt)
        if (job_id := id_in(response, "id")) is None:
            raise self.unreadable(InDoubt, "The reply to the submit names no job", response)
        return job_id

    async def _candidates(self, call: Call, submitted_at: float) -> str:
        path = "/v3/workflows/{}/jobs" if self._version == "v3" else "/v1/workflows/{}/jobs/"
        recent: dict[str, str | None] = {}  # by id, since offsets shift as jobs arrive
        try:
            for offset in range(0, _PAGE * _MOST_PAGES, _PAGE):
                request = self.request(path, self._workflow, **_NEWEST_FIRST, offset=offset, limit=_PAGE)
                page = await self.get(call, request, list[_Listed])
                new = [job for job in page if _may_follow(job.create_date, submitted_at)]
                recent |= {job.id: job.create_date for job in new}
                if len(new) < _PAGE:
                    break
        except Failure as failure:
            return f"The workflow's jobs could not be listed ({failure.message.rstrip('.')})."
        found = [f"{job} (created {at})" for job, at in recent.items() if job not in self._our_jobs]
        if not found:
            return "The server lists no job that could be this row's, but one may still appear."
        more = f" and {len(found) - _MOST_CANDIDATES} more" if len(found) > _MOST_CANDIDATES else ""
        return f"Candidate jobs, newest first: {', '.join(found[:_MOST_CANDIDATES])}{more}."

    def inquiry(self, job_id: str, key: Key) -> Request:
        return self.request("/v3/jobs/{}" if self._version == "v3" else "/v1/jobs/{}/", job_id)

    def read(self, job_id: str, body: bytes) -> RemoteJob:
        document = exact(body)
        status, disposition = document["status"], document.get("disposition")
        messages = list(map(_message, document.get("messages") or ()))
        outputs = list(map(_output, document.get("outputs") or ()))
        fields = {"status": status, "disposition": disposition, "messages": messages, "outputs": outputs}
        if status not in ("Completed", "Cancelled", "Error"):
            return RemoteJob(job_id, "running", status, fields, _QUEUED if status == "Queued" else "")
        errors = "; ".join(f"tool {m['tool_id']}: {m['text']}" for m in messages if m["level"] == "error")
        passed = status == "Completed" and disposition in ("Success", "Warning") and not errors
        said = f"{status}, disposition {disposition}"
        return RemoteJob(job_id, "succeeded" if passed else "failed", said, fields, errors)

    async def collect(self, call: Call, job: RemoteJob) -> None:
        if job.outcome == "succeeded" and job.fields["disposition"] == "Warning":
            call.tell("Some jobs passed with warnings: see the columns disposition and messages.")
        if job.outcome != "succeeded" or self._folder is None:
            return
        outputs = job.fields["outputs"]
        formats = [self._format_of(output) for output in outputs]
        folder = self._folder / file_stems([job.id])[job.id]
        for output, format, name in zip(outputs, formats, _file_names(outputs, formats), strict=True):
            request = self.request("/v1/jobs/{}/output/{}", job.id, output["id"], format=format)
            response = await call.send(self.fetch_result, call, request)
            is_page = "html" in response.headers.get("Content-Type", "") and ".htm" not in name.lower()
            if is_page and response.request != request:
                raise self.unreadable(Failure, f"A redirect led to a web page in place of {name}", response)
            output["path"] = str(await asyncio.to_thread(_save, folder / name, response.body))

    def _format_of(self, output: dict[str, Any]) -> str:
        offered: dict[str, str] = {name.lower(): name for name in output["formats"]}
        wanted = (self._format.lower(), "raw", *offered)
        return next((offered[name] for name in wanted if name in offered), "Raw")


def _message(given: dict[str, Any]) -> dict[str, Any]:
    level = _LEVELS.get(status := given.get("status"), str(status))
    return {"level": level, "tool_id": given.get("toolId"), "text": given.get("text")}


def _output(given: dict[str, Any]) -> dict[str, Any]:
    name = given.get("fileName") or given.get("name") or ""
    formats = given.get("availableFormats") or given.get("formats") or []
    return {"id": str(given["id"]), "name": name, "formats": formats}


def _may_follow(created: str | None, submitted_at: float) -> bool:
    try:
        moment = datetime.fromisoformat(created or "")
    except ValueError:
        return True
    slack = _CLOCK_SKEW + (0 if moment.tzinfo else _FARTHEST_ZONE)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() >= submitted_at - slack


def _file_names(outputs: list[dict[str, Any]], formats: list[str]) -> list[str]:
    """The server's names, made safe and distinct on every system."""
    stems, endings = [], []
    for output, format in zip(outputs, formats, strict=True):
        stem, dot, ending = re.split(r"[\\/]", output["name"])[-1].rpartition(".")
        stems.append((stem if dot else ending) or "output")
        ending = format.lower() if format.lower() != "raw" else ending if dot else ""
        endings.append(f".{ending}" if re.fullmatch(r"[A-Za-z0-9]{1,10}", ending) else "")
    safe = file_stems(list(dict.fromkeys(stems)))
    names = [safe[stem] + ending for stem, ending in zip(stems, endings, strict=True)]
    twins = Counter(map(str.casefold, names))
    return [
        name if twins[name.casefold()] == 1 else f"{safe[stem]}~{number}{ending}"
        for number, (name, stem, ending) in enumerate(zip(names, stems, endings, strict=True), 1)
    ]


def _save(path: Path, content: bytes) -> Path:
    """Another file of that name, perhaps the user's edit of an earlier download, stays as it is."""
    try:
        while path.exists() or path.is_symlink():
            if path.is_file() and path.read_bytes() == content:
                return path.resolve()
            path = path.with_stem(f"{path.stem}~{hashlib.sha256(content).hexdigest()[:6]}")
        with replacing(path) as temporary:
            temporary.write_bytes(content)
        return path.resolve()
    except (OSError, InputError) as error:
        raise Stopped(f"A job's output could not be saved: {error}. Fix that, then run again.") from error
