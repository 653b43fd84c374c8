"""Tokens that expire, and credentials that must stay out of everything."""

import asyncio
import json
import time
from urllib.parse import parse_qs, quote, quote_plus

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from batchrunner import InputError, Stopped
from batchrunner.macros.http.messages import Request
from batchrunner.model.secrets import Secrets, looks_secret
from tests.support import reply, write_keys


class TokenApi:
    def __init__(self, life=3600, basic_only=False):
        self.life, self.basic_only = life, basic_only
        self.issued, self.valid = [], {}

    def __call__(self, seen):
        if seen.path != "/token":
            token = seen.headers["Authorization"].removeprefix("Bearer ")
            return self.answer(seen, token) if time.monotonic() < self.valid.get(token, 0) else 401
        in_form = parse_qs(seen.body.decode()).get("client_secret") == ["s3cret-one"]
        if not ("Authorization" in seen.headers if self.basic_only else in_form):
            return 401
        self.issued.append(token := f"token-with-number-{len(self.issued)}")
        self.valid[token] = time.monotonic() + self.life
        return {"access_token": token, "expires_in": self.life}

    def answer(self, seen, token):
        return {"token": token}


def oauth(api, secret="s3cret-one"):
    return {"oauth_url": api.url + "/token", "oauth_client_id": "me", "oauth_client_secret": secret}


@pytest.mark.parametrize("basic_only", [False, True])
def test_one_token_serves_all_and_is_hidden_where_it_is_echoed(serve, fetch, basic_only):
    api = serve(tokens := TokenApi(basic_only=basic_only))
    assert set(fetch(api.url + "/{id}", range(50), **oauth(api)).frame["token"]) == {"[hidden]"}
    assert len(tokens.issued) == 1


def test_a_token_that_expires_during_a_wait_is_renewed_before_the_retry(serve, fetch):
    api = serve(tokens := TokenApi(life=1))
    tokens.answer = lambda seen, _: reply({}, 429, retry_after=1.5) if seen.attempt == 1 else {}
    assert fetch(api.url + "/{id}", **oauth(api)).done == 1
    assert api.keys == ["token", "A", "token", "A"]


@pytest.mark.parametrize("for_good", [False, True])
def test_a_revoked_token_is_refreshed_once(serve, fetch, for_good):
    async def revoke_with_fifty_in_flight(seen, token):
        while token == "token-with-number-0" and token in tokens.valid and api.in_flight < 50:
            await asyncio.sleep(0.01)
        tokens.valid.pop("token-with-number-0", None)
        return 401 if for_good or token == "token-with-number-0" else {}

    api = serve(tokens := TokenApi())
    tokens.answer = revoke_with_fifty_in_flight
    if for_good:
        with pytest.raises(Stopped, match="refuses every call"):
            fetch(api.url + "/{id}", range(50), **oauth(api))
        result = fetch(api.url + "/{id}", range(50), **oauth(api), limit=0)
        assert (result.pending, result.failed) == (50, 0)
    else:
        assert fetch(api.url + "/{id}", range(50), **oauth(api)).done == 50
    assert len(tokens.issued) == 2


def test_a_wrong_client_secret_stops_the_run(serve, fetch):
    api = serve(TokenApi())
    with pytest.raises(Stopped, match="refuses the client"):
        fetch(api.url + "/{id}", range(100), **oauth(api, "wrong"))
    assert set(api.keys) == {"token"}


