"""Nothing unsafe is repeated for a probe, a file that was saved again, or a checkpoint that was copied."""

import contextlib
from collections import Counter
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError, Stopped
from tests.support import wait_until, write_keys


def pay(fetch, api, *rows, **more):
    keys = [{"to": "Ann", "what": row} for row in rows]
    return fetch(api.url, keys, json={"to": "{to}", "what": "{what}"}, **more)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("10.50", "10.5"),
        ("0870", "870"),
        ("1000.00", "1,000"),
        ("10.50", "10,5"),
        ("$1,200.50", "1200.5"),
        ("2026-01-05", "1/5/2026"),
        ("2026-01-05", "05.01.26"),
        ("2026-01-05", "5-Jan-26"),
        ("2026-01-05", "2026-01-05T00:00:00"),
        ("2026-01-05T14:30:15", "1/5/2026 2:30 PM"),
        ("true", "TRUE"),
        ("4111111111111111", "4111111111111110"),
        ("0.123456789012345", "0.123456789"),
        ("(10.50)", "-10.5"),
        ("12:30:00", "12:30"),
        ("2024-03", "Mar-24"),
        ("MAR1", "1-Mar"),
        ("Zürich", "Z?rich"),
        ("Jos\u00e9", "Jose\u0301"),
        ("\u1112\u1161\u11ab", "\ud55c"),
        ("0.15", "15%"),
        ("-12,5 %", "-0.125"),
        ("1", "100.00%"),
        ("15%", "15"),
        ("21341234", "02134-1234"),
    ],
)
def test_a_key_that_is_spelt_anew_is_not_sent_again(serve, fetch, old, new):
    api = serve()
    pay(fetch, api, old, "other")
    for more in ({}, {"keep": True}, {"fresh": True}, {"dry_run": True}):
        with pytest.raises(InputError, match="spelt differently now"):
            pay(fetch, api, new, "other", "third", **more)
    assert len(api.seen) == 2


def test_the_reset_that_the_message_gives_sends_it(serve, fetch, cli):
    api = serve()
    pay(fetch, api, "10.50")
    with pytest.raises(InputError, match=r'--key "to=Ann, what=10\.50"'):
        pay(fetch, api, "10.5")
    cli("reset", "out.checkpoint.db", "--key", "to=Ann, what=10.50")
    assert pay(fetch, api, "10.5").calls == 1


def test_a_new_days_rows_are_just_new(serve, fetch):
    api = serve()
    pay(fetch, api, "1", "10.50", "2026-01-05", "東京", "INV-1", "1234567890123456781", "7.0", "0.15")
    new = ["10", "105", "-10.50", "2026-01-06", "大阪", "INV-2", "1234567890123456782", "7", "15", "1.5%"]
    assert pay(fetch, api, *new, "7.0").calls == len(new)


def test_a_put_that_is_done_is_no_probe(serve, fetch):
    api = serve(lambda seen: {} if seen.number <= 10 else 403)
    with pytest.raises(Stopped, match="refuses every call"):
        fetch(api.url + "/{id}", range(100), method="PUT", concurrency=1)
    assert [api.keys.count(str(n)) for n in range(10)] == [1] * 10


def test_a_function_rides_out_a_stretch_of_bad_keys_and_no_good_key_is_called_twice(folder, quick_retries):
    calls = Counter()

    def book(n):
        calls.update([n])
        if 10 <= n < 60:
            raise ConnectionError

    result = batchrunner.run(
        keys=range(100), macro=book, output="o.csv", concurrency=1, retries=1, patience=60
    )
    assert (result.done, result.failed) == (50, 50)
    assert {calls[n] for n in [*range(10), *range(60, 100)]} == {1}


def test_bad_keys_at_the_very_end_hold_up_one_run_at_most(serve, fetch):
    api = serve(lambda seen: {} if int(seen.key) < 5 else 500)
    job = {"method": "PUT", "concurrency": 1, "retries": 0, "patience": 1}
    with pytest.raises(Stopped, match="Every call has failed"):
        fetch(api.url + "/{id}", range(9), **job)
    assert fetch(api.url + "/{id}", range(9), **job).failed == 4


def test_a_checkpoint_that_is_copied_without_its_side_file_repeats_no_post(serve, cli):
    api = serve()
    job = (
        "run",
        "--keys",
        write_keys(range(600)),
        "--url",
        api.url + "/{id}",
        "--method",
        "POST",
        "-o",
        "o.csv",
    )
    process = cli.start(*job, "--rate", "400/s")
    wait_until(lambda: len(api.seen) > 300)
    process.kill()
    process.wait()
    for ending in ("-wal", "-shm"):
        Path(f"o.checkpoint.db{ending}").unlink()
    cli.start(*job).communicate()
    assert max(Counter(api.keys).values()) == 1
    assert len(api.seen) > 450


def test_a_folders_name_does_not_trouble_a_fresh_start(serve, fetch):
    api = serve()
    job = {"method": "POST", "output": "O'Brien [1]/out.csv"}
    assert [fetch(api.url + "/{id}", fresh=fresh, **job).calls for fresh in (False, True)] == [1, 0]


def test_a_doubt_about_the_file_is_raised_only_while_something_is_still_to_send(serve, fetch):
    api = serve()
    Path("keys.csv").write_bytes("id\nZürich\n".encode("cp1252"))
    job = {"url": api.url + "/{id}", "keys": "keys.csv", "method": "POST"}
    with pytest.raises(InputError, match="--encoding"):
        fetch(**job)
    assert [fetch(**job, encoding="cp1252").calls, fetch(**job).calls] == [1, 0]


@pytest.mark.parametrize(("last", "is_a_total"), [(",9", True), (",8", False), ("c,9", False)])
def test_a_total_with_no_label_is_not_paid(serve, fetch, last, is_a_total):
    Path("keys.csv").write_text(f"to,amount\na,4\nb,5\n{last}\n")
    with pytest.raises(InputError, match="looks like a total") if is_a_total else contextlib.nullcontext():
        assert fetch(serve().url, "keys.csv", json={"to": "{to}", "amount": "{amount}"}).done == 3


def test_the_first_of_february_is_no_new_spelling_of_the_second_of_january(serve, fetch):
    api = serve(lambda seen: {"ok": True})
    for day in ("2026-01-02", "2026-02-01"):
        assert fetch(api.url + "/{id}", [day], method="POST").ok
    with pytest.raises(InputError, match="spelt differently now"):
        fetch(api.url + "/{id}", ["2/1/2026"], method="POST")
    assert api.keys == ["2026-01-02", "2026-02-01"]
