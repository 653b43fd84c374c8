"""`{@page}` anywhere, optional values, and the text between a batch's values."""

import json

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from batchrunner import InputError
from batchrunner.macros.http.request import RequestTemplate
from batchrunner.macros.templates import Scope
from batchrunner.model.secrets import Secrets

ITEMS = [{"n": n} for n in range(25)]


def rendered(url, keys=(("A",),), page=None, params=(), **request):
    return RequestTemplate(Scope(dict(params), Secrets()), url, of_job=True, **request).render(keys, page)


def test_a_cursor_in_the_body_is_absent_at_first(serve, fetch):
    def query(seen):
        if seen.json.get("start_cursor", "c0") in (None, ""):
            return 400
        at = int(seen.json.get("start_cursor", "c0")[1:])
        more = at + 10 < len(ITEMS)
        return {
            "results": ITEMS[at : at + 10],
            "has_more": more,
            "next_cursor": f"c{at + 10}" if more else None,
        }

    api = serve(query)
    body = {"page_size": 10, "start_cursor": "{@page}"}
    job = {"json": body, "idempotent": True, "records": "results", "paginate": "cursor:next_cursor"}
    assert fetch(api.url + "/{id}", **job).frame["n"].to_list() == list(range(25))
    assert api.seen[0].json == {"page_size": 10}
    assert fetch(api.url + "/{id}", **job).calls == 0


@pytest.mark.parametrize(
    ("how", "asked"),
    [("page", "1 2 3"), ("page=0", "0 1 2"), ("offset=1", "1 11 21"), ("offset+50", "0 50 100")],
)
@pytest.mark.parametrize("workers", [None, 1])
def test_a_count_in_the_path(serve, fetch, how, asked, workers):
    api = serve(lambda seen: ITEMS[seen.number * 10 - 10 : seen.number * 10] if seen.number < 3 else [])
    assert fetch(api.url + "/{id}/{@page}", paginate=how, workers=workers).rows == 20
    assert api.keys == asked.split()


@pytest.mark.parametrize("where", [{"headers": {"X-At": "{@page}"}}, {"json": {"offset": "{@page}"}}])
def test_pages_that_end_short_of_their_total_fail(serve, fetch, where):
    api = serve(lambda seen: {"total_count": 25, "items": ITEMS[:10] if seen.number == 1 else []})
    result = fetch(api.url + "/{id}?skip={@page}", paginate="offset", records="items", **where)
    assert "announces more" in result.errors["error"].item()


def test_a_batch_has_one_page(serve, fetch):
    def lookup(seen):
        ids, at = seen.json["ids"], seen.json.get("after", [0])[0]
        return {"items": [{"id": ids[at]}], "next": at + 1 if at + 1 < len(ids) else None}

    api = serve(lookup)
    job = {"json": {"ids": ["{id}"], "after": ["{@page}"]}, "headers": {"At": "{id}@{@page}"}}
    job |= {"batch_size": 3, "batch_match": "id", "records": "items", "paginate": "cursor:next"}
    assert fetch(api.url + "/?at={@page}", ["a", "b"], idempotent=True, **job).done == 2
    assert [(seen.target, seen.headers["At"], seen.json) for seen in api.seen] == [
        ("/", "a,b@", {"ids": ["a", "b"]}),
        ("/?at=1", "a,b@1", {"ids": ["a", "b"], "after": [1]}),
    ]


@pytest.mark.parametrize(
    ("url", "first", "later"),
    [
        ("http://h/{@page}", "/", "/a%2Fb"),
        ("http://h/{@page:path}?x=1", "/?x=1", "/a/b?x=1"),
        ("http://h?at={@page}", "/", "/?at=a%2Fb"),
        ("http://h/{id}/after-{@page}/list", "/A/list", "/A/after-a%2Fb/list"),
        ("http://h/{id}{@page}", "/A", "/Aa%2Fb"),
        ("http://h/x?f=id>{@page}&id={id}", "/x?id=A", "/x?f=id%3Ea%2Fb&id=A"),
    ],
)
def test_a_cursor_in_the_url(url, first, later):
    assert RequestTemplate(Scope({}, Secrets()), url, of_job=True).url.origin == "http://h"
    assert (rendered(url).target, rendered(url, page="a/b").target) == (first, later)


def test_a_param_may_end_inside_the_path():
    assert rendered("{api}{id}", [("a/b",)], params={"api": "http://h/v1/"}).target == "/v1/a%2Fb"


