"""Replies in the shapes that public APIs use, and others that only look like them."""

import json

import pytest
from aiohttp import web

from batchrunner import Stopped
from batchrunner.macros.documents import outline
from batchrunner.macros.signs.errors import reported_error
from batchrunner.macros.signs.pages import read_signs
from batchrunner.tables.replies import lookup
from tests.http.test_page_signs import pasted, rows

TEN, FEW, NEXT = rows(10), rows(3), [{"startIndex": 11, "count": 10}]
VOTES = [{"label": "a", "votes": 300}, {"label": "b", "votes": 40}]

# fmt: off
FIRST_PAGES = [
    ("response.docs", {"status": "OK", "response": {"docs": TEN, "meta": {"hits": 570, "offset": 0}}}),
    ("releases", {"release-count": 570, "release-offset": 0, "releases": rows(25)}),
    ("release-groups", {"release-group-count": 57, "release-groups": FEW}),
    ("geonames", {"totalResultsCount": 570, "geonames": FEW}),
    ("members", {"members": TEN, "list_id": "a", "total_items": 57}),
    ("items", {"queries": {"request": NEXT, "nextPage": NEXT}, "items": TEN}),
    ("items", {"searchInformation": {"totalResults": "570"}, "items": TEN}),
    ("resultList.result", {"version": "6", "hitCount": 570, "resultList": {"result": TEN}}),
    ("results", {"summary": {"query": "x", "numResults": 3, "totalResults": 57}, "results": FEW}),
    ("data", {"data": FEW, "summary": {"total_count": 57}}),
    ("hits", {"found": 57, "out_of": 900, "page": 1, "hits": FEW, "facet_counts": FEW}),
    ("posts", {"found": 57, "posts": TEN}),
    ("hits", {"hits": rows(20), "query": "x", "limit": 20, "offset": 0, "estimatedTotalHits": 57}),
    ("commits", {"status": "ahead", "total_commits": 300, "commits": rows(250)}),
    ("companies", {"companies": FEW, "meta": {"total_companies": 57}}),
    ("users", {"numUsers": 57, "users": FEW}),
    ("comments", {"comments": FEW, "has_more_comments": True}),
    ("items", {"items": FEW, "more_available": True}),
    ("users", {"users": FEW, "next_max_id": "QVFE"}),
    ("tables", {"tables": FEW, "nextPageKey": "abc"}),
    ("jobs", {"totalFound": 57, "jobs": FEW}),
    ("objects", {"totalObjects": 57, "objects": FEW}),
    ("list", {"totalNumberOfRecords": 57, "list": FEW}),
    ("esearchresult.idlist", {"esearchresult": {"count": "57", "retmax": "3", "idlist": ["1", "2", "3"]}}),
    ("QueryResponse.Customer", {"QueryResponse": {"Customer": FEW, "totalCount": 57}}),
    ("results", {"total_count": 57, "results": FEW, "facets": VOTES}),
    ("users", {"account_id": "a", "total_count": 57, "users": FEW}),
    ("ids", {"query": "x", "engine": "y", "total_count": 57, "ids": [4, 9, 2]}),
    ("users", {"name": "x", "total_pages": 3, "users": TEN}),
    ("users", {"engine": "y", "total_count": 3, "users": [{"id": 1}, {"id": 2}]}),
    ("items", {"total_count": 340, "items": VOTES}),
    ("results", {"engine": "y", "total_count": 340, "results": VOTES}),
    ("photos.photo", {"photos": {"page": 1, "pages": 5, "photo": TEN}, "stat": "ok"}),
    ("message.items", {"status": "ok", "message": {"total-results": 57, "items": FEW}}),
    ("d.results", {"d": {"results": FEW, "__next": "https://example.com/?$skiptoken=1"}}),
    ("feed.entry", {"feed": {"opensearch:totalResults": "57", "entry": TEN}}),
    ("results", {"endOfRecords": False, "results": FEW}),
    ("results", {"total_jobs": 570, "results": TEN}),
    ("DBInstances", {"DBInstances": TEN, "Marker": "ZGItMQ"}),
    ("features", {"context": {"returned": 3, "limit": 3, "matched": 57}, "features": FEW}),
]
WHOLE = [
    (None, {"book": {"title": "Dune", "page": 12, "pages": 412, "chapters": TEN}}),
    (None, {"order": {"total": 500, "items": rows(3, price=120)}}),
    ("options", {"question": "q", "total_count": 340, "options": VOTES}),
    ("votes", {"total_votes": 340, "votes": VOTES}),
    (None, {"player": "x", "total": 71, "rounds": [3, 4, 5, 4, 3, 4, 5, 4, 3, 4]}),
    (None, {"title": "Doc", "total_pages": 12, "tags": ["a", "b"]}),
    (None, {"title": "Doc", "num_pages": 12, "authors": FEW}),
    (None, {"name": "Sales", "total_rows": 5000, "columns": ["a", "b"]}),
    (None, {"id": 1, "title": "Post", "comment_count": 57, "comments": FEW}),
    ("columns", {"table": "t", "row_count": 5000, "columns": TEN}),
    ("innings", {"team": "Cubs", "hits": 12, "innings": rows(9)}),
    ("tags", {"url": "/a", "hitCount": 570, "tags": ["a"]}),
    ("items", {"token": "t", "item_count": 5, "currency": "EUR", "items": rows(2, quantity=2)}),
    ("items", {"total_price": 500, "word_count": 90, "discount": 20, "utc_offset": 60, "items": TEN}),
    ("data", {"data": TEN, "meta": {"total_tokens": 570}, "usage": {"total_tokens": 570}}),
    ("releases", {"release-count": 3, "release-offset": 0, "releases": FEW}),
    ("items", {"items": FEW, "summary": {"total": 500, "count": 9}, "userInfo": {"next": "abc"}}),
    ("items", {"items": FEW, "queries": {"request": NEXT}, "searchInformation": {"totalResults": "3"}}),
    ("episodes", {"episodes": FEW, "next_episode": 4, "found": True, "nextSyncToken": "abc"}),
    ("results", {"total_jobs": 10, "total_credits": 570, "results": TEN}),
    ("results", {"total_votes": 900, "results": VOTES}),
    ("results", {"total_votes": 500, "results": rows(10, votes=50)}),
    ("points", {"name": "Route", "marker": "red", "points": TEN}),
    (None, {"file": "a.csv", "summary": {"total_records": 500}, "warnings": ["w"]}),
]
ERRORS = [
    (None, {"type": "error", "message": "No."}),
    (None, {"code": "INVALID_PARAMETER", "message": "See the manual."}),
    (None, {"result": False, "message": "Invalid API key"}),
    (None, {"result": "error"}),
    (None, {"success": False, "result": {"why": 5}}),
    (None, {"cod": "404", "message": "city not found"}),
    (None, {"status": "ERROR", "request_id": "a"}),
    (None, {"status": False, "message": "No.", "data": None}),
    (None, {"isError": True, "content": [{"text": "No."}]}),
    (None, {"Response": "Error", "Message": "You are over your rate limit", "Data": {}}),
    ("data", {"code": "50011", "msg": "Too Many Requests", "data": []}),
    ("data", {"code": "1", "msg": "Operation failed.", "data": []}),
    ("data", {"code": 40001, "msg": "参数错误", "data": None}),
    ("result.list", {"retCode": 10006, "retMsg": "Too many visits!", "result": {}, "time": 1}),
    (None, {"ret_code": 10002, "ret_msg": "stale clock", "result": None}),
    (None, {"code": -1121, "msg": "Unknown symbol."}),
    (None, {"status": "0", "info": "INVALID_USER_KEY", "infocode": "10001"}),
    (None, {"status": 302, "message": "天配额超限", "result": []}),
    (None, {"status_code": 7, "status_message": "Invalid API key: You must be granted a valid key."}),
    (None, {"responseData": {"text": "WARNING"}, "responseDetails": "WARNING", "responseStatus": 403}),
    (None, [{"message": [{"id": "120", "key": "Invalid value", "value": "It is not valid"}]}]),
    (None, {"header": {"type": "esearch"}, "esearchresult": {"ERROR": "Invalid db name"}}),
    (None, {"data": {"error": [{"msg": "No such place"}]}}),
    (None, {"response": {"header": {"resultCode": "30", "resultMsg": "SERVICE KEY IS NOT REGISTERED"}}}),
    (None, {"message": {"header": {"status_code": 401}, "body": []}}),
    ("elements", {"version": 0.6, "elements": [], "remark": "runtime error: Query timed out"}),
    ("elements", {"generator": "O", "elements": FEW, "remark": "runtime error: out of memory"}),
    (None, {"Note": "Thank you! Our standard API call frequency is 5 calls per minute."}),
    (None, {"Information": "Our standard API rate limit is 25 requests per day."}),
    (None, {"message": "You have exceeded the MONTHLY quota for Requests"}),
    ("results", {"query": "x", "results": [], "message": "Daily limit reached"}),
    (None, {"success": 0, "message": "No."}),
    (None, {"Ack": "Failure", "Timestamp": "2026", "Message": "No."}),
    (None, {"error_response": {"code": 7, "msg": "App Call Limited"}}),
    (None, {"faultstring": "No.", "faultcode": "Client"}),
    (None, {"id": "2", "status": 429, "body": {"error": {"code": "TooManyRequests"}}}),
    (None, {"id": "2", "status": 503, "headers": {"Retry-After": "5"}}),
    ("chart.result", {"finance": {"result": None, "error": {"code": "Unauthorized"}}}),
    (None, {"Information": "Thank you! This is a premium endpoint. You may subscribe to any of the plans"}),
    (None, {"Information": "The **demo** API key is for demo purposes only."}),
    (None, {"Note": "Invalid inputs. Please refer to the API documentation."}),
    (None, {"message": "You are not subscribed to this API."}),
    ("items", {"message": "Something went wrong, please try again"}),
    ("items", {"items": [], "notice": "We are down for maintenance"}),
]
GOOD = [
    (None, {"type": "error", "message": "Disk full", "host": "db1"}),
    (None, {"result": False, "message": "Invalid postcode"}),
    *(("data", {"code": code, "msg": text, "data": []}) for code, text in [
        ("0", ""), (0, "no error"), (1, "Consulta realizada"), (200, "fine"), ("200000", "fine"),
        (1001, "Success"), (10000, "操作成功"), (3, "No results found"), ("A17", "Gate"),
    ]),
    ("data", {"code": 7, "msg": "One field is invalid", "data": FEW}),
    ("result.list", {"retCode": 0, "retMsg": "OK", "result": {"list": []}, "retExtInfo": {}}),
    ("result", {"status": "0", "message": "No transactions found", "result": []}),
    ("events", {"parcel": "P1", "status": {"code": 18, "message": "At the depot"}, "events": []}),
    ("results", {"results": [], "message": "Nothing matches your query"}),
    ("results", {"results": FEW, "note": "Mind the rate limit"}),
    (None, {"id": 7, "has_errors": True}),
    (None, {"status": False, "message": "Not registered"}),
    (None, {"code": 90210, "message": "Beverly Hills"}),
    (None, {"valid": False, "code": 3, "message": "Invalid value"}),
    (None, {"email": "a@b", "status": "invalid", "reason": "timed out"}),
    (None, {"message": "Fix an error in the parser"}),
    (None, {"sha": "a1", "message": "Handle the rate limit"}),
    (None, {"message": {"role": "assistant", "content": "A rate limit is ..."}}),
    (None, {"messages": [{"text": "Access denied"}]}),
    (None, [{"message": "Hello"}]),
    (None, {"response": "404"}),
    (None, {"response": "An error is a mistake."}),
    (None, {"model": "m", "response": "Error", "done": True}),
    (None, {"zipCode": 50011, "message": "Ames", "data": []}),
    (None, {"id": 7, "code": 420}),
    (None, {"id": 7, "url": "/a", "status": 404, "message": "Not Found"}),
    (None, {"id": "2", "status": 200, "body": {"v": 1}}),
    (None, {"id": 7, "remark": "Runtime error: line 3"}),
    (None, {"data": {"status": "failed"}}),
    (None, {"data": {"job": 7, "error": "boom"}}),
    (None, {"job": 7, "result": {"error": "boom"}}),
    (None, {"launch": "T", "success": False, "details": "Engine failure"}),
    (None, {"success": 0, "failure": 0}),
    (None, {"status": "failed", "info": {"city": "Oslo"}}),
    (None, {"Note": "Call back on Monday"}),
    (None, {"Information": "A premium hotel, with a spa"}),
    (None, {"ticket": 7, "note": "Something went wrong with my order"}),
    (None, {"build": {"name": "docs", "artifact": None, "error": "boom"}}),
    ("chart.result", {"chart": {"result": None, "error": None}}),
    ("offers", {"sku": "A", "offers": [], "message": "This item is currently unavailable"}),
    ("items", {"items": [], "message": "No results. Please try again with other words."}),
    ("items", {"symbol": "X", "items": [], "notice": "Upgrade your plan for more history"}),
]
# fmt: on


