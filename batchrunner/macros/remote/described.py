"""Any other submit-and-poll API, as the job's `[remote]` table describes it."""

from typing import Any

from batchrunner.macros.conditions import Condition
from batchrunner.macros.documents import decode, excerpt, paths
from batchrunner.macros.http.client import Client
from batchrunner.macros.http.messages import Request, Response, same_origin
from batchrunner.macros.http.page import paging_headers
from batchrunner.macros.http.page_styles import next_link
from batchrunner.macros.http.pages import LINKED
from batchrunner.macros.http.request import RequestTemplate
from batchrunner.macros.remote.server import RemoteJob, Server, StepAside, exact, id_in
from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.remote.table import RemoteTable
from batchrunner.macros.signs.errors import reported_error
from batchrunner.macros.signs.pages import read_signs
from batchrunner.macros.subtable import Text
from batchrunner.macros.templates import LOGIN_TOKEN, Scope
from batchrunner.model.contract import Call
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.outcomes import Failure, InDoubt, Key
from batchrunner.model.settings import Pairs

_LOCATION = "@location"


class DescribedTable(RemoteTable):
    title = "[remote]"
    required, required_to_submit = ("done_if", "failed_if"), ("id", "url")
    method: Text = "POST"
    json: Any = None
    form: Pairs | None = None
    id: Text = ""
    status_url: Text = ""
    done_if: Text = ""
    failed_if: Text = ""
    result_url: Text = ""
    trust_result: bool = False


class DescribedApi(Server):
    def __init__(self, settings: RemoteSettings, scope: Scope) -> None:
        super().__init__(settings, scope)
        table = DescribedTable.within(settings)
        self._id_path = table.id
        self._ids_found = self._ids_missed = False
        home = None
        if self.submits:
            self._submission = RequestTemplate(
                scope,
                table.url,
                method=table.method,
                headers=settings.headers,
                json=table.json,
                form=table.form or {},
                basic_auth=settings.basic_auth,
            )
            self.shown |= self._submission.shown
            home = _fixed_origin(self._submission, "url")

        self._by_location = table.id == _LOCATION and not table.status_url
        table.require("url" if self._by_location else "status_url")
        if not self._by_location and "{job_id" not in table.status_url:
            raise InputError("In [remote], status_url needs {job_id} where the job's id goes.")
        self._status = _JobUrl(settings, scope, table.status_url or table.url, "status_url", home)
        home = home or self._status.origin
        self._result = None
        if table.result_url:
            self._result = _JobUrl(settings, scope, table.result_url, "result_url", home)
            self.shown["result_url"] = self._result.shown
        if not self.submits:
            self.shown["status_url"] = self._status.shown

        self._is_done = Condition(table.done_if, "done_if")
        self._has_failed = Condition(table.failed_if, "failed_if")
        self._trusts_result, self._records = table.trust_result, settings.records or ""
        self._in_result = self._records.removeprefix("result.") if self._records.startswith("result.") else ""
        self.client = Client(settings, scope, home=home)
        self._fetch = self.client.fetch if settings.idempotent else self.client.fetch_once

    def submission(self, key: Key) -> Request:
        return self._submission.render([key])

    async def submit(self, call: Call, step_aside: StepAside) -> str:
        if self._ids_missed and not self._ids_found:  # each further job would be lost from sight too
            raise Stopped(f"The first job has no id at {self._id_path!r}. See the error log, and correct id.")
        response = await call.send(self._fetch, call, self.submission(call.keys[0]))
        if self._id_path == _LOCATION:
            job_id = response.headers.get("Location")
        else:
            job_id = id_in(response, self._id_path)
        if job_id:
            self._ids_found = True
            return job_id
        self._ids_missed = True
        doubt = self.unreadable(InDoubt, f"The reply to the submit has no id at {self._id_path!r}", response)
        doubt.message += f". The job may have started. {_paths_in(response.body)}Check id in [remote]."
        raise doubt

    def inquiry(self, job_id: str, key: Key) -> Request:
        request = self._status.render(job_id, key)
        return self.client.leading_to(request, job_id) if self._by_location else request

    def read(self, job_id: str, body: bytes) -> RemoteJob:
        document, kept = decode(body), exact(body)
        fields = kept if isinstance(kept, dict) else {"status": kept}
        said = excerpt(self._scope.secrets.hide(str(document)), 500)
        if self._has_failed(document):
            return RemoteJob(job_id, "failed", "failed_if holds", fields, said)
        if self._is_done(document):
            if self._is_done.paths and not self._is_done.paths_in(document):
                raise Failure(
                    "done_if is true only because the status lacks the fields that it tests. "
                    f"{_paths_in(body)}Test a field that a finished job has."
                )
            return RemoteJob(job_id, "succeeded", "done", fields)
        return RemoteJob(job_id, "running", f"neither done nor failed ({said})", fields)

    async def collect(self, call: Call, job: RemoteJob) -> None:
        if job.outcome != "succeeded":
            return
        self._refuse_doubtful(decode(job.row()), None if self._result else self._records or None)
        if self._result is None:
            return
        response = await call.send(self.fetch_result, call, self._result.render(job.id, call.keys[0]))
        try:
            result = exact(response.body)
        except (ValueError, RecursionError):
            raise self.unreadable(Failure, "The result is not JSON", response) from None
        self._refuse_doubtful(decode(response.body), self._in_result, response)
        if "result" in job.fields:
            job.fields["status.result"] = job.fields.pop("result")
        job.fields["result"] = result

    def review(self, row: dict[str, Any]) -> None:
        if self._result:
            self._refuse_doubtful(row.pop("result", None), self._in_result)
        self._refuse_doubtful(row, None if self._result else self._records or None)

    def _refuse_doubtful(self, document: Any, records: str | None, response: Response | None = None) -> None:
        """Fail if the last status, or the result in `response`, is an error or one page of several."""
        if self._trusts_result:
            return
        sign = None
        if response:
            headers = paging_headers(response)
            sign = LINKED if next_link(response) else read_signs(document, records, headers=headers).more
        elif records is not None:
            sign = read_signs(document, records).more
        if field := reported_error(document, has_records=None):
            doubt = f"reports an error: {field} is {document[field]!r}"
        elif sign:
            doubt = f"is one page of several: {sign.words}"
        else:
            return
        raise Failure(
            f"The {'result' if self._result and records is not None else 'status'} "
            f"{excerpt(self._scope.secrets.hide(doubt))}. "
            "To take it as it is, put this in [remote]: trust_result = true"
        )