@pytest.mark.parametrize("cursor", [0, "7", [1.5, "x"], {"pk": {"S": "a"}}])
def test_a_cursor_keeps_its_type(cursor):
    request = rendered("http://h/{id}", page=cursor, json={"at": "{@page}", "q": "from {@page}"})
    text = cursor if isinstance(cursor, str) else json.dumps(cursor)
    assert json.loads(request.body) == {"at": cursor, "q": f"from {text}"}


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"url": "http://127.0.0.1/{id}/{@page}"}, "needs --paginate"),
        ({"url": "http://{@page}/{id}", "paginate": "page"}, "host"),
        ({"url": "http://127.0.0.1/{id}?{@page}=1", "paginate": "page"}, "cannot be used there"),
        ({"url": "http://127.0.0.1/", "json": ["{id:number:json}"]}, "Choose one"),
        ({"url": "http://127.0.0.1/{id}", "batch_separator": "|"}, "needs --batch-size"),
    ],
)
def test_what_makes_no_sense_is_refused(fetch, job, words):
    with pytest.raises(InputError, match=words):
        fetch(**job, dry_run=True)


def test_a_blank_optional_value_is_left_out(serve, fetch):
    api = serve()
    rows = [{"city": "Paris", "state": ""}, {"city": "Paris", "state": "TX"}, {"city": "", "state": "TX"}]
    url = api.url + "/find?state={state:optional}&city={city}"
    result = fetch(url, rows, headers={"X-State": "in {state:optional}"}, concurrency=1)
    assert [(seen.target, seen.headers.get("X-State")) for seen in api.seen] == [
        ("/find?city=Paris", None),
        ("/find?state=TX&city=Paris", "in TX"),
    ]
    assert "empty" in result.errors["error"].item()


def test_a_key_of_only_optional_values_is_never_empty(serve, fetch):
    api = serve()
    assert fetch(api.url + "/all?state={state:optional}", [{"name": "any", "state": None}]).done == 1
    assert api.seen[0].target == "/all"


def test_optional_members_and_items():
    body = {"n": "{n:number:optional}", "in": {"a": ["{n:optional}"]}, "k": [1, "{p:optional}"], "e": {}}
    blank, full = (rendered("http://h", [(n,)], params={"p": ""}, json=body).body for n in ("", "5"))
    assert json.loads(blank) == {"k": [1], "e": {}}
    assert json.loads(full) == {"n": 5, "in": {"a": ["5"]}, "k": [1], "e": {}}
    each = [{"id": "{id}", "n": "{n:optional:number}"}]
    request = rendered("http://h", [("a", ""), ("b", "2")], json=each, batched=True)
    assert json.loads(request.body) == [{"id": "a"}, {"id": "b", "n": 2}]


@given(st.lists(st.sampled_from(["", "x"]), min_size=1, max_size=4))
def test_any_choice_of_blanks_gives_a_well_formed_query(values):
    fields = {f"f{n}": f"{{c{n}:optional}}" for n in range(len(values))}
    query = "&".join(f"{name}={value}" for name, value in fields.items())
    request = rendered(f"http://h/p?{query}", [tuple(values)], form=fields)
    expected = "&".join(f"f{n}=x" for n, value in enumerate(values) if value)
    assert (request.target, request.body) == (f"/p?{expected}".rstrip("?"), expected.encode())


def test_ids_joined_by_a_bar(serve, fetch):
    api = serve(lambda seen: [{"id": each} for each in seen.query["filter"].removeprefix("id:").split("|")])
    job = {"batch_size": 3, "batch_match": "id", "json": {"text": "{id}", "list": ["{id}"]}, "method": "PUT"}
    url = api.url + "/works?filter=id:{id}"
    assert fetch(url, ["a", "b,c"], **job, batch_separator="|").done == 2
    assert api.seen[0].json == {"text": "a|b,c", "list": ["a", "b,c"]}
    with pytest.raises(InputError, match="batch_separator"):
        fetch(url, ["a", "b,c"], **job, batch_separator=";")


def test_a_cells_hyperlink_is_called_where_its_text_is_no_url(serve, fetch):
    api = serve()
    with xlsxwriter.Workbook("links.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["Name", "a", "b", "c", "d", "e"])
        sheet.write("B1", "Link")
        sheet.write_url("B2", api.url + "/1?a=1&b=2", string="Report")
        sheet.write_url("B3", api.url + "/2", string="Report")
        sheet.write_url("B4", api.url + "/old", string=api.url + "/3")
        sheet.write_formula("B5", f'=HYPERLINK("{api.url}/4?a&b","Open")', None, "Open")
        sheet.write_url("B6", "mailto:a@example.com", string="Ask")
    result = fetch("{link}", "links.xlsx")
    assert sorted(seen.target for seen in api.seen) == ["/1?a=1&b=2", "/2", "/3", "/4?a&b"]
    assert result.frame["Link"].to_list() == ["Report", "Report", api.url + "/3", "Open"]
    assert (result.frame["Link_url"][1], result.failed) == (api.url + "/2", 1)
    assert fetch("{link}", "links.xlsx").calls == 0

    api.forget()
    fetch(api.url + "/{link}", "links.xlsx", output="texts.csv")
    assert {"Report", "Open", "Ask"} < set(api.keys)
