"""Python functions as macros, and the Python interface."""

import asyncio
import datetime
import functools
import json
import math
import sqlite3
import sys
import threading
import time
from collections import Counter, deque, namedtuple
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchrunner
from batchrunner import Stopped
from batchrunner.macros.function.results import as_json
from tests.support import read_csv, write_keys

pytestmark = pytest.mark.usefixtures("folder", "quick_retries")


def run(macro, keys=range(3), **settings):
    return batchrunner.run(keys=keys, macro=macro, output="out.parquet", quiet=True, **settings)


def plain(n):
    return {"double": 2 * n}


async def awaited(n):
    await asyncio.sleep(0)
    return {"double": 2 * n}


def generated(n):
    yield {"double": 2 * n}


async def streamed(n):
    yield {"double": 2 * n}


def framed(n):
    return pd.DataFrame({"double": [2 * n]})


def scaled(n, *, factor):
    return {"double": factor * n}


@pytest.mark.parametrize(
    "macro",
    [plain, awaited, generated, streamed, framed, lambda n: awaited(n), functools.partial(scaled, factor=2)],
)
def test_any_kind_of_function_is_a_macro(macro):
    result = run(macro)
    assert (result.done, result.failed) == (3, 0)
    assert result.frame.to_dict(as_series=False) == {"n": [0, 1, 2], "double": [0, 2, 4]}


def test_parameters_name_columns_and_params_and_objects_arrive_as_they_are():
    def macro(day, region, year, unit="kg"):
        return [{"seen": f"{region} {day.isoformat()} {year} {unit}"}] if region != "none" else None

    keys = pl.DataFrame({"Region ": ["north", "none"], "day": [datetime.date(2026, 1, 2)] * 2, "x": [1, 2]})
    result = run(macro, keys, params={"year": 2026})
    assert (result.done, result.frame["seen"].to_list()) == (2, ["north 2026-01-02 2026 kg", None])


def test_an_exception_fails_its_key_at_once_and_keeps_the_traceback(cli):
    Path("m.py").write_text("def f(id):\n    return {'inverse': 1 / int(id)}\n")
    cli("run", "--keys", write_keys("102"), "--macro", "m.py:f", "-o", "out.csv", code=1)
    (row,) = read_csv("out.errors.csv")
    assert (row["id"], row["error"], row["attempts"]) == ("0", "ZeroDivisionError: division by zero", "1")
    assert b"return {'inverse': 1 / int(id)}" in Path("out.checkpoint.db").read_bytes()


class ReadTimeout(Exception):
    """As an HTTP library would define it."""


@pytest.mark.parametrize("error", [batchrunner.Retry, TimeoutError, ConnectionResetError, ReadTimeout])
def test_passing_errors_are_retried_a_bounded_number_of_times(error):
    calls = Counter()

    def macro(n):
        calls[n] += 1
        if n == 1 or (n == 2 and calls[n] < 3):
            raise error("not now")

    result = run(macro, retries=3)
    assert calls == {0: 1, 1: 4, 2: 3}
    assert result.errors.select("n", "attempts").rows() == [("1", 4)]


def test_a_timeout_applies_to_a_function_that_hangs():
    release = threading.Event()
    result = run(lambda n: release.wait(60 * (n == 1)) and None, timeout=0.2, retries=0)
    release.set()
    assert "did not return within" in result.errors["error"].item()


def test_a_value_that_cannot_be_stored_fails_its_key():
    assert "cannot be stored" in run(lambda n: {"x": object()}).errors["error"][0]


def test_blocking_functions_run_side_by_side_up_to_the_ceiling():
    meeting, inside, most = threading.Barrier(5, timeout=30), [], []

    def macro(n):
        inside.append(n)
        most.append(len(inside))
        meeting.wait()
        inside.remove(n)

    assert run(macro, range(20), concurrency=5).done == 20
    assert max(most) == 5


