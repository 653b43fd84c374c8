"""Stand-ins for Alteryx Server, Digdag and a plain job API, which count the jobs that they start.

They follow the vendors' documents and source code. None has been compared with a live server.
"""

import io
import json
import posixpath
import re
import tarfile
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qs

from aiohttp import web

from tests.support import reply

FOREVER = 1e9


@dataclass
class Started:
    id: str
    values: dict
    body: dict
    ends_at: float
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def ended(self):
        return time.monotonic() >= self.ends_at

    @property
    def fails(self):
        return "bad" in self.values.values()


class Fake:
    """`before(seen)` may answer in the server's place; `after(seen, job)` may replace a submit's reply."""

    def __init__(self, serve):
        self.jobs = {}
        self.lasts = lambda values: 0.03
        self.before = lambda seen: None
        self.after = lambda seen, job: None
        self.most_unfinished = 0
        self.api = serve(self._handle)
        self.url = self.api.url

    @property
    def unfinished(self):
        return sum(not job.ended for job in self.jobs.values())

    def started(self, name="dept"):
        return [job.values.get(name) for job in list(self.jobs.values())]

    def end_all(self):
        self.lasts = lambda values: 0
        for job in self.jobs.values():
            job.ends_at = 0

    def start(self, values, body=None):
        job = Started(str(1001 + len(self.jobs)), values, body, time.monotonic() + self.lasts(values))
        self.jobs[job.id] = job
        self.most_unfinished = max(self.most_unfinished, self.unfinished)
        return job

    def _handle(self, seen):
        if (answer := self.before(seen)) is not None:
            return answer
        for method, pattern, handler in self.routes():
            if seen.method == method and (match := re.fullmatch(pattern, seen.path)):
                return handler(seen, *match.groups())
        return 404

    def _submitted(self, seen, job, answer):
        replaced = self.after(seen, job)
        return answer if replaced is None else replaced


class Alteryx(Fake):
    kind = "alteryx_server"
    SECRET = "s3cret-of-the-client"

    def __init__(self, serve):
        super().__init__(serve)
        self.questions = ["dept", "Year"]
        self.tokens = {}
        self.uses_per_token = FOREVER
        self.ending = {}
        self.running_status = "Running"
        self.files = {}

    def table(self, **more):
        account = {"client_id": "analyst", "client_secret": self.SECRET}
        return {"url": f"{self.url}/webapi", **account, "workflow": "app1"} | more

    def routes(self):
        yield "POST", "/webapi/oauth2/token", self._token
        for method, pattern, handler in [
            ("GET", "/v3/workflows/app1/questions", lambda _: [{"name": name} for name in self.questions]),
            ("POST", "/(?:(?:v3|user/v2)/workflows/app1/jobs|v1/workflows/app1/jobs/)", self._submit),
            ("GET", "/(?:v3/workflows/app1/jobs|v1/workflows/app1/jobs/)", self._list),
            ("GET", r"/(?:v3/jobs/(\d+)|v1/jobs/(\d+)/)", self._status),
            ("GET", r"/v1/jobs/\d+/output/(\w+)", self._output),
        ]:
            yield method, f"/webapi{pattern}", self._authorized(handler)

    def _token(self, seen):
        if parse_qs(seen.body.decode()).get("client_secret") != [self.SECRET]:
            return 401
        self.tokens[token := f"token-with-number-{len(self.tokens)}"] = 0
        return {"access_token": token, "expires_in": 3600}

    def _authorized(self, handler):
        def guarded(seen, *groups):
            token = seen.headers.get("Authorization", "").removeprefix("Bearer ")
            if self.tokens.get(token, FOREVER) >= self.uses_per_token:
                return 401
            self.tokens[token] += 1
            return handler(seen, *filter(None, groups))

        return guarded

    def _submit(self, seen):
        job = self.start({each["name"]: each["value"] for each in seen.json["questions"]}, seen.json)
        return self._submitted(seen, job, {"id": job.id, "status": "Queued", "disposition": "None"})

    def _list(self, seen):
        offset, limit = int(seen.query["offset"]), int(seen.query["limit"])
        jobs = list(reversed(self.jobs.values()))[offset : offset + limit]
        return [{"id": job.id, "createDate": job.at.strftime("%Y-%m-%dT%H:%M:%S.%f0Z")} for job in jobs]

    def _status(self, seen, job_id):
        if (job := self.jobs.get(job_id)) is None:
            return 404
        if not job.ended:
            return {"id": job_id, "status": self.running_status, "disposition": "None", "messages": None}
        level, text = (3, "No such department") if job.fails else (1, "12 records were written")
        outputs = [
            {"id": f"o{number}", "fileName": name, "availableFormats": ["Csv", "Raw"]}
            for number, name in enumerate(self.files)
        ]
        return {
            "id": job_id,
            "status": "Completed",
            "disposition": "Error" if job.fails else "Success",
            "messages": [{"status": level, "text": text, "toolId": 7}],
            "outputs": outputs,
        } | self.ending

    def _output(self, seen, output_id):
        return web.Response(body=list(self.files.values())[int(output_id[1:])])


