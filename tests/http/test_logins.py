"""[login]: where its token comes from, where it goes, and when it is renewed."""

import base64
import json
import math
import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qs, quote
from xml.etree import ElementTree

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

import batchrunner
from batchrunner import InputError, Stopped
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.tokens import life_of, with_token
from batchrunner.macros.templates import TOKEN_MARK
from tests.support import reply, write_keys

MARKETO = {"success": False, "errors": [{"code": "602", "message": "Access token expired"}]}
ZABBIX = {"error": {"code": -32602, "message": "Invalid params.", "data": "Session terminated, re-login."}}


def soap_fault():
    return web.Response(status=500, text="<Fault><faultcode>sf:INVALID_SESSION_ID</faultcode></Fault>")


class Site:
    """Only its newest token is good, and for `uses` calls."""

    def __init__(self, serve, uses=math.inf, refusal=lambda: 401):
        self.uses, self.refusal, self.logins, self.left = uses, refusal, 0, 0
        self.grant = lambda token: {"data": {"access-token": token}}
        self.answer = lambda seen: {"echo": seen.key}
        self.api = serve(self)
        self.url = self.api.url + "/{id}"
        self.login = {"url": self.api.url + "/login", "json": {"pw": "FAKE-pw"}, "token": "data.access-token"}

    @property
    def token(self):
        return f"FAKE/{self.logins}+7f3a91c2e5d80b46"

    def __call__(self, seen):
        if seen.path == "/login":
            if seen.json["pw"] != "FAKE-pw":
                return reply({"error": f"{seen.json['pw']} is wrong"}, 401)
            self.logins, self.left = self.logins + 1, self.uses
            return self.grant(self.token)
        self.left -= (is_newest := self.token in f"{seen.headers}{dict(seen.query)}{seen.body}")
        return self.answer(seen) if is_newest and self.left >= 0 else self.refusal()


def cookies(token, status=200):
    jar = [("Set-Cookie", f"sid={token}; Path=/; HttpOnly"), ("Set-Cookie", "theme=dark"), ("Location", "/")]
    return web.Response(status=status, headers=jar)


@pytest.mark.parametrize(
    ("path", "grant"),
    [
        ("[0].t", lambda token: [{"t": token}]),
        ("header('Authorization')", lambda token: reply({}, authorization=f"Bearer {token}")),
        ("cookie('sid')", cookies),
        ("cookie('sid')", lambda token: cookies(token, 302)),
        (None, lambda token: web.Response(text=token + "\n")),
        (None, lambda token: token),
    ],
)
def test_where_a_token_comes_from(serve, fetch, path, grant):
    site = Site(serve)
    site.grant = grant
    assert (fetch(site.url, range(20), login=site.login | {"token": path}).done, site.logins) == (20, 1)
    assert site.api.seen[-1].headers["Authorization"] == f"Bearer {site.token}"


def test_the_token_goes_anywhere_and_no_key_can_ask_for_it(serve, fetch):
    site = Site(serve)
    job = {"headers": {"Cookie": "sid={@token}", "X-Id": "{id}"}, "json": {"t": "<{@token}>", "id": "{id}"}}
    assert (
        fetch(site.api.url + "/{@token}/x?t={@token}&id={id}", ["{@token}"], login=site.login, **job).done
        == 1
    )
    seen, encoded = site.api.seen[-1], quote(site.token, safe="")
    assert seen.target == f"/{encoded}/x?t={encoded}&id=%7B%40token%7D"
    assert (seen.headers["Cookie"], seen.headers["X-Id"]) == (f"sid={site.token}", "{@token}")
    assert seen.json == {"t": f"<{site.token}>", "id": "{@token}"}
    assert "Authorization" not in seen.headers


def test_the_token_as_a_basic_password(serve, fetch):
    api = serve(lambda seen: "token-1" if seen.key == "login" else {})
    lure = "Basic " + base64.b64encode(b"me:{@token}").decode()
    fetch(
        api.url, [lure], login={"url": api.url + "/login"}, basic_auth="me:{@token}", headers={"X-Id": "{id}"}
    )
    assert api.seen[-1].headers.getall("Authorization") == [
        "Basic " + base64.b64encode(b"me:token-1").decode()
    ]
    assert api.seen[-1].headers["X-Id"] == lure