def as_read(document):
    return outline(json.dumps(document).encode())


def error_in(document, records):
    found = lookup(document, records, None)
    return reported_error(as_read(document), has_records=bool(found) if records else None)


@pytest.mark.parametrize(("records", "document"), FIRST_PAGES)
def test_a_first_page(records, document):
    assert all(read_signs(as_read(document), path).more for path in (records, None))


@pytest.mark.parametrize(("records", "document"), WHOLE)
def test_a_whole_reply(records, document):
    assert not any(read_signs(as_read(document), path).more for path in (records, None))


@pytest.mark.parametrize(("records", "document"), ERRORS)
def test_an_error(records, document):
    assert error_in(document, records)
    assert error_in(document, None)


@pytest.mark.parametrize(("records", "document"), GOOD)
def test_a_good_reply(records, document):
    assert not (error_in(document, records) or error_in(document, None))


ALL = rows(25)


def named_after_the_list(seen):
    at = int(seen.query.get("offset", 0))
    return {"release-count": 25, "release-offset": at, "releases": ALL[at:][:10]}


def with_the_next_query(seen):
    at = int(seen.query.get("start", 1))
    return {
        "queries": {"nextPage": [{"startIndex": at + 10}]} if at < 20 else {},
        "items": ALL[at - 1 :][:10],
    }


