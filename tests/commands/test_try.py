"""`try`: a few keys, the settings that they suggest, and the run that follows."""

import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from aiohttp import web

import batchrunner
from batchrunner import InputError
from batchrunner.commands.trial import NeedsConsent, try_job
from tests.support import read_csv, reply, write_keys

pytestmark = pytest.mark.usefixtures("folder", "quick_retries")
KEYS = ["one", "none", "two", "bad", "uno", "x", "y", "z"]
ROWS = [{"n": n} for n in range(10)]


def job_for(api, path="/{id}", keys=KEYS, **settings):
    return {"url": api.url + path, "keys": keys, "output": "out.parquet", "quiet": True} | settings


def proposed(trial):
    assert all(each.reason for each in trial.proposals)
    return {each.setting: each.value for each in trial.proposals}


def states(trial):
    return [each.state for each in trial.replies]


def geocoder(seen):
    if seen.key == "none":
        return {"status": "ZERO_RESULTS"}
    if seen.key == "bad":
        return {"status": "INVALID_REQUEST", "results": []}
    place = {"lat": "51.5", "zip": "01234", "built": "1999-12-31"}
    return {"status": "OK", "results": [place] * (2 if seen.key == "two" else 1)}


def paged(seen):
    page = int(seen.query.get("page", 1))
    items = [{"n": n} for n in range(10 * page - 10, 10 * page)] if page <= 9 else []
    return {"page": page, "total_pages": 9, "orders": items}


def test_the_proposals_give_the_table_of_the_run_which_reuses_the_replies(serve):
    job = job_for(api := serve(geocoder))
    trial = try_job(**job)
    assert proposed(trial) == {
        "records": "results",
        "empty_if": "status == 'ZERO_RESULTS'",
        "fail_if": "status == 'INVALID_REQUEST'",
        "types": {"lat": "float", "built": "date"},
    }
    assert [each.values for each in trial.replies] == [{"id": key} for key in KEYS[:5]]
    assert trial.replies[1].body == {"status": "ZERO_RESULTS"}
    assert trial.projection[:2] == (8, 8)
    assert not Path("out.parquet").exists()

    shaped = trial.reshape(**proposed(trial))
    assert states(shaped) == ["done", "empty", "done", "failed", "done"]
    assert shaped.proposals == []
    assert len(api.seen) == 5

    api.forget()
    batchrunner.run(**job, **proposed(trial))
    assert sorted(api.keys) == ["bad", "x", "y", "z"]
    assert pl.read_parquet("out.parquet").head(5).equals(shaped.table)


def test_a_job_that_a_run_stops_on_for_its_pages(serve):
    job = job_for(api := serve(paged), "/orders", None)
    trial = try_job(**job)
    assert proposed(trial) == {"records": "orders", "paginate": "page:page"}
    assert states(trial) == ["pending"]
    assert trial.as_proposed.table["n"].to_list() == list(range(10))
    assert trial.as_proposed.projection[:2] == (1, 9)
    assert states(trial.reshape(paginate="none")) == ["done"]

    api.forget()
    again = try_job(**job, **proposed(trial))
    assert [int(seen.query["page"]) for seen in api.seen] == [1, 2, 3, 4, 5, 1, 0, -1]
    assert (again.table.height, again.proposals) == (50, [])
    assert batchrunner.run(**job, **proposed(trial)).rows == 90


def test_an_unsafe_call_needs_consent_and_is_sent_once(serve):
    job = job_for(api := serve(), method="POST")
    with pytest.raises(NeedsConsent, match="idempotent"):
        try_job(**job)
    assert api.seen == []
    for _ in range(2):
        assert states(try_job(**job, count=2, send_unsafe=True)) == ["done", "done"]
    with pytest.raises(InputError, match="has changed"):
        batchrunner.run(**job | {"url": api.url + "/v2/{id}"})
    batchrunner.run(**job)
    assert sorted(api.keys) == sorted(KEYS)


