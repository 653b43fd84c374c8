"""The demo API. It listens on this machine only, takes its time, and now and then fails."""

import asyncio
import gzip
import os
import random
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from batchrunner.demo import data
from batchrunner.engine.loop import new_loop
from batchrunner.model.errors import os_errors

_LATENCY = 0.03  # seconds
_FAULTS = 0.01  # the share of requests that fail, once
_PAGE = 25
_LARGEST_BATCH = 100


def application() -> web.Application:
    routes, failed_once, tokens = web.RouteTableDef(), set[str](), set[str]()

    @web.middleware
    async def unreliably(request: web.Request, handler: Handler) -> web.StreamResponse:
        await asyncio.sleep(_LATENCY * random.uniform(0.5, 1.5))
        address = request.path_qs
        if request.method == "GET" and random.random() < _FAULTS and address not in failed_once:
            failed_once.add(address)
            return _json({"error": "try again"}, status=random.choice([500, 502, 503]))
        try:
            return await handler(request)
        except (KeyError, IndexError, TypeError, ValueError, ElementTree.ParseError) as error:
            return _json({"error": f"bad request: {error}"}, status=400)

    @routes.get("/regions/{id}")
    async def region(request: web.Request) -> web.Response:
        region_id = request.match_info["id"]
        if not region_id.isdecimal():
            return _json({"error": f"no region {region_id}"}, status=404)
        return _json(data.region(region_id))

    @routes.get("/regions")
    async def regions(request: web.Request) -> web.Response:
        ids = request.query["ids"].split(",")
        if len(ids) > _LARGEST_BATCH:
            return _json({"error": f"at most {_LARGEST_BATCH} ids"}, status=413)
        return _json({"regions": [data.region(each) for each in ids if each.isdecimal()]})

    @routes.get("/regions/{id}/orders.csv.gz")
    async def report(request: web.Request) -> web.Response:
        lines = [
            f"{each['order_id']},{each['total']:.2f}\n" for each in data.orders(request.match_info["id"])
        ]
        body = gzip.compress("".join(["order_id,total\n", *lines]).encode())
        return web.Response(body=body, content_type="application/gzip")

    @routes.post("/soap")
    async def soap(request: web.Request) -> web.Response:
        asked = ElementTree.fromstring(await request.read()).findtext(".//Id", "")
        city = data.region(asked)["stores"][0]["address"]["city"]
        body = f"<s:Body><Region><City>{city}</City></Region></s:Body>"
        text = f'<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/">{body}</s:Envelope>'
        return web.Response(text=text, content_type="text/xml")

    @routes.post("/documents")
    async def upload(request: web.Request) -> web.Response:
        form: Any = await request.post()
        with form["document"].file as file:
            return _json({"title": form["title"], "bytes": len(file.read())}, status=201)

    @routes.post("/oauth/token")
    async def sign_in(request: web.Request) -> web.Response:
        form = await request.post()
        if (form.get("client_id"), form.get("client_secret")) != ("demo", "demo-secret"):
            return _json({"error": "invalid_client"}, status=401)
        tokens.add(token := secrets.token_hex(16))
        return _json({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    @routes.post("/login")
    async def log_in(request: web.Request) -> web.Response:
        if await request.json() != {"user": "demo", "password": "demo-secret"}:
            return _json({"error": "wrong user or password"}, status=401)
        tokens.add(token := secrets.token_hex(16))
        return _json({"session": {"id": token, "seconds": 3600}})

    @routes.get("/regions/{id}/orders")
    async def orders_of(request: web.Request) -> web.Response:
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in tokens:
            return _json({"error": "invalid_token"}, status=401)
        return _page_of(data.orders(request.match_info["id"]), request)

    @routes.get("/orders")
    async def all_orders(request: web.Request) -> web.Response:
        return _page_of([order for each in data.region_ids()[:5] for order in data.orders(each)], request)

    @routes.get("/geocode")
    async def look_up(request: web.Request) -> web.Response:
        return _json({"results": data.matches(request.query["q"])})

    @routes.post("/geocode")
    async def geocode(request: web.Request) -> web.Response:
        addresses = (await request.json())["addresses"]
        return _json({"status": "OK", "results": [data.place(address) for address in reversed(addresses)]})

    @routes.post("/v1/chat/completions")
    async def chat(request: web.Request) -> web.Response:
        if not request.headers.get("Authorization", "").startswith("Bearer "):
            return _json({"error": {"message": "No API key was given."}}, status=401)
        asked = await request.json()
        prompt = asked["messages"][-1]["content"]
        mood = (
            "negative" if any(word in prompt.lower() for word in ("late", "broken", "never")) else "positive"
        )
        label = {"mood": mood, "stars": 5 if mood == "positive" else 1, "refund": "broken" in prompt}
        answer = f"```json\n{msgspec.json.encode(label).decode()}\n```" if "JSON" in prompt else mood
        choice = {"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": len(answer) // 4}
        usage["total_tokens"] = sum(usage.values())
        return _json({"model": asked["model"], "choices": [choice], "usage": usage})

    app = web.Application(middlewares=[unreliably])
    app.add_routes(routes)
    return app


def _page_of(orders: list[dict[str, Any]], request: web.Request) -> web.Response:
    start = int(request.query.get("after", 0))
    following = str(start + _PAGE) if start + _PAGE < len(orders) else None
    return _json({"orders": orders[start : start + _PAGE], "meta": {"next": following}})


def _json(document: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


def serve(port: int, listening: Callable[[str], None]) -> None:
    """Serve until interrupted. `listening` gets the API's address."""
    with os_errors(f"listen on port {port}", "Choose another with --port."):
        door = socket.create_server(("127.0.0.1", port), backlog=1024)
    web.run_app(
        application(),
        sock=door,
        backlog=1024,
        loop=new_loop(),
        access_log=None,
        shutdown_timeout=0.1,
        handle_signals=False,
        print=lambda _: listening(f"http://127.0.0.1:{door.getsockname()[1]}"),
    )


if __name__ == "__main__":
    # As the demo's child: Ctrl-C is for the job, and we live until our standard input closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=serve, args=(0, lambda url: print(url, flush=True)), daemon=True).start()
    sys.stdin.read()
    os._exit(0)