class _JobUrl:
    """A URL that holds `{job_id}`, and perhaps columns. Only on the API's own origin has it the headers."""

    def __init__(self, settings: RemoteSettings, scope: Scope, url: str, name: str, home: str | None) -> None:
        params = {name: value for name, value in settings.param_texts.items() if name.lower() != "job_id"}
        own = Scope(params, scope.secrets)
        own.columns, own.variables = ["job_id"], scope.variables
        self._template = RequestTemplate(own, url)
        self.origin, self.shown = _fixed_origin(self._template, name), self._template.url.shown
        if home is None or same_origin(home, self.origin):
            self._template = RequestTemplate(
                own, url, headers=settings.headers, basic_auth=settings.basic_auth
            )
        elif LOGIN_TOKEN in url:
            raise InputError(
                f"In [remote], {name} is on a different site from url, so it gets no {{@token}}."
            )
        self._columns = [scope.compile(f"{{{column}}}", name) for column in own.columns[1:]]

    def render(self, job_id: str, key: Key) -> Request:
        return self._template.render([(job_id, *(column.fill(key) for column in self._columns))])


def _fixed_origin(template: RequestTemplate, name: str) -> str:
    if template.url.origin is None:
        raise InputError(
            f"In [remote], {name} must name its host itself. If the server answers a submit with the "
            f'address of the status in a Location header, set id = "{_LOCATION}" and no status_url.'
        )
    return template.url.origin


def _paths_in(body: bytes) -> str:
    try:
        return f"The reply has: {paths(decode(body)) or 'no fields'}. "
    except ValueError:
        return ""
