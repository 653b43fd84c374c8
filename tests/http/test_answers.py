"""`parse` and `schema`: JSON inside a string becomes columns, and a bad answer is asked for again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchrunner
from batchrunner import InputError, Stopped
from batchrunner.macros.embedded import EmbeddedJson
from tests.support import read_csv, write_keys

CONTENT = "choices.0.message.content"
STARS = {"type": "object", "properties": {"stars": {"type": "integer", "maximum": 5}}, "required": ["stars"]}
EXAMPLES = Path(__file__).parents[2] / "examples"


def chat(content, finish="stop"):
    text = content if content is None or isinstance(content, str) else json.dumps(content)
    return {"choices": [{"message": {"content": text}, "finish_reason": finish}], "usage": {"tokens": 10}}


@pytest.fixture
def label(fetch):
    def run(api, keys=("A",), schema=STARS, **settings):
        Path("s.json").write_text(json.dumps(schema))
        usual = {"parse": CONTENT, "records": CONTENT, "schema": "s.json"}
        return fetch(api.url + "/{id}", keys, **usual | settings)

    return run


@pytest.mark.parametrize(
    "wrap", ["{}", " {}\n", "```json\n{}\n```", "```\n{}```", "Here it is:\n```JSON\n{}\n```\nAnything else?"]
)
def test_an_answer_becomes_columns_and_keeps_its_digits(label, serve, cli, wrap):
    text = wrap.format(
        '{"stars": 4, "n": 123456789012345678901234567890, "x": 0.12345678901234567890123, "t": "```"}'
    )
    label(serve(lambda _: chat(text)), output="out.csv")
    row = {"id": "A", "stars": "4", "n": "123456789012345678901234567890", "x": "0.12345678901234567890123"}
    assert read_csv("out.csv") == [row | {"t": "```"}]
    with closing(sqlite3.connect("out.checkpoint.db")) as log:
        assert json.loads(log.execute("select body from replies").fetchone()[0]) == chat(text)
    cli("export", "out.csv", "-o", "again.csv")
    assert read_csv("again.csv") == read_csv("out.csv")


@given(st.recursive(st.integers() | st.text() | st.booleans(), lambda each: st.dictionaries(st.text(), each)))
def test_any_json_comes_out_of_its_string(value):
    body = json.dumps({"a": [f"```json\n{json.dumps(value)}\n```", json.dumps(value)]}).encode()
    opened, faults = EmbeddedJson(["a[*]"]).opened(body)
    assert (json.loads(opened), faults) == ({"a": [value, value]}, {})


def test_select_and_tests_reach_into_it(label, serve):
    api = serve(lambda seen: chat({"stars": int(seen.key)}))
    test, select = "choices[0].message.content.stars == `0`", ["id", "n=message.content.stars"]
    result = label(api, ["0", "3"], {}, records="choices", fail_if=test, select=select)
    assert (result.frame.rows(), result.failed, result.calls) == ([("3", 3)], 1, 2)


BAD = {
    "prose": ("Four stars!", "is not JSON: 'Four stars!'"),
    "cut": ('{"stars": 4', "is not JSON"),
    "two": ('```{"stars": 1}``` or ```{"stars": 2}```', "is not JSON"),
    "null": ("null", "is not JSON"),
    "refusal": (None, "nothing to parse"),
    "high": ({"stars": 9}, "does not fit the schema at stars: 9 is greater than the maximum of 5"),
    "lacking": ({}, "'stars' is a required property"),
}


@pytest.mark.parametrize("workers", [None, 1])
def test_a_bad_answer_is_asked_for_again_and_then_fails_with_the_reason(label, serve, workers):
    api = serve(lambda seen: chat(BAD.get(seen.key, ["Hm" if seen.attempt < 3 else {"stars": 1}])[0]))
    empty_if = "choices[0].message.content.type(@) == 'string'"
    result = label(
        api, [*BAD, "late"], retries=2, workers=workers, meters={"t": "usage.tokens"}, empty_if=empty_if
    )
    assert (result.frame.rows(), result.meters) == ([("late", 1)], {"calls": 24, "t": 240})
    errors = dict(result.errors.select("id", "error").rows())
    assert [key for key, (_, reason) in BAD.items() if reason not in errors[key]] == []


def test_a_test_of_the_reply_itself_goes_first(label, serve):
    api = serve(lambda _: chat('{"sta', finish="length"))
    result = label(api, fail_if="choices[0].finish_reason == 'length'")
    assert (result.calls, result.failed) == (1, 1)


def test_an_unsafe_call_is_not_asked_again(label, serve):
    api = serve(lambda _: chat({"stars": 9}))
    for _ in range(2):
        result = label(api, method="POST")
    assert (len(api.seen), result.failed, result.in_doubt) == (1, 1, 0)
    assert "idempotent = true" in result.first_error
    assert label(api, method="POST", schema={"type": "object"}).frame.rows() == [("A", 9)]
    assert len(api.seen) == 1


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_function_answers_likewise(folder, quick_retries, idempotent):
    answers = ['{"stars": 2}', "Hm"]
    result = batchrunner.run(
        keys=["A"], macro=lambda id: {"text": answers.pop()}, version=1, parse="text", records="text",
        idempotent=idempotent, output="o.csv",
    )  # fmt: skip
    assert (result.done, result.failed, result.calls) == ((1, 0, 2) if idempotent else (0, 1, 1))


def test_a_macro_of_ones_own_answers_likewise(folder, quick_retries):
    class Own(batchrunner.Macro):
        columns = ("id",)

        async def __call__(self, call):
            return [await call.send(self.ask)]

        async def ask(self):
            return batchrunner.Reply(b"Hm", media_type="text/plain")

    result = batchrunner.run(keys=["A"], macro=Own, parse="body", retries=1, output="o.csv")
    assert (result.calls, result.first_error) == (2, "The text at 'body' is not JSON: 'Hm'.")


def test_a_batch_asks_again_for_its_bad_records_alone(fetch, serve):
    def handler(seen):
        ids = seen.query["ids"].split(",")
        return chat({"items": [{"id": n, "stars": 9 if n[-1] == "0" and len(ids) > 1 else 1} for n in ids]})

    api = serve(handler)
    Path("s.json").write_text(json.dumps(STARS))
    settings = {"parse": CONTENT, "records": f"{CONTENT}.items", "batch_size": 10, "batch_match": "id"}
    result = fetch(api.url + "/?ids={id}", list(range(1200)), schema="s.json", **settings)
    assert (result.calls, result.frame["stars"].to_list()) == (240, [1] * 1200)
    Path("s.json").write_text(json.dumps(STARS | {"required": ["id"]}))
    again = fetch(api.url + "/?ids={id}", list(range(1200)), schema="s.json", **settings)
    assert (again.calls, again.done) == (0, 1200)


def test_pages_are_found_inside_the_string(fetch, serve):
    def handler(seen):
        page = int(seen.query.get("after", 0))
        return {"d": json.dumps({"rows": [{"n": page}] * (page < 2), "next": page + 1 if page < 2 else None})}

    result = fetch(serve(handler).url + "/{id}", parse="d", records="d.rows", paginate="cursor:d.next=after")
    assert result.frame["n"].to_list() == [0, 1]


@pytest.mark.parametrize("settings", [{}, {"method": "POST"}, {"parse": "choices.0.text"}])
def test_what_nothing_fits_stops_early_and_the_replies_are_kept(label, serve, settings):
    api = serve(lambda _: chat({"stars": 9}))
    with pytest.raises(Stopped, match="20 calls in a row gave no usable"):
        label(api, list(range(1000)), concurrency=8, **settings)
    assert len(api.seen) < 150
    api.forget()
    result = label(api, list(range(1000)), {"type": "object"}, method=settings.get("method"))
    assert (result.done, len(api.seen) <= 980) == (1000, True)


def test_a_schema_that_no_stored_reply_fits_does_not_call_them_all_again(label, serve):
    api = serve(lambda _: chat({"stars": 3}))
    label(api, list(range(500)))
    with pytest.raises(Stopped, match="no usable answer"):
        label(api, list(range(500)), {"required": ["star"]}, concurrency=8)
    assert len(api.seen) < 650
    assert label(api, list(range(500))).calls == 0


def test_many_bad_answers_are_no_outage_and_no_limit(label, serve, capsys):
    api = serve(lambda seen: chat({"stars": 1 if int(seen.key) % 3 == 0 else 9}))
    for _ in range(2):  # the second run has none but the stubborn keys
        api.forget()
        result = label(api, list(range(300)), retries=1)
        assert (result.done, result.failed) == (100, 200)
    assert (len(api.seen), capsys.readouterr().err) == (400, "")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "whole"}, "not a JSON Schema"),
        ([], "not a JSON Schema"),
        ({"name": "label", "strict": True, "schema": STARS}, "checks nothing"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "not in it"),
        ({"properties": {"a": {"$ref": "URL/other.json"}}}, "Nothing is fetched"),
    ],
)
def test_a_bad_schema_is_refused_before_any_call(label, serve, schema, message):
    api = serve()
    with pytest.raises(InputError, match=message):
        label(api, schema=json.loads(json.dumps(schema).replace("URL", api.url)))
    assert not api.seen


@pytest.mark.parametrize("draft", ["http://json-schema.org/draft-07/schema#", None])
def test_a_schema_may_refer_to_its_own_parts(label, serve, draft):
    schema = {"$ref": "#/definitions/label", "definitions": {"label": STARS}} | (
        {"$schema": draft} if draft else {}
    )
    result = label(serve(lambda seen: chat({"stars": int(seen.key)})), ["1", "9"], schema, retries=0)
    assert (result.done, result.failed) == (1, 1)


def test_two_thousand_reviews_are_labelled_checked_and_costed(folder, serve, quick_retries, monkeypatch):
    bill = []

    def handler(seen):
        prompt = seen.json["messages"][0]["content"]
        n = int(prompt.split()[-1])
        good = json.dumps({"mood": "positive", "stars": n % 5 + 1, "refund": n % 2 == 0})
        text = {0: "Sure!", 1: good.replace("positive", "happy")}.get(n % 20 + 99 * (seen.attempt > 1), good)
        bill.append(len(prompt) * 0.15e-6 + len(text) * 0.6e-6)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(text), "total_tokens": 1}
        return chat(f"```json\n{text}\n```" if n % 3 else text) | {"usage": usage}

    recipe = (EXAMPLES / "labels.toml").read_text()
    assert len(recipe.splitlines()) <= 15
    Path("job.toml").write_text(recipe.replace("http://127.0.0.1:8750", serve(handler).url))
    shutil.copy(EXAMPLES / "label.schema.json", folder)
    write_keys((f"review {n}" for n in range(2000)), "reviews.csv", "review")
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    result = batchrunner.run("job.toml", rate="9000/s", quiet=True)
    assert result.frame.schema == {
        "review": pl.String,
        "mood": pl.String,
        "stars": pl.Int64,
        "refund": pl.Boolean,
    }
    assert result.frame.drop("review").rows() == [("positive", n % 5 + 1, n % 2 == 0) for n in range(2000)]
    assert (result.calls, result.meters["usd"]) == (2200, pytest.approx(sum(bill)))


def test_a_batch_keeps_the_parents_inside_a_list(fetch, serve):
    api = serve(lambda seen: chat({"lang": "en", "items": [{"id": n} for n in seen.query["ids"].split(",")]}))
    job = {"parse": CONTENT, "records": f"{CONTENT}.items", "batch_size": 2, "batch_match": "id"}
    job["parents"] = ["choices.0.finish_reason", f"{CONTENT}.lang"]
    for more in ({}, {"fail_if": "choices[0].finish_reason != 'stop'"}):
        frame = fetch(api.url + "/?ids={id}", ["A", "B"], **job, **more).frame
        assert [{"stop", "en"} <= set(row) for row in frame.rows()] == [True, True]
    assert len(api.seen) == 1


@pytest.mark.parametrize("batch", [{}, {"batch_size": 2, "batch_match": "_name"}])
def test_a_schema_sees_the_name_of_an_item_only_if_it_asks(label, serve, batch):
    answers = {"A": {"stars": 1}, "B": {"stars": 1, "more": 2}}
    api = serve(lambda seen: chat({name: answers[name] for name in answers if name in seen.target}))
    job = {"keys": ["A", "B"], "records": f"{CONTENT}.*", "retries": 0, **batch}
    result = label(api, schema=STARS | {"additionalProperties": False}, **job)
    assert (result.done, result.frame["_name"].to_list()) == (1, ["A"])
    assert "'more' was unexpected" in result.first_error
    result = label(api, schema={"properties": {"_name": {"const": "B"}}}, **job)
    assert (result.done, result.frame["_name"].to_list()) == (1, ["B"])


REFUSAL = json.dumps({"success": False, "message": "Invalid API key", "items": []})
VERDICT = json.dumps({"status": "failed", "error": "A comma is missing"})


@pytest.mark.parametrize(
    ("body", "parse", "records"),
    [
        ({"d": REFUSAL}, "d", "d.items"),
        ({"d": REFUSAL}, "d", None),
        ({"statusCode": 200, "isBase64Encoded": False, "body": VERDICT}, "body", "body"),
        ({"statusCode": 200, "isBase64Encoded": False, "body": VERDICT}, "body", None),
    ],
)
def test_an_error_in_a_wrapper_fails_its_key(serve, fetch, body, parse, records):
    url, job = serve(lambda _: body).url + "/{id}", {"parse": parse, "records": records}
    result = fetch(url, ["A"], **job)
    assert (result.done, "reports an error" in result.first_error) == (0, True)
    result = fetch(url, ["A"], **job, errors_are_data=True)
    assert (result.done, result.calls) == (1, 0)


@pytest.mark.parametrize(
    ("body", "parse", "records"),
    [
        (chat(VERDICT), CONTENT, CONTENT),
        ({"content": [{"text": VERDICT}]}, "content.0.text", "content.0.text"),
        ([{"generated_text": VERDICT}], "0.generated_text", "0.generated_text"),
        ({"model": "m", "reply": VERDICT}, "reply", "reply"),
        ({"name": "nightly", "last_run": VERDICT}, "last_run", None),
        ({"events": [{"payload": VERDICT}]}, "events.*.payload", "events"),
        ({"d": json.dumps({"success": True, "error": None, "items": []})}, "d", "d.items"),
    ],
)
def test_an_answer_or_a_record_may_tell_of_an_error(serve, fetch, body, parse, records):
    assert fetch(serve(lambda _: body).url + "/{id}", ["A"], parse=parse, records=records).done == 1


@pytest.mark.parametrize(("test", "done"), [("d.error", 1), ("d.error == 'None such'", 1), ("!d.items", 0)])
def test_empty_if_must_name_an_error_in_a_wrapper(serve, fetch, test, done):
    url = serve(lambda _: {"d": json.dumps({"error": "None such", "items": []})}).url + "/{id}"
    assert fetch(url, ["A"], parse="d", records="d.items", empty_if=test).done == done
