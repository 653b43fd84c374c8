"""What can be said of a key, and the statements that write it down."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

State = Literal["pending", "done", "failed", "in_doubt"]

CUT_OFF = "The run ended while this call was in flight."
"""The error of a key that is in doubt and has none."""

_ROWS_A_STATEMENT = 500


class Entry(NamedTuple):
    key_id: int
    state: State
    attempts: int = 0
    sent: bool = False
    status: int | None = None
    empty: bool = False
    redacted: bool = False
    web_page: Any = None
    body: bytes | None = None
    """Kept even if the key failed, unless that would replace a good reply."""
    pages: int = 1
    error: str | None = None
    detail: str | None = None
    note: Any = None


class Stored(NamedTuple):
    """A reply in the checkpoint."""

    key_id: int
    is_good: bool
    sent: bool
    status: int | None
    redacted: bool
    web_page: Any
    pages: int
    body: bytes


class Verdict(NamedTuple):
    """What new checks say of a stored reply."""

    key_id: int
    error: str | None
    body: bytes | None = None
    """The reply, if it is to be rewritten."""
    empty: bool = False
    redacted: bool = False
    web_page: Any = None
    discard: bool = False


def write(connection: sqlite3.Connection, entries: Sequence[Entry], run_id: int | None, now: float) -> None:
    """Apply entries inside the caller's transaction. A key's start, or its done mark, is its last word."""
    replies: list[object] = []
    done: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
    starting: list[int] = []
    for entry in entries:
        if entry.state == "done":
            replies += entry.key_id, entry.pages, entry.body
            done[entry[2:8]].append(entry.key_id)
        elif entry.state == "in_doubt" and entry.error is None:
            starting.append(entry.key_id)
        else:
            _write_unfinished(connection, entry, run_id, now)

    # Few, wide statements: every row of an executemany would queue for the GIL behind the event loop.
    for start in range(0, len(replies), 3 * _ROWS_A_STATEMENT):
        values = replies[start : start + 3 * _ROWS_A_STATEMENT]
        rows = ",".join(["(?,?,cast(? as text))"] * (len(values) // 3))
        connection.execute(f"insert or replace into replies values {rows}", values)
    if starting:
        connection.execute(
            """update keys set state = 'in_doubt', sent = 1, attempts = 1,
                               status = null, error = null, note = null
               where id in (select value from json_each(?))""",
            [str(starting)],
        )
    for alike, key_ids in done.items():
        connection.execute(
            """update keys set state = 'done', attempts = ?, sent = ?, status = ?, empty = ?, redacted = ?,
                               web_page = ?, done_at = ?, error = null, note = null
               where id in (select value from json_each(?))""",
            (*alike, now, str(key_ids)),
        )


def _write_unfinished(connection: sqlite3.Connection, entry: Entry, run_id: int | None, now: float) -> None:
    note = None if entry.note is None else json.dumps(entry.note)
    values = entry._asdict() | {"note": note, "run_id": run_id, "now": now}
    connection.execute(
        """update keys set state = :state, attempts = :attempts, sent = :sent, status = :status,
                           error = :error, note = :note
           where id = :key_id""",
        values,
    )
    if entry.error is not None:
        connection.execute(
            "insert into errors values (:key_id, :run_id, :now, :status, :attempts, :error, :detail)", values
        )
    if entry.body is not None:
        connection.execute(
            """insert or replace into replies
               select id, :pages, cast(:body as text) from keys where id = :key_id and done_at is null""",
            values,
        )