@pytest.mark.parametrize(
    ("answer", "records"), [(named_after_the_list, "releases"), (with_the_next_query, "items")]
)
def test_the_setting_that_is_printed_gets_every_page(serve, fetch, answer, records):
    url = serve(answer).url + "/{id}"
    with pytest.raises(Stopped) as stop:
        fetch(url, records=records)
    assert fetch(url, records=records, **pasted(stop)).rows == 25


@pytest.mark.parametrize(("served", "failed"), [(20, 1), (23, 1), (25, 0)])
@pytest.mark.parametrize("end", [404, 400])
def test_a_bare_total_still_counts_on_later_pages(serve, fetch, served, failed, end):
    def answer(seen):
        page = rows(served, price=3)[10 * (int(seen.query["p"]) - 1) :][:10]
        return {"items": page, "total": 25} if page else end

    job = {"records": "items", "paginate": "page:p", "stop_if": 400 if end == 400 else None}
    assert fetch(serve(answer).url + "/{id}", **job).failed == failed


def test_the_sum_of_each_page_is_no_count(serve, fetch):
    api = serve(
        lambda seen: {"items": rows(10, 10 * seen.number, price=9), "total": 90} if seen.number < 3 else 404
    )
    assert fetch(api.url + "/{id}", records="items", paginate="page:p").rows == 20