def test_a_function_takes_a_batch_and_an_exception_halves_it():
    def macro(n):
        return [{"n": each, "inverse": 1 / each} for each in reversed(n)]

    result = run(macro, range(10), batch_size=4, batch_match="n")
    assert result.errors["n"].to_list() == ["0"]
    assert result.frame["inverse"].to_list() == [1 / n for n in range(1, 10)]


def test_run_works_inside_a_running_loop_and_arun_uses_that_loop():
    loops = set()

    async def macro(n):
        loops.add(asyncio.get_running_loop())

    async def notebook():
        assert run(plain).done == 3
        both = [batchrunner.arun(keys=range(50), macro=macro, output=f"{n}.csv", quiet=True) for n in "ab"]
        assert [result.done for result in await asyncio.gather(*both)] == [50, 50]
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(notebook())


def test_cancelling_arun_saves_what_has_finished():
    called = []

    async def macro(n):
        called.append(n)
        await asyncio.sleep(0.01)

    async def cancelled_then_resumed():
        job = functools.partial(batchrunner.arun, keys=range(100), macro=macro, output="o.csv", concurrency=4)
        task = asyncio.create_task(job())
        deadline = time.monotonic() + 60
        while len(called) < 20 and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(called) < 100
        await job()

    asyncio.run(cancelled_then_resumed())
    assert sorted(called) == list(range(100))


class Panic(BaseException):
    """As a Rust extension raises it."""


@pytest.mark.parametrize("error", [Panic, asyncio.CancelledError])
def test_even_a_base_exception_costs_only_its_key(error):
    def blocking(n):
        if n == 1:
            raise error

    async def awaiting(n):
        blocking(n)

    for macro in (blocking, awaiting):
        result = run(macro, fresh=True)
        assert (result.done, result.errors["error"].to_list()) == (2, [error.__name__])


Sale = namedtuple("Sale", ["shop", "total"])


def from_sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("select 'a' as shop, 3 as total").fetchall()


@pytest.mark.parametrize(
    "rows",
    [
        lambda: Sale("a", 3),
        lambda: [Sale("a", 3)],
        lambda: (Sale("a", 3) for _ in "x"),
        lambda: pd.DataFrame({"shop": ["a", "a"], "total": [1, 2]}).groupby("shop").sum(),
        from_sqlite,
    ],
)
def test_rows_keep_their_names(rows):
    assert run(lambda n: rows(), [0]).frame.to_dicts() == [{"n": 0, "shop": "a", "total": 3}]


def test_a_numpy_time_is_no_count_of_nanoseconds():
    moment = pd.Series(["2026-01-02"], dtype="datetime64[ns]").to_numpy()[0]
    assert run(lambda n: {"at": moment}, [0]).frame["at"].item().startswith("2026-01-02T")


@pytest.mark.parametrize(
    "name", ["ConnectionStringError", "InvalidTimeout", "TimeoutValueError", "NetworkXError"]
)
def test_an_error_that_only_sounds_passing_is_not_retried(name):
    def macro(n):
        raise type(name, (Exception,), {})

    assert run(macro, [0]).calls == 1


@pytest.mark.parametrize(
    "vector",
    [(0.5, 1.5), np.array([0.5, 1.5]), {1.5, 0.5}, pl.Series([0.5, 1.5]), deque([0.5, 1.5])],
    ids=type,
)
def test_one_value_is_one_row(vector):
    assert run(lambda n: vector, [0]).frame.to_dicts() == [{"n": 0, "value": [0.5, 1.5]}]


class Location:
    def __iter__(self):
        return iter(("Main Street", (52.5, 13.4)))


@pytest.mark.parametrize(
    "rows",
    [
        lambda: ({"v": 1}, {"v": 2}),
        lambda: {"a": {"v": 1}, "b": {"v": 2}}.values(),
        lambda: map(dict, [[("v", 1)], [("v", 2)]]),
        lambda: pl.DataFrame({"v": [1, 2]}),
        lambda: pa.table({"v": [1, 2]}),
        lambda: pd.DataFrame({"v": [0, 1, 2]}).query("v > 0"),
        lambda: pd.DataFrame({"v": [1, 2]}).set_index("v", drop=False),
        lambda: np.array([(1,), (2,)], dtype=[("v", int)]),
    ],
)
def test_a_collection_of_records_is_many_rows(rows):
    assert run(lambda n: rows(), [0]).frame.to_dicts() == [{"n": 0, "v": 1}, {"n": 0, "v": 2}]


