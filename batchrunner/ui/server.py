"""The page's files, and its API: a POST names a function, and holds its arguments as JSON."""

import asyncio
import inspect
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib import resources
from pathlib import Path
from typing import Any, get_type_hints
from urllib.parse import quote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from batchrunner.demo import job as demo
from batchrunner.model.errors import BatchrunnerError, InputError, os_errors
from batchrunner.ui import editing, folder, guards
from batchrunner.ui.credentials import PageCredentials
from batchrunner.ui.jobs import DemoApi, is_workflow, job_files, job_path, loads_code, open_job, statuses_of
from batchrunner.ui.runs import Runs
from batchrunner.ui.trials import Trials

_LARGEST_UPLOAD = 512 * 2**20
_MOST_LISTED = 200
# Not left to `mimetypes`, which Windows' registry may have told that a script is plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def serve(port: int, listening: Callable[[str], None]) -> None:
    """Serve until interrupted, then pause the runs. `listening` gets the page's address."""
    with os_errors(f"listen on port {port}", "Choose another with --port."):
        door = socket.create_server(("127.0.0.1", port))
    port, token = door.getsockname()[1], secrets.token_urlsafe(24)
    with ExitStack() as stack:
        demo_api = DemoApi(stack)
        with closing(Runs(demo_api)) as runs:
            application = web.Application(
                middlewares=[guards.only_our_page(port, token), _errors_as_json],
                client_max_size=_LARGEST_UPLOAD,
            )
            application.on_response_prepare.append(guards.add_policy)
            application.add_routes(_routes(f"/{token}", runs, Trials(demo_api)))
            web.run_app(
                application,
                sock=door,
                access_log=None,
                shutdown_timeout=0.1,
                print=lambda _: listening(f"http://127.0.0.1:{port}/{token}/"),
            )


def _routes(top: str, runs: Runs, trials: Trials) -> list[web.RouteDef]:
    credentials = PageCredentials()
    editor = editing.Editor(credentials)

    def save(changes: editing.Settings, job: str | None = None) -> dict[str, Any]:
        return editor.open(editor.save(changes, job))

    def set_credential(name: str, value: str) -> str:
        credentials.keep({name: value})
        return credentials.places()[name if name in credentials.places() else name.upper()]

    async def upload(request: web.Request) -> web.Response:
        name = await asyncio.to_thread(folder.add_file, request.query.get("name", ""), await request.read())
        return web.json_response(name)

    async def download(request: web.Request) -> web.StreamResponse:
        job, name = request.query.get("job", ""), request.query.get("name", "")
        if Path(name) not in await asyncio.to_thread(lambda: runs.results(open_job(job))):
            raise InputError(f"{job} has no result {name}. Run the job first.")
        saved_as = f"attachment; filename*=UTF-8''{quote(Path(name).name)}"
        headers = {"Content-Type": "application/octet-stream", "Content-Disposition": saved_as}
        return web.FileResponse(name, headers=headers)

    async def ended(request: web.Request) -> web.Response:
        """Answers when the job's run ends, so the page need not keep asking. It holds no thread."""
        if run := runs.going(job_path(request.query.get("job", ""))):
            await asyncio.wrap_future(run.ended)
        return web.json_response(None)

    functions: dict[str, Callable[..., Any]] = {
        "folder": _contents,
        "demo": lambda: demo.write_job(folder.inside(demo.FOLDER)).as_posix(),
        "open": editor.open,
        "keys": editing.key_sample,
        "draft": editor.draft,
        "credential": set_credential,
        "save": save,
        "rewrite": editor.rewrite,
        "try": trials.call,
        "tried": trials.last,
        "reshape": trials.reshape,
        "fields": trials.choose_fields,
        "tree": trials.tree,
        "plan": trials.plan,
        "run": runs.start,
        "pause": runs.pause,
        "progress": runs.progress,
    }
    files = {each.name: each for each in (resources.files("batchrunner.ui") / "static").iterdir()}
    files["report.css"] = resources.files("batchrunner.commands.report") / "templates" / "page.css"
    return [
        *(
            web.get(f"{top}/{name.removesuffix('index.html')}", _sending(file.read_bytes(), _TYPES[ending]))
            for name, file in files.items()
            if (ending := Path(name).suffix) in _TYPES
        ),
        *(web.post(f"{top}/api/{name}", _calling(function)) for name, function in functions.items()),
        web.post(f"{top}/api/upload", upload),
        web.post(f"{top}/api/ended", ended),
        web.get(f"{top}/download", download),
    ]


def _contents() -> dict[str, Any]:
    tables = [each for each in folder.files(*folder.KEY_FILES) if not each.name.endswith(".errors.csv")]
    return {
        "folder": str(Path.cwd()),
        "jobs": [_listed(each) for each in job_files()[:_MOST_LISTED]],
        "tables": [each.as_posix() for each in tables[:_MOST_LISTED]],
    }


def _listed(path: Path) -> dict[str, Any]:
    state, done, total = "needs a look", 0, 0
    with suppress(BatchrunnerError):
        statuses = [] if loads_code(path) else statuses_of(open_job(str(path)).found)
        states = [status.state for status in statuses] or ["ready"]
        unsettled = (each for each in states if each not in ("done", "written"))
        state = "running" if "running" in states else next(unsettled, "done")
        done, total = sum(each.counts.done for each in statuses), sum(each.total for each in statuses)
    return {
        "name": path.as_posix(),
        "workflow": is_workflow(path),
        "state": state,
        "done": done,
        "total": total,
    }


def _sending(content: bytes, kind: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=content, content_type=kind, charset="utf-8")

    return handle


def _calling(function: Callable[..., Any]) -> Handler:
    """On a thread, so that a big file or a slow API keeps no other request waiting."""
    hints = get_type_hints(function, include_extras=True)
    fields: Any = [
        (name, hints[name], *([] if each.default is each.empty else [each.default]))
        for name, each in inspect.signature(function).parameters.items()
    ]
    form = msgspec.defstruct("Arguments", fields, forbid_unknown_fields=True)

    async def handle(request: web.Request) -> web.Response:
        try:
            arguments = msgspec.structs.asdict(msgspec.json.decode(await request.read(), type=form))
        except ValueError as error:
            raise InputError(f"The page sent something unexpected ({error}). Reload it.") from None
        return web.json_response(await asyncio.to_thread(function, **arguments))

    return handle


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except BatchrunnerError as error:
        return web.json_response({"error": str(error), "kind": type(error).__name__}, status=400)
    except web.HTTPRequestEntityTooLarge:
        error_text = "That file is too big to add here. Copy it into the page's folder instead."
        return web.json_response({"error": error_text}, status=413)