@pytest.mark.parametrize("refusal", [{"code": 50011, "msg": "Slow down"}, {"code": 0, "msg": "Rate limit"}])
def test_an_error_on_a_later_page_is_no_end(serve, fetch, refusal):
    api = serve(
        lambda seen: (
            {"code": 0, "msg": "", "data": TEN} | ({} if seen.number == 1 else refusal | {"data": []})
        )
    )
    assert fetch(api.url + "/{id}", records="data", paginate="page:p").failed == 1


def test_a_refusal_is_seen_after_many_plain_replies(serve, fetch):
    api = serve(
        lambda seen: {"data": [], "msg": "Rate limit"} if seen.key == "9" else {"data": FEW, "msg": ""}
    )
    assert fetch(api.url + "/{id}", range(10), records="data", concurrency=1).errors["id"].to_list() == ["9"]


def test_one_refused_answer_of_a_batch_fails_only_its_key(serve, fetch):
    answers = [{"id": "A", "status": 200, "body": {"v": 1}}, {"id": "B", "status": 429, "body": {"wait": 5}}]
    result = fetch(serve(lambda _: answers).url + "/{id}", list("AB"), batch_size=2, batch_match="id")
    assert (result.done, result.errors["id"].to_list()) == (1, ["B"])


@pytest.mark.parametrize(
    ("records", "document", "failed"),
    [
        ("chart.result", {"chart": {"result": None, "error": {"description": "Boom"}}}, 1),
        ("a.b.rows", {"v": 2, "a": {"symbol": "X", "b": {"rows": []}, "errors": ["Boom"]}}, 1),
        ("results.0.series", {"results": [{"statement_id": 0, "error": "Boom"}]}, 1),
        ("results.*.series", {"results": [{"series": []}, {"statement_id": 1, "error": "Boom"}]}, 1),
        ("r.chart.row", "<r><v>2</v><chart><error>Boom</error></chart></r>", 1),
        ("r.chart.row", '<r><v>2</v><chart><errors type="array"/></chart></r>', 0),
        ("chart.result", {"chart": {"result": [], "error": None}}, 0),
        ("order.items", {"order": {"number": 5, "status": "failed", "items": []}}, 0),
        ("job.lines", {"job": {"error": "Boom", "lines": FEW}}, 0),
        ("results.0.series", {"results": [{"series": []}, {"error": "Boom"}]}, 0),
    ],
)
def test_an_error_on_the_path_is_not_taken_for_no_records(serve, fetch, records, document, failed):
    is_xml = type(document) is str
    api = serve(lambda _: web.Response(text=document) if is_xml else document)
    job = {"records": records, "records_optional": True, "reply": "xml" if is_xml else "json"}
    assert ["Boom" in each for each in fetch(api.url + "/{id}", **job).errors["error"]] == [True] * failed
    assert fetch(api.url + "/{id}", **job, errors_are_data=True).done == 1


