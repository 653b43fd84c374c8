"""A checkpoint in a store. No run leaves anything on its machine, so each is on a new one."""

import asyncio
import json
import os
import pickle
import random
import re
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
import psutil
import pytest

import batchrunner
from batchrunner import InputError, Stopped
from batchrunner.job.files import JobFiles
from batchrunner.model.urls import as_url
from batchrunner.tables.sinks.choose import destination_for
from checkpoints import Checkpoint, DiskError, locked
from checkpoints.head import Hold
from tests.support import wait_until, write_keys

NAME = "out.checkpoint.db"
KEYS = [f"k{number}" for number in range(60)]


def stored(bucket):
    return JobFiles.around(as_url(f"{bucket.url}/{NAME}")).checkpoint


def done_in(bucket):
    if not (checkpoint := stored(bucket)).exists():
        return 0
    with Checkpoint.open(checkpoint) as log:
        return log.counts().done


def rows_in(log):
    assert log.db.execute("pragma integrity_check").fetchall() == [("ok",)]
    sql = "select name from sqlite_master where type = 'table' and name != 'changes'"
    return {
        name: log.db.execute(f"select rowid, * from {name} order by 1").fetchall()
        for (name,) in log.db.execute(sql)
    }


@pytest.fixture
def job(bucket, serve):
    """`job(**settings)` runs it here, and `job.command` in a process. Its server is `job.api`."""

    def run(**settings):
        return batchrunner.run("job.toml", quiet=True, **settings)

    run.api, run.command = serve(), ("run", "job.toml", "-q")
    write_keys(KEYS)
    Path("job.toml").write_text(
        f"keys = 'keys.csv'\nurl = '{run.api.url}/{{id}}'\noutput = '{bucket.url}/out.csv'\nconcurrency = 2\n"
    )
    return run


def stall_at(api, number):
    """Calls from this one on get no answer until the event is set."""
    go_on = threading.Event()

    async def answer(seen):
        while seen.number >= number and not go_on.is_set():
            await asyncio.sleep(0.005)
        return {"echo": seen.key}

    api.handler = answer
    return go_on


def random_write(log, chance):
    ids = [key_id for (key_id,) in log.db.execute("select id from keys")]
    some = chance.sample(ids, min(len(ids), 5))
    body = chance.randbytes(chance.choice([10, 30_000]))
    match chance.randrange(7):
        case 0:
            with log.relisting():
                log.enlist([f'"{chance.randrange(40)}"' for _ in range(20)])
                log.keep_key_table("digest", body, b"")
        case 1 | 2:
            sql = "insert or replace into replies (key_id, pages, body) values (?, 1, ?)"
            log.db.executemany(sql, [(key_id, body) for key_id in some])
            log.db.execute("insert into errors values (1, 1, 1.5, null, 1, '007', null)")
        case 3:
            log.reset(some)
        case 4:
            log.remember(**{chance.choice("ab"): chance.random()})
            log.remember(a=chance.random())
            log.db.execute("delete from job where name = ?", [chance.choice("abc")])
        case 5:
            log.mask_errors(lambda text: text + "!")
        case 6 if chance.random() < 0.5:
            log.db.execute("delete from errors where rowid % 2")
            log.vacuum()


@pytest.mark.parametrize("seed", range(3))
def test_any_writes_come_back_exactly(bucket, seed):
    chance = random.Random(seed)
    for _ in range(3):
        with locked(checkpoint := stored(bucket)), Checkpoint.open(checkpoint, create=True) as log:
            for _ in range(4):
                for _ in range(4):
                    random_write(log, chance)
                log.save()
                with Checkpoint.open(stored(bucket)) as other:
                    assert rows_in(other) == rows_in(log)


