"""Pages that are announced in XML or in a header, and counts that are only a page's own."""

import re
from contextlib import suppress

import pytest
from aiohttp import web

from batchrunner import Stopped


def xml(inside):
    return web.Response(text=f"<r><id>feed</id>{inside}</r>", content_type="text/xml")


def entries(page):
    return "".join(f"<entry><n>{page * 10 + n}</n></entry>" for n in range(10))


def advice(fetch, url, **job):
    """The `paginate` that the run tells its user to paste."""
    try:
        words = fetch(url, ["A"], **job).first_error
    except Stopped as stop:
        words = str(stop)
    return re.search(r'paginate = "(.*)"\n', words)[1]


@pytest.mark.parametrize("name", ["Count", "count", "total", "totalCount"])
def test_an_empty_page_that_counts_itself_is_not_the_last(serve, fetch, name):
    def scan(seen):
        at = int(seen.query.get("at", "k0")[1:])
        items = [] if at in (1, 2) else [{"n": at}]
        return {"Items": items, name: len(items)} | ({"LastEvaluatedKey": f"k{at + 1}"} if at < 4 else {})

    result = fetch(serve(scan).url + "/{id}", ["A"], records="Items", paginate="cursor:LastEvaluatedKey=at")
    assert result.frame["n"].to_list() == [0, 3, 4]


def test_an_empty_page_with_the_true_total_is_the_last(serve, fetch):
    def endless(seen):
        at = int(seen.query.get("at", "k0")[1:])
        return {"items": [{"n": at}] if at < 2 else [], "count": 2, "cursor": f"k{at + 1}"}

    result = fetch(serve(endless).url + "/{id}", ["A"], records="items", paginate="cursor:cursor=at")
    assert (result.done, result.calls) == (1, 3)


SELF = '<link rel="self" href="/A"/>'
TOKEN = '<resumptionToken cursor="10" completeListSize="30"'
POINTERS = {
    "atom": (SELF + '<link rel="next" href="/A?p={}"/>', SELF),
    "a lone link": ('<link rel="next" href="/A?p={}"/>', ""),
    "rss": ('<link>/</link><atom:link xmlns:atom="u" rel="next" href="/A?p={}"/>', "<link>/</link>"),
    "a link's text": ('<links><link rel="next">/A?p={}</link></links>', "<links/>"),
    "a caption": ('<next href="/A?p={}">Next page</next>', ""),
    "fhir": ('<total value="30"/><link><relation value="next"/><url value="/A?p={}"/></link>', ""),
    "oai": (TOKEN + ">{}</resumptionToken>", TOKEN + "/>"),
    "nil": ('<a:NextToken xmlns:a="u">{}</a:NextToken>', '<a:NextToken xmlns:a="u" xsi:nil="true"/>'),
}


def feed(more, last):
    def answer(seen):
        page = int(next(iter(seen.query.values()), 0))
        return xml(entries(page) + (more.format(page + 1) if page < 2 else last))

    return answer


@pytest.mark.parametrize("kind", POINTERS)
def test_a_next_page_in_xml_is_seen_and_the_advice_fetches_it(serve, fetch, kind):
    url, job = serve(feed(*POINTERS[kind])).url + "/{id}", {"reply": "xml", "records": "r.entry"}
    result = fetch(url, ["A"], **job, paginate=advice(fetch, url, **job))
    assert result.frame["n"].to_list() == list(map(str, range(30)))


@pytest.mark.parametrize("kind", [POINTERS["oai"], ("<resumptionToken>{}</resumptionToken>", TOKEN + "/>")])
def test_a_cursor_that_is_named_as_an_elements_text(serve, fetch, kind):
    how = "cursor:r.resumptionToken.#text=resumptionToken"
    result = fetch(serve(feed(*kind)).url + "/{id}", ["A"], reply="xml", records="r.entry", paginate=how)
    assert (result.done, result.frame.height) == (1, 30)


@pytest.mark.parametrize("records", ["r.entry", None])
@pytest.mark.parametrize(
    ("beside", "is_whole"),
    [
        ('<os:totalResults xmlns:os="u">1000</os:totalResults>', False),
        ('<has-more type="boolean">true</has-more>', False),
        ('<link rel="next" href="/A?p=2"/>', False),
        ('<os:totalResults xmlns:os="u">10</os:totalResults>', True),
        ('<total currency="EUR">1000</total>', True),
        (SELF + '<link rel="prev" href="/A?page=1"/>', True),
        (TOKEN + "/>", True),
        (TOKEN + ">\n</resumptionToken>", True),
        ('<entry><link rel="next" href="/A?page=2"/></entry>', True),
    ],
)
def test_xml_that_announces_more_and_its_look_alikes(serve, fetch, beside, is_whole, records):
    url, done = serve(lambda _: xml(entries(0) + beside)).url + "/{id}", 0
    with suppress(Stopped):
        done = fetch(url, ["A"], reply="xml", records=records).done
    assert done == is_whole


def test_a_locator_in_a_header(serve, fetch):
    def results(seen):
        page = int(seen.query.get("locator", "0/")[0])
        locator = f"{page + 1}/" if page < 2 and seen.key == "A" else "null"
        return web.Response(text=f"n,m\n{page},x\n", headers={"Sforce-Locator": locator})

    url = serve(results).url + "/{id}"
    result = fetch(url, ["A"], reply="csv", paginate=advice(fetch, url, reply="csv"))
    assert result.frame["n"].to_list() == ["0", "1", "2"]
    assert fetch(url, ["B"], reply="csv", fresh=True).done == 1