@pytest.mark.parametrize("test", ["chart.error.code == 'Not Found'", "chart.error"])
def test_empty_if_may_say_that_it_means_no_records(serve, fetch, test):
    api = serve(lambda _: {"chart": {"result": None, "error": {"code": "Not Found"}}})
    assert fetch(api.url + "/{id}", records="chart.result", empty_if=test).done == 1


@pytest.mark.parametrize(
    ("second", "failed"),
    [
        ({"message": "Something went wrong, please try again"}, 1),
        ({"page": 2, "message": "An error occurred"}, 1),
        ({"detail": "Bitte später", "request_id": "a"}, 1),
        ({"message": "No response from upstream"}, 1),
        ({}, 0),
        ({"message": ""}, 0),
        ({"message": "No more orders"}, 0),
        ({"message": "You have reached the end"}, 0),
        ({"message": "Success"}, 0),
        ({"code": 0, "message": "Consulta realizada"}, 0),
    ],
)
def test_a_mere_message_ends_the_pages_only_if_it_says_so(serve, fetch, second, failed):
    api = serve(lambda seen: {"items": TEN} if seen.query["p"] == "1" else second)
    result = fetch(api.url + "/{id}", records="items", records_optional=True, paginate="page:p")
    assert (result.failed, result.done) == (failed, 1 - failed)


def test_stop_if_may_name_the_message_that_ends_them(serve, fetch):
    api = serve(lambda seen: {"items": TEN} if seen.query["p"] == "1" else {"message": "Fin"})
    job = {"records": "items", "records_optional": True, "paginate": "page:p"}
    assert fetch(api.url + "/{id}", **job).failed == 1
    assert fetch(api.url + "/{id}", **job, stop_if="message == 'Fin'", keep=True).rows == 10