def test_a_save_costs_the_same_in_a_large_job(bucket):
    sent = []
    with locked(checkpoint := stored(bucket)), Checkpoint.open(checkpoint, create=True) as log:
        for size in (10_000, 100_000):
            log.enlist([f'"{size}-{number}"' for number in range(size)])
            log.save()
            bucket.relay.forget()
            log.reset(range(1, size, size // 100))
            log.save()
            sent.append(max(len(seen.body) for seen in bucket.relay.seen))
            assert {seen.key for seen in bucket.relay.seen} == {NAME}
    assert sent[1] < 2 * sent[0] < 20_000


def test_a_nightly_restore_does_not_grow(job, bucket, monkeypatch):
    monkeypatch.setattr("checkpoints.replica.LARGEST_TAIL", 1000)
    monkeypatch.setattr("checkpoints.replica._SLACK", 0)
    job.api.handler = lambda seen: {"noise": random.Random(seen.number).randbytes(5000).hex()}
    sizes = []
    for _ in range(7):
        assert job(refresh="0s").calls == len(KEYS)
        sizes.append(sum(size for name, size in bucket.objects.items() if NAME in name))
    assert max(sizes) < 4 * sizes[0]


def test_it_opens_after_every_request(job, bucket, monkeypatch):
    """Which is all that a kill can leave: in a save, a compaction or a fresh start."""
    monkeypatch.setattr("checkpoints.replica.LARGEST_TAIL", 30_000)
    monkeypatch.setattr("checkpoints.replica._SLACK", -1e9)
    monkeypatch.setattr("checkpoints.head.RENEW_EVERY", 3)
    monkeypatch.setattr("checkpoints.replica.SAVE_EVERY", 1)
    monkeypatch.setattr("checkpoints.replica.MOST_BEHIND", 60)
    found, turn = [], asyncio.Lock()

    async def look(seen, forward):
        if seen.method in ("GET", "HEAD"):
            return await forward(seen)
        async with turn:
            answer = await forward(seen)
            found.extend(await asyncio.gather(asyncio.to_thread(done_in, bucket), return_exceptions=True))
            return answer

    bucket.meddle = look
    job(limit=20)
    job(fresh=True)
    assert {0, 20, 60} <= set(found) <= set(range(61))


def test_a_new_machine_waits_out_a_killed_run_and_resumes(job, bucket, cli, folder):
    go_on = stall_at(job.api, 31)
    first = cli.start(*job.command)
    wait_until(lambda: len(job.api.seen) > 30 and done_in(bucket) == 30)
    first.kill()
    go_on.set()
    assert "takes over in 2 seconds" in cli("run", "job.toml").stderr
    assert len(job.api.seen) == len(KEYS) + 2
    assert bucket.get("out.csv").decode().split() == ["id,echo", *(f"{key},{key}" for key in KEYS)]
    assert {path.name for path in folder.iterdir()} == {"job.toml", "keys.csv"}


def test_during_a_run_it_can_be_read_and_not_taken(job, bucket, cli):
    go_on = stall_at(job.api, 31)
    first = cli.start(*job.command)
    wait_until(lambda: len(job.api.seen) > 30 and done_in(bucket) == 30)
    status = json.loads(cli("status", "job.toml", "--json").stdout)
    assert (status["state"], status["done"]) == ("running", 30)
    assert len(cli("export", f"{bucket.url}/{NAME}").stdout.splitlines()) == 31
    assert "30 of 60 keys pending" in job(dry_run=True).plan
    with pytest.raises(InputError, match="already running"):
        job()
    assert "already running" in cli("reset", "job.toml", "--key", "k1", code=2).stderr
    go_on.set()
    assert (first.wait(), len(job.api.seen)) == (0, len(KEYS))


def test_a_suspended_run_overwrites_nothing(job, bucket, cli):
    go_on = stall_at(job.api, 31)
    first = cli.start(*job.command)
    wait_until(lambda: len(job.api.seen) > 30 and done_in(bucket) == 30)
    psutil.Process(first.pid).suspend()
    go_on.set()
    job(keys=["other"])
    before = {name: bucket.get(name) for name in bucket.objects}
    psutil.Process(first.pid).resume()
    assert "no longer has" in first.communicate()[1]
    assert first.returncode == 3
    assert {name: bucket.get(name) for name in before} == before


@pytest.mark.parametrize("partition_by", [None, "id"])
def test_a_run_that_is_overtaken_at_the_last_moment_writes_no_output(job, bucket, partition_by):
    url, looks = f"{bucket.url}/out.csv", []
    frame = job(keys=["old"], partition_by=partition_by).frame.lazy()

    def overtaken_just_after():
        if looks:
            raise DiskError("lost")
        looks.append(job(keys=["new"], partition_by=partition_by))

    output = destination_for(url, None, partition_by)
    with pytest.raises(DiskError):
        replace(output, before_commit=overtaken_just_after).write(frame)
    assert output.scan().collect()["id"].to_list() == ["new"]


def test_a_run_that_has_lost_its_hold_writes_no_local_output(bucket):
    def usurp(id):
        bucket.put(NAME, b"another's")
        return {"a": 1}

    with pytest.raises(Stopped, match="no longer has"):
        batchrunner.run(
            keys=["a"], macro=usurp, version="1", output="o.csv", checkpoint=f"{bucket.url}/{NAME}"
        )
    assert (Path("o.csv").exists(), bucket.get(NAME)) == (False, b"another's")


@pytest.mark.parametrize(("name", "partition_by"), [("o.csv", None), ("parts", "id"), ("o.sqlite", None)])
def test_the_hold_is_checked_once_a_local_output_is_built(folder, name, partition_by):
    def lost():
        raise DiskError("lost")

    (output := destination_for(name, None, partition_by)).write(pl.LazyFrame({"id": ["new"]}))
    with pytest.raises(DiskError):
        replace(output, before_commit=lost).write(pl.LazyFrame({"id": ["old"]}))
    assert output.scan().collect()["id"].to_list() == ["new"]


@pytest.mark.skipif("TEST_S3_PORT" in os.environ, reason="a real store checks the signature")
@pytest.mark.parametrize("ignored", ["if-match", "if-none-match"])
def test_a_store_that_ignores_conditions_is_refused(job, bucket, ignored):
    bucket.meddle = lambda seen, forward: forward(seen, without=[ignored])
    with pytest.raises(InputError, match="does not honour conditional writes"):
        job()
    assert job.api.seen == []


def test_lost_answers_and_brief_faults_cost_nothing(job, bucket, monkeypatch):
    for limit in ("PATIENCE", "SILENCE"):  # the faults are brief by count, however long each takes
        monkeypatch.setattr(f"checkpoints.replica.{limit}", float("inf"))
    writes = Counter()

    async def flaky(seen, forward):
        if seen.method != "PUT" or seen.key != NAME:
            return await forward(seen)
        writes[seen.key] += 1
        answer = await forward(seen) if writes[seen.key] % 4 != 3 else None
        return bucket.refusal(500, "InternalError") if writes[seen.key] % 2 else answer

    job.api.handler = lambda _: setattr(bucket, "meddle", flaky) or {"a": 1}
    assert job(keys=KEYS[:2], method="POST").done == 2
    assert (done_in(bucket), len(job.api.seen)) == (2, 2)


def test_a_run_stops_when_the_store_goes_away(job, bucket, monkeypatch):
    async def answer(seen):
        if seen.number == 5:  # only now, or a store that is merely slow would stop the run first
            bucket.meddle = lambda *_: bucket.refusal(503, "ServiceUnavailable")
            hurry.setattr("checkpoints.replica.SILENCE", 0.3)
            hurry.setattr("checkpoints.replica.PATIENCE", 0.3)
        await asyncio.sleep(0.05)
        return {"a": 1}

    job.api.handler = answer
    with monkeypatch.context() as hurry, pytest.raises(Stopped, match=r"Cannot save s3://.*503"):
        job()
    assert len(job.api.seen) < 40  # half a second's worth, and those in flight
    bucket.meddle = None
    job.api.handler = lambda _: {"a": 1}
    assert job().done == len(KEYS)


def test_a_run_waits_for_a_slow_store(job, bucket, monkeypatch):
    monkeypatch.setattr("checkpoints.replica.LARGEST_TAIL", 0)
    calls_meanwhile = []

    async def slow(seen, forward):
        if seen.method == "PUT" and ".pieces" in seen.path and job.api.seen and not calls_meanwhile:
            await asyncio.sleep(2)
            calls_meanwhile.append(len(job.api.seen))
        return await forward(seen)

    bucket.meddle, job.api.handler = slow, lambda _: asyncio.sleep(0.05, {"a": 1})
    assert job().done == len(KEYS)
    assert calls_meanwhile[0] < 40


@pytest.mark.parametrize("settings", [{"method": "POST"}, {"budget": "100 calls"}])
def test_what_is_unsafe_or_costs_is_in_the_store_before_it_is_sent(job, bucket, monkeypatch, settings):
    monkeypatch.setattr("checkpoints.replica.SAVE_EVERY", 60)
    monkeypatch.setattr("checkpoints.replica.MOST_BEHIND", 60)

    def look(_):
        with Checkpoint.open(stored(bucket)) as log:
            return {"known": log.count_sent() or log.recall("spending")["calls"]}

    job.api.handler = look
    assert job(keys=KEYS[:4], concurrency=1, **settings).frame["known"].to_list() == [1, 2, 3, 4]


def test_an_unsafe_call_is_not_repeated_after_a_kill_nor_after_a_fresh_start(job, cli):
    go_on = stall_at(job.api, 11)
    first = cli.start(*job.command, "--method", "POST")
    wait_until(lambda: len(job.api.seen) == 12)
    first.kill()
    go_on.set()
    assert job(method="POST", limit=4).in_doubt == 2
    assert job(method="POST", limit=4, fresh=True).in_doubt == 2
    assert set(Counter(job.api.keys).values()) == {1}


def test_the_commands_and_the_error_log(job, bucket, cli):
    job.api.handler = lambda seen: 404 if seen.key == "k7" else {"a": 1}
    place = f"{bucket.url}/state/night.db"
    result = job(output="out.csv", checkpoint=place)
    assert (str(result.checkpoint), result.error_log) == (place, f"{place}.errors.csv")
    assert pickle.loads(pickle.dumps(result)).errors["id"].to_list() == ["k7"]
    assert b"k7,failed,404" in bucket.get("state/night.db.errors.csv")
    assert "k7" in cli("errors", place).stdout
    cli("report", place, "-o", "report.html")
    assert "k7" in Path("report.html").read_text(encoding="utf-8")
    assert "59 rows" in cli("export", place, "-o", f"{bucket.url}/so-far.csv").stderr
    cli("reset", place, "--key", "k7", "--key", "k8")
    assert "state/night.db.errors.csv" not in bucket.objects
    assert job(output="out.csv", checkpoint=place).calls == 2
    assert "There is no checkpoint s3://" in cli("status", f"{bucket.url}/other.csv", code=2).stderr


def test_a_change_names_the_url_and_fresh_keeps_the_old_checkpoint(job, bucket, cli):
    job()
    with pytest.raises(InputError, match=f"has changed since {bucket.url}/{NAME}"):
        job(headers={"Accept": "*/*"})
    result = job(headers={"Accept": "*/*"}, fresh=True, limit=3)
    old = re.fullmatch(r"The old checkpoint is now (s3://.*\.old)\.", result.notes[0])[1]
    assert (done_in(bucket), json.loads(cli("status", old, "--json").stdout)["done"]) == (3, len(KEYS))


def test_a_schedulers_log_and_the_python_commands(job, bucket, cli):
    done = cli("run", "job.toml", "--log", "json")
    summary = json.loads((done.stdout + done.stderr).splitlines()[-1])
    assert (summary["checkpoint"], summary["done"]) == (f"{bucket.url}/{NAME}", len(KEYS))
    batchrunner.reset("job.toml", keys=["k1"])
    assert batchrunner.status(f"{bucket.url}/out.csv")["pending"] == 1


def test_files_that_went_with_their_machine_are_fetched_again(job):
    job(keys=["a", "b"], save="files/{id}.json")
    Path("files/a.json").unlink()
    assert job(keys=["a", "b"], save="files/{id}.json").calls == 1


def test_a_dry_run_leaves_nothing(job, bucket):
    assert "60 of 60" in job(dry_run=True).plan
    assert bucket.objects == {}


def test_a_local_checkpoint_can_be_copied_there(job, bucket):
    job.api.handler = lambda seen: {"text": seen.key * 10_000}
    job(output="out.csv", limit=20)
    bucket.put(NAME, Path(NAME).read_bytes())
    assert (job().calls, job().calls) == (40, 0)


def test_what_is_foreign_or_damaged_is_left_alone(job, bucket):
    job()
    pieces = [name for name in bucket.objects if ".pieces/" in name]
    bucket.put(pieces[0], bucket.get(pieces[0])[:-9])
    with pytest.raises(InputError, match=r"is damaged.*left untouched"):
        job()
    assert set(pieces) <= bucket.objects.keys()
    bucket.put(NAME, b"id\n1\n")
    with pytest.raises(InputError, match="is not a checkpoint"):
        job()
    assert bucket.get(NAME) == b"id\n1\n"


def test_steps(bucket, serve):
    api = serve()
    Path("job.toml").write_text(f"""
        [[steps]]
        name = 'list'
        keys = '{write_keys("ab")}'
        url = '{api.url}/{{id}}'
        output = '{bucket.url}/list.parquet'
        [[steps]]
        name = 'detail'
        keys = 'list'
        url = '{api.url}/detail/{{echo}}'
        output = '{bucket.url}/detail.parquet'
        [[steps]]
        name = 'total'
        sql = 'select count(*) as n from detail'
        output = '{bucket.url}/total.csv'
    """)
    assert [batchrunner.run("job.toml", quiet=True).calls for _ in range(2)] == [4, 0]
    assert batchrunner.run("job.toml", dry_run=True).done == 4
    assert bucket.get("total.csv") == b"n\n2\n"
    working, api.handler = api.handler, lambda seen: 404
    assert batchrunner.run("job.toml", quiet=True, fresh=True).waiting
    api.handler = working
    assert [batchrunner.run("job.toml", quiet=True).calls for _ in range(2)] == [4, 0]


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("pragma application_id = 0", "is a database, but not a batchrunner checkpoint"),
        ("pragma user_version = 99", "was written by a newer batchrunner"),
    ],
)
def test_a_database_that_is_not_ours_is_not_taken_over(job, bucket, sql, said):
    job(output="out.csv", limit=1)
    with closing(sqlite3.connect(NAME)) as db:
        db.execute(sql)
    bucket.put(NAME, content := Path(NAME).read_bytes())
    for command in (job, lambda: batchrunner.reset(f"{bucket.url}/{NAME}", keys=["k0"])):
        with pytest.raises(InputError, match=f"^{bucket.url}/{NAME} {said}"):
            command()
    assert (list(bucket.objects), bucket.get(NAME)) == ([NAME], content)


