"""Done means good."""

import asyncio
import gzip
import sys

import pytest
from aiohttp import web

from batchrunner import Stopped
from tests.support import reply


def test_an_error_with_status_200_is_not_done(serve, fetch):
    def first_try_is_bad(seen):
        if seen.attempt > 1:
            return {"status": "OK", "results": [{"x": 1}]}
        if seen.key == "quota":
            return {"status": "OVER_QUERY_LIMIT", "results": []}
        return web.Response(text="<html>Please log in</html>")

    job = serve(first_try_is_bad).url + "/{id}", ["quota", "login"]
    errors = fetch(*job, records="results", fail_if="status != 'OK'").errors["error"]
    assert "OVER_QUERY_LIMIT" in errors[0]
    assert "not JSON" in errors[1]
    assert fetch(*job, records="results", fail_if="status != 'OK'").rows == 2


def test_retry_if(serve, fetch):
    api = serve(lambda seen: {"busy": seen.attempt < 3})
    assert fetch(api.url + "/{id}", retry_if="busy").frame["busy"].to_list() == [False]


def test_a_new_check_is_applied_to_stored_replies(serve, fetch):
    api = serve(lambda seen: {"error": seen.key == "B" and seen.attempt == 1})
    fetch(api.url + "/{id}", list("AB"))
    assert fetch(api.url + "/{id}", list("AB"), fail_if="error").frame["error"].to_list() == [False, False]
    assert api.keys.count("A") == 1


def test_text_takes_any_body_and_204_is_no_rows(serve, fetch):
    api = serve(lambda seen: web.Response(text="<b>é</b>") if seen.key == "A" else web.Response(status=204))
    assert fetch(api.url + "/{id}", text=True).frame.rows() == [("A", "<b>é</b>")]
    result = fetch(api.url + "/{id}", ["B"], records="items", output="b.csv")
    assert (result.done, result.input_rows.empty, result.frame.rows()) == (1, 1, [("B",)])


DEEP = 900 if sys.version_info < (3, 12) else 500_000  # later parsers go much deeper
TOO_DEEP = pytest.param(b"[" * DEEP + b"]" * DEEP, id="deep")


@pytest.mark.parametrize("body", [b"", b'{"a": 1', b'{"a": "\xff"}', b"1 2", TOO_DEEP])
def test_a_body_that_the_export_could_not_read_fails_only_its_key(serve, fetch, body):
    api = serve(lambda seen: web.Response(body=body) if seen.key == "B" else {"a": 1})
    result = fetch(api.url + "/{id}", list("AB"))
    assert (result.rows, result.errors["id"].to_list()) == (1, ["B"])


def test_the_size_limit_applies_after_decompression(serve, fetch):
    packed = gzip.compress(b'"%b"' % (b"x" * 20_000_000))
    api = serve(lambda _: web.Response(body=packed, headers={"Content-Encoding": "gzip"}))
    assert "--max-reply" in fetch(api.url + "/{id}", max_reply="1MB").errors["error"].item()
    assert fetch(api.url + "/{id}").done == 1


def cut_off(seen):
    seen.raw.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{"a": 1}')
    seen.raw.transport.close()


def garble(seen):
    seen.raw.transport.write(b"not HTTP at all\r\n\r\n")
    seen.raw.transport.close()


def stall_in_the_body(seen):
    seen.raw.transport.write(b"HTTP/1.1 200 OK\r\n\r\n12")
    return asyncio.sleep(30)


@pytest.mark.parametrize(
    "fault",
    [
        *(lambda _, status=status: status for status in (408, 429, 500, 502, 503, 504)),
        *(cut_off, garble, stall_in_the_body, lambda seen: seen.hang_up(), lambda _: asyncio.sleep(30)),
    ],
)
def test_a_passing_fault_is_retried(serve, fetch, fault):
    api = serve(lambda seen: fault(seen) if seen.attempt == 1 else {"whole": True})
    assert fetch(api.url + "/{id}", timeout=0.5).frame.rows() == [("A", True)]


def test_a_reply_that_announces_a_next_page_is_not_complete(serve, fetch):
    url = serve(lambda _: reply([{"n": 1}], link='</more>; rel="next"')).url + "/{id}"
    with pytest.raises(Stopped, match="--paginate link"):
        fetch(url)
    assert fetch(url, paginate="none").rows == 1


def test_an_error_in_place_of_records_is_not_an_empty_result(serve, fetch):
    answers = {"none": {"data": None, "errors": []}, "broken": {"data": None, "errors": ["timeout"]}}
    result = fetch(serve(lambda seen: answers[seen.key]).url + "/{id}", list(answers), records="data")
    assert (result.done, result.errors["id"].to_list()) == (1, ["broken"])


@pytest.mark.parametrize("status", [400, 404, 423])
def test_retry_after_outranks_the_status(serve, fetch, status):
    api = serve(lambda seen: reply({}, status, retry_after=0.1) if seen.attempt == 1 else {})
    assert fetch(api.url + "/{id}").done == 1


def test_a_result_that_is_not_ready_or_not_whole_is_not_done(serve, fetch):
    api = serve(
        lambda seen: reply([1], 206) if seen.key == "B" else [1] if seen.attempt > 1 else reply({}, 202)
    )
    assert fetch(api.url + "/{id}").frame.rows() == [("A", 1)]
    with pytest.raises(Stopped, match="206"):
        fetch(api.url + "/{id}", ["B"])
    assert fetch(api.url + "/{id}", ["B"], headers={"Range": "0-0"}, fresh=True).done == 1


def test_a_check_that_breaks_on_one_reply_fails_that_key(serve, fetch):
    url = serve(lambda seen: {"n": seen.key == "B"}).url + "/{id}"
    assert "lenght" in fetch(url, list("AB"), fail_if="n && lenght(n)").errors["error"].item()
