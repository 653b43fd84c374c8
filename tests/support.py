"""Real servers and real processes for the tests."""

import asyncio
import csv
import ctypes
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from aiohttp import web

ON_WINDOWS = sys.platform == "win32"
UNDER_WINE = ON_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


@dataclass
class Seen:
    """A request as the server saw it."""

    raw: web.BaseRequest
    body: bytes
    at: float
    number: int
    """Its place among all requests, from 1."""
    attempt: int
    """Its place among the requests with the same target and body, from 1."""

    @property
    def key(self):
        return self.raw.rel_url.parts[-1]

    @property
    def target(self):
        return self.raw.raw_path

    @property
    def json(self):
        return json.loads(self.body)

    def __getattr__(self, name):  # method, path, query, headers
        return getattr(self.raw, name)

    def hang_up(self):
        self.raw.transport.abort()
        return web.Response()


def reply(document=None, status=200, **headers):
    """A JSON response. `retry_after=2` is the header Retry-After."""
    named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return web.json_response(document, status=status, headers=named)


def skip_tls_under_wine():
    if UNDER_WINE:
        pytest.skip("Wine cannot verify a certificate by an authority of our own")


class Api:
    """A server on its own thread. The handler, sync or async, returns a response, a status or JSON."""

    def __init__(self, handler=None, *, port=0, tls=None):
        if tls:
            skip_tls_under_wine()
        self.handler = handler or (lambda seen: {"echo": seen.key})
        self.seen = []
        self.in_flight = self.most_in_flight = 0
        self._attempts = Counter()
        door = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port = door.getsockname()[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(door, tls), self._loop).result()

    @property
    def keys(self):
        """The last segment of each request's path."""
        return [seen.key for seen in self.seen]

    def forget(self):
        self.seen.clear()
        self._attempts.clear()

    def close(self):
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _start(self, door, tls):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.05)
        await self._runner.setup()
        await web.SockSite(self._runner, door, ssl_context=tls, backlog=1024).start()

    async def _handle(self, raw):
        body = await raw.read()
        self._attempts[raw.raw_path, body] += 1
        seen = Seen(raw, body, time.perf_counter(), len(self.seen) + 1, self._attempts[raw.raw_path, body])
        self.seen.append(seen)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            answer = self.handler(seen)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            self.in_flight -= 1
        if isinstance(answer, int):
            return reply({"error": f"status {answer}"}, answer)
        return answer if isinstance(answer, web.StreamResponse) else reply(answer)


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, *arguments, env=None, interruptible=False, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        command = [sys.executable, "-m", "batchrunner", *map(str, arguments)]
        environment = os.environ | (env or {})
        if ON_WINDOWS:  # where a venv's python.exe only starts the process that tests kill and suspend
            command[0], environment["__PYVENV_LAUNCHER__"] = sys._base_executable, sys.executable
        if ON_WINDOWS and interruptible:  # Ctrl-C goes to all on a console, so it gets one of its own
            options["creationflags"] = subprocess.CREATE_NO_WINDOW
            ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # it would inherit a deaf ear
        self._started.append(subprocess.Popen(command, cwd=self.folder, env=environment, **pipes | options))
        return self._started[-1]

    def __call__(self, *arguments, code=0, input=None, **options):
        """Run to the end, and check the exit code and that there was no traceback."""
        process = self.start(*arguments, stdin=subprocess.PIPE, **options)
        out, err = process.communicate(input, timeout=120)
        assert process.returncode == code, err
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def end_all(self):
        for process in self._started:
            with process:
                process.kill()


def interrupt(process, number=signal.SIGINT):
    """For a process that was started as `interruptible`. Windows has only Ctrl-C."""
    if ON_WINDOWS:
        subprocess.run([sys.executable, "-S", "-c", PRESS_CTRL_C, str(process.pid)], check=True)
    else:
        process.send_signal(number)


def write_keys(keys, name="keys.csv", column="id"):
    Path(name).write_text("\n".join([column, *map(str, keys), ""]), encoding="utf-8")
    return name


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as door:
        return door.getsockname()[1]


def missing_drive():
    return next(f"{letter}:" for letter in "QRSTUVW" if not Path(f"{letter}:/").exists())
