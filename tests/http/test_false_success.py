"""A success status is not enough."""

import json

import pytest
from aiohttp import web

import batchrunner
from batchrunner import Stopped
from tests.support import read_csv, reply, write_keys


@pytest.mark.parametrize(
    ("document", "records"),
    [
        ({"error": {"code": 7, "message": "bad words"}}, None),
        ({"errors": [{"message": "bad words"}], "data": {"items": [1]}}, "data.items"),
        ({"results": [], "error": "bad words"}, "results"),
        ({"results": [], "status": "REQUEST_DENIED", "error_message": "bad words"}, "results"),
        ({"Error Message": "bad words"}, "results"),
        ({"errorCode": 17, "text": "bad words"}, None),
        ({"success": False, "message": "bad words"}, None),
        ({"status": "error", "message": "bad words"}, None),
        ({"status": 401, "message": "bad words"}, None),
        ({"success": False, "code": "bad words", "data": None}, None),
        ({"stat": "fail", "code": 100, "message": "bad words"}, None),
        ({"IsSuccess": False, "Message": "bad words"}, None),
        ({"result": "error", "error-type": "bad words"}, None),
        ({"status": "0", "message": "NOTOK", "result": "bad words"}, None),
        ({"statusCode": 500, "body": "bad words"}, None),
        ([{"message": "bad words", "errorCode": "INVALID_SESSION_ID"}], None),
        ({"status": {"message": "bad words", "value": 18}}, None),
        ({"status": {"error_code": 1002, "error_message": "bad words"}}, None),
        ({"status": {"code": 402, "message": "bad words"}, "results": []}, "results"),
        *(
            ({"info": {"statuscode": code, "messages": ["bad words"]}, "results": [{"at": []}]}, "results")
            for code in (400, 403, 602)
        ),
        ({"meta": {"code": 400, "errorType": "bad words"}, "response": {}}, None),
        ({"ResponseStatus": {"ErrorCode": "Denied", "Message": "bad words"}}, None),
        ({"padding": ["x" * 100] * 100, "errors": ["bad words"] * 500}, None),
    ],
)
def test_a_reply_that_reports_an_error_fails_until_it_is_mended(serve, fetch, document, records):
    api = serve(lambda _: document)
    job = {"records": records, "fail_if": "broken"}
    error = fetch(api.url + "/{id}", **job).errors["error"].item()
    assert "bad words" in error and "--errors-are-data" in error
    api.handler = lambda _: {"results": [1], "data": {"items": [1]}}
    assert fetch(api.url + "/{id}", **job).done == 1


@pytest.mark.parametrize(
    "document",
    [
        {"errors": [], "error": None, "error_message": "", "error_code": 0, "success": True},
        {"errors": 0, "error": False, "errorCode": "0", "error_msg": "OK"},
        {"error": {"code": 0, "message": None}, "errors": {}},
        {"estimate": 4.2, "error": 0.03, "errors": [0.1, 0.2]},
        {"team": "Cubs", "hits": 9, "errors": 2},
        {"launch": "Trailblazer", "success": False},
        {"id": "pay_1", "status": "failed", "message": "card declined"},
        {"build": {"error": "boom"}, "log": [{"error": "boom"}], "error_rate": 3},
        [{"error": "a log line"}],
        {"url": "https://example.com", "status": 404},
        {"result": 500},
        {"info": {"statuscode": 0, "messages": []}, "results": [1]},
        {"status": {"error_code": 0, "error_message": None}, "meta": {"code": 200, "message": "OK"}},
        {"status": {"message": "All is well", "value": 1}},
        {"parcel": "P1", "status": {"message": "At the depot", "code": 18}},
        {"id": "pay_1", "status": {"code": 402, "message": "card declined"}},
        {"launch": "Trailblazer", "status": {"success": False}, "info": "failed"},
        {"url": "https://example.com", "response": {"status": 404, "body": "gone"}},
        {"sid": "SM1", "error_code": 30003, **dict.fromkeys("abcdefg", 1)},
    ],
)
def test_what_only_looks_like_an_error(serve, fetch, document):
    assert fetch(serve(lambda _: document).url + "/{id}").done == 1


def test_the_test_can_be_switched_off_with_no_new_call(serve, cli):
    api = serve(lambda _: {"error": "a typo on page 2"})
    job = ("run", "--keys", write_keys("AB"), "--url", api.url + "/{id}", "--method", "POST", "-o", "o.csv")
    cli(*job, code=1)
    cli(*job, "--errors-are-data")
    assert (len(api.seen), read_csv("o.csv")[1]["error"]) == (2, "a typo on page 2")


def test_the_run_stops_if_every_reply_is_an_error(serve, fetch):
    api = serve(lambda _: {"error": "invalid key"})
    with pytest.raises(Stopped, match="invalid key"):
        fetch(api.url + "/{id}", range(2000), concurrency=4)
    assert len(api.seen) < 60
    with pytest.raises(Stopped, match="invalid key"):
        batchrunner.run(keys=range(2000), macro=lambda n: {"error": "invalid key"}, output="f.csv")


def test_in_a_batch_an_error_fails_only_its_key(serve, fetch):
    results = [{"id": "A", "v": 1, "error": 0.5}, {"id": "B", "error": "unknown"}, {"id": "D", "v": None}]
    api = serve(lambda _: {"results": results, "errors": [{"id": "C"}, {"id": "D"}]})
    result = fetch(api.url + "/{id}", list("ABCD"), batch_size=4, batch_match="id", records="results")
    assert (result.errors["id"].to_list(), len(api.seen)) == (["B", "C", "D"], 1)


