"""Keys and outputs in a store."""

import asyncio
import io
import os
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import batchrunner
from batchrunner import InputError, Stopped
from batchrunner.model.urls import as_url
from batchrunner.tables.sinks.choose import destination_for
from batchrunner.tables.sinks.formats import FORMATS
from batchrunner.tables.store import StoredObject


def double(id):
    return {"twice": id * 2}


def run(**settings):
    return batchrunner.run(**{"keys": ["a", "b"], "macro": double, "quiet": True} | settings)


@pytest.mark.parametrize("ending", [*FORMATS, ".duckdb", ".sqlite"])
def test_every_format_is_written_once_and_read_back(bucket, folder, ending):
    if ending == ".yxdb":
        pytest.importorskip("sigilyx")
    output = f"{bucket.url}/a b/é+1{ending}"
    first, second = run(output=output), run(output=output)
    assert (first.calls, second.calls, second.rows, first.output) == (2, 0, 2, output)
    assert destination_for(output).scan().collect().rows() == [("a", "aa"), ("b", "bb")]
    assert len(bucket.writes(f"é+1{ending}")) == 1
    assert list(folder.iterdir()) == []
    if ending in FORMATS:
        assert run(keys=output, output="again.csv").frame["id"].to_list() == ["a", "b"]


def test_keys_stay_as_they_were_typed(bucket):
    bucket.put("keys_1.csv", b"id\n0870\n")
    result = run(keys=bucket.url + "/keys_{day}.csv", params={"day": 1}, output="out.csv")
    assert result.frame.rows() == [("0870", "08700870")]
    with pytest.raises(InputError, match=f"--keys {bucket.url}/gone.csv does not exist"):
        run(keys=f"{bucket.url}/gone.csv", output="out.csv")


def test_an_output_that_was_changed_is_written_again(bucket):
    run(output=f"{bucket.url}/out.csv")
    bucket.put("out.csv", b"other")
    assert run(output=f"{bucket.url}/out.csv").calls == 0
    assert bucket.get("out.csv") == b"id,twice\na,aa\nb,bb\n"


def test_a_trial_replaces_no_fuller_output(bucket):
    bucket.put("out.csv", b"id\n1\n2\n3\n")
    assert run(output=f"{bucket.url}/out.csv", limit=1).rows is None
    assert bucket.get("out.csv") == b"id\n1\n2\n3\n"


def test_a_database_keeps_its_other_tables(bucket):
    for table in ("one", "two"):
        run(output=f"{bucket.url}/all.sqlite", table=table)
    Path("all.sqlite").write_bytes(bucket.get("all.sqlite"))
    with closing(sqlite3.connect("all.sqlite")) as db:
        assert db.execute("select name from sqlite_master").fetchall() == [("one",), ("two",)]


def test_partitions_replace_only_their_own_objects(bucket):
    job = {"output": f"{bucket.url}/parts/", "partition_by": "id"}
    bucket.put("parts/notes.txt", b"mine")
    run(**job)
    assert "b.parquet" in run(**job, keys=["a", "c"]).notes[0]
    assert run(**job, keys=["a", "c"]).notes == []
    assert len(bucket.writes("c.parquet")) == 1
    found = {name for name in bucket.objects if name.startswith("parts/")}
    assert found == {
        f"parts/{name}" for name in (".batchrunner-files", "a.parquet", "c.parquet", "notes.txt")
    }
    assert destination_for(job["output"], None, "id").scan().collect()["id"].to_list() == ["a", "c"]
    bucket.put("parts/d.parquet", b"mine")
    with pytest.raises(Stopped, match=r"not from this job: .?d\.parquet"):
        run(**job, keys=["d"])
    assert bucket.get("parts/d.parquet") == b"mine"


def test_partitions_have_the_names_that_they_have_on_a_disk(bucket):
    for output in (f"{bucket.url}/parts", "parts"):
        run(output=output, keys=["a/b", "é 1"], partition_by="id")
    assert {name for name in bucket.objects if name.startswith("parts/")} == {
        path.as_posix() for path in Path("parts").iterdir()
    }


