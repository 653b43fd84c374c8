"""A key is done only with all its pages."""

import pytest

from batchrunner import Stopped
from tests.support import reply

ITEMS = [{"n": n} for n in range(250)]


def paged(seen):
    """The same 250 items, in every style at once."""
    given = {**seen.query, **(seen.json["variables"] if seen.body else {})}
    start = int(given.get("after") or given.get("offset") or 100 * (int(given.get("page", 1)) - 1))
    following = start + 100 if start + 100 < len(ITEMS) else None
    link = following and f"?after={following}"
    body = {"items": ITEMS[start : start + 100], "meta": {"after": following}, "@odata.nextLink": link}
    return reply(body, link=f'</a,b>; rel="prev", <{link}>; title="x,y"; rel="next"' if link else "")


@pytest.mark.parametrize(
    "settings",
    [
        {"paginate": "link"},
        {"paginate": "next:@odata.nextLink"},
        {"paginate": "cursor:meta.after=after"},
        {"paginate": "page:page"},
        {"paginate": "offset:offset"},
        {"paginate": "cursor:meta.after=variables.after", "json": {"variables": {"after": None}}},
        {"paginate": "page:variables.page", "json": {"variables": {"page": 1}}},
    ],
)
def test_each_style_gives_every_row_once(serve, fetch, settings):
    result = fetch(serve(paged).url + "/{id}", list("AB"), records="items", **settings)
    assert result.frame.rows() == [(key, n) for key in "AB" for n in range(250)]


def test_a_key_with_a_failing_page_has_no_rows_until_it_has_all(serve, fetch):
    api = serve(lambda seen: 500 if seen.target == "/R1?after=100" else paged(seen))
    job = {"records": "items", "paginate": "link"}
    result = fetch(api.url + "/{id}", ["R1", "R2"], **job)
    assert (result.errors["id"].to_list(), set(result.frame["id"])) == (["R1"], {"R2"})
    assert [seen.target for seen in api.seen].count("/R1") == 1
    api.handler = paged
    assert fetch(api.url + "/{id}", ["R1", "R2"], **job).frame["n"].to_list() == [*range(250)] * 2


def test_a_stop_condition_ends_on_a_full_page(serve, fetch):
    api = serve(lambda seen: {"items": [{"at": seen.query["o"]}], "has_more": seen.query["o"] != "2"})
    assert fetch(api.url + "/{id}", records="items", paginate="offset:o", stop_if="!has_more").rows == 3


@pytest.mark.parametrize("paginate", ["offset:o", "page:p", "cursor:next=c", "cursor:fresh=c"])
def test_a_loop_fails_the_key(serve, fetch, paginate):
    api = serve(lambda seen: {"items": [{"n": 1}], "next": "same", "fresh": seen.number})
    result = fetch(api.url + "/{id}", records="items", paginate=paginate)
    assert (result.rows, len(api.seen)) == (0, 2)
    assert "Pagination loop" in result.errors["error"].item()


def test_the_url_may_carry_the_first_cursor_or_page(serve, fetch):
    def only_with_a_cursor(seen):
        (cursor,) = seen.query.getall("cursor")
        start = 0 if cursor == "*" else int(cursor)
        return {"items": ITEMS[start : start + 100], "cursor": start + 100 if start < 200 else None}

    url = serve(only_with_a_cursor).url + "/{id}?cursor=*"
    assert fetch(url, records="items", paginate="cursor:cursor=cursor").rows == 250
    from_zero = serve(lambda seen: [{"p": seen.query["p"]}] if int(seen.query["p"]) < 2 else 404)
    assert fetch(from_zero.url + "/{id}?p=0", paginate="page:p", fresh=True).frame["p"].to_list() == [
        "0",
        "1",
    ]


def test_a_next_link_goes_out_byte_for_byte(serve, fetch):
    api = serve(
        lambda seen: {"items": [seen.number], "next": seen.number == 1 and f"{api.url}/a/../b?c=x%2Fy"}
    )
    fetch(api.url + "/{id}", records="items", paginate="next:next")
    assert api.seen[1].target == "/a/../b?c=x%2Fy"


def test_a_paging_path_that_no_reply_has_is_pointed_out(serve, fetch, capsys):
    fetch(serve(lambda _: {"weiter": "/2"}).url + "/{id}", paginate="next:nxt")
    assert "No reply had 'nxt'" in capsys.readouterr().err


def test_a_later_page_without_its_list_is_the_end_only_if_the_job_says_so(serve, fetch):
    url = serve(lambda seen: {"items": [1]} if seen.query["p"] == "1" else {"note": "?"}).url + "/{id}"
    with pytest.raises(Stopped, match=r"Page 2: .*--records-optional"):
        fetch(url, records="items", paginate="page:p")
    assert fetch(url, records="items", paginate="page:p", records_optional=True).rows == 1


def test_a_404_past_the_end_is_not_held_to_the_checks(serve, fetch):
    api = serve(lambda seen: {"ok": True, "items": [1]} if seen.query["p"] == "1" else 404)
    assert fetch(api.url + "/{id}", records="items", paginate="page:p", fail_if="!ok").rows == 1


def test_an_error_in_place_of_a_later_page_fails_the_key(serve, fetch):
    pages = {None: {"data": {"items": [1], "next": "2"}}, "2": {"data": None, "errors": ["RATE_LIMITED"]}}
    api = serve(lambda seen: pages[seen.query.get("c")])
    result = fetch(api.url + "/{id}", records="data.items", paginate="cursor:data.next=c")
    assert (result.rows, "RATE_LIMITED" in result.errors["error"].item()) == (0, True)


def test_the_cursor_may_be_a_field_of_the_last_record(serve, fetch):
    api = serve(lambda seen: {"data": ITEMS[int(seen.query.get("after", -1)) + 1 :][:100]})
    result = fetch(api.url + "/{id}", records="data", paginate="cursor:data.-1.n=after")
    assert result.frame["n"].to_list() == list(range(250))


def test_a_stop_condition_may_compare_two_fields(serve, fetch):
    api = serve(lambda seen: {"page": int(seen.query["p"]), "pages": 2})
    assert fetch(api.url + "/{id}", paginate="page:p", stop_if="page >= pages").rows == 2
