"""What format 1 stored is judged by today's rules. A job that is unchanged and right needs no call."""

import shutil
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError, Stopped
from tests.formats.jobs import COMMON, ENVIRONMENT, HEX, JOBS, PAID, answer
from tests.support import read_csv


@pytest.fixture
def api(serve, folder, monkeypatch):
    api = serve(answer)
    for name, value in (ENVIRONMENT | {"HTTP_PROXY": api.url}).items():  # so that the URLs can stay the same
        monkeypatch.setenv(name, value)
    return api


def resume(name, **changes):
    if not Path("out.checkpoint.db").exists():
        shutil.copy(Path(__file__).with_name("format-1") / f"{name}.db", "out.checkpoint.db")
    return batchrunner.run(**COMMON | JOBS[name] | {"keys": ["A", "B"]} | changes)


@pytest.mark.parametrize(("name", "rows"), [("credentials", 2), ("all-the-pages", 24), ("vectors", 2)])
def test_an_unchanged_job_resumes_with_no_call_and_no_question(api, name, rows):
    assert [resume(name).rows, resume(name).rows, api.seen] == [rows, rows, []]


@pytest.mark.parametrize("fresh", [False, True])
def test_what_should_not_have_been_stored_is_scrubbed(api, folder, fresh):
    assert HEX.encode() in (Path(__file__).with_name("format-1") / "credentials.db").read_bytes()
    resume("credentials", fresh=fresh)
    stored = b"".join(path.read_bytes() for path in folder.iterdir())
    assert HEX.encode() not in stored and HEX[::-1].encode() not in stored


def test_a_change_is_still_seen_and_so_is_one_of_a_value_that_was_left_out(api, monkeypatch):
    with pytest.raises(InputError, match=r"(?s)n=3.*n=4") as refusal:
        resume("credentials", params={"product_key": "P-100", "n": "4"})
    assert HEX not in str(refusal.value)
    resume("credentials")
    monkeypatch.setenv("K", "another")
    with pytest.raises(InputError, match="has changed"):
        resume("credentials")


def test_half_a_keys_pages_show_with_no_call(api):
    with pytest.raises(Stopped, match=r'(?s)no longer pass the checks: 2 keys.*paginate = "page:page"'):
        resume("half-the-pages")
    assert (api.seen, len(read_csv("out.errors.csv"))) == ([], 3)
    assert resume("half-the-pages", paginate="page:page").rows == 24


def test_pages_that_a_misread_test_cut_short_are_fetched(api):
    assert resume("text-compared").rows == 24


def test_a_stored_error_is_not_done(api):
    assert (resume("errors", limit=0).errors["id"].to_list(), api.seen) == (["B"], [])


def test_a_reply_that_a_guess_rewrote_is_fetched_again(api):
    assert (resume("rewritten").frame["number"].to_list(), api.keys) == (["none", "INV-20261-a"], ["B"])


@pytest.mark.parametrize(("row", "shown"), [(0, "ID007"), (0, "2026-007"), (2, "A")])
def test_a_payment_whose_cell_is_now_read_as_it_is_shown_is_not_sent_again(api, row, shown):
    keys = [key | {"id": shown} if at == row else key for at, key in enumerate(PAID)]
    with pytest.raises(InputError, match=f"spelt differently now.* id={shown}, n={row + 1} has come"):
        resume("payments", keys=keys)
    assert (resume("payments", keys=PAID).done, api.seen) == (3, [])


def test_other_payments_are_just_new(api):
    keys = [{"id": "17", "n": "1"}, {"id": "ID008", "n": "1"}, {"id": "A", "n": "4"}]
    assert resume("payments", keys=keys).calls == 3