def test_a_large_object_shows_only_when_it_is_whole(bucket, monkeypatch):
    monkeypatch.setattr("batchrunner.tables.sinks.objects.LARGEST_SWAP", 0)
    monkeypatch.setattr("batchrunner.tables.store._PART", 5 << 20)
    bucket.put("out.csv", b"old")
    output, frame = destination_for(f"{bucket.url}/out.csv"), pl.LazyFrame({"a": ["x" * 999] * 6000})
    bucket.meddle = lambda seen, forward: (
        bucket.refusal(403, "AccessDenied") if seen.query.get("partNumber") == "2" else forward(seen)
    )
    with pytest.raises(InputError, match="denied"):
        output.write(frame)
    assert bucket.get("out.csv") == b"old"
    bucket.meddle = None
    output.write(frame)
    assert pl.read_csv(io.BytesIO(bucket.get("out.csv"))).height == 6000


@pytest.mark.parametrize("setting", ["keys", "output", "checkpoint"])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("bucket", "no bucket"),
        ("login", "denied .SignatureDoesNotMatch"),
        ("none", "no credentials. Set AWS_"),
    ],
)
def test_trouble_is_found_before_any_call(bucket, serve, monkeypatch, setting, fault, said):
    api = serve()
    if fault == "login":
        bucket.meddle = lambda *_: bucket.refusal(403, "SignatureDoesNotMatch")
    elif fault == "none":
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    place = f"{bucket.url}{'-gone' if fault == 'bucket' else ''}/a.csv"
    job = {"keys": ["a"], "output": "out.csv", "checkpoint": "c.db", setting: place}
    with pytest.raises(InputError, match=said) as caught:
        batchrunner.run(url=api.url + "/{id}", quiet=True, **job)
    assert api.seen == []
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(caught.value)


@pytest.mark.parametrize("setting", ["output", "checkpoint"])
@pytest.mark.parametrize("methods", [["PUT"], ["DELETE", "POST"]])
def test_a_missing_right_is_found_before_any_call(bucket, serve, setting, methods):
    api = serve()
    bucket.meddle = lambda seen, forward: (
        bucket.refusal(403, "AccessDenied") if seen.method in methods else forward(seen)
    )
    job = {"output": "out.csv", "checkpoint": "c.db", setting: f"{bucket.url}/a.csv"}
    with pytest.raises(InputError, match="access is denied"):
        batchrunner.run(url=api.url + "/{id}", keys=["a"], quiet=True, **job)
    assert api.seen == []


def test_a_profile_gives_the_credentials(bucket, monkeypatch):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    lines = [f"{name.lower()} = {os.environ[name]}" for name in names]
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text("\n".join(["[night]", *lines]))
    for name in names:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "night")
    assert run(output=f"{bucket.url}/out.csv").rows == 2


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ({"output": "{}", "partition_by": "id"}, "names no object"),
        ({"output": "{}//a.csv"}, "names no object"),
        ({"output": "{}/a.cvs"}, r"--output s3://.*/a.cvs does not end in a known format"),
        ({"output": "{}/a.csv?token=1"}, r"no \? in its URL"),
        ({"output": "{}/a.csv", "keys": "{}/a.csv"}, "would be written over"),
        ({"output": "{}/a.csv/", "keys": "{}/a.csv"}, "would be written over"),
        ({"output": "{}:9000/a.csv"}, "names no object"),
        ({"output": "{}#2/a.csv"}, "names no object"),
        ({"output": "{}/why?.csv"}, "^s3:// takes no .* Rename an object"),
        ({"output": "{}/a.db", "checkpoint": "{}/a.db"}, "would be written over"),
    ],
)
def test_bad_urls(bucket, job, said):
    with pytest.raises(InputError, match=said):
        run(**{name: value.format(bucket.url) for name, value in job.items()})
    assert bucket.objects == {}


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("gs", "gcs"), ("az", "azure")])
def test_a_missing_extra_is_named(bucket, monkeypatch, scheme, extra):
    monkeypatch.setattr("batchrunner.model.extras.find_spec", lambda _: None)
    with pytest.raises(InputError, match=rf"\[{extra}\].*pip install.* obstore"):
        run(output=f"{scheme}://bucket/out.csv")


