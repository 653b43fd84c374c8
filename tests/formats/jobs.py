"""The jobs whose checkpoints version 0.1.0 wrote to `format-1/`, and the API that answered them."""

from tests.support import reply

HEX = "9f86d081884c7d659a2feaa0c55ad015"
API = "http://api.invalid"
ENVIRONMENT = {"SHOP_TOKEN": "token-of-the-shop", "K": "value-of-k", "YEAR": "2026"}
COMMON = {"keys": ["A", "B", "gone"], "output": "out.csv", "quiet": True}
JOBS = {
    "credentials": {
        "url": API + "/plain/{id}/{product_key}/${SHOP_TOKEN}?key=${K}&appid=" + HEX + "&year=${YEAR}&n={n}",
        "headers": {"Authorization": "Bearer abcdefgh", "X-Auth-Token": "ijklmnop", "X-Project": HEX[::-1]},
        "json": {"auth": {"user": "me"}, "q": ["{id}", 1.5], "t": "${SHOP_TOKEN}", "signature": 12345},
        "params": {"product_key": "P-100", "n": "3"},
        "idempotent": True,
        "sql": f"select * from result where id != 'postgresql://me:{HEX}@host'",
    },
    "half-the-pages": {"url": API + "/pages/{id}", "records": "items"},
    "all-the-pages": {"url": API + "/pages/{id}", "records": "items", "paginate": "page:page"},
    "text-compared": {
        "url": API + "/pages/{id}",
        "records": "items",
        "paginate": "page:page",
        "stop_if": "page >= pages",
    },
    "errors": {"url": API + "/errors/{id}"},
    "rewritten": {"url": API + "/invoice/{id}?customer_key=20261"},
    "payments": {"url": API + "/plain/pay", "json": {"id": "{id}", "n": "{n}"}},
    "vectors": {"url": API + "/vectors/{id}", "batch_size": 3, "batch_match": "@position"},
}


PAID = [{"id": "7", "n": "1"}, {"id": "A", "n": "2"}, {"id": "", "n": "3"}]
"""The keys of "payments", as it read a cell that shows ID007 and one that is merged over two rows."""


def answer(seen):
    _, kind, key, *_ = seen.path.split("/")
    if key == "gone":
        return reply({"no": seen.target, **seen.headers}, 404)
    page = int(seen.query.get("page", 1))
    return {
        "plain": {"v": key},
        "pages": {"items": [page] * (page <= 12), "page": str(page), "pages": "12"},
        "errors": {"error": "invalid key"} if key == "B" else {"v": 1},
        "invoice": {"number": "INV-20261-a"} if key == "B" else {"number": "none"},
        "vectors": [[0.5, 0.25]] * 3,
    }[kind]
