"""Data is never taken for a credential, a good reply is never rewritten by a guess, and no secret is kept."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchrunner
from batchrunner import InputError
from batchrunner.model.secrets import Secrets, looks_random
from tests.support import reply, write_keys

HEX = "9f86d081884c7d659a2feaa0c55ad015"
LOOSE = ["datasetKey", "key", "token", "signature", "product_key", "appid"]
PLACES = {
    "query": lambda name, value: {"query": f"?{name}={value}"},
    "header": lambda name, value: {"headers": {name: value}},
    "json": lambda name, value: {"json": {"outer": {name: value}}},
    "form": lambda name, value: {"form": {name: value}},
    "param": lambda name, value: {"query": f"/{{{name}}}", "params": {name: value}},
}


def job(api, query="", **more):
    return {"url": api.url + "/{id}" + query, "idempotent": True, **more}


def on_disk(folder):
    return b"".join(path.read_bytes() for path in Path(folder).iterdir() if path.suffix != ".toml")


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("name", LOOSE)
def test_a_loose_name_is_data_until_secrets_names_it(serve, fetch, place, name):
    api = serve()
    fetch(**job(api, **place(name, "A")))
    with pytest.raises(InputError, match=rf'(?si)has changed.*secrets = \["{name}"\]'):
        fetch(**job(api, **place(name, "B")))
    for value in "BC":
        assert fetch(**job(api, **place(name, value)), secrets=[name]).calls == 0


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize(
    "name", ["password", "clientSecret", "X-RapidAPI-Key", "shop_api_token", "access-token"]
)
def test_a_new_value_of_a_known_credential_is_no_change(serve, fetch, place, name):
    api = serve()
    assert [fetch(**job(api, **place(name, value))).calls for value in "AB"] == [1, 0]


def test_variables_follow_the_same_rule(serve, fetch, monkeypatch):
    api = serve()
    request = job(api, "?a=${API_KEY}&b=${TRACK_ID}&reset_password=true", headers={"Authorization": "${T}"})
    for value in "AB":
        monkeypatch.setenv("API_KEY", value)
        monkeypatch.setenv("T", value)
        monkeypatch.setenv("TRACK_ID", "same")
        fetch(**request)
    monkeypatch.setenv("TRACK_ID", "other")
    with pytest.raises(InputError, match="TRACK_ID"):
        fetch(**request)
    assert fetch(**request, secrets="TRACK_ID").calls == 0
    with pytest.raises(InputError, match="reset_password"):
        fetch(**request | {"url": request["url"].replace("true", "false")}, secrets="TRACK_ID")
    assert len(api.seen) == 1


def test_a_short_credential_or_a_word_is_left_in_a_reply(serve, fetch):
    document = {
        "role": "admin",
        "invoice": "INV-20261-a",
        "answer": "anything",
        "word": "internationalization",
    }
    body = {"password": "admin", "customer_key": 20261, "client_secret": "internationalization"}
    result = fetch(**job(serve(lambda _: document), "?api_key=anything", json=body))
    assert (result.frame.to_dicts(), result.notes) == ([{"id": "A", **document}], [])


@pytest.mark.parametrize(
    "account", ["${TRACK_TOKEN}:api_token", "${TRACK_TOKEN}:", "me@example.com:${TRACK_TOKEN}"]
)
def test_either_half_of_basic_auth_may_be_the_secret(serve, fetch, folder, monkeypatch, account):
    monkeypatch.setenv("TRACK_TOKEN", HEX)
    api = serve(lambda _: {"api_token": HEX, "email": "me@example.com"})
    for _ in range(2):
        result = fetch(**job(api), basic_auth=account, output="out.csv")
        assert result.frame.to_dicts() == [{"id": "A", "api_token": "[hidden]", "email": "me@example.com"}]
        assert "1 reply echoed a credential" in str(result)
    assert HEX.encode() not in on_disk(folder)


@pytest.mark.parametrize(
    "flags",
    [
        (f"?appid={HEX}",),
        (f"?wskey={HEX}",),
        (f"/bot{HEX}/x",),
        ("?q=${TOKEN_PROD}",),
        ("?q=${PLAIN}",),
        ("?key=hunter22",),
        ("?q={p}", "--param", f"p={HEX}", "--sql", "select *, {p} = '' from result"),
        ("", "-H", f"X-Project: {HEX}"),
        ("", "--json", json.dumps({"site": [HEX]}), "--idempotent"),
        ("", "--sql", "select * from result where id != 'postgresql://me:hunter22@host'"),
    ],
)
def test_a_secret_under_any_name_is_neither_stored_nor_shown(serve, cli, folder, flags):
    def echo(seen):
        request = f"{seen.target} {dict(seen.headers)} {seen.body}"
        return {"good": {"v": 1}, "gone": reply(request, 404), "soft": {"error": request}}[
            seen.path.split("/")[1]
        ]

    run = ("run", "--keys", write_keys(["good", "gone", "soft"]), "-o", "out.csv")
    run += ("--url", serve(echo).url + "/{id}" + flags[0], *flags[1:])
    env = {"TOKEN_PROD": HEX, "PLAIN": "hunter22"}
    said = [
        cli(*run, env=env, code=1),
        cli(*run, "--dry-run", env=env),
        cli(*run, "-H", "A: b", env=env, code=2),
    ]
    said += cli("report", "out.csv"), cli("errors", "out.csv", "--key", "gone")
    everything = on_disk(folder) + "".join(each.stdout + each.stderr for each in said).encode()
    assert HEX.encode() not in everything and b"hunter22" not in everything


def test_export_asks_for_what_was_not_stored(serve, cli):
    settings = f'keys = "{write_keys("A")}"\nurl = "{serve().url}/{{id}}"\noutput = "out.csv"\n'
    Path("job.toml").write_text(settings + 'sql = "select {product_key} as p"\nparams.product_key = "P1"')
    cli("run", "job.toml")
    assert cli("export", "job.toml").stdout.split() == ["p", "P1"]
    assert "--param product_key=" in cli("export", "out.csv", code=2).stderr
    cli("run", "job.toml", "--param", "product_key=P2")
    assert "--param product_key=" in cli("export", "job.toml", code=2).stderr


def test_an_echoed_suspect_is_pointed_out_and_naming_it_removes_it(serve, fetch, folder, capsys):
    request = job(serve(lambda seen: {"self": seen.target}), f"?key={HEX}", output="out.csv")
    assert fetch(**request).frame["self"].item() == f"/A?key={HEX}"
    assert 'secrets = ["key"]' in capsys.readouterr().err
    assert fetch(**request, secrets=["key"]).calls == 0
    assert HEX.encode() not in on_disk(folder)


def test_a_password_in_a_url_for_keys_is_not_printed(cli):
    said = cli(
        "run", "--keys", "postgresql://me:hunter22@db/x", "--url", "http://h/{id}", "-o", "o.csv", code=2
    )
    assert "hunter22" not in said.stderr


@pytest.mark.parametrize(
    "credential", [{"headers": {"Authorization": "Bearer abc"}}, {"basic_auth": "me:abc"}]
)
def test_hosts_from_a_column_get_credentials_only_once_they_are_named(serve, fetch, credential):
    ours, theirs = serve(), serve()
    links = [ours.url + "/a", theirs.url + "/b"]
    hosts = [f"127.0.0.1:{api.port}" for api in (ours, theirs)]
    for trusted in ([], hosts[:1]):
        with pytest.raises(InputError, match=f"trust_hosts = .*{hosts[1]}"):
            fetch("{id}", links, trust_hosts=trusted, **credential)
    assert ours.seen == theirs.seen == []
    assert fetch("{id}", links[:1], **credential).done == 1
    with pytest.raises(InputError, match="the host that gets the credentials"):
        fetch("{id}", links[1:], **credential)
    assert fetch("{id}", links, trust_hosts=["127.0.0.*"], **credential).calls == 1
    assert fetch("{id}", links, headers={"Accept": "a/b"}, output="plain.csv").done == 2


def test_masking_does_not_backtrack(serve, fetch):
    api = serve(lambda _: reply("a_" * 5000, 400))
    assert fetch(**job(api), headers={"X-Api-Key": "a_" * 45 + "c"}).failed == 1


@pytest.mark.parametrize(
    "text", ["internationalization", "gpt-4o-mini-2024-07-18", "getSalesByRegionAndYear"]
)
def test_words_and_dates_are_not_random(text):
    assert not looks_random(text)


names = st.sampled_from([*LOOSE, "auth", "secret", "X-Auth-Token", "sig"]) | st.from_regex(
    r"[a-z]{1,8}(_key|Token)?", fullmatch=True
)
values = st.uuids().map(str) | st.from_regex(r"[A-Za-z0-9_-]{1,40}", fullmatch=True)


def test_a_reply_with_no_known_credential_arrives_unchanged_whatever_the_names(serve):
    api = serve()

    @settings(max_examples=40)
    @given(names.filter(lambda name: not Secrets().is_known(name)), values, st.sampled_from(list(PLACES)))
    def check(name, value, place):
        record = {"same": value, "inside": f"INV-{value}-a", "list": [value], f"of_{name}": f"{name}={value}"}
        api.handler = lambda _: record
        with tempfile.TemporaryDirectory() as folder:
            request = job(api, **PLACES[place](f"x-{name}" if place == "header" else f"{name}_", value))
            result = batchrunner.run(keys=["A"], output=Path(folder, "o.parquet"), **request)
            assert result.frame.to_dicts() == [{"id": "A", **record}]

    check()


@pytest.mark.parametrize("name", ["authorization", "cookie"])
def test_the_names_of_credential_headers_are_data_elsewhere(serve, fetch, name):
    api = serve()
    fetch(**job(api, f"?{name}=A1"))
    with pytest.raises(InputError, match="has changed"):
        fetch(**job(api, f"?{name}=B2"))


def test_a_reply_that_fails_a_check_is_not_kept_with_a_secret_in_it(serve, fetch, folder):
    api = serve(lambda seen: {"items": [1]} if seen.key == "A" else {"note": f"No quota left for {HEX}"})
    assert fetch(**job(api, f"?appid={HEX}"), keys=list("AB"), records="items").failed == 1
    assert HEX.encode() not in on_disk(folder)


@pytest.mark.parametrize(("old", "new"), [({"match_all": {}}, {"match_none": {}}), ([1.5], ["1.5"])])
def test_every_part_of_a_body_counts(serve, fetch, old, new):
    api = serve()
    fetch(**job(api, json={"query": old}))
    with pytest.raises(InputError, match="has changed"):
        fetch(**job(api, json={"query": new}))