class Digdag(Fake):
    kind = "digdag"

    def __init__(self, serve):
        super().__init__(serve)
        self.most_attempts = 100
        self.revisions, self.projects = {}, {}
        self.ran = []
        """What each echo> printed."""
        self._sessions, self._task_lists = set(), {}
        self.push({"+load": {"echo>": "${dept}"}})

    def table(self, **more):
        return {"url": self.url, "project": "finance", "workflow": "close"} | more

    def push(self, config, files=None, texts=None):
        """`files` are the project's other .dig files; `texts` are archived as they are written."""
        number = len(self.revisions) + 1
        workflow = {"id": str(70 + number), "name": "close", "revision": f"r{number}", "config": config}
        self.revisions[workflow["revision"]] = workflow
        self.projects[workflow["revision"]] = {"close": config} | (files or {}), texts or {}

    def routes(self):
        return [
            ("GET", "/api/projects", self._projects),
            ("GET", "/api/projects/5/workflows", self._workflows),
            ("GET", "/api/projects/5/archive", self._archive),
            ("GET", r"/api/workflows/(\d+)", lambda _, number: self.revisions[f"r{int(number) - 70}"]),
            ("PUT", "/api/attempts", self._submit),
            ("GET", r"/api/attempts/(\d+)", self._status),
            ("GET", r"/api/attempts/(\d+)/tasks", self._tasks),
        ]

    def _projects(self, seen):
        return {"projects": [{"id": "5", "name": "finance"}] * (seen.query["name"] == "finance")}

    def _workflows(self, seen):
        workflow = self.revisions.get(seen.query.get("revision", f"r{len(self.revisions)}"))
        if workflow is None:
            return 404
        listed = [
            workflow if name == "close" else workflow | {"id": "900", "name": name, "config": config}
            for name, config in self.projects[workflow["revision"]][0].items()
            if "/" not in name and seen.query.get("name", name) == name  # a subfolder holds no workflows
        ]
        return {"workflows": listed}

    def _archive(self, seen):
        files, texts = self.projects[seen.query["revision"]]
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
            for name, text in ({f"{n}.dig": json.dumps(c) for n, c in files.items()} | texts).items():
                member = tarfile.TarInfo(name)
                member.size = len(text.encode())
                tar.addfile(member, io.BytesIO(text.encode()))
        return web.Response(body=archive.getvalue(), content_type="application/gzip")

    def _execute(self, job):
        """Run echo>, td> (whose query is the JSON of its row), call> and require>, and list the tasks."""
        files = self.projects[f"r{int(job.body['workflowId']) - 70}"][0]
        session, listed = datetime.fromisoformat(job.body["sessionTime"]), []

        def add(name, config, parent, into):
            own = {key: value for key, value in config.items() if key[0] != "+"}
            task = {"id": str(len(into) + 1), "parentId": parent, "fullName": name, "config": own}
            into.append(task := task | {"state": "success", "error": {}, "storeParams": {}})
            children = [add(name + k, v, task["id"], into) for k, v in config.items() if k[0] == "+"]
            return task, children

        def run(task, children, params, folder, into):
            config = task["config"]
            params = params | config.get("_export", {})

            def fill(text):
                return re.sub(r"\$\{(\w+)\}", lambda match: params.get(match[1], ""), text)

            if "echo>" in config:
                self.ran.append(fill(config["echo>"]))
                task["storeParams"] = {"rows": 12}
            if "td>" in config:
                results = (
                    {"last_results": json.loads(config["td>"])} if config.get("store_last_results") else {}
                )
                task["storeParams"] = {"td": {"last_job_id": task["id"], **results}}
            if "call>" in config:
                path = posixpath.normpath(posixpath.join(folder, fill(config["call>"]).removesuffix(".dig")))
                called = add(task["fullName"] + "^sub", files[path], task["id"], into)
                run(*called, params, posixpath.dirname(path), into)
            if name := config.get("require>"):
                attempt = fill(config.get("retry_attempt_name", ""))
                if (identity := (name, config.get("session_time", session), attempt)) not in self._sessions:
                    self._sessions.add(identity)
                    given = {key: fill(value) for key, value in config.get("params", {}).items()}
                    run(
                        *add(name, files[name], None, theirs := []),
                        given | {"retry_attempt_name": attempt},
                        "",
                        theirs,
                    )
            for child in children:
                run(*child, params, folder, into)

        built_in = {"attempt_id": job.id, "retry_attempt_name": job.body["retryAttemptName"]}
        run(*add("+close", files["close"], None, listed), job.values | built_in, "", listed)
        return listed

    def _submit(self, seen):
        def identity(body):
            return int(datetime.fromisoformat(body["sessionTime"]).timestamp()), body.get("retryAttemptName")

        if self.unfinished >= self.most_attempts:  # before the duplicate check, as in Digdag
            return reply({"message": "Too many attempts running. Limit: 2", "status": 400}, 400)
        for job in self.jobs.values():
            if identity(job.body) == identity(seen.json):
                return reply(self._attempt(job), 409)
        job = self.start(seen.json["params"], seen.json)
        self._task_lists[job.id] = self._execute(job)
        return self._submitted(seen, job, self._attempt(job))

    def _status(self, seen, job_id):
        return self._attempt(self.jobs[job_id]) if job_id in self.jobs else 404

    def _attempt(self, job):
        ended = job.ended
        state = {"done": ended, "success": ended and not job.fails, "cancelRequested": False}
        return job.body | state | {"id": job.id, "params": job.values | {"last_session_time": "then"}}

    def _tasks(self, seen, job_id):
        tasks = self._task_lists[job_id]
        if self.jobs[job_id].fails:
            tasks[0]["state"] = "group_error"
            tasks[-1] |= {"state": "error", "error": {"message": "No such department"}, "storeParams": {}}
        return {"tasks": tasks}


