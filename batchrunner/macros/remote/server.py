"""What submit-and-poll needs to know about a kind of server."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote, urlencode

import msgspec

from batchrunner.macros.base import Memory
from batchrunner.macros.documents import decode, quoting
from batchrunner.macros.http.client import Client
from batchrunner.macros.http.login import Login
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.request import RequestTemplate
from batchrunner.macros.remote.settings import RemoteSettings
from batchrunner.macros.remote.table import RemoteTable
from batchrunner.macros.templates import Scope, Template
from batchrunner.model.contract import Call, T
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Failure, Key, Transient
from batchrunner.model.settings import as_typed
from batchrunner.tables.replies import lookup, parse

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
StepAside = Callable[[], Awaitable[None]]
"""Lets the next row submit. Only for a submit that can never be in doubt."""


@dataclass
class RemoteJob:
    """A remote job, as last seen."""

    id: str
    outcome: Literal["submitted", "running", "succeeded", "failed"]
    status: str = ""
    """In the server's words."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The further columns of its row."""
    reason: str = ""
    """Why it failed, or what may be holding it up."""

    def row(self) -> bytes:
        """As JSON. A field of the server's that differs from ours of that name becomes `status.NAME`."""
        row: dict[str, Any] = {"job_id": self.id, "outcome": self.outcome}
        for name, value in self.fields.items():
            if name not in row:
                row[name] = value
            elif str(value) != row[name]:
                row[f"status.{name}"] = value
        return msgspec.json.encode(row)


class Full(Failure):
    """The server takes no more jobs for now."""


class Server(ABC):
    """An adapter. It raises Transient only where the same step may safely be taken again."""

    client: Client
    reads_every_column = False

    def __init__(self, settings: RemoteSettings, scope: Scope) -> None:
        self.shown: dict[str, str] = {}
        """What makes its results stale when it changes."""
        self.columns: Sequence[str] = ()
        self.submits = settings.job_id is None
        self._scope = scope

    def check(self, keys: Iterable[tuple[int, Key]]) -> None:  # noqa: B027
        """As `Macro.check`."""

    async def prepare(self, call: Call, memory: Memory) -> None:  # noqa: B027
        """As `Macro.prepare`."""

    @abstractmethod
    def submission(self, key: Key) -> Request:
        """The request that starts this key's job."""

    @abstractmethod
    async def submit(self, call: Call, step_aside: StepAside) -> str:
        """Start the job, or carry on from the call's note, and give the job's id."""

    @abstractmethod
    def inquiry(self, job_id: str, key: Key) -> Request:
        """The request for a job's status."""

    @abstractmethod
    def read(self, job_id: str, body: bytes) -> RemoteJob:
        """What the reply to an inquiry says. It may raise whatever a wrong shape causes."""

    async def collect(self, call: Call, job: RemoteJob) -> None:  # noqa: B027
        """Complete a job that has ended with whatever takes further requests."""

    def review(self, row: dict[str, Any]) -> None:  # noqa: B027
        """Raise a Failure if `collect` would refuse this stored row of a job that has succeeded."""

    async def look(self, call: Call, job_id: str) -> RemoteJob:
        return await call.send(self._look, call, job_id, self.inquiry(job_id, call.keys[0]))

    async def _look(self, call: Call, job_id: str, inquiry: Request) -> RemoteJob:
        response = await self.client.fetch(call, inquiry)
        try:
            return self.read(job_id, response.body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # a maintenance page?
            raise self.unreadable(Transient, "The reply is not a job's status", response) from None

    async def fetch_result(self, call: Call, request: Request) -> Response:
        """Give this to `Call.send`. It takes no promise of a result, and no part of one, for the result."""
        response = await self.client.fetch(call, request)
        if response.status in (202, 206):
            what = "not ready yet" if response.status == 202 else "only a part"
            raise self.unreadable(Transient, f"HTTP {response.status}: the result is {what}", response)
        return response

    def unreadable(self, kind: type[Failure], what: str, response: Response) -> Failure:
        return quoting(kind, what, response.body, self._scope.secrets, response.status)


def exact(body: bytes) -> Any:
    """A JSON document that can be encoded again with every digit and character. Raises ValueError."""
    decode(body)  # `parse` trusts that it is given JSON
    return parse([body])[0]


def id_in(response: Response, path: str | None) -> str | None:
    """The job's id in the reply to a submit."""
    try:
        found = lookup(decode(response.body), path)
    except ValueError:
        return None
    return str(found) if type(found) in (str, int) and found != "" else None


class WorkflowServer(Server):
    """A server with a JSON API under one address, whose workflows take named values."""

    def __init__(
        self,
        settings: RemoteSettings,
        scope: Scope,
        table: RemoteTable,
        values: str,
        login: Login | None = None,
    ) -> None:
        """`values` is the table's setting that says what to send. Without it, every column is sent."""
        super().__init__(settings, scope)
        table.constant("url", scope)
        base = RequestTemplate(
            scope, table.url.rstrip("/"), headers=settings.headers, basic_auth=settings.basic_auth
        )
        if scope.columns:
            raise InputError(f"With {table.title}, a header cannot read the column {scope.columns[0]!r}.")
        self._base = base.render([()])
        self.shown |= {name: text for name, text in base.shown.items() if name != "method"}

        named = getattr(table, values) if self.submits else {}
        self.reads_every_column = named is None
        self.templates: Mapping[str, Template] = {
            name: scope.compile(as_typed(value), f"{name} in {table.title}", name=name)
            for name, value in (named or {}).items()
        }
        self.shown |= {f"{values}.{name}": template.shown for name, template in self.templates.items()}
        self.client = Client(settings, scope, home=self._base.origin, login=login)

    @property
    def names(self) -> Sequence[str]:
        """The names of the values that each job gets."""
        return self.columns if self.reads_every_column else list(self.templates)

    def values(self, key: Key) -> dict[str, str]:
        if self.reads_every_column:
            return dict(zip(self.columns, key, strict=True))
        return {name: template.fill(key) for name, template in self.templates.items()}

    def request(self, path: str, *ids: str, method: str = "GET", body: Any = None, **query: Any) -> Request:
        """A request for a path under the server's address, with an id in place of each `{}`."""
        if any(each in ("", ".", "..") for each in ids):
            raise Failure("An id cannot be empty, or only dots. Not sent.")
        target = self._base.target.rstrip("/") + path.format(*(quote(each, safe="") for each in ids))
        request = self._base._replace(method=method, target=target + "?" * bool(query) + urlencode(query))
        if body is None:
            return request
        headers = f"{request.headers}Content-Type: application/json\r\n"
        return request._replace(headers=headers, body=msgspec.json.encode(body))

    async def get(self, call: Call, request: Request, shape: type[T], inside: str = "") -> T:
        """The reply, or its field `inside`."""
        return self.shaped(await call.send(self.client.fetch, call, request), shape, inside)

    def shaped(self, response: Response, shape: type[T], inside: str = "") -> T:
        try:
            body = _fields(response.body)[inside] if inside else response.body
            return msgspec.json.decode(body, type=shape)
        except (ValueError, KeyError):
            what = f"Unexpected reply to {response.request.target}"
            raise self.unreadable(Failure, what, response) from None