def test_no_credential_reaches_a_file_or_a_message(serve, cli, folder):
    def echo(seen):
        everything = {"url": seen.target, "query": dict(seen.query), "sent": seen.json, **seen.headers}
        return reply(everything, 400 if seen.key == "bad" else 200)

    said = cli(
        *("run", "--keys", write_keys(["good", "bad"]), "-o", "out.csv", "--idempotent"),
        *("--url", serve(echo).url + "/{id}?api_key=${K}&access_token=FAKE-typed%2F1-7f3a91&p={password}"),
        *("-H", "X-Api-Key: FAKE-header-7f3a91", "--basic-auth", "me:FAKE-basic-7f3a91"),
        *("--json", '{"auth": {"client_secret": "FAKE-\\"body-7f3a91"}}'),
        *("--param", "password=FAKE-param-7f3a91"),
        env={"K": "FAKE-k3y/+-7f3a91"},
        code=1,
    )
    cli("report", "out.csv")
    told = (said.stderr + cli("errors", "out.csv").stdout).encode()
    for content in [told, *(path.read_bytes() for path in folder.iterdir())]:
        assert b"FAKE" not in content
        assert b"bWU6RkFLRS1iYXNpYw" not in content
    assert b"[hidden]" in told


def test_credentials_do_not_follow_a_redirect_or_a_link_to_another_origin(serve, fetch):
    elsewhere = serve(lambda seen: 401 if seen.key == "locked" else [{"far": True}])
    answers = {
        "open": reply({}, 302, location=elsewhere.url + "/open"),
        "locked": reply({}, 302, location=elsewhere.url + "/locked"),
        "echo": reply({}, 302, location=elsewhere.url + "/echo?k=FAKE-query"),
        "paged": reply([], link=f"<{elsewhere.url}/page2>; rel=next"),
        "near": reply({}, 301, location="/moved"),
        "moved": [{"far": False}],
    }
    api = serve(lambda seen: answers[seen.key])
    job = {"headers": {"X-Api-Key": "FAKE-header", "X-Tenant": "FAKE-other"}, "paginate": "link"}
    result = fetch(api.url + "/{id}?token=FAKE-query", list(answers)[:5], **job)
    assert result.frame.rows() == [("open", True), ("paged", True), ("near", False)]
    assert all("redirect" in error for error in result.errors["error"])
    assert not any("FAKE" in f"{seen.target}{seen.headers}" for seen in elsewhere.seen)
    assert all(seen.headers["X-Api-Key"] == "FAKE-header" for seen in api.seen)


def test_a_post_is_never_silently_turned_into_a_get(serve, fetch):
    api = serve(lambda seen: reply({}, int(seen.key), location="/new") if seen.key != "new" else {})
    result = fetch(api.url + "/{id}", ["301", "302", "303", "307"], json={"a": 1}, concurrency=1)
    assert result.errors["id"].to_list() == ["301", "302"]
    assert f"redirects this POST to {api.url}/new" in result.errors["error"][0]
    assert [(seen.method, seen.body) for seen in api.seen if seen.key == "new"] == [
        ("GET", b""),
        ("POST", b'{"a":1}'),
    ]


def test_a_next_link_that_echoes_or_omits_the_key_still_works(serve, fetch):
    links = {None: "?p=2&key=FAKE-query", "2": "?p=3", "3": None}
    api = serve(lambda seen: web.json_response({"i": [seen.number], "next": links[seen.query.get("p")]}))
    assert fetch(api.url + "/{id}?key=FAKE-query", records="i", paginate="next:next").rows == 3
    assert [seen.query.getall("key") for seen in api.seen] == [["FAKE-query"]] * 3


@pytest.mark.parametrize(
    "name", ["key", "X-Api-Key", "apiKey", "APIKEY", "access_token", "Cookie", "password2"]
)
def test_names_of_credentials(name):
    assert looks_secret(name)


@pytest.mark.parametrize("name", ["max_tokens", "keyword", "sort_key", "pageToken", "author", ""])
def test_names_of_data(name):
    assert not looks_secret(name)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["C"]), max_size=8), st.booleans())
def test_a_secret_is_hidden_in_every_spelling_and_the_json_stays_whole(tail, ascii_only):
    secrets, secret = Secrets(), f"s3cr3t-9Q{tail}valu3x7Z"
    secrets.add(secret)
    spellings = [secret, quote(secret, safe=""), quote_plus(secret), quote(quote(secret)), json.dumps(secret)]
    body = json.dumps({"echo": spellings, "n": 1.5}, ensure_ascii=ascii_only).encode()
    assert json.loads(secrets.redact(body)) == {"echo": ["[hidden]"] * 4 + ['"[hidden]"'], "n": 1.5}


