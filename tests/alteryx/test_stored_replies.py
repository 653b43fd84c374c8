"""A Download is an HTTP job: its replies are stored raw, and credentials go where any job's do."""

import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

import batchrunner
from batchrunner import InputError
from tests.alteryx.macros import calling, fetched, stored
from tests.support import read_csv


def in_checkpoint(folder, sql):
    with closing(sqlite3.connect(folder / "run/flow.checkpoint.db")) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("body", "more", "media_type", "exported"),
    [
        (b'{ "n": 1.50 }', {}, "application/json", {"n": "1.5"}),
        ("<p>Zürich</p>".encode(), {}, "text/plain", {"body": "<p>Zürich</p>"}),
        (b"\xff\0", {"mode": "Blob"}, "application/octet-stream", {"body": "/wA="}),
    ],
)
def test_a_reply_is_stored_raw_and_can_be_exported(serve, tmp_path, cli, body, more, media_type, exported):
    api = serve(lambda seen: web.Response(body=body, status=201))
    flow = calling(tmp_path, f"'{api.url}/' + id", "id; a", **more)
    flow.run()
    sql = "select cast(body as blob), media_type, status from replies join keys on id = key_id"
    assert in_checkpoint(tmp_path, sql) == [(body, media_type, 201)]
    cli("export", tmp_path / "run/flow.checkpoint.db", "-o", tmp_path / "all.csv")
    assert read_csv(tmp_path / "all.csv")[0].items() >= exported.items()


def test_a_stored_reply_gives_the_same_fields_again(serve, flow):
    headers = [("Link", "</1>"), ("Link", "</2>"), ("Set-Cookie", "id=hush")]
    api = serve(lambda seen: web.Response(body="Zürich".encode("cp1252"), status=203, headers=headers))
    flow.add("BrowseV2", "", fetched(flow, flow.rows("id; a; b"), f"'{api.url}/' + id", CodePage=1252))
    first, second = flow.run().frame, flow.run(refresh="1h").frame
    assert (first.equals(second), len(api.seen), second["DownloadData"][0]) == (True, 2, "Zürich")
    head = second["DownloadHeaders"][0]
    assert head.startswith("HTTP/1.1 203 ")
    assert "\r\nLink: </1>\r\nLink: </2>\r\nSet-Cookie: [hidden]\r\n" in head


def test_a_sign_in_is_done_with_nothing_stored_whatever_it_was_before(serve, tmp_path):
    api = serve(lambda seen: {"token": f"hush{seen.number}"})
    flow = calling(tmp_path, f"'{api.url}/login'", "id; a", method="POST", batch=False)
    flow.run(sign_in={"download-3": "no"})
    for number in (2, 3):
        result = flow.run(sign_in={"download-3": "yes"}, refresh="1h")
        assert (result.done, f"hush{number}" in result.frame["DownloadData"][0]) == (1, True)
        assert in_checkpoint(tmp_path, "select count(*) from replies") == [(0,)]
    assert b"hush2" not in stored(tmp_path)


def test_only_trusted_hosts_get_the_oauth_token(serve, tmp_path):
    issuer, servers = serve(lambda seen: {"access_token": "hush"}), [serve(), serve(), serve()]
    calling(tmp_path, "host", "; ".join(["host", *(each.url for each in servers)])).run(
        oauth_url=issuer.url,
        oauth_client_id="me",
        oauth_client_secret="secret",
        trust_hosts=[f"127.0.0.1:{each.port}" for each in servers[1:]],
    )
    assert [each.seen[0].headers.get("Authorization") for each in servers] == [None, *["Bearer hush"] * 2]


def test_requests_stay_in_this_process(serve, tmp_path):
    api = serve()
    assert calling(tmp_path, f"'{api.url}/' + id + '?key=abcd'", "id; a; b").run(workers=2).ok
    assert [seen.query["key"] for seen in api.seen] == ["abcd"] * 2


def test_no_post_goes_for_keys_that_were_read_on_a_guess(serve, tmp_path):
    api = serve()
    calling(tmp_path, f"'{api.url}/' + id", "id; a", method="POST")
    (keys := tmp_path / "keys.csv").write_text("id,amount\na,1\nb,2\nTotal,3\n")
    with pytest.raises(InputError, match="cannot be undone"):
        batchrunner.run(macro=tmp_path / "m.yxmc", keys=keys, output=tmp_path / "out.csv")
    assert not api.seen
    plan = batchrunner.run(macro=tmp_path / "m.yxmc", keys=keys, output=tmp_path / "out.csv", dry_run=True)
    assert "A run would stop here" in str(plan)


def test_a_reply_that_is_not_stored_outlasts_a_probe_of_its_request(serve, tmp_path, quick_retries):
    api = serve(lambda seen: {"access_token": f"hush{seen.attempt}"} if seen.key == "a" else 500)
    rows = "id; a; " + "; ".join(map(str, range(30)))
    result = calling(tmp_path, f"'{api.url}/' + id", rows).run(concurrency=1, retries=1)
    assert api.keys.count("a") > 1
    assert result.frame["DownloadData"].to_list() == ['{"access_token": "hush1"}']