def test_a_batch_may_be_answered_with_a_tuple():
    result = run(lambda n: tuple(2 * each for each in n), batch_size=3, batch_match="@position")
    assert result.frame["value"].to_list() == [0, 2, 4]


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        (Location(), "Return a dict"),
        ([0.5, 1.5], '{"vector": numbers}'),
        ({"a": [None, {"b": -math.inf}]}, "infinity"),
        ({"a": np.array([math.inf]), "b": 2**70}, "infinity"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Rename"),
        (pd.Series([1, 2], index=["a", "a"]), "Rename"),
        (pa.table([[1], [2]], names=["a", "a"]), "Rename"),
    ],
)
def test_a_value_that_would_be_misread_fails_its_key(value, remedy):
    assert remedy in run(lambda n: value, [0]).errors["error"].item()


MOMENT = "2026-01-02T03:04:05.000000006"


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (pd.DataFrame({"a": [1]}, index=["mean"]), [{"index": "mean", "a": 1}]),
        ({"a": np.array([MOMENT], dtype="datetime64[ns]")}, {"a": [MOMENT]}),
        ({"a": pd.Timestamp(MOMENT), "b": pd.NaT}, {"a": MOMENT, "b": None}),
        (pl.DataFrame({"a": np.array([MOMENT], dtype="datetime64[ns]")}), [{"a": MOMENT}]),
        ({"a": np.timedelta64(5, "ns")}, {"a": "5 nanoseconds"}),
        ({"a": math.nan, "b": 2**70, "c": "Infinity"}, {"a": None, "b": 2**70, "c": "Infinity"}),
        ({"a": Decimal("1.5"), "b": np.int64(2), 3: None}, {"a": 1.5, "b": 2, "3": None}),
        ((), []),
    ],
)
def test_values_are_stored_whole(value, stored):
    assert json.loads(as_json(value)) == stored


@given(
    st.recursive(
        st.none() | st.integers() | st.text() | st.floats(allow_nan=False, allow_infinity=False), st.lists
    )
)
def test_json_is_stored_as_it_is(value):
    assert json.loads(as_json({"a": value, "b": np.int8(1)})) == {"a": value, "b": 1}


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_a_limit_on_memory_means_fewer_threads(cli):
    import resource

    Path("m.py").write_text("import time\ndef f(id):\n    time.sleep(0.5)\n    return {'v': id}\n")
    ended = cli(
        *("run", "--keys", write_keys(range(2000)), "--macro", "m.py:f", "-o", "out.csv"),
        *("--concurrency", 2000, "--timeout", "30s"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (12_000_000 * 1024,) * 2),
    )
    assert len(read_csv("out.csv")) == 2000
    assert "fewer threads" in ended.stderr


@pytest.fixture
def allow_threads(monkeypatch):
    """Has the system refuse further threads for the function."""
    start = threading.Thread.start

    def allow(count):
        def start_or_refuse(thread):
            if thread.name == f"macro-{count + 1}":
                raise RuntimeError("can't start new thread")
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", start_or_refuse)

    return allow


def test_a_refused_thread_means_fewer_threads_or_a_stop(allow_threads):
    allow_threads(0)
    with pytest.raises(Stopped, match="ulimit"):
        run(plain)
    allow_threads(4)
    assert run(plain, range(100), concurrency=50).done == 100


def test_the_run_stops_when_calls_that_hang_hold_every_thread(allow_threads):
    allow_threads(1)
    release = threading.Event()
    with pytest.raises(Stopped, match="overran --timeout"):
        run(lambda n: release.wait(60), range(10), timeout=0.1, concurrency=2)
    release.set()