def test_a_202_to_a_get_is_retried_whatever_it_holds(serve, fetch):
    api = serve(lambda seen: {"v": 1} if seen.target == "/A" and seen.attempt > 2 else reply({"job": 1}, 202))
    result = fetch(api.url + "/{id}", list("AB"))
    assert (result.frame.rows(), result.errors["status"].to_list()) == ([("A", 1)], [202])
    assert fetch(api.url + "/{id}", ["B"], method="POST", output="post.csv").done == 1


def site(elsewhere, usual):
    def answer(seen):
        if seen.key == "lost":
            return reply({}, 302, location=elsewhere)
        text = "<!DOCTYPE html><html>Hello</html>" if seen.path == elsewhere else usual
        return web.Response(text=text, content_type="text/html")

    return answer


@pytest.mark.parametrize(
    ("elsewhere", "usual", "fails"),
    [
        ("/home", "a,b\n1,2", True),
        ("/home", "<html>A page</html>", False),
        ("/login", "<html>A page</html>", True),
    ],
)
def test_a_web_page_at_the_end_of_a_redirect(serve, fetch, elsewhere, usual, fails):
    url = serve(site(elsewhere, usual)).url + "/{id}"
    for _ in range(2):
        result = fetch(url, ["lost", "A", "B"], text=True, concurrency=1)
        assert (result.failed, result.rows, result.ok) == (fails, 3 - fails, not fails)
    assert fetch(url, ["lost", "A", "B"], text=True, errors_are_data=True).done == 3


def test_when_the_first_replies_are_all_empty_one_is_shown(serve, fetch, capsys):
    api = serve(lambda seen: {"items": [1] if seen.key == "9" else [], "hint": "sandbox account"})
    fetch(api.url + "/{id}", range(10, 100), records="items")
    assert capsys.readouterr().err.count("sandbox account") == 1
    fetch(api.url + "/{id}", range(100), records="items", fresh=True, concurrency=1)
    assert "sandbox" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("test", "holds"),
    [
        ("!data.product", [None]),
        ("!data.items[0]", [None]),
        ("data.product && !data.missing", ["7"]),
        ("data.product == `7`", ["7"]),
        ("data.product == '07'", []),
        ("data.product < `10`", ["7"]),
        ("contains(absent, 'x') || data.product == '7'", ["7"]),
    ],
)
def test_a_test_means_what_it_says(serve, fetch, test, holds):
    api = serve(lambda seen: {"data": {"product": "7", "items": [1]} if seen.key == "7" else {"items": []}})
    result = fetch(api.url + "/{id}", ["7", "none"], fail_if=test)
    assert result.errors["id"].to_list() == [each or "none" for each in holds]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        *(("utf-8", label) for label in ("ISO-8859-1", "us-ascii", "nonsense", None)),
        *(("latin-1", "ISO-8859-1"), ("cp1252", "windows-1252"), ("cp850", "cp850"), ("utf-8-sig", None)),
        *((encoding, None) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32-le")),
    ],
)
@pytest.mark.parametrize("name", ["Café", "Cafe"])
def test_a_reply_is_read_in_the_encoding_that_it_is_in(serve, fetch, encoding, label, name):
    body = json.dumps({"name": name}, ensure_ascii=False).encode(encoding)
    kind = "application/json" + (f"; charset={label}" if label else "")
    api = serve(lambda _: web.Response(body=body, headers={"Content-Type": kind}))
    assert fetch(api.url + "/{id}").frame["name"].item() == name


def test_headers_that_choose_the_format_follow_a_redirect(serve, fetch):
    elsewhere = serve(lambda seen: dict(seen.headers))
    api = serve(lambda _: reply({}, 302, location=elsewhere.url))
    headers = {"Accept": "text/csv", "Accept-Language": "de", "X-Tenant": "ours", "Cookie": "a=b"}
    (row,) = fetch(api.url + "/{id}", headers=headers).frame.to_dicts()
    assert (row["Accept"], row["Accept-Language"]) == ("text/csv", "de")
    assert row.keys().isdisjoint(["X-Tenant", "Cookie"])


@pytest.mark.parametrize("vector", [[52.5, 13], [0, -1.5e-3] * 500])
def test_a_bare_list_of_fractions_is_one_value_or_many_as_the_job_says(serve, fetch, vector):
    url = serve(lambda _: vector).url + "/{id}"
    with pytest.raises(Stopped, match=r'records = "\[@\]".*records = "@"'):
        fetch(url)
    one = fetch(url, records="[@]")
    assert (one.frame["value"].to_list(), one.calls) == ([vector], 0)
    assert fetch(url, ["A", "B"], records="[@]").rows == 2
    assert fetch(url, records="@").frame["value"].to_list() == vector


@pytest.mark.parametrize(
    ("document", "records", "rows"),
    [
        ([8863, 8864], None, 2),
        (["1.5", "2.5"], None, 2),
        ([1.5], None, 1),
        ([[1.5, 2.5]], None, 1),
        ({"v": [1.5, 2.5]}, None, 1),
        ({"v": [1.5, 2.5]}, "v", 2),
    ],
)
def test_other_lists_need_no_setting(serve, fetch, document, records, rows):
    assert fetch(serve(lambda _: document).url + "/{id}", records=records).rows == rows