def test_no_later_page_on_another_origin_gets_a_credential(serve, fetch):
    elsewhere = serve(lambda seen: reply([seen.key], link="</3>; rel=next" if seen.key == "2" else ""))
    api = serve(tokens := TokenApi())
    tokens.answer = lambda *_: reply(["1"], link=f"<{elsewhere.url}/2>; rel=next")
    result = fetch("http://{host}/1?key=FAKE-query", [f"127.0.0.1:{api.port}"], paginate="link", **oauth(api))
    assert result.rows == 3
    assert [(seen.target, seen.headers.get("Authorization")) for seen in elsewhere.seen] == [
        ("/2", None),
        ("/3", None),
    ]


def test_a_next_link_to_a_locked_origin_is_not_blamed_on_the_credentials(serve, fetch):
    elsewhere = serve(lambda _: 401)
    api = serve(lambda _: reply([1], link=f"<{elsewhere.url}/2>; rel=next"))
    assert f"link led to {elsewhere.url}" in fetch(api.url + "/{id}", paginate="link").errors["error"].item()


def test_a_link_that_forgets_tls_stays_on_it():
    first = Request.of("GET", "https://api.example.com/a", {"X-Api-Key": "FAKE-header"})
    assert first.leading_to("http://api.example.com/b") == first._replace(target="/b")
    assert first.leading_to("http://api.example.com:8080/b").cross_origin


@pytest.mark.parametrize("from_environment", [False, True])
def test_a_password_in_the_url(serve, fetch, folder, monkeypatch, from_environment):
    api = serve()
    monkeypatch.setenv("BASE", base := api.url.replace("://", "://me:p@FAKE@"))
    assert fetch(("${BASE}" if from_environment else base) + "/{id}").done == 1
    assert api.seen[0].headers["Authorization"] == "Basic bWU6cEBGQUtF"
    assert b"FAKE" not in (folder / "out.checkpoint.db").read_bytes()


def test_the_key_of_a_key_and_value_pair_is_data(serve, fetch):
    url = serve(lambda seen: {seen.json["key"]: 1}).url
    result = fetch(url, json={"key": "country", "value": "{id}"}, idempotent=True)
    assert result.frame.columns == ["id", "country"]
    with pytest.raises(InputError, match="has changed"):
        fetch(url, json={"key": "region", "value": "{id}"}, idempotent=True)


@pytest.mark.parametrize("life", [0, "", None, "3599"])
def test_a_token_of_unclear_life_serves_until_it_is_refused(serve, fetch, life):
    api = serve(lambda seen: {"access_token": "token-1", "expires_in": life} if seen.key == "token" else {})
    assert (fetch(api.url + "/{id}", range(9), **oauth(api)).done, api.keys.count("token")) == (9, 1)


def test_a_post_that_got_a_401_is_not_in_doubt_when_no_new_token_comes(serve, fetch):
    api = serve(lambda seen: {"access_token": "token-1"} if seen.number == 1 else 401)
    with pytest.raises(Stopped, match="refuses the client"):
        fetch(api.url + "/{id}", method="POST", **oauth(api))
    assert fetch(api.url + "/{id}", method="POST", limit=0, **oauth(api)).pending == 1


def test_a_whole_url_may_bring_its_own_query_and_credential(serve, fetch, monkeypatch):
    api = serve(lambda seen: {"echo": seen.target})
    monkeypatch.setenv("HOOK", api.url + "/a?api_key=FAKE-query-7f3a91c2")
    assert fetch("${HOOK}?id={id}").frame["echo"].item() == "/a?api_key=[hidden]&id=A"
    result = fetch("{id}?b=2", [api.url + "/a?a=1", api.url + "/a"], fresh=True)
    assert result.frame["echo"].to_list() == ["/a?a=1&b=2", "/a?b=2"]
