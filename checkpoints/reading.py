"""Questions that only an onlooker asks. They change nothing, and may be asked during a run."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from checkpoints.connection import Row
from checkpoints.log import Checkpoint, Counts
from checkpoints.schema import APPLICATION_ID

if TYPE_CHECKING:
    from sqlite_utils import Database

# An unsafe call is marked before it is sent. Only if its run dies is it truly in doubt.
_IN_FLIGHT = "(:running and state = 'in_doubt' and error is null)"
_FIGURES = ("done", "failed", "calls", "retried", "throttled", "seconds_in_calls")


class Tally(NamedTuple):
    counts: Counts
    held: int
    """The failed keys that only `reset` releases."""
    oldest_reply: float | None
    newest_reply: float | None


class Matches(NamedTuple):
    """The ids of some keys, by what a reset would cost."""

    bare: list[int]
    replied: list[int]
    """They have a good reply."""
    attached: list[int]
    """They have a note, by which the next run finds a remote job that may still be running."""


def _database(log: Checkpoint) -> "Database":
    from sqlite_utils import Database  # late: a run asks nothing that needs it

    return Database(log.db, execute_plugins=False)


def is_checkpoint(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(path)) as connection:
            return bool(connection.execute("pragma application_id").fetchone()[0] == APPLICATION_ID)
    except sqlite3.Error:
        return False


def tally(log: Checkpoint, *, running: bool) -> Tally:
    sql = f"""select count(*),
                     count(*) filter (where state = 'done'),
                     count(*) filter (where state = 'failed'),
                     count(*) filter (where state = 'in_doubt' and not {_IN_FLIGHT}),
                     count(*) filter (where sent and state = 'failed' and note is null),
                     min(done_at), max(done_at)
              from keys where listed"""
    total, done, failed, in_doubt, *rest = log.db.execute(sql, {"running": running}).fetchone()
    return Tally(Counts(total - done - failed - in_doubt, done, failed, in_doubt), *rest)


def input_rows(log: Checkpoint, *, running: bool) -> tuple[int, ...]:
    """The input's rows whose keys have records, have none, are failed, are in doubt, or are pending."""
    tests = ["state = 'done' and not empty", "state = 'done' and empty", "state = 'failed'"]
    tests += f"state = 'in_doubt' and not {_IN_FLIGHT}", f"state = 'pending' or {_IN_FLIGHT}"
    sums = ", ".join(f"coalesce(sum(input_rows) filter (where {test}), 0)" for test in tests)
    return tuple(log.db.execute(f"select {sums} from keys where listed", {"running": running}).fetchone())


def troubles(log: Checkpoint, *, running: bool) -> Iterator[tuple[str, str, int | None, bytes]]:
    """The key, state, status and error (in UTF-8, perhaps empty) of each key that is failed or in doubt."""
    sql = f"""select key, state, status, cast(coalesce(error, '') as blob) from keys
              where listed and state in ('failed', 'in_doubt') and not {_IN_FLIGHT} order by id"""
    return log.db.execute(sql, {"running": running})


def find_key(log: Checkpoint, texts: Mapping[str, str], *, running: bool = False) -> Row | None:
    """The key with these texts by name, listed or not."""
    key = json.dumps(texts, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    sql = f"""select id, key, listed, iif({_IN_FLIGHT}, 'pending', state) as state,
                     sent, attempts, status, error, done_at
              from keys where key = cast(:key as text)"""
    found = list(_database(log).query(sql, {"key": key.encode(errors="replace"), "running": running}))
    return found[0] if found else None


def errors_of(log: Checkpoint, key_id: int) -> list[Row]:
    return list(_database(log)["errors"].rows_where("key_id = ?", [key_id], order_by="at"))


def first_key(log: Checkpoint) -> str | None:
    row = log.db.execute("select key from keys where listed limit 1").fetchone()
    return row[0] if row else None


def matching_keys(
    log: Checkpoint, *, ids: Sequence[int], states: Sequence[str], statuses: Sequence[int]
) -> Matches:
    """The keys that pass each filter that is not empty."""
    filters = {"id": ids, "state": states, "status": statuses}
    given = {column: json.dumps(list(values)) for column, values in filters.items() if values}
    tests = [f"{column} in (select value from json_each(:{column}))" for column in given]
    sql = f"""select json_group_array(id) filter (where note is null and done_at is null),
                     json_group_array(id) filter (where note is null and done_at is not null),
                     json_group_array(id) filter (where note is not null)
              from keys where {" and ".join(tests if ids else ["listed", *tests])}"""
    return Matches(*map(json.loads, log.db.execute(sql, given).fetchone()))


def runs(log: Checkpoint) -> list[Row]:
    """Each run with the figures of its latest sample, and that sample's time as `seen_at`."""
    figures = ", ".join(f"coalesce({name}, 0) as {name}" for name in _FIGURES)
    sql = f"""select runs.*, coalesce(at, started_at) as seen_at, pace, {figures}
              from runs left join samples on samples.rowid =
                  (select rowid from samples where run_id = runs.id order by at desc, rowid desc limit 1)
              order by runs.id"""
    return list(log.db.rows(sql))


def latest_sample(
    log: Checkpoint, run_id: int, *, until: float, most_settled: int
) -> tuple[float, int] | None:
    """The time and the settled keys of a run's latest sample within both bounds."""
    sql = """select at, done + failed from samples
             where run_id = ? and at <= ? and done + failed <= ? order by at desc limit 1"""
    sample: tuple[float, int] | None = log.db.execute(sql, [run_id, until, most_settled]).fetchone()
    return sample


def thinned_samples(log: Checkpoint, run_id: int, *, start: float, step: float) -> list[Row]:
    """A run's last sample of every `step` seconds. Samples hold running totals, so no call is lost."""
    sql = f"""select max(at) as at, pace, {", ".join(_FIGURES)} from samples where run_id = ?
              group by cast((at - ?) / ? as integer) order by 1"""
    return list(log.db.rows(sql, [run_id, start, step]))
