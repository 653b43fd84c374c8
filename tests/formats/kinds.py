"""One unfinished job of each kind, whose folders version 0.1.0 left as they are in `format-1/kinds.zip`.

`python -m tests.formats.kinds PYTHON ARCHIVE` writes such an archive with the release that PYTHON has.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

from aiohttp import web

from tests.alteryx.macros import calling
from tests.remote.fakes import FOREVER, Alteryx, Digdag, Exports, is_submit
from tests.support import Api, reply, wait_until, write_keys

API = "http://api.invalid"  # reached through HTTP_PROXY, so that the URLs can stay the same
KEYS = ["0870", "bad", "slow", "lost", "new"]
"""The first run is killed while it waits for an answer about `lost`, and never reaches `new`."""
FUNCTIONS = f"""
import json
from urllib.request import urlopen

KIND = "plain"


def one(id):
    return json.load(urlopen(f"{API}/{{KIND}}/{{id}}"))


def many(id):
    return [one(each) | {{"id": each}} for each in id]
"""
JOBS = {
    "requests": f'url = "{API}/missing/{{id}}"',
    "text": f'url = "{API}/text/{{id}}"\ntext = true',
    "cursors": f'url = "{API}/cursors/{{id}}"\nrecords = "items"\npaginate = "cursor:next=after"',
    "links": f'url = "{API}/links/{{id}}"\npaginate = "link"',
    "batches": f'url = "{API}/batch/{{id}}"\nbatch_size = 3\nbatch_match = "id"',
    "posts": f'url = "{API}/cut/{{id}}"\njson = {{pay = "{{id}}"}}',
    "function": 'macro = "functions.py:one"',
    "batch-function": 'macro = "functions.py:many"\nbatch_size = 3\nbatch_match = "id"',
    "steps": f"""
        [[steps]]
        name = "once"
        url = "{API}/plain/once"
        method = "POST"
        [[steps]]
        name = "each"
        keys_sql = "select unnest({KEYS}) as id, v as first from once"
        url = "{API}/plain/{{id}}"
        [[steps]]
        name = "last"
        sql = "select id, first || v as v from each"
        output = "out.csv"
        """,
    "download": None,
}
SERVERS = {server.kind: server for server in (Alteryx, Digdag, Exports)}


def answer(seen):
    kind, key = seen.path.split("/")[1], seen.key
    if (kind, key) == ("missing", "bad"):
        return 404
    if (kind, key) == ("cut", "bad"):
        return seen.hang_up()
    if kind == "text":
        return web.Response(text=f'<p id="{key}">Zürich\\</p>')
    if kind == "cursors":
        return {"items": [{"v": seen.query.get("after", key)}], "next": None if seen.query else "2"}
    if kind == "links":
        return [{"v": "2"}] if seen.query else reply([{"v": key}], link=f'<{API}{seen.path}?p=2>; rel="next"')
    if kind == "batch":
        return [{"id": each, "v": each} for each in reversed(key.split(","))]
    return {"v": key}


def lay_out(name, server=None):
    """Write the job's own files to the working folder, and return the arguments that run it."""
    if name == "download":
        flow = calling(Path.cwd(), f"'{API}/cut/' + id", "; ".join(["id", *KEYS]), method="POST", batch=False)
        return ["run", str(flow.path.relative_to(Path.cwd())), "--concurrency", "1"]
    if server:
        server.url = API
        lines = [f"{key} = {json.dumps(value, separators=',=')}" for key, value in server.table().items()]
        job = "\n".join(['poll = "10ms"', f"[{name}]", *lines])
    else:
        job = JOBS[name]
    write_keys(KEYS, column="dept" if server else "id")
    Path("functions.py").write_text(FUNCTIONS)
    files = "" if name == "steps" else 'keys = "keys.csv"\noutput = "out.csv"\n'
    Path("job.toml").write_text(files + job)
    return ["run", "job.toml", "--concurrency", "2" if server else "1"]


def _run_until_lost(python, name):
    """Return the files that the run left."""

    async def hold(*_):
        held.append(True)
        await asyncio.sleep(60)

    held, server = [], SERVERS[name](Api) if name in SERVERS else None
    api = server.api if server else Api(lambda seen: hold() if "lost" in seen.key else answer(seen))
    if server:
        server.lasts = lambda values: FOREVER if values["dept"] == "slow" else 0
        server.after = lambda seen, job: hold() if job.values["dept"] == "lost" else None
    command = [python, "-B", "-m", "batchrunner", *lay_out(name, server)]
    own = set(Path().rglob("*"))
    with subprocess.Popen(command, env=os.environ | {"http_proxy": api.url, "no_proxy": ""}) as process:
        wait_until(lambda: held or process.poll() is not None)
        try:
            raise SystemExit(f"{name} ended too soon, with {process.wait(1)}")
        except subprocess.TimeoutExpired:  # by now the replies so far are saved
            process.kill()
    if server:
        Path("submitted.json").write_text(json.dumps([seen.json for seen in api.seen if is_submit(seen)]))
    return [
        path for path in sorted(set(Path().rglob("*")) - own) if not path.name.endswith(("-shm", ".lock"))
    ]


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[2], "w", zipfile.ZIP_DEFLATED) as archive:
        for name in [*JOBS, *SERVERS]:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for path in _run_until_lost(sys.argv[1], name):
                    archive.write(path, name / path)
