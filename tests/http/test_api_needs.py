"""What real APIs need beyond a JSON request with a fixed key: for each need, a server and a job file."""

import gzip
import io
import json
import re
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from aiohttp import web

import batchrunner
from tests.support import reply

ITEMS = [{"n": n} for n in range(25)]
CSV = "".join(f"{line}\n" for line in ["n", *range(25)]).encode()
LINES = "".join(f"{json.dumps(item)}\n" for item in ITEMS).encode()
XML = ("<feed>" + "".join(f"<item><n>{n}</n></item>" for n in range(25)) + "</feed>").encode()
NEEDS = {}


def need(job):
    def note(handler):
        NEEDS[handler.__name__] = handler, job
        return handler

    return note


def page(start, **more):
    start = int(start or 0)
    return {"items": ITEMS[start : start + 10], **more}, start + 10 if start + 10 < len(ITEMS) else None


def zipped(name, content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


@need("""url = "API/{id}?session={@token}"
[login]
url = "API/login"
json = { user = "ada", password = "correct horse" }
token = "auth.session"
""")
def a_token_from_a_login(seen):
    if seen.key == "login":
        return {"auth": {"session": "s/1+1"}} if seen.json["password"] == "correct horse" else 401
    return ITEMS if seen.query["session"] == "s/1+1" else 401


@need("""url = "API/{id}"
oauth_url = "API/token"
oauth_client_id = "client"
oauth_client_secret = "secret"
oauth_refresh_token = "first-refresh"
oauth_fields = { audience = "books" }
""")
def a_refresh_token_with_extra_fields(seen):
    if seen.key == "token":
        is_right = all(each in seen.body for each in (b"refresh_token=first-refresh", b"audience=books"))
        return {"access_token": "access-1", "expires_in": 3600} if is_right else 400
    return ITEMS if seen.headers["Authorization"] == "Bearer access-1" else 401


@need('''url = "API/{id}"
empty_if = "status() == `404` || contains(message, 'not enabled')"''')
def an_error_that_means_none(seen):
    return {"A": ITEMS, "B": reply({"message": "Feature not enabled"}, 403)}.get(seen.key, 404)


@need('''url = "API/{id}"
retry_if = "__type == 'ThrottlingException'"''')
def a_retry_on_another_status(seen):
    return reply({"__type": "ThrottlingException"}, 400) if seen.attempt < 3 else ITEMS


@need('''url = "API/{id}"
json = { size = 10, pagination = { starting_after = "{@page}" } }
idempotent = true
records = "items"
paginate = "cursor:next_cursor"''')
def a_cursor_in_the_body_that_is_absent_at_first(seen):
    if seen.json.get("pagination", {"starting_after": 1}).get("starting_after") is None:
        return 400
    body, following = page(seen.json.get("pagination", {}).get("starting_after"))
    return body | {"next_cursor": following}


@need('''url = "API/{id}/links/{@page}"
records = "items"
paginate = "cursor:nextPageToken"''')
def a_cursor_in_the_path(seen):
    body, following = page(0 if seen.key == "links" else seen.key)
    return body | {"nextPageToken": following}


@need('''url = "API/{id}"
form = { cursor = "{@page}", size = 10 }
idempotent = true
paginate = "cursor:[-1].cursor"''')
def a_cursor_from_the_last_record_into_a_form(seen):
    start = re.search(rb"cursor=(\d+)", seen.body)
    body, following = page(start and start[1])
    return [*body["items"][:-1], body["items"][-1] | {"cursor": following}]


@need('''url = "API/{id}?query=select * from Bill startposition {@page} maxresults 10"
records = "items"
paginate = "offset=1"''')
def an_offset_inside_a_text(seen):
    return page(int(seen.query["query"].split()[5]) - 1)[0]


@need('''url = "API/{id}"
paginate = "cursor:sum([[-1].n, `1`])=since_id"''')
def a_cursor_that_is_computed(seen):
    return page(seen.query.get("since_id"))[0]["items"]


@need('''url = "API/{id}"
records = "items"
paginate = "next:join('', ['?session=', session, '&page=', to_string(sum([page, `1`]))])"
stop_if = "!items"''')
def a_page_number_and_a_session_together(seen):
    number = int(seen.query.get("page", 0))
    return (
        page(10 * number, page=number, session="s1")[0]
        if not number or seen.query["session"] == "s1"
        else 400
    )


@need('''url = "API/{id}"
records = "items"
paginate = "cursor:scroll=scroll"''')
def a_cursor_that_never_changes(seen, served=Counter()):  # noqa: B006
    served[seen.key] = served[seen.key] + 10 if seen.query else 0
    return page(served[seen.key], scroll="same")[0]


for name, body, job in [
    ("json_lines", LINES, 'reply = "jsonl"'),
    ("csv", CSV, 'reply = "csv:,"'),
    ("xml", XML, 'reply = "xml"\nrecords = "feed.item"'),
    ("json_in_gzip", gzip.compress(json.dumps(ITEMS).encode()), ""),
    ("xml_in_gzip", gzip.compress(XML), 'reply = "xml"\nrecords = "feed.item"'),
    ("csv_in_zip", zipped("report.csv", CSV), 'reply = "csv:,"'),
    ("json_lines_in_gzip_in_zip", zipped("day.json.gz", gzip.compress(LINES)), 'reply = "jsonl"'),
]:
    NEEDS[name] = lambda _, body=body: web.Response(body=body), f'url = "API/{{id}}"\n{job}'


@pytest.mark.parametrize("name", NEEDS)
def test_a_job_file_gets_every_record(serve, folder, quick_retries, monkeypatch, name):
    for variable in ("HOME", "USERPROFILE"):  # where a refresh token is kept
        monkeypatch.setenv(variable, str(folder))
    handler, job = NEEDS[name]
    Path("job.toml").write_text('output = "out.parquet"\n' + job.replace("API", serve(handler).url))
    result = batchrunner.run("job.toml", keys=list("ABC"), quiet=True)
    assert result.ok, result.first_error
    keys = "A" if handler is an_error_that_means_none else "ABC"
    rows = result.frame.drop_nulls("n").select("id", "n").rows()
    assert [(key, int(n)) for key, n in rows] == [(key, n) for key in keys for n in range(25)]