def test_a_trial_does_not_repeat_what_a_run_was_told_is_unsafe(serve):
    job = job_for(api := serve())
    batchrunner.run(**job, idempotent=False)
    with pytest.raises(InputError, match="idempotent = false"):
        try_job(**job)
    assert len(api.seen) == len(KEYS)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_trial_appends_nothing(serve, method):
    job = job_for(serve(lambda _: {"rows": ROWS[:1]}), output="out.sqlite", write="append", method=method)
    for count in 2, 3, 4:
        try_job(**job, count=count, send_unsafe=True)
    assert not Path("out.sqlite").exists()
    batchrunner.run(**job, records="rows")
    with closing(sqlite3.connect("out.sqlite")) as db:
        assert sorted(db.execute("SELECT id, n FROM out")) == [(key, 0) for key in sorted(KEYS)]


def test_a_trial_waits_for_the_replies_that_a_run_has_yet_to_append(serve):
    job = job_for(serve(), output="out.sqlite", write="append")
    with pytest.raises(batchrunner.Stopped):
        batchrunner.run(**job, budget="3 calls")
    with pytest.raises(InputError, match="not appended yet"):
        try_job(**job | {"keys": ["other"]}, budget="9 calls")
    assert batchrunner.run(**job | {"keys": ["other"]}).rows == 4


def test_the_proposal_of_records_names_what_it_leaves_out(serve):
    document = {"shop": {"name": "A", "city": "B"}, "note": None, "results": ROWS, "returns": ROWS[:1]}
    [proposal] = try_job(**job_for(serve(lambda _: document), parents=["shop.city"])).proposals
    assert "add them to parents: returns, shop.name." in proposal.reason


@pytest.mark.parametrize(
    ("document", "records"),
    [
        ({"result": {"input": {"text": "x" * 500}, "addressMatches": ROWS[:1]}}, "result.addressMatches"),
        ({"terms": "x" * 500, "resourceSets": [{"resources": ROWS[:1]}]}, "resourceSets.*.resources"),
        ({"results": [{"given": "x", "locations": ROWS[:2]}]}, "results.*.locations"),
        ({"results": [{"name": "Acme", "locations": ROWS[:2]}]}, "results"),
        ({"results": [{"address_components": ROWS}]}, "results"),
    ],
)
def test_a_geocoders_matches_are_found_in_their_wrapping(serve, document, records):
    assert proposed(try_job(**job_for(serve(lambda _: document)))) == {"records": records}


def test_a_type_is_proposed_only_where_no_value_would_change(serve):
    texts = {"rev": "1.10", "build": "1.2", "price": "19.90", "unitCost": "2.5", "lat": "52.5170360"}
    trial = try_job(**job_for(serve(lambda _: texts)))
    assert proposed(trial) == {"types": {"unitCost": "float", "lat": "float"}}


def test_the_words_for_no_match_do_not_empty_a_good_reply(serve):
    good, odd = {"message": "2 hits, 1 not found", "hits": ROWS[:2]}, {"message": "It was not found"}
    trial = try_job(**job_for(serve(lambda seen: odd if seen.key == "none" else good), records="hits"))
    assert states(trial.as_proposed) == ["done", "empty", "done", "done", "done"]


@pytest.mark.parametrize(("name", "value"), [("password", "hunter2"), ("key", "Zq8x7Lm2Pw9Rt4Vb6Nc1" * 5)])
def test_a_credential_that_stays_in_a_good_reply_is_not_shown(serve, cli, name, value):
    api = serve(lambda _: {"rows": [{"by": value, "all": [value]}], "next": f"/x?{name}={value}"})
    said = cli("try", "--url", f"{api.url}/x?{name}=${{K}}", env={"K": value}).stdout
    assert "--paginate next:next" in said and "[hidden]" in said and value[:6] not in said


def test_a_changed_request_drops_a_trials_replies_but_not_a_runs(serve):
    api = serve(lambda seen: {"path": seen.path})
    try_job(**job_for(api))
    assert try_job(**job_for(api, "/v2/{id}")).table["path"][0] == "/v2/one"
    assert batchrunner.run(**job_for(api, "/v3/{id}"), dry_run=True).pending == 8
    batchrunner.run(**job_for(api, "/v3/{id}"))
    assert pl.read_parquet("out.parquet")["path"].to_list() == [f"/v3/{key}" for key in KEYS]

    assert try_job(**job_for(api, "/v4/{id}", records="nothing")).replies[0].body == {"path": "/v4/one"}
    with pytest.raises(InputError, match="has changed"):
        batchrunner.run(**job_for(api, "/v4/{id}"))
    assert batchrunner.run(**job_for(api, "/v3/{id}")).calls == 0


