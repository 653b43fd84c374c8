"""What a run asks of a checkpoint, and what it changes: the job, its keys, their outcomes and the runs."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

from checkpoints import entries
from checkpoints.connection import Connection, Row
from checkpoints.entries import Entry, Stored, Verdict
from checkpoints.files import CheckpointError, DiskError, Location, Remote, connect, explained, local, verify
from checkpoints.schema import VERSION, migrate

_LONGEST_READER = 600.0
"""The seconds for which an export, or any other reader, may hold up unsafe calls."""
_PAGE_BYTES = 16_384
"""Large replies are written in half the time that SQLite's usual 4,096 take."""
_IDS = "(select value from json_each(:ids))"
_DUE = """listed and iif(state = 'done', ifnull(done_at, -1) < :stale_before and not (sent and :unsafe),
                         not (sent and :unsafe) or note is not null)"""


class Counts(NamedTuple):
    """The keys of the latest key table, by state."""

    pending: int = 0
    done: int = 0
    failed: int = 0
    in_doubt: int = 0


class ReplyStats(NamedTuple):
    """The good replies of the latest key table."""

    replies: int
    oldest: float | None
    newest: float | None
    checksum: float


class Checkpoint:
    """An open completion log. A writer holds `locked(path)`; a reader needs nothing."""

    def __init__(self, path: Location, connection: Connection) -> None:
        self.path, self.db = path, connection
        self._remote = path if isinstance(path, Remote) else None
        self._run_id: int | None = None

    @classmethod
    @contextmanager
    def open(cls, path: Location, *, create: bool = False) -> Iterator[Self]:
        if not create and not local(path).is_file():
            raise CheckpointError(f"There is no checkpoint {path}. Has the job been run yet?")
        with explained(path):
            connection, version = connect(path)
            try:
                log = cls(path, connection)
                if create:
                    verify(connection, path)
                    connection.execute(f"pragma page_size = {_PAGE_BYTES}")  # of a new file
                    connection.execute("pragma journal_mode = wal")
                elif version == 0:
                    raise CheckpointError(f"{path} is empty. Has the job been run yet?")
                # A local copy ends with its process, so it need not outlast a power cut.
                connection.execute(f"pragma synchronous = {'off' if log._remote else 'full'}")
                connection.execute("pragma fullfsync = on")  # on macOS, fsync stops at the drive's cache
                # What is replaced may hold a credential. Only some builds of SQLite erase it unasked.
                connection.execute("pragma secure_delete = on")
                if version < VERSION:
                    migrate(connection, version)
                if create and log._remote:
                    log._remote.track(connection)
                if create:
                    log._mend_a_torn_copy()
                yield log
            finally:
                connection.close()

    @classmethod
    @contextmanager
    def in_memory(cls) -> Iterator[Self]:
        with closing(Connection(":memory:", isolation_level=None)) as connection:
            migrate(connection, 0)
            yield cls(Path(":memory:"), connection)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Read one unchanging state, while a run goes on writing."""
        with self.db.atomic():
            yield

    @property
    def changes(self) -> int:
        """The rows that this connection has written."""
        return int(self.db.total_changes)

    def saving(self) -> AbstractContextManager[None]:
        """Surrounds the calls. Meanwhile a checkpoint in a store is saved every few seconds."""
        return self._remote.saving() if self._remote else nullcontext()

    def save(self) -> None:
        """Before a step that cannot be undone: have all commits in the store, and be sure of our hold."""
        if self._remote:
            self._remote.save()

    def _one(self, sql: str, values: Any = ()) -> Any:
        return self.db.execute(sql, values).fetchone()

    def _mend_a_torn_copy(self) -> None:
        """A file that was copied without its side file, after a kill, may hold a done mark with no reply."""
        if self.last_run_died():
            self.db.execute(
                """update keys set state = iif(sent, 'in_doubt', 'pending'), done_at = null
                   where done_at is not null and id not in (select key_id from replies)"""
            )

    # What the job is

    def recall(self, name: str) -> Any:
        row = self._one("select value from job where name = ?", [name])
        return json.loads(row[0]) if row else None

    def remember(self, **facts: Any) -> None:
        with self.db.atomic():
            for name, value in facts.items():
                if self.recall(name) != json.loads(json.dumps(value)):
                    self.db.execute("insert or replace into job values (?, ?)", [name, json.dumps(value)])

    # Its keys

    def key_table_digest(self) -> str | None:
        """None if the keys are still to be listed, or their rows to be counted."""
        row = self._one(
            "select digest from key_table where (select input_rows from keys where listed limit 1)"
        )
        return row[0] if row else None

    def key_table(self) -> tuple[bytes, bytes]:
        """The latest input and the id of each row's key, both as Parquet."""
        row = self._one("select parquet, key_ids from key_table")
        if row is None:
            raise CheckpointError(f"{self.path} holds no keys yet. Run the job first.")
        return row[0], row[1]

    @contextmanager
    def relisting(self) -> Iterator[None]:
        """Replace the key table, in one transaction: `enlist` its keys, then `keep_key_table`."""
        with self.db.atomic():
            self.db.execute("update keys set listed = 0 where listed")
            yield

    def enlist(self, keys: Sequence[str]) -> list[int]:
        """Add the keys that are new, as pending, and give the id of each key."""
        values = {"keys": json.dumps(keys), "last": self._one("select coalesce(max(id), 0) from keys")[0]}
        self.db.execute(
            """insert into keys (key, input_rows) select value, 1 from json_each(:keys) where true
               on conflict (key) do update set listed = 1, input_rows = iif(listed, input_rows + 1, 1)""",
            values,
        )
        if self._one("select count(*) from keys where id > :last", values)[0] == len(keys):
            return list(range(values["last"] + 1, values["last"] + 1 + len(keys)))
        found = self._one(
            "select json_group_array(keys.id) from json_each(:keys) cross join keys on keys.key = value",
            values,
        )
        return list(json.loads(found[0]))

    def keep_key_table(self, digest: str, parquet: bytes, key_ids: bytes) -> None:
        self.db.execute("delete from key_table")
        self.db.execute("insert into key_table values (?, ?, ?)", [digest, parquet, key_ids])

    def due(self, *, unsafe: bool, stale_before: float = 0) -> Iterator[list[int]]:
        """The anti-join: the ids of the keys that a run should call, a block at a time."""
        step = 250_000
        for start in range(0, self._one("select coalesce(max(id), 0) from keys")[0], step):
            yield json.loads(
                self._one(
                    f"select json_group_array(id) from keys where id > :start and id <= :end and {_DUE}",
                    {"start": start, "end": start + step, "unsafe": unsafe, "stale_before": stale_before},
                )[0]
            )

    def settled(self, *, unsafe: bool, stale_before: float = 0) -> Iterator[str]:
        """The keys, listed or not, that a run would not call."""
        sql = f"select key from keys where not ({_DUE.removeprefix('listed and ')})"
        values = {"unsafe": unsafe, "stale_before": stale_before}
        return (key for (key,) in self.db.execute(sql, values))

    def troubled(self) -> Iterator[tuple[int, str, int | None, Any]]:
        """The id, state, status and note of each unfinished key that has been called before."""
        for key_id, state, status, note in self.db.execute(
            """select id, state, status, note from keys
               where listed and state != 'done' and (error is not null or note is not null)"""
        ):
            yield key_id, state, status, note and json.loads(note)

    def key_text(self, key_id: int) -> str:
        return str(self._one("select key from keys where id = ?", [key_id])[0])

    def last_done(self) -> int | None:
        """A key whose latest call was answered well."""
        sql = "select id from keys where listed and (state = 'done' or done_at and error is null)"
        row = self._one(f"{sql} order by id desc limit 1")
        return row[0] if row else None

    def counts(self) -> Counts:
        tallies = ", ".join(f"count(*) filter (where state = '{state}')" for state in Counts._fields)
        return Counts(*self._one(f"select {tallies} from keys where listed"))

    def holds_work(self) -> bool:
        """Whether any key, listed or not, has a reply or an effect that a new request would make stale."""
        return self._one("select 1 from keys where done_at is not null or sent limit 1") is not None

    def recorded(self, field: str) -> set[str]:
        """The values of one field, in every note, reply and error detail that is a JSON object."""
        sql = """select distinct cast(json_extract(document, '$.' || ?) as text)
                 from (select note as document from keys union all select body from replies
                       union all select detail from errors)
                 where json_valid(document)"""
        return {value for (value,) in self.db.execute(sql, [field]) if value is not None}

    def count_sent(self) -> int:
        return int(self._one("select count(*) from keys where sent")[0])

    def all_keys(self) -> Iterable[tuple[str, bool, bool]]:
        """Each key, listed or not; whether it was sent; and whether only format 1 has listed it."""
        return self.db.execute("select key, sent, input_rows is null from keys")

    def sent_keys(self) -> Iterator[str]:
        return (key for (key,) in self.db.execute("select key from keys where sent"))

    def answered_keys(self) -> Iterator[str]:
        """Those that are done, or have a reply that is no spare."""
        sql = """select key from keys where state = 'done' or done_at is not null
                 or (sent and exists (select 1 from replies where key_id = id))"""
        return (key for (key,) in self.db.execute(sql))

    def count_redacted(self) -> int:
        return int(
            self._one("select count(*) from keys where listed and redacted and done_at is not null")[0]
        )

    def count_held(self) -> int:
        """The failed keys that only `reset` releases."""
        sql = "select count(*) from keys where listed and state = 'failed' and sent and note is null"
        return int(self._one(sql)[0])

    def keys(self, *, states: Sequence[str] = Counts._fields) -> Iterator[Row]:
        """Keys with their id, state, sent, attempts, status, error and done_at."""
        return self.db.rows(
            f"""select id, key, state, sent, attempts, status, error, done_at from keys
                where state in {_IDS} and listed order by id""",
            {"ids": json.dumps(list(states))},
        )

    def keys_by_id(self, key_ids: Sequence[int]) -> Iterator[Row]:
        """Keys with their id, key, state, error and empty."""
        sql = f"select id, key, state, error, empty from keys where id in {_IDS}"
        return self.db.rows(sql, {"ids": json.dumps(key_ids)})

    def reset(self, key_ids: Sequence[int]) -> None:
        """Make keys pending again, whatever was sent before."""
        values = {"ids": json.dumps(list(key_ids))}
        with self.db.atomic():
            self.db.execute(f"delete from replies where key_id in {_IDS}", values)
            self.db.execute(
                f"""update keys set state = 'pending', sent = 0, note = null, attempts = 0, status = null,
                                    error = null, done_at = null
                    where id in {_IDS}""",
                values,
            )

    def expire(self, before: float, *, unsafe: bool) -> None:
        """Reset the keys that were done before this Unix time, unless they are unsafe to repeat."""
        sql = """select id from keys where (done_at < ? or done_at is null and state = 'done')
                 and not (sent and ?)"""
        self.reset([key_id for (key_id,) in self.db.execute(sql, [before, unsafe])])

    def rename_keys(self, names: Iterable[tuple[str, str]]) -> None:
        """Give each key its new name."""
        self.db.executemany("update keys set key = ?2 where key = ?1", names)

    def inherit_sent(self, old: Path) -> None:
        """Copy from another checkpoint the keys whose unsafe calls may have taken effect."""
        self.db.execute("attach ? as old", [str(old)])
        with self.db.atomic():
            self.db.execute("insert into keys select * from old.keys where sent")
            self.db.execute(
                "insert into replies select * from old.replies where key_id in (select id from keys)"
            )
        self.db.execute("detach old")

    # Their outcomes

    def record(
        self,
        group: Sequence[Entry],
        samples: Sequence[Mapping[str, Any]] = (),
        facts: Mapping[str, Any] = {},
        is_awaited: bool = False,
    ) -> None:
        """Commit a group: each reply with its done mark, or nothing.

        `is_awaited` says that a call is held back until the group is safe: an unsafe one, or one that costs.
        """
        connection, now = self.db, time.time()
        with explained(self.path), connection:
            connection.execute("begin immediate")
            entries.write(connection, group, self._run_id, now)
            for name, value in facts.items():
                connection.execute("insert or replace into job values (?, ?)", [name, json.dumps(value)])
            for sample in samples:
                connection.execute(
                    """insert into samples values (:run_id, :at, :done, :failed, :calls, :retried,
                                                   :throttled, :seconds_in_calls, :pace)""",
                    {**sample, "run_id": self._run_id, "at": now},
                )
        if any(entry.sent and entry.state in ("in_doubt", "pending") for entry in group):
            self._fold_in_the_side_file()
        if self._remote:
            self._remote.save() if is_awaited else self._remote.keep_up()

    def _fold_in_the_side_file(self) -> None:
        """An unsafe call's start must be in the main file, since a cache or a sync may copy that alone."""
        deadline = time.monotonic() + _LONGEST_READER
        with explained(self.path):
            while self._one("pragma wal_checkpoint(full)")[0]:  # each try waits five seconds for readers
                if time.monotonic() > deadline:
                    raise DiskError(f"Another program keeps reading {self.path}. Close it, then run again.")

    def replies(
        self, key_ids: Sequence[int], *, or_none: bool = False
    ) -> Iterable[tuple[int, int, str | None, bytes]]:
        """For each id that has a good reply, in order: its place in the list, its pages, type and body.

        One that `empty_if` has dismissed has no type.
        With `or_none`, a key that is failed or in doubt and has no such reply stands as JSON's null.
        """
        return self.db.execute(
            """select wanted.key, coalesce(pages, 1),
                      iif(empty = 2, null, coalesce(media_type, 'application/json')),
                      cast(coalesce(body, 'null') as blob)
               from json_each(?) as wanted
               cross join keys on keys.id = wanted.value and (done_at is not null or ? and state != 'pending')
               left join replies on key_id = keys.id and done_at is not null""",
            [json.dumps(key_ids), or_none],
        )

    def responses(self, key_ids: Sequence[int]) -> Iterable[tuple[int, bool, int | None, str, bytes]]:
        """For each id that has a reply: its place in the list, whether it is good, its status, its headers
        as JSON, and its body. The status of a refresh that failed is not its reply's."""
        return self.db.execute(
            """select wanted.key, done_at is not null, iif(state = 'done' or done_at is null, status, null),
                      headers, cast(body as blob)
               from json_each(?) as wanted cross join keys on keys.id = wanted.value
               cross join replies on key_id = keys.id""",
            [json.dumps(key_ids)],
        )

    def heads(self, key_ids: Sequence[int]) -> Iterable[tuple[int | None, float | None, str | None]]:
        """For each id, in order: the status of its good reply, its Unix time, and its headers as JSON."""
        return self.db.execute(
            """select iif(state = 'done' or done_at is null, status, null), done_at, headers
               from json_each(?) as wanted cross join keys on keys.id = wanted.value
               left join replies on key_id = keys.id and done_at is not null""",
            [json.dumps(key_ids)],
        )

    def stored_replies(self, key_ids: Sequence[int] | None = None) -> Iterator[Stored]:
        """Every reply, good or not. The status of a refresh that failed is not its reply's."""
        sql = """select id, done_at is not null as is_good, sent, cast(body as blob) as body,
                        iif(state = 'done' or done_at is null, status, null) as status,
                        media_type, headers, cost, pages, redirected, redacted, empty is 2 as dismissed
                 from replies join keys on id = key_id"""
        among = "" if key_ids is None else f" where id in {_IDS}"
        for row in self.db.rows(sql + among, {"ids": json.dumps(key_ids)}):
            row |= {name: row[name] and json.loads(row[name]) for name in ("headers", "cost")}
            yield Stored(row.pop("id"), row.pop("is_good"), row.pop("sent"), row)

    def drop_spare_replies(self, keys: Sequence[str] | None = None) -> None:
        """Forget the replies that were kept for keys that are not done, unless they cannot be had again."""
        among = "" if keys is None else f"and key in {_IDS}"
        self.db.execute(
            f"""delete from replies
                where key_id in (select id from keys where done_at is null and not sent {among})""",
            {"ids": json.dumps(keys)},
        )

    def rejudge(self, verdicts: Iterable[Verdict]) -> None:
        """Change what is said of stored replies, inside the caller's transaction."""
        execute, good = self.db.execute, defaultdict(list)
        for key_id, error, reply, is_rewritten in verdicts:
            if reply is None:
                execute("delete from replies where key_id = ?", [key_id])
            elif is_rewritten:
                entries.write_replies(self.db, [(key_id, reply)])
            if reply and error is None:
                good[reply.empty + reply.dismissed, reply.redacted].append(key_id)
            else:
                execute(
                    "update keys set state = 'failed', error = ?, done_at = null where id = ?",
                    [error, key_id],
                )
        for (empty, redacted), ids in good.items():
            values = {"ids": json.dumps(ids), "empty": empty, "redacted": redacted}
            execute(
                f"""update keys set state = 'done', error = null, done_at = coalesce(
                        (select last from (select key_id, max(at) as last from errors group by key_id)
                         where key_id = keys.id), :now)
                    where id in {_IDS} and done_at is null""",
                values | {"now": time.time()},
            )
            execute(f"update keys set empty = :empty, redacted = :redacted where id in {_IDS}", values)

    def fail_redirected_web_pages(self, error: str) -> int:
        """Fail the keys whose replies are such, if most other replies are no web pages. Say how many."""
        good = "from replies join keys on id = key_id where done_at"
        is_one = "redirected and media_type = 'text/html'"
        return self.db.execute(
            f"""update keys set state = 'failed', error = ?, done_at = null
                where id in (select id {good} and {is_one})
                and (select total(iif(media_type = 'text/html', -1, 1)) {good} and not ({is_one})) > 0""",
            [error],
        ).rowcount

    def mask_errors(self, hide: Callable[[str], str]) -> None:
        self.db.create_function("hide", 1, lambda text: text and hide(text))
        with self.db.atomic():
            self.db.execute("update keys set error = hide(error) where error is not null")
            self.db.execute("update errors set error = hide(error), detail = hide(detail)")
            self.db.execute("update runs set message = hide(message)")

    def vacuum(self) -> None:
        """Leave no trace of what has been replaced."""
        self.db.execute("vacuum")
        self.db.execute("pragma wal_checkpoint(truncate)")

    def reply_stats(self, *, before: float = math.inf) -> ReplyStats:
        return ReplyStats(
            *self._one(
                """select count(*), min(done_at), max(done_at), total(done_at - cast(done_at as integer) + id)
                   from keys where listed and done_at < ?""",
                [before],
            )
        )

    # The runs

    def begin_run(self, asked: int) -> None:
        # From here on, a key in doubt with no error is one of this run's calls in flight.
        self.db.execute(
            "update keys set error = ? where state = 'in_doubt' and error is null", [entries.CUT_OFF]
        )
        sql = "insert into runs (started_at, asked) values (?, ?)"
        self._run_id = self.db.execute(sql, [time.time(), asked]).lastrowid

    def end_run(self, ending: str, message: str | None = None) -> None:
        sql = "update runs set ended_at = ?, ending = ?, message = ? where id = ?"
        self.db.execute(sql, [time.time(), ending, message, self._run_id])

    def last_run_died(self) -> bool:
        """Ask this before `begin_run`, while holding the lock."""
        sql = "select 1 from runs where id = (select max(id) from runs) and ended_at is null"
        return self._one(sql) is not None
