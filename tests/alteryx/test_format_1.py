"""Checkpoints that 0.1.0 wrote. format_1.zip has one for each job below, after one run against `answer`."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError
from tests.alteryx.macros import calling, numbers, stored

API, ID = "http://api.invalid", "Zq8xT3kV9wRb2LmX7c"
POST = {"method": "POST"}
SIGN_IN = f"'{API}/in?grant_type=password'"
JOBS = {
    "plain": (f"'{API}/' + id", "id; a; b", {}),
    "macro": (f"'{API}/' + id", "id; a; b", POST),
    "posts": (f"'{API}/pay'", "id; a; b", {"values": ["id"], "batch": False, **POST}),
    "random-ids": (f"'{API}/pay'", f"id; {ID}a; {ID}b", {"values": ["id"], **POST}),
    "random-path": (f"'{API}/{ID}/' + id", "id; a; b", POST),
    "varying-key": (f"'{API}/x?key=' + id", "id; PROJ-1; PROJ-2", POST),
    "product-key": (f"'{API}/x?product_key=' + id", "id; PROJ-1; PROJ-2", POST),
    "varying-token": (f"'{API}/x?token=' + id", "id; PROJ-1; PROJ-2", POST),
    "api-key": (f"'{API}/' + id + '?api_key=hushhush'", "id; a; b", POST),
    "signed-in": (f"'{API}/' + id + '?x=' + t", "id; a; b", {"token_url": SIGN_IN, **POST}),
    "key-get": (f"'{API}/x?key=' + id", "id; PROJ-1", {}),
    "key-post": (f"'{API}/' + id + '?key=hushhush'", "id; a; b", POST),
    "lone": (f"'{API}/order'", "id; a", {"batch": False, **POST}),
    "auth": (f"'{API}/payments/auth'", "id; a; b", {"values": ["id"], "batch": False, **POST}),
    "receipt": (f"'{API}/receipt/' + id", "id; a; b", POST),
    "echo": (f"'{API}/echo/' + id", "id|password; a|north; b|north", {"headers": ["password"]}),
    "error": (f"'{API}/error/' + id", "id; a; b", {}),
}


def answer(seen):
    if seen.key == "in":
        return {"access_token": f"hush-{seen.at}"}
    extra = {"receipt": {"token": ID}, "echo": {"side": "north"}, "error": {"error": "bad key"}}
    return {"n": 0} | extra.get(seen.path.split("/")[1], {})


def workflow(folder, name, rows=None):
    url, saved_rows, settings = JOBS[name]
    return calling(folder, url, rows or saved_rows, **settings)


@pytest.fixture
def api(serve, monkeypatch):
    api = serve(lambda seen: answer(seen) if seen.key == "in" else {"n": 1})
    monkeypatch.setenv("HTTP_PROXY", api.url)  # so that the URLs can stay the same
    return api


@pytest.fixture
def old(api, tmp_path):
    def restore(name, rows=None):
        with zipfile.ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
            (tmp_path / "run").mkdir()
            for member in (each for each in archive.namelist() if each.startswith(f"{name}/")):
                (tmp_path / "run" / Path(member).name).write_bytes(archive.read(member))
        return workflow(tmp_path, name, rows)

    return restore


@pytest.mark.parametrize(
    "name",
    [
        "plain",
        "posts",
        "random-ids",
        "random-path",
        "varying-key",
        "product-key",
        "varying-token",
        "api-key",
        "key-post",
        "signed-in",
    ],
)
def test_an_unchanged_job_resumes_and_is_scrubbed(old, api, tmp_path, name):
    flow = old(name)
    assert name == "signed-in" or "0 of 2 keys pending" in str(flow.run(dry_run=True))
    assert [numbers(flow.run()), numbers(flow.run())] == [[0, 0]] * 2
    assert set(api.keys) <= {"in"}
    assert not [each for each in (ID, "PROJ", "hush") if each.encode() in stored(tmp_path)]


def test_a_macro_job_resumes(old, tmp_path):
    old("macro")
    result = batchrunner.run(keys=["a", "b", "c"], macro=tmp_path / "m.yxmc", output=tmp_path / "run/out.csv")
    assert numbers(result) == [0, 0, 1]


@pytest.mark.parametrize(
    ("query", "stored_as"),
    [
        ("key=abcd&appid=1234", "key=[hidden]&appid=1234"),
        ("reset_password=true", "reset_password=[hidden]"),
        ("next=/y?password=abcd", "next=/y?password=abcd"),
    ],
)
def test_each_value_may_have_been_spelt_in_its_own_way(old, api, tmp_path, query, stored_as):
    old("key-post")
    with closing(sqlite3.connect(tmp_path / "run/flow.checkpoint.db")) as connection, connection:
        connection.execute("update keys set key = replace(key, 'key=[hidden]', ?)", [stored_as])
    flow = calling(tmp_path, f"'{API}/' + id + '?{query}'", "id; a; b", **POST)
    assert (numbers(flow.run()), api.seen) == ([0, 0], [])


def test_new_rows_go_as_before(old):
    assert numbers(old("posts", "id; c; d").run()) == [1, 1]


@pytest.mark.parametrize(("name", "rows"), [("key-get", "id; PROJ-2222"), ("echo", None), ("error", None)])
def test_a_get_is_called_again_if_its_reply_cannot_be_trusted(old, name, rows):
    assert set(numbers(old(name, rows).run())) == {1}


def test_a_post_whose_reply_was_rewritten_is_asked_about(old, api):
    flow = old("receipt")
    for more in ({}, {"fresh": True}, {}):
        with pytest.raises(InputError, match="--keep"):
            flow.run(**more)
    assert (numbers(flow.run(keep=True)), api.seen) == ([0, 0], [])


def test_a_lone_post_with_a_value_that_was_left_out_is_asked_about(old, api):
    flow = old("key-post", "id; a")
    with pytest.raises(InputError, match="--secrets key"):
        flow.run()
    assert (numbers(flow.run(secrets="key")), api.seen) == ([0], [])


@pytest.mark.parametrize("name", ["lone", "auth"])
def test_a_post_whose_reply_was_not_kept_is_held(old, api, cli, name):
    flow = old(name)
    for more in ({}, {"fresh": True}, {}):
        result = flow.run(**more)
        assert (result.ok, "--state failed" in str(result), api.seen) == (False, True, [])
    cli("reset", flow.path, "--state", "failed")
    assert set(numbers(flow.run())) == {1}
    assert flow.run().calls == 0
