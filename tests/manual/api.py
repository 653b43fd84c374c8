"""What the manual's examples call at api.example.com: the demo API, and a few routes more."""

import asyncio
from contextlib import contextmanager
from threading import Thread

from aiohttp import web

from batchrunner.demo.api import application

FEED = "<rss><channel><item><title>News</title></item></channel></rss>"


async def graphql(request):
    asked = await request.json()
    assert asked["query"].endswith("{ name } }") and asked["variables"]["id"].isdecimal()
    return {"data": {"region": {"name": "North"}}}


async def query(request):
    is_first = "start_cursor" not in await request.json()
    return {"results": [{"page": 1 if is_first else 2}], "next_cursor": "b" if is_first else None}


ROUTES = {
    "POST /graphql": graphql,
    "POST /regions/{id}/query": query,
    "POST /regions/{id}": {"created": True},
    "POST /charges": {"paid": True},
    "POST /token": {"access_token": "token-for-an-assertion", "expires_in": 3600},
    "POST /exports": {"export": {"id": "7"}},
    "GET /exports/7": {"state": "ready"},
    "GET /stores/{id}/sales": {"amount": 10},
    "GET /customers/{id}/orders": {"orders": [{"order_id": 1}]},
    "GET /feeds/{id}.xml": FEED,
}


def handler_for(answer):
    async def handle(request):
        found = await answer(request) if callable(answer) else answer
        return (
            web.Response(text=found, content_type="text/xml") if found is FEED else web.json_response(found)
        )

    return handle


@contextmanager
def example_api():
    """Gives its address."""
    app, loop = application(), asyncio.new_event_loop()
    for route, answer in ROUTES.items():
        app.router.add_route(*route.split(), handler_for(answer))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    (thread := Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
