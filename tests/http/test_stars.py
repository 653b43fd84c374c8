"""A `*` in the path of the records."""

import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchrunner import InputError, Stopped
from batchrunner.tables.flatten.builder import ReplyChunk, flatten

REGIONS = [
    {"name": "N", "stores": [{"n": 1}, {"n": 2}]},
    {"name": "E", "stores": []},
    {"name": "W"},
    {"name": "S", "stores": {"n": 3}},
]


def rows(result):
    return [{n: v for n, v in row.items() if v is not None and n != "id"} for row in result.frame.to_dicts()]


@pytest.mark.parametrize(
    ("document", "records", "expected"),
    [
        ({"data": [{"n": 1}, {"n": 2}]}, "data.*", [{"n": 1}, {"n": 2}]),
        ({"data": {"b": {"n": 1}, "a": {}}}, "data.*", [{"_name": "b", "n": 1}, {"_name": "a"}]),
        ({"USD": 1.1, "*": None}, "*", [{"_name": "USD", "value": 1.1}, {"_name": "*"}]),
        ({"d": {"A": [{"n": 1}, {"n": 2}]}}, "d.*", [{"_name": "A", "n": 1}, {"_name": "A", "n": 2}]),
        ({"d": [[1, 2], [3, 4]]}, "d.*", [{"value": [1, 2]}, {"value": [3, 4]}]),
        ({"regions": REGIONS}, "regions.*.stores", [{"n": 1}, {"n": 2}, {"n": 3}]),
        ({"a": {"x": {"y": 1}}}, "a.*.*", [{"_name": "x", "_name_2": "y", "value": 1}]),
        ({"d": {"x": {"_name": "own"}}}, "d.*", [{"_name": "x", "_name_": "own"}]),
        (
            {"d": {"next": {"n": 1}, "total": {"n": 2}}},
            "d.*",
            [{"_name": "next", "n": 1}, {"_name": "total", "n": 2}],
        ),
        ({"data": {}}, "data.*", [{}]),
        ({"data": None}, "data.*.x", [{}]),
    ],
)
def test_every_item_arrives_in_order_with_its_name(serve, fetch, document, records, expected):
    assert rows(fetch(serve(lambda _: document).url + "/{id}", records=records)) == expected


def test_a_misspelt_path_is_no_empty_result_and_its_correction_needs_no_call(serve, fetch):
    api = serve(lambda _: {"regions": REGIONS})
    with pytest.raises(Stopped, match=r"No reply fits --records.* regions\.\*\.stores"):
        fetch(api.url + "/{id}", records="regions.*.shops")
    result = fetch(api.url + "/{id}", records="regions.*.stores", parents=["regions.*.name"])
    assert result.frame.select("regions.name", "n").rows() == [("N", 1), ("N", 2), ("S", 3)]
    assert len(api.seen) == 1


def test_pages_go_on_past_items_with_no_records(serve, fetch):
    def page(seen):
        start = int(seen.query.get("skip") or int(seen.query.get("page", 1)) - 1)
        return {"total": 4, "regions": REGIONS[start : start + 1]}

    job = {"url": serve(page).url + "/{id}", "records": "regions.*.stores", "fresh": True}
    job["records_optional"] = True  # one page has only the region that leaves out its list
    assert fetch(**job, paginate="page:page").frame["n"].to_list() == [1, 2, 3]
    with pytest.raises(Stopped, match=r"--paginate offset:skip\+1"):
        fetch(**job, paginate="offset:skip")
    assert fetch(**job, paginate="offset:skip+1").frame["n"].to_list() == [1, 2, 3]


@pytest.mark.parametrize(
    ("document", "is_whole"),
    [
        ({"total_count": 4, "regions": REGIONS}, True),
        ({"total_count": 2, "regions": REGIONS[:1]}, True),
        ({"total_count": 9, "regions": REGIONS}, False),
        ({"total_count": 2, "regions": [{"stores": [1, 2, 3]}]}, False),
        ({"regions": [{"stores": [1], "has_more": False, "count": 7}]}, True),
        ({"has_more": False, "regions": [{"stores": [1], "pageInfo": {"hasNextPage": True}}]}, False),
    ],
)
def test_signs_of_pages(serve, fetch, document, is_whole):
    url = serve(lambda _: document).url + "/{id}"
    if is_whole:
        assert fetch(url, records="regions.*.stores").done == 1
    else:
        with pytest.raises(Stopped, match="one page of several"):
            fetch(url, records="regions.*.stores")


def test_batches(serve, fetch):
    api = serve(lambda seen: {"data": {key: {"bars": [{"n": 1}, {"n": 2}]} for key in seen.key.split(",")}})
    job = {"url": api.url + "/{id}", "keys": list("AB"), "records": "data.*.bars", "batch_size": 2}
    expected = [("A", "A", 1), ("A", "A", 2), ("B", "B", 1), ("B", "B", 2)]
    assert fetch(**job, batch_match="_name").frame.rows() == expected
    assert fetch(**job, batch_match="_name", fail_if="broken").frame.rows() == expected
    assert len(api.seen) == 1
    with pytest.raises(InputError, match="--batch-match _name"):
        fetch(**job, batch_match="@name")
    with pytest.raises(InputError, match="--parent"):
        fetch(**job, batch_match="_name", parents=["data.*.x"])


RECORD = st.fixed_dictionaries({"n": st.integers(0, 9)})
STORES = st.none() | RECORD | st.lists(RECORD, max_size=3)


@given(st.lists(st.lists(st.fixed_dictionaries({"s": STORES}), max_size=3), max_size=5))
def test_the_typed_decoder_agrees(tmp_path_factory, replies):
    replies = [[{"s": {"n": 0}}], *replies]

    def chunks():  # after the first, each goes the typed way
        for key, reply in enumerate(replies):
            yield ReplyChunk(pl.DataFrame({"key": [key]}), [json.dumps({"r": reply}).encode()])

    table = flatten(chunks, records="r.*.s", parents=[], scratch=tmp_path_factory.getbasetemp())
    assert table.frame.collect().rows() == [
        (key, record["n"])
        for key, reply in enumerate(replies)
        for item in reply
        for record in (item["s"] if type(item["s"]) is list else filter(None, [item["s"]]))
    ]