@given(st.text(min_size=1).filter(str.isprintable))
def test_a_token_is_encoded_for_its_body(token):
    def sent(media_type, body):
        request = Request.of("POST", "http://h", {"content-type": media_type}, (body % TOKEN_MARK).encode())
        return with_token(request, token).body.decode()

    assert json.loads(sent("application/json", '["%s"]')) == [token]
    assert json.loads(sent("Application/JSON-RPC", '["%s"]')) == [token]
    assert parse_qs(sent("application/x-www-form-urlencoded", "t=%s")) == {"t": [token]}
    assert ElementTree.fromstring(sent("text/xml; charset=utf-8", "<t>%s</t>")).text == token


@pytest.mark.parametrize(
    "expires",
    [
        600,
        "600.0",
        1_600_000_600,
        1_600_000_600_000,
        "2020-09-13T12:36:40Z",
        "2020-09-13 12:36:40",
        "2020-09-13T14:36:40.000+02:00",
        "Sun, 13 Sep 2020 12:36:40 GMT",
    ],
)
def test_a_life_is_read_by_the_servers_clock(expires):
    assert life_of(expires, Response(200, {"Date": formatdate(1_600_000_000, usegmt=True)}, b"", None)) == 600


def test_a_token_is_renewed_before_its_date(serve, fetch):
    site = Site(serve)
    site.grant = lambda token: {"t": token, "until": (datetime.now(UTC) + timedelta(seconds=0.2)).isoformat()}
    site.answer = lambda seen: reply({}, 429, retry_after=1.5) if seen.attempt == 1 else {}
    assert fetch(site.url, login=site.login | {"token": "t", "expires": "until"}).done == 1
    assert site.api.keys == ["login", "A", "login", "A"]


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize(
    "refusal",
    [
        lambda: 401,
        lambda: 403,
        lambda: MARKETO,
        lambda: ZABBIX,
        soap_fault,
        lambda: reply({"error": "Please sign in again"}, 400),
        lambda: {"error": {"code": 498, "message": "Invalid token."}},
        lambda: reply({"error": {"message": "Session has expired on Monday"}}, 400),
        lambda: reply({}, 302, location="/sso/start?next=1"),
    ],
)
def test_a_refused_token_is_renewed_once_for_all(serve, fetch, refusal, concurrency):
    site = Site(serve, 30, refusal)
    assert (fetch(site.url, range(100), login=site.login, concurrency=concurrency).done, site.logins) == (
        100,
        4,
    )


@pytest.mark.parametrize(
    "answer",
    [
        lambda: {"id": 1, "text": "My session expired", "status": "invalid token"},
        lambda: {"error": "invalid postcode"},
        lambda: {"id": 1, "text": "Session terminated, please log in again"},
        lambda: reply({"error": "The pre-login handshake with the database failed"}, 500),
        lambda: reply({"error": "The session store timed out"}, 504),
        lambda: reply({"error": "invalid id", "hint": "token is fine"}, 400),
        lambda: reply({}, 403, retry_after=0.01),
    ],
)
def test_replies_that_are_not_about_the_token(serve, fetch, answer):
    site = Site(serve)
    site.answer = lambda seen: answer() if seen.attempt == 1 else {}
    fetch(site.url, login=site.login)
    assert site.logins == 1


@pytest.mark.parametrize("status", [401, 403])
def test_forbidden_keys_do_not_each_cause_a_login(serve, fetch, status):
    site = Site(serve)
    site.answer = lambda seen: status if int(seen.key) % 10 == 5 else {}
    result = fetch(site.url, range(100), login=site.login, concurrency=3)
    assert (result.done, result.failed) == (90, 10)
    assert site.logins <= 3


@pytest.mark.parametrize(("refusal", "sent"), [(401, "ABCC"), (MARKETO, "ABC")])
def test_an_unsafe_call_is_repeated_only_after_a_plain_refusal(serve, fetch, refusal, sent):
    site = Site(serve, 2, lambda: refusal)
    result = fetch(site.url, list("ABCD"), method="POST", login=site.login, concurrency=1)
    assert "".join(site.api.keys).replace("login", "") == sent + "D"
    assert (result.done, site.logins) == (len(sent), 2)


REFUSALS = [
    (419, lambda: 419),
    ("n == `7`", lambda: {"n": 7}),
    ("header('X-Out')", lambda: reply({}, x_out=1)),
]


@pytest.mark.parametrize(("test", "refusal"), REFUSALS)
def test_a_job_says_how_its_token_is_refused(serve, fetch, test, refusal):
    site = Site(serve, 30, refusal)
    result = fetch(site.url, range(100), login=site.login | {"refused_if": test}, concurrency=8)
    assert (result.done, site.logins) == (100, 4)


