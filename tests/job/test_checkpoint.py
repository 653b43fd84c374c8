"""The checkpoint as a file."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from batchrunner import InputError
from checkpoints import Checkpoint

CHECKPOINT = Path("out.checkpoint.db")


def sql(statement):
    with closing(sqlite3.connect(CHECKPOINT)) as db, db:
        return db.execute(statement).fetchall()


def test_a_key_table_that_is_replaced_leaves_no_trace(folder, monkeypatch):
    def connect_as_on_windows(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.execute("pragma secure_delete = off")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_as_on_windows)
    with Checkpoint.open(CHECKPOINT, create=True) as log:
        log.keep_key_table("old", b"hush" * 50_000, b"")
        log.keep_key_table("new", b"", b"")
    assert b"hush" not in CHECKPOINT.read_bytes()


def test_it_makes_sense_at_a_sqlite_prompt(serve, fetch):
    fetch(serve(lambda seen: 404 if seen.key == "B" else {"é": 1.50}).url + "/{id}", list("AB"))
    assert sql("select json_extract(key, '$.id'), state, status from keys") == [
        ("A", "done", 200),
        ("B", "failed", 404),
    ]
    assert sql("select body from replies") == [('{"\\u00e9": 1.5}',)]
    assert sql("select asked, ending from runs") == [(2, "finished")]
    assert sql("select done, failed, calls from samples order by at desc limit 1") == [(1, 1, 2)]
    assert sql("select status, attempts from errors") == [(404, 1)]


def test_a_transaction_that_fails_inside_another_loses_only_its_own_changes(folder):
    def fail_after(**facts):
        with log.db.atomic():
            log.remember(**facts)
            raise KeyboardInterrupt

    with Checkpoint.open(CHECKPOINT, create=True) as log:
        with pytest.raises(KeyboardInterrupt):
            fail_after(alone=1)
        with log.db.atomic():
            log.remember(before=1)
            with pytest.raises(KeyboardInterrupt):
                fail_after(inside=1)
            log.remember(after=1)
            assert sql("select name from job") == []
    assert sql("select name from job order by name") == [("after",), ("before",)]


def cut_in_half():
    CHECKPOINT.write_bytes(CHECKPOINT.read_bytes()[: CHECKPOINT.stat().st_size // 2])


def overwrite_a_table():
    ((page,),), ((size,),) = (
        sql("select rootpage from sqlite_master where name = 'replies'"),
        sql("pragma page_size"),
    )
    with CHECKPOINT.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


def make_foreign():
    CHECKPOINT.unlink()
    sql("create table customers (name)")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: CHECKPOINT.write_text("some notes of mine\n" * 50), "damaged"),
        (cut_in_half, "damaged"),
        (overwrite_a_table, "damaged"),
        (make_foreign, "not a batchrunner checkpoint"),
        (lambda: sql("pragma user_version = 99"), "newer batchrunner"),
    ],
)
def test_an_unusable_file_is_a_clear_error_and_is_left_untouched(serve, fetch, spoil, message):
    api = serve()
    fetch(api.url + "/{id}", range(50))
    spoil()
    before = CHECKPOINT.read_bytes()
    with pytest.raises(InputError, match=message):
        fetch(api.url + "/{id}", range(60))
    assert CHECKPOINT.read_bytes() == before
    assert len(api.seen) == 50
