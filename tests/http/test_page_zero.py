"""An API that counts from 0, and does not say so, does not lose its first page to `page:page`."""

from functools import partial

import pytest

from batchrunner import Stopped
from batchrunner.commands.trial import try_job

LISTS = {"long": 35, "short": 4, "none": 0}


def records(key, start, named):
    return [{"id": f"{key}-{n}" if named else n} for n in range(LISTS[key])][start : start + 10]


def from_0(seen, named=True):
    return records(seen.key, 10 * int(seen.query["page"]), named)


def pages_asked(api):
    return [int(seen.query["page"]) for seen in api.seen]


@pytest.mark.parametrize(("keys", "named"), [(["long", "none", "short"], True), (["long"], False)])
def test_a_hint_has_page_0_looked_at(serve, fetch, keys, named):
    job = partial(
        fetch, serve(partial(from_0, named=named)).url + "/{id}", keys, rows="records", concurrency=1
    )
    for _ in range(2):
        with pytest.raises(Stopped, match='paginate = "page:page=0"'):
            job(paginate="page:page")
    assert job(paginate="page:page=1", keep=True).rows == 25
    assert job(paginate="page:page=0", fresh=True).rows == sum(map(LISTS.get, keys))


def test_so_does_a_last_page_that_is_counted_but_empty(serve, fetch):
    api = serve(lambda seen: {"items": from_0(seen), "total_pages": 4})
    with pytest.raises(Stopped, match='paginate = "page:page=0"'):
        fetch(api.url + "/{id}", ["long"], records="items", paginate="page:page")


@pytest.mark.usefixtures("folder")
def test_a_trial_needs_no_hint(serve):
    trial = try_job(url=serve(from_0).url + "/{id}", keys=["long"], paginate="page:page", output="out.csv")
    assert 'paginate = "page:page=0"' in trial.replies[0].error


@pytest.mark.parametrize(
    "before_the_first",
    [
        lambda key, page: 400,
        lambda key, page: 500,
        lambda key, page: {"error": "page must be positive"},
        lambda key, page: [],
        lambda key, page: records(key, 0, True),
        lambda key, page: [each | {"at": page} for each in records(key, 0, True)],
        lambda key, page: records(key, 30, True),
        lambda key, page: [{"id": f"made up for {page}"}],
    ],
)
def test_an_api_that_counts_from_1_passes_whatever_it_makes_of_page_0(serve, fetch, before_the_first):
    def from_1(seen):
        page = int(seen.query["page"])
        return records(seen.key, 10 * page - 10, True) if page > 0 else before_the_first(seen.key, page)

    api = serve(from_1)
    result = fetch(api.url + "/{id}", ["none", "long", "short"], paginate="page:page", concurrency=1)
    assert (result.ok, result.rows) == (True, 40)
    assert pages_asked(api).count(0) <= 2
    assert pages_asked(api)[-2:] == [1, 2]


def test_no_call_is_spent_without_a_hint_or_beside_a_count(serve, fetch):
    def from_1(seen):
        return {"items": records(seen.key, 10 * int(seen.query["page"]) - 10, True)}

    silent, counting = serve(from_1), serve(lambda seen: from_1(seen) | {"total_count": LISTS[seen.key]})
    job = partial(fetch, records="items", paginate="page:page", fresh=True, concurrency=1)
    assert job(silent.url + "/{id}", ["long", "short"]).rows == 39
    assert job(counting.url + "/{id}", ["none", "long"]).rows == 36
    assert 0 not in pages_asked(silent) + pages_asked(counting)