def test_after_a_run_the_keys_that_failed_are_tried(serve):
    job = job_for(serve(lambda seen: reply({"detail": "?"}, 404) if seen.key == "z" else {"n": 1}))
    assert proposed(try_job(**job)) == {}
    assert batchrunner.run(**job).failed == 1
    assert proposed(try_job(**job)) == {"empty_if": 404}


@pytest.mark.parametrize(
    ("odd", "wanted", "state"),
    [
        (
            {"error": {"message": "No match for none here"}},
            {"empty_if": "contains(error.message, 'No match')"},
            "empty",
        ),
        (
            {"odd-status": 1, "error": "it's `not found`"},
            {"empty_if": "contains(error, 'not found')"},
            "empty",
        ),
        (410, {"empty_if": 410}, "empty"),
        ({"took": 3}, {"records_optional": True}, "empty"),
        ({"hit": {"n": "1"}}, {}, "failed"),
        ({"message": "Come back on Monday"}, {}, "failed"),
        ({"error": "cannot parse none"}, {"fail_if": "error"}, "failed"),
        ({"success": False, "hits": []}, {"fail_if": "success == `false`"}, "failed"),
        ({"hits": []}, {}, "empty"),
        ({"error": "API key not found"}, {}, "failed"),
        ({"status": "OVER_QUERY_LIMIT", "hits": []}, {}, "failed"),
        (400, {}, "failed"),
    ],
)
def test_what_sets_one_reply_apart(serve, odd, wanted, state):
    job = job_for(serve(lambda seen: odd if seen.key == "none" else {"hits": ROWS[:2]}), records="hits")
    trial = try_job(**job)
    assert proposed(trial) == wanted
    assert states(trial.as_proposed)[:2] == ["done", state]
    assert batchrunner.run(**job, **wanted).failed == (state == "failed")


@pytest.mark.parametrize(
    "document",
    [
        {"id": 1, "name": "A long name, as of a firm", "city": "Saint Petersburg", "phones": [{"n": "1"}]},
        {
            "zip": "01234",
            "version": "1.10",
            "floors": "12",
            "tags": ["a", "b"],
            "exact": "0.12345678901234567891",
        },
        {"id": 7, "status": "failed", "amount": 3},
        ROWS,
    ],
)
def test_a_reply_that_needs_no_setting_gets_no_proposal(serve, document):
    trial = try_job(**job_for(serve(lambda _: document), keys=["1.5", "2.5"]))
    assert (trial.proposals, states(trial)) == ([], ["done", "done"])


@pytest.mark.parametrize("answer", [404, 401, {"error": "not found"}, "<html>"])
def test_when_every_key_fails_nothing_is_taken_for_empty(serve, answer):
    api = serve(lambda _: web.Response(text=answer) if answer == "<html>" else answer)
    trial = try_job(**job_for(api, patience="100ms"))
    assert (trial.proposals, trial.table.height) == ([], 0)
    assert all(each.error for each in trial.replies)
    assert trial.replies[0].body


def _slice(seen, name, first=0, step=1):
    start = (int(seen.query.get(name, first)) - first) * step
    return start + 10 < 35, start + 10, [{"n": n} for n in range(35)][start : start + 10]


def by_link(seen):
    more, at, rows = _slice(seen, "at")
    return reply(rows, **({"Link": f'</x?at={at}>; rel="next"'} if more else {}))


def by_cursor(seen):
    more, at, rows = _slice(seen, "cursor")
    return {"things": rows, "has_more": more, "next_cursor": f"{at}"}


@pytest.mark.parametrize(
    ("handler", "query", "paginate"),
    [
        (by_link, "", "link"),
        (by_cursor, "", "cursor:next_cursor=cursor"),
        (lambda seen: _slice(seen, "skip")[2], "?skip=0&limit=10", "offset:skip"),
        (lambda seen: {"data": _slice(seen, "pageNo", 1, 10)[2], "total": 35}, "?pageNo=1", "page:pageNo"),
        (lambda seen: _slice(seen, "page[number]", 0, 10)[2], "?page%5Bnumber%5D=0", "page:page[number]"),
    ],
)
def test_the_proposed_paging_fetches_every_record(serve, handler, query, paginate):
    job = job_for(serve(handler), f"/x{query}", None)
    trial = try_job(**job)
    assert proposed(trial)["paginate"] == paginate
    assert trial.as_proposed.projection.calls > 1
    assert batchrunner.run(**job, **proposed(trial)).frame["n"].to_list() == list(range(35))