@pytest.mark.parametrize(("name", "write", "rows"), [("history", "append", 3), ("all.sqlite", "merge", 2)])
def test_append_and_merge_in_a_store(bucket, fetch, serve, name, write, rows):
    job = {"url": serve().url + "/{id}", "output": f"{bucket.url}/{name}", "write": write}
    fetch(**job, keys=["A"])
    assert fetch(**job, keys=["A", "B"], refresh="0s").rows == rows
    assert fetch(**job, keys=["B"]).rows == rows
    assert sum(each.startswith(name) and "checkpoint" not in each for each in bucket.objects) == rows - 1


@pytest.mark.parametrize("name", ["a%20b", "100%", "a#b", "é[1]~@"])
def test_a_name_is_taken_as_it_is_written(bucket, name):
    bucket.put(f"{name}/in {name}.csv", b"id\nx\n")
    job = {"keys": f"{bucket.url}/{name}/in {name}.csv", "output": f"{bucket.url}/{name}/{name}.csv"}
    assert (run(**job).calls, run(**job).calls) == (1, 0)
    assert bucket.get(f"{name}/{name}.csv") == b"id,twice\nx,xx\n"


@pytest.mark.parametrize("settings", [{"write": "append"}, {"partition_by": "id"}])
def test_the_trial_write_spares_other_objects(bucket, settings):
    bucket.put("out/.probe", b"mine")
    bucket.put("out/.batchrunner-probe", b"")  # as a kill leaves it
    run(output=f"{bucket.url}/out", **settings)
    assert [name for name in bucket.objects if "probe" in name] == ["out/.probe"]


@pytest.mark.parametrize("name", ["history", "history.sqlite"])
def test_an_append_whose_answer_is_lost_is_made_once(bucket, monkeypatch, name):
    monkeypatch.setattr("batchrunner.tables.store.RETRY_FOR", 10)
    lost = []

    async def lose_one(seen, forward):
        answer = await forward(seen)
        if seen.method == "PUT" and seen.key.endswith((".parquet", ".sqlite")) and not lost:
            lost.append(seen)
            return bucket.refusal(500, "InternalError")
        return answer

    bucket.meddle = lose_one
    assert (run(output=f"{bucket.url}/{name}", write="append").rows, len(lost)) == (2, 1)


def test_an_upload_that_hangs_is_given_up(bucket, monkeypatch):
    monkeypatch.setattr("batchrunner.tables.store.TIMEOUT", 0.1)
    Path("piece").write_bytes(bytes(600_000))
    ended = threading.Event()
    bucket.meddle = lambda *_: asyncio.to_thread(ended.wait, 20)
    with pytest.raises(OSError, match=r"time(d )?out|error sending request"):
        StoredObject.at(as_url(f"{bucket.url}/piece")).upload(Path("piece"))
    ended.set()


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("AWS_ENDPOINT_URL", "{} "),
        ("AWS_ENDPOINT_URL", "127.0.0.1:{port}"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@127.0.0.1:{port}"),
        ("AWS_ACCESS_KEY_ID", "hunter2\n"),
        ("AWS_SESSION_TOKEN", "hunter2\n"),
    ],
)
def test_a_malformed_variable_is_named_and_not_shown(bucket, monkeypatch, name, form):
    monkeypatch.setenv(name, form.format(bucket.relay.url, port=bucket.relay.url.rpartition(":")[2]))
    with pytest.raises(InputError, match=name) as caught:
        run(output=f"{bucket.url}/out.csv")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["all.duckdb", "all.sqlite"])
def test_the_commands_ask_which_table_of_a_database(bucket, name):
    run(output=(url := f"{bucket.url}/{name}"), table="one")
    with pytest.raises(InputError, match="name that with --table"):
        batchrunner.status(url)
    assert batchrunner.status(url, table="one")["done"] == 2
    assert batchrunner.status(f"{bucket.url}/all.one.errors.csv")["done"] == 2


@pytest.mark.parametrize(("name", "write"), [("all.sqlite", "merge"), ("history", "append")])
def test_an_output_that_was_deleted_gets_all_its_rows_again(bucket, name, write):
    run(**(job := {"output": f"{bucket.url}/{name}", "write": write}))
    for each in bucket.objects:
        if "checkpoint" not in each:
            bucket.client.delete_object(Bucket=bucket.name, Key=each)
    assert run(**job, keys=["a", "b", "c"]).rows == 3