def test_a_head_that_was_put_back_costs_no_pieces(job, bucket):
    job(limit=1)
    older = bucket.get(NAME)
    job(fresh=True)
    newer = bucket.get(NAME)
    bucket.put(NAME, older)
    with pytest.raises(InputError, match=r"is damaged: .* is missing"):
        job()
    bucket.put(NAME, newer)
    assert job().calls == 0


def test_after_each_kind_of_run_the_store_has_what_the_machine_had(job, bucket):
    def dated(*days):
        return {"keys": pl.DataFrame({"id": KEYS[: len(days)], "day": days}), "refresh_on": "day"}

    job.api.handler = lambda seen: 404 if seen.key == "k1" else {"echo": seen.key}
    for settings, calls in [
        (dated(1, 1, 1), 3),
        (dated(1, 1, 2, 1), 3),
        (dated(1, 1, 2, 1) | {"fail_if": "echo == 'k0'"}, 2),
        (dated(1, 1), 1),
        (dated(1, 1) | {"headers": {"X-Tag": "a"}, "keep": True}, 1),
        (dated(1, 1) | {"headers": {"X-Tag": "a"}, "secrets": ["X-Tag"]}, 1),
        (dated(1, 1) | {"fresh": True}, 2),
    ]:
        result = job(**settings)
        with Checkpoint.open(result.checkpoint) as had, Checkpoint.open(stored(bucket)) as has:
            assert (result.calls, rows_in(has)) == (calls, rows_in(had))


