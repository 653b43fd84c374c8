"""The demo API. It listens on this machine only, takes its time, and now and then fails."""

import asyncio
import contextlib
import os
import random
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web

from batchrunner.demo import data
from batchrunner.engine.loop import execute
from batchrunner.model.errors import InputError

_LATENCY = 0.03  # seconds
_FAULTS = 0.01  # the share of requests that fail, once
_PAGE = 25
_LARGEST_BATCH = 100

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class DemoApi:
    def __init__(self) -> None:
        self._failed_once: set[str] = set()
        self._tokens: set[str] = set()

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._unreliably])
        application.add_routes(
            [
                web.get("/regions/{id}", self._region),
                web.get("/regions", self._regions),
                web.get("/regions/{id}/orders", self._orders),
                web.post("/oauth/token", self._token),
                web.post("/geocode", self._geocode),
                web.post("/v1/chat/completions", self._chat),
            ]
        )
        return application

    @web.middleware
    async def _unreliably(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        await asyncio.sleep(_LATENCY * random.uniform(0.5, 1.5))
        address = request.path_qs
        if request.method == "GET" and random.random() < _FAULTS and address not in self._failed_once:
            self._failed_once.add(address)
            return _json({"error": "try again"}, status=random.choice([500, 502, 503]))
        try:
            return await handler(request)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            return _json({"error": f"bad request: {error}"}, status=400)

    async def _region(self, request: web.Request) -> web.Response:
        region_id = request.match_info["id"]
        if not region_id.isdecimal():
            return _json({"error": f"no region {region_id}"}, status=404)
        return _json(data.region(region_id))

    async def _regions(self, request: web.Request) -> web.Response:
        ids = request.query["ids"].split(",")
        if len(ids) > _LARGEST_BATCH:
            return _json({"error": f"at most {_LARGEST_BATCH} ids"}, status=413)
        return _json({"regions": [data.region(each) for each in ids if each.isdecimal()]})

    async def _token(self, request: web.Request) -> web.Response:
        form = await request.post()
        if (form.get("client_id"), form.get("client_secret")) != ("demo", "demo-secret"):
            return _json({"error": "invalid_client"}, status=401)
        self._tokens.add(token := secrets.token_hex(16))
        return _json({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    async def _orders(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self._tokens:
            return _json({"error": "invalid_token"}, status=401)
        orders, start = data.orders(request.match_info["id"]), int(request.query.get("after", 0))
        following = str(start + _PAGE) if start + _PAGE < len(orders) else None
        return _json({"orders": orders[start : start + _PAGE], "meta": {"next": following}})

    async def _geocode(self, request: web.Request) -> web.Response:
        addresses = (await request.json())["addresses"]
        return _json({"status": "OK", "results": [data.place(address) for address in reversed(addresses)]})

    async def _chat(self, request: web.Request) -> web.Response:
        if not request.headers.get("Authorization", "").startswith("Bearer "):
            return _json({"error": {"message": "No API key was given."}}, status=401)
        asked = await request.json()
        prompt = asked["messages"][-1]["content"]
        mood = (
            "negative" if any(word in prompt.lower() for word in ("late", "broken", "never")) else "positive"
        )
        choice = {"index": 0, "message": {"role": "assistant", "content": mood}, "finish_reason": "stop"}
        return _json(
            {"model": asked["model"], "choices": [choice], "usage": {"total_tokens": len(prompt) // 4}}
        )


def _json(document: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


def serve(port: int, listening: Callable[[str], None]) -> None:
    """Serve until interrupted. `listening` gets the API's address."""
    try:
        door = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from error

    async def forever() -> None:
        runner = web.AppRunner(DemoApi().application(), access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, door, backlog=1024).start()
        listening(f"http://127.0.0.1:{door.getsockname()[1]}")
        try:
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    with contextlib.suppress(KeyboardInterrupt):
        execute(forever())


if __name__ == "__main__":
    # As the demo's child: Ctrl-C is for the job, and we live until our standard input closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=serve, args=(0, lambda url: print(url, flush=True)), daemon=True).start()
    sys.stdin.read()
    os._exit(0)