class Exports(Fake):
    kind = "remote"

    def table(self, **more):
        table = {
            "url": f"{self.url}/exports",
            "json": {"dept": "{dept}"},
            "id": "export.id",
            "status_url": f"{self.url}/exports/{{job_id}}",
            "done_if": "state == 'ready'",
            "failed_if": "state == 'broken'",
        }
        return {name: value for name, value in (table | more).items() if value is not None}

    def routes(self):
        return [
            ("POST", "/exports", self._submit),
            ("GET", r"/exports/(\d+)", self._status),
            ("GET", r"/exports/(\d+)/rows", lambda _, id: {"rows": [{"n": 1}, {"n": 2}]}),
        ]

    def _submit(self, seen):
        job = self.start(seen.json)
        answer = reply({"export": {"id": int(job.id)}}, 202, location=f"/exports/{job.id}")
        return self._submitted(seen, job, answer)

    def _status(self, seen, job_id):
        if (job := self.jobs.get(job_id)) is None:
            return 404
        if job.ended and job.fails:
            return {"state": "broken", "why": "No such department"}
        return {"state": "ready" if job.ended else "working"}


def is_submit(seen):
    return seen.method in ("POST", "PUT") and not seen.path.endswith("/token")


def is_poll(seen):
    return seen.method == "GET" and re.search(r"/\d{4}/?$", seen.path) is not None