def by_name(name, stranger="ignores", rows=35):
    """Its reply does not say what the cursor's parameter is called."""

    def handler(seen):
        if seen.query.keys() - {name} and stranger != "ignores":
            return {"data": [], "next": None} if stranger == "filters" else reply({"error": "unknown"}, 400)
        at = int(seen.query.get(name, "c0")[1:])
        page = [{"id": n, "at": time.monotonic()} for n in range(1 if seen.key == "few" else rows)][
            at : at + 10
        ]
        return {"data": page, "next": f"c{at + 10}" if len(page) == 10 else None}

    return handler


@pytest.mark.parametrize("stranger", ["ignores", "filters", "refuses"])
@pytest.mark.parametrize("name", ["after", "page_token", "starting_after", "continuation"])
def test_the_cursors_parameter_is_the_one_that_turns_the_page(serve, name, stranger):
    api = serve(by_name(name, stranger))
    job = job_for(api, keys=["few", "many"])
    trial = try_job(**job)
    assert proposed(trial) == {"records": "data", "paginate": f"cursor:next={name}"}
    assert (trial.calls, api.keys.count("few")) == (len(api.seen), 1)
    assert proposed(trial.reshape(records="data")) == {"paginate": f"cursor:next={name}"}
    assert batchrunner.run(**job, **proposed(trial)).rows == 36


def test_a_jobs_own_wrong_name_is_corrected_and_a_right_one_costs_no_call(serve):
    job = job_for(serve(by_name("after", "filters")), "/x", None, records="data")
    assert proposed(try_job(**job, paginate="cursor:next=cursor")) == {"paginate": "cursor:next=after"}
    trial = try_job(**job, paginate="cursor:next=after")
    assert (trial.proposals, trial.calls) == ([], 4)


@pytest.mark.parametrize("stranger", ["ignores", "filters", "refuses"])
def test_a_name_that_turns_no_page_is_not_proposed(serve, stranger):
    trial = try_job(**job_for(serve(by_name("weiter", stranger)), "/x", None))
    assert proposed(trial) == {"records": "data"}
    assert 'paginate = "cursor:next=NAME"' in trial.notes[-1]
    assert trial.as_proposed.lacks_paginate


def test_a_request_that_was_copied_from_a_later_page_is_pointed_out(serve):
    api = serve(by_name("after"))
    for query, is_late in ("", False), ("?after=c10", True):
        trial = try_job(**job_for(api, f"/x{query}", None))
        assert ("skips the pages before" in trial.proposals[-1].reason) == is_late


def test_a_list_may_end_with_an_empty_second_page(serve):
    trial = try_job(**job_for(serve(by_name("after", "refuses", rows=10)), "/x", None))
    assert proposed(trial)["paginate"] == "cursor:next=after"


@pytest.mark.parametrize("settings", [{"method": "POST"}, {"method": "DELETE"}, {"budget": "9 calls"}])
def test_no_name_is_tried_if_a_call_may_change_something_or_is_counted(serve, settings):
    api = serve(by_name("after"))
    try_job(**job_for(api, "/x", None, **settings), send_unsafe=True)
    assert len(api.seen) == 1


@pytest.mark.parametrize(
    ("miss", "keys", "advice"),
    [
        (404, KEYS, "for 1 key, add empty_if = 404 "),
        ({"error": "No match for that address"}, KEYS, "use batchrunner try, which proposes an empty_if"),
        ({"error": "API key not found"}, KEYS, None),
        (400, KEYS, None),
        (404, ["z"], None),
    ],
)
def test_a_run_names_empty_if_for_a_miss_that_the_trial_did_not_meet(serve, miss, keys, advice):
    job = job_for(serve(lambda seen: miss if seen.key == "z" else {"lat": 1}), keys=keys)
    summary = str(batchrunner.run(**job))
    assert advice in summary if advice else "empty_if" not in summary
    if advice:
        assert batchrunner.run(**job, **proposed(try_job(**job))).rows == len(KEYS)