@pytest.mark.parametrize(("test", "refusal"), [*REFUSALS, (None, soap_fault)])
def test_an_unsafe_call_that_meets_a_refusal_is_neither_repeated_nor_done(serve, fetch, test, refusal):
    site = Site(serve, 2, refusal)
    login = site.login | {"refused_if": test}
    assert fetch(site.url, list("ABCD"), method="POST", login=login, concurrency=1).done == 3
    assert site.api.keys == ["login", "A", "B", "C", "login", "D"]


def test_a_refusal_that_a_new_token_does_not_cure_fails_its_key(serve, fetch):
    site = Site(serve)
    site.answer = lambda seen: {"n": int(seen.key)}
    result = fetch(site.url, range(20), login=site.login | {"refused_if": "n == `7`"})
    assert (result.done, result.failed, site.logins) == (19, 1, 2)


@pytest.mark.parametrize("more", [{}, {"workers": 2}, {"method": "POST"}])
def test_a_wrong_password_is_tried_once(serve, fetch, more):
    site = Site(serve)
    with pytest.raises(Stopped, match=r"login is refused: HTTP 401.*\[hidden\] is wrong"):
        fetch(site.url, range(300), login=site.login | {"json": {"pw": "hunter2"}}, **more)
    assert site.api.keys == ["login"]
    assert fetch(site.url, range(300), login=site.login, **more).done == 300


@pytest.mark.parametrize(
    ("change", "grant", "message"),
    [
        ({}, {"jwt": "FAKE"}, "no token at data.access-token. It has: jwt"),
        ({}, {"success": False, "message": "Locked"}, "refused.*Locked"),
        ({"token": None}, web.Response(text="Wrong password"), "no token as its whole text"),
        ({"token": None}, {"jwt": "FAKE"}, "It has: jwt"),
        ({"token": "t"}, {"t": "a\r\nX: b"}, "no token"),
        ({"token": "t", "expires": "end"}, {"t": "FAKE", "ends": 5}, "date at end. It has: t, ends"),
    ],
)
def test_a_reply_without_what_was_promised(serve, fetch, change, grant, message):
    site = Site(serve)
    site.grant = lambda _: grant
    with pytest.raises(Stopped, match=message) as stop:
        fetch(site.url, range(9), login=site.login | change)
    assert site.api.keys == ["login"]
    assert "FAKE" not in str(stop.value)


def test_a_login_server_that_is_down_costs_no_key(serve, fetch):
    site = Site(serve)
    site.grant = lambda token: 503 if site.logins < 4 else {"t": token, "end": None}
    login = site.login | {"token": "t", "expires": "end"}
    assert fetch(site.url, range(30), method="POST", login=login).done == 30


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"headers": {"X": "{@token}"}}, r"needs a \[login\]"),
        ({"login": {}}, "needs url"),
        ({"login": {"url": "http://127.0.0.1:1/{id}"}}, r"\{id\} cannot be used in it"),
        ({"login": {"url": "http://127.0.0.1:1", "tokn": "t"}}, "Did you mean.*token"),
        ({"login": {"url": "http://127.0.0.1:1", "output": "x"}}, "Move it above"),
        ({"login": {"url": "http://127.0.0.1:1"}, "basic_auth": "a:b"}, "sets already"),
        ({"login": {"url": "http://127.0.0.1:1"}, "oauth_url": "http://127.0.0.1:1"}, "together"),
        ({"oauth_url": "http://127.0.0.1:1", "oauth_client_id": "me"}, "needs --oauth-client-secret"),
    ],
)
def test_settings_that_make_no_sense(fetch, job, message):
    with pytest.raises(InputError, match=message):
        fetch("http://127.0.0.1:1/{id}", **job)


@pytest.mark.parametrize("echo", [True, False])
def test_a_next_link_gets_the_newest_token(serve, fetch, echo):
    def page(seen):
        number = int(seen.query.get("p", 1))
        link = f"?p={number + 1}" + echo * f"&t={quote(site.token, safe='')}"
        return {"items": [number], "next": link if number < 5 else None}

    site = Site(serve, 2)
    site.answer = page
    assert fetch(site.url + "?t={@token}", login=site.login, records="items", paginate="next:next").rows == 5


def test_the_token_goes_to_no_other_origin(serve, fetch):
    site, elsewhere = Site(serve), serve()
    links = {"A": "/A", "B": "/B?x=FAKE/1%2B7f3a91c2e5d80b46"}
    site.answer = lambda seen: reply({}, 307, location=elsewhere.url + links[seen.key])
    assert fetch(site.url, list("AB"), login=site.login, headers={"X": "{@token}"}).done == 1
    assert fetch(site.url, login=site.login, method="GET", json={"t": "{@token}"}, fresh=True).failed == 1
    assert [(seen.target, "X" in seen.headers) for seen in elsewhere.seen] == [("/A", False)]
    with pytest.raises(InputError, match="trust_hosts"):
        fetch("{id}", [site.api.url, elsewhere.url], login=site.login, fresh=True)