def test_a_format_1_file_is_migrated_there(bucket):
    bucket.put(NAME, (Path(__file__).parents[1] / "formats" / "version-1.db").read_bytes())
    for create in (False, True, True):  # as `reset` opens it, and as a run does
        with locked(checkpoint := stored(bucket)), Checkpoint.open(checkpoint, create=create) as log:
            log.save()
            log.reset([log.last_done() or 1])
            log.db.execute("insert into files values (hex(randomblob(4)), null, '', null)" if create else "")
            had = rows_in(log)
        with Checkpoint.open(stored(bucket)) as log:
            assert rows_in(log) == had


def test_ctrl_c_between_a_piece_and_its_head_loses_nothing(bucket, monkeypatch):
    renew = Hold.renew

    def interrupted(hold, **changes):
        if not changes:
            return renew(hold)
        monkeypatch.setattr(Hold, "renew", renew)
        raise KeyboardInterrupt  # as it waits for its turn

    with locked(checkpoint := stored(bucket)), Checkpoint.open(checkpoint, create=True) as log:
        log.save()
        log.enlist([f'"{number}"' for number in range(20_000)])
        monkeypatch.setattr(Hold, "renew", interrupted)
        with pytest.raises(KeyboardInterrupt):
            log.save()
    with Checkpoint.open(stored(bucket)) as log:
        assert log.counts().pending == 20_000