def test_wrong_settings_are_corrected(serve):
    job = job_for(serve(by_cursor), "/x", None, records="thing", select=["m"])
    assert proposed(try_job(**job))["records"] == "things"
    trial = try_job(**job | {"records": "things", "paginate": "next:next"})
    assert proposed(trial)["paginate"] == "cursor:next_cursor=cursor"
    trial = try_job(
        **job | {"records": "things", "paginate": "cursor:next_cursor=cursor", "stop_if": "!has_more"}
    )
    assert (trial.table.columns, "names the column 'm'" in trial.notes[-1]) == (["n"], True)


def test_reshape_makes_no_call_and_refuses_what_would_need_one(serve):
    api = serve(lambda seen: {"regions": [{"name": seen.key, "stores": ROWS[:2]}], "empty": []})
    trial = try_job(**job_for(api), count=1)
    assert trial.record_paths == ["regions", "regions.*.stores", "empty"]
    stores = trial.reshape(records="regions.*.stores", select=["m=n"], types={"m": "text"})
    assert stores.table.to_dicts() == [{"m": "0"}, {"m": "1"}]
    assert stores.reshape(records=None, select=None, types=None).table.equals(trial.table)
    assert trial.reshape(fail_if="regions", rows="all").table["_state"].to_list() == ["failed"]
    assert states(trial.reshape(empty_if="regions")) == ["empty"]
    for faulty in {"url": "x"}, {"select": ["nothing"]}, {"rows": "some"}, {"fail_if": "a =="}:
        with pytest.raises(InputError):
            trial.reshape(**faulty)
    assert len(api.seen) == 1


def test_a_batch_a_function_and_xml(serve):
    api = serve(lambda seen: {"found": [{"id": each, "n": 1} for each in seen.query["ids"].split(",")]})
    trial = try_job(**job_for(api, "/?ids={id}", batch_size=3, batch_match="id", output="a.csv"), count=3)
    assert proposed(trial) == {"records": "found"}
    assert trial.as_proposed.table.select("id", "n").rows() == [(key, 1) for key in KEYS[:3]]
    assert trial.projection.calls == 3

    trial = try_job(keys=KEYS, macro=lambda id: {"rows": ROWS[: len(id)]}, count=2)
    assert (proposed(trial), trial.as_proposed.table.height) == ({"records": "rows"}, 7)

    api = serve(lambda _: web.Response(text="<r><i><a>x</a></i><i><a>y</a></i></r>"))
    trial = try_job(**job_for(api, reply="xml"), count=1)
    assert (proposed(trial), trial.as_proposed.table["a"].to_list()) == ({"records": "r.i"}, ["x", "y"])


def test_saved_files_are_listed_and_not_fetched_again(serve):
    job = job_for(api := serve(geocoder), save="files/{id}.json")
    trial = try_job(**job, count=1)
    assert (trial.proposals, trial.table["path"].to_list()) == ([], ["files/one.json"])
    assert batchrunner.run(**job | {"keys": ["one", "two"]}).ok
    assert api.keys == ["one", "two"]


def test_a_key_that_is_far_shorter_is_tried_unless_the_call_is_unsafe(serve):
    api, keys = serve(), [*(f"{n} High Street" for n in range(20)), "na", ""]
    assert [each.values["id"] for each in try_job(**job_for(api, keys=keys)).replies] == [*keys[:4], "na"]
    trial = try_job(**job_for(api, keys=keys, method="POST", output="b.csv", rate="100/s"), send_unsafe=True)
    assert [each.values["id"] for each in trial.replies] == keys[:5]
    assert trial.projection[:2] == (21, 21) and trial.projection.seconds >= 0.21


def test_a_trial_counts_against_the_budget(serve):
    job = job_for(api := serve(), budget="6 calls")
    try_job(**job)
    with pytest.raises(batchrunner.Stopped):
        batchrunner.run(**job | {"url": api.url + "/v2/{id}"})
    assert "budget" in try_job(**job | {"url": api.url + "/v2/{id}"}).notes[-1]
    assert len(api.seen) == 6