@pytest.mark.parametrize("url", ["http://{@token}.localhost/{id}", "http://me:{@token}@127.0.0.1:1/{id}"])
def test_the_token_is_no_part_of_a_host(fetch, url):
    with pytest.raises(InputError, match="before a URL's path"):
        fetch(url, login={"url": "http://127.0.0.1:1"})


def test_a_job_file_stores_nothing_and_resumes_in_another_process(serve, cli, folder):
    site = Site(serve)
    site.answer = lambda seen: reply({"url": seen.target}, 400 if seen.key == "bad" else 200)
    Path("job.toml").write_text(
        f'keys = "{write_keys(["good", "bad"])}"\nurl = "{site.url}?t={{@token}}"\noutput = "out.csv"\n'
        f'[login]\nurl = "{site.login["url"]}"\njson.pw = "${{PW}}"\ntoken = "data.access-token"\n'
    )
    said = cli("run", "job.toml", "--dry-run", env={"PW": "FAKE-pw"})
    assert ("?t=[hidden]" in said.stdout + said.stderr, site.logins) == (True, 0)
    told = "".join(cli("run", "job.toml", env={"PW": "FAKE-pw"}, code=1).stderr for _ in range(2))
    assert site.api.keys.count("good") == 1
    for content in [told.encode(), *(path.read_bytes() for path in folder.iterdir())]:
        assert b"FAKE" not in content


def test_a_step_on_another_origin_goes_without_the_login(serve, folder):
    site, elsewhere = Site(serve), serve()
    Path("job.toml").write_text(
        f'keys = "{write_keys("A")}"\nurl = "{site.url}"\nheaders.X = "{{@token}}"\n'
        f'[login]\nurl = "{site.login["url"]}"\njson.pw = "FAKE-pw"\ntoken = "data.access-token"\n'
        f'[[steps]]\nname = "a"\n[[steps]]\nname = "b"\nurl = "{elsewhere.url}/{{id}}"\n'
    )
    batchrunner.run("job.toml", quiet=True)
    assert (site.api.keys, elsewhere.keys) == (["login", "A"], ["A"])
    assert "X" not in elsewhere.seen[0].headers


def test_a_remote_job(serve, folder):
    site = Site(serve, 3)
    site.answer = lambda seen: {"id": seen.key, "state": "done"}
    remote = {
        "url": site.url + "?t={@token}",
        "id": "id",
        "status_url": site.api.url + "/jobs/{job_id}?t={@token}",
    }
    remote |= {"done_if": "state == 'done'", "failed_if": "state == 'failed'"}
    job = {"keys": list("ABCD"), "login": site.login, "output": "o.csv", "poll": 0.01, "quiet": True}
    assert batchrunner.run(remote=remote, concurrency=1, **job).done == 4
    with pytest.raises(InputError, match="different site"):
        batchrunner.run(remote=remote | {"result_url": "http://127.0.0.1:1/{job_id}?t={@token}"}, **job)


def test_a_server_that_hands_out_the_same_token_until_it_is_dead(serve, fetch):
    ends = []

    def marketo(seen):
        now = time.monotonic()
        if seen.key == "token":
            ends.extend([now + 1.9] * (not ends or now >= ends[-1]))
            return {"access_token": f"token-{len(ends) - 1}", "expires_in": int(ends[-1] - now)}
        return {} if now < ends[int(seen.headers["Authorization"].rpartition("-")[2])] else MARKETO

    api = serve(marketo)
    oauth = {"oauth_url": api.url + "/token", "oauth_client_id": "me", "oauth_client_secret": "s3cret"}
    assert fetch(api.url + "/{id}", range(60), rate="20/s", **oauth).done == 60
    assert len(ends) > 1


def test_a_forbidden_key_does_not_hold_up_the_renewal_of_a_dead_token(serve, fetch):
    site = Site(serve, uses=10, refusal=lambda: reply({"message": "token expired"}, 403))
    site.answer = lambda seen: reply({"message": "not yours"}, 403) if seen.key == "3" else {"n": 1}
    result = fetch(site.url, list(map(str, range(30))), login=site.login, concurrency=1)
    assert (result.done, result.failed) == (29, 1)
