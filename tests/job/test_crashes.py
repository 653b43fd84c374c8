"""Real processes that are killed, interrupted, doubled or out of disk."""

import asyncio
import json
import random
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import interrupt, read_csv, wait_until, write_keys

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limits")


def done_keys(checkpoint="out.checkpoint.db"):
    with closing(sqlite3.connect(checkpoint)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return {json.loads(key)["id"] for (key,) in db.execute("select key from keys where state = 'done'")}


def slowly(seconds):
    async def answer(seen):
        await asyncio.sleep(seconds)
        return {"echo": seen.key}

    return answer


def test_kills_at_seeded_moments_lose_nothing_and_repeat_little(serve, cli, folder):
    async def answer(seen):
        await asyncio.sleep(0.002)
        return [{"n": n, "of": seen.key, "text": "x" * 300} for n in range(30)]

    api, concurrency, moments = serve(answer), 8, random.Random(2)
    job = ("run", "--keys", write_keys(range(1000)), "--url", api.url + "/{id}", "--concurrency", concurrency)
    cli(*job, "-o", "clean.csv")
    clean = Path("clean.csv").read_bytes()
    api.forget()

    def kill_when(condition):
        committed, before = (done_keys() if api.seen else set()), len(api.seen)
        process = cli.start(*job, "-o", "out.csv")
        wait_until(lambda: process.poll() is not None or condition())
        process.kill()
        process.wait()
        wait_until(lambda: not api.in_flight)
        called = set(api.keys[before:])
        assert not called & committed
        assert not called or len(called - done_keys()) <= 2 * concurrency
        assert not Path("out.csv").exists() or Path("out.csv").read_bytes() == clean

    kill_when(Path("out.checkpoint.db").exists)
    for count in sorted(moments.sample(range(1, 1000), 14)):
        kill_when(lambda count=count: len(api.seen) >= count)
    kill_when(lambda: len(set(api.keys)) == 1000)
    for pause in (0, 0.002, 0.005, 0.02):  # while the output is being written
        Path("out.csv").unlink(missing_ok=True)
        known = set(folder.iterdir())
        kill_when(
            lambda known=known, pause=pause: (
                any("out.csv" in path.name for path in set(folder.iterdir()) - known)
                and not time.sleep(pause)
            )
        )
    cli(*job, "-o", "out.csv")
    assert Path("out.csv").read_bytes() == clean
    assert [path.name for path in folder.iterdir() if "out.csv" in path.name] == ["out.csv"]


def test_what_was_stored_before_a_death_can_be_exported_and_is_not_called_again(serve, cli):
    async def stall_after_ninety(seen):
        await asyncio.sleep(600 if int(seen.key) >= 90 and seen.attempt == 1 else 0)
        return {}

    api = serve(stall_after_ninety)
    job = ("run", "--keys", write_keys(range(100)), "--url", api.url + "/{id}", "-o", "out.csv")
    process = cli.start(*job, "--timeout", "600s")  # or on a slow machine it would try again, and finish
    wait_until(lambda: len(api.seen) == 100 and len(done_keys()) == 90)
    status = json.loads(cli("status", "out.csv", "--json").stdout)
    assert (status["done"], status["pending"]) == (90, 10)
    assert "already running" in cli(*job, code=2).stderr
    assert len(api.seen) == 100

    process.kill()
    process.wait()
    cli("export", "out.csv", "-o", "so-far.csv")
    assert len(read_csv("so-far.csv")) == 90
    cli(*job)
    assert len(api.seen) == 110


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_the_calls_in_flight(serve, cli, number):
    api = serve(slowly(0.5))
    job = ("run", "--keys", write_keys(range(900)), "--url", api.url + "/{id}", "-o", "out.csv")
    process = cli.start(*job, interruptible=True)
    wait_until(lambda: len(api.seen) > 20)
    interrupt(process, number)
    assert "resume" in process.communicate()[1]
    assert process.returncode == 130
    assert done_keys() == set(api.keys)
    assert not Path("out.csv").exists()


def test_a_second_interrupt_does_not_wait_for_a_function_that_hangs(cli):
    Path("slow.py").write_text(
        "import time\ndef f(id):\n    open('began', 'w').close()\n    time.sleep(600)\n"
    )
    process = cli.start(
        "run", "--keys", write_keys("A"), "--macro", "slow.py:f", "-o", "out.csv", interruptible=True
    )
    wait_until(Path("began").exists)
    interrupt(process)
    assert any("Ctrl-C again" in line for line in process.stderr)  # a line of progress may come first
    interrupt(process)
    assert process.wait(60) == 130


@posix_only
def test_a_full_disk_stops_the_run_and_loses_nothing(serve, cli):
    import resource

    api = serve(lambda seen: {"text": "x" * 2000})
    job = ("run", "--keys", write_keys(range(1500)), "--url", api.url + "/{id}", "-o", "out.csv")
    job += ("--concurrency", 8)

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    assert "Free some space" in cli(*job, code=3, preexec_fn=small_files).stderr
    assert done_keys()
    cli(*job)
    assert len(read_csv("out.csv")) == 1500
    assert sum(count - 1 for count in Counter(api.keys).values()) <= 16

    old = Path("out.csv").read_bytes()
    assert "disk is full" in cli(*job, "--select", "text", code=3, preexec_fn=small_files).stderr
    assert Path("out.csv").read_bytes() == old


@posix_only
def test_concurrency_fits_the_limit_on_open_files(serve, cli):
    import resource

    api = serve(slowly(0.3))
    said = cli(
        *("run", "--keys", write_keys(range(900)), "--url", api.url + "/{id}", "-o", "out.csv"),
        *("--concurrency", 1000),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
    )
    assert "Concurrency is lowered" in said.stderr
    assert len(api.seen) == 900


def test_a_killed_post_is_in_doubt_and_never_sent_twice(serve, cli):
    api, moments = serve(slowly(0.005)), random.Random(3)
    job = ("run", "--keys", write_keys(range(300)), "--url", api.url + "/{id}", "--method", "POST")
    job += ("-o", "out.csv", "--concurrency", 4)
    for count in sorted(moments.sample(range(1, 250), 5)):
        process = cli.start(*job)
        wait_until(lambda count=count: len(api.seen) >= count)
        process.kill()
        process.wait()
    cli(*job, code=1)
    doubts = read_csv("out.errors.csv")
    assert max(Counter(api.keys).values()) == 1
    assert {row["state"] for row in doubts} == {"in_doubt"}
    assert len(doubts) + len(read_csv("out.csv")) == 300