def test_the_command_shows_no_credential_and_obeys_no_reply(serve, cli):
    token = "sk9f8e7d6c5b4a39281706"

    def echo(seen):
        said = {"error": f"no match with {token}"} if seen.key == "none" else {}
        return said or {"rows": [{"[bold]a\x1b[2J": f"[/x]\x1b[2J{token}"}]}

    flags = ["--keys", write_keys(KEYS), "--url", serve(echo).url + "/{id}?api_key=${K}"]
    said = cli("try", *flags, env={"K": token}).stdout
    assert "--records rows" in said and "[bold]a" in said
    assert token[:8] not in said and "\x1b" not in said
    assert sorted(each.name for each in Path().iterdir()) == ["keys.csv"]
    assert "needs a job file" in cli("try", *flags, "--apply", code=2).stderr


def test_from_a_curl_command_to_every_page(serve, cli):
    assert "batchrunner try job.toml" in cli("init", "--curl", f"curl {serve(paged).url}/o?page=1").stderr
    before = Path("job.toml").read_text()
    assert "--apply" in cli("try", "job.toml").stdout
    assert Path("job.toml").read_text() == before
    assert "about 9 calls" in cli("try", "job.toml", "--apply").stdout
    cli("run", "job.toml")
    assert [int(row["n"]) for row in read_csv("result.csv")] == list(range(90))


def test_apply_writes_into_the_step(serve, cli):
    url = serve(lambda _: {"rows": ROWS[:2]}).url
    Path("job.toml").write_text(
        f'log = "json"\n[[steps]]\nname = "a"\nurl = "{url}"\noutput = "a.csv"\n\n'
        f'[[steps]]\nname = "b"\nkeys = "a"\nurl = "{url}/{{n}}"\noutput = "b.csv"\n'
    )
    assert cli("try", "job.toml", "--apply").stdout.endswith("run job.toml\n")
    assert "steps above" in cli("try", "job.toml", "--step", "b", code=2).stderr
    cli("run", "job.toml")
    assert [row["n"] for row in read_csv("b.csv")] == ["0", "1"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_post_that_only_reads_is_noted_so_that_the_run_gets_all_its_pages(serve, cli):
    Path("job.toml").write_text(
        f'url = "{serve(paged).url}/?page=1"\nmethod = "POST"\noutput = "o.parquet"\n'
    )
    ours, theirs = os.openpty()
    os.write(ours, b"r\n")
    cli.start("try", "job.toml", "--apply", stdin=theirs).communicate(timeout=60)
    for end in ours, theirs:
        os.close(end)
    cli("run", "job.toml")
    assert pl.read_parquet("o.parquet").height == 90


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "code", "calls"), [(b"y\n", 0, 5), (b"\n", 2, 0)])
def test_the_command_asks_before_an_unsafe_call(serve, cli, answer, code, calls):
    flags = [
        "--keys",
        write_keys(KEYS),
        "--url",
        (api := serve()).url + "/{id}",
        "--method=POST",
        "-o",
        "o.csv",
    ]
    assert "--send-unsafe" in cli("try", *flags, input="y\n", code=2).stderr
    ours, theirs = os.openpty()
    os.write(ours, answer)
    process = cli.start("try", *flags, stdin=theirs)
    assert "for up to 5 keys" in process.communicate(timeout=60)[1]
    for end in ours, theirs:
        os.close(end)
    assert (process.returncode, len(api.seen)) == (code, calls)


def test_a_list_as_long_as_its_limit_gets_a_note_and_no_proposal(serve):
    trial = try_job(**job_for(serve(lambda seen: ROWS), "/{id}?limit=10"))
    assert (proposed(trial), "at most 10 records" in trial.notes[-1]) == ({}, True)


def test_the_records_after_a_header_are_proposed(serve):
    trial = try_job(**job_for(serve(lambda seen: [{"page": 1, "pages": 9}, ROWS])))
    assert proposed(trial) == {"records": "1", "paginate": "page:page"}


def test_a_run_says_how_to_keep_the_keys_whose_replies_lack_the_list(serve):
    api = serve(lambda seen: {"ms": 1} if seen.key == "none" else {"results": ROWS})
    assert "records_optional = true" in str(batchrunner.run(**job_for(api, records="results")))
