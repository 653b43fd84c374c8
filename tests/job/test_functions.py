"""Python functions as macros, and the Python interface."""

import asyncio
import datetime
import functools
import os
import sqlite3
import threading
import time
from collections import Counter, namedtuple
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pytest

import batchrunner
from batchrunner import InputError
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


SOURCE = """
TOKEN = "first-of-the-secret"
RATES = {"eur": 2}
YEAR = 2020

def helper(x):
    return x + YEAR

def f(id):
    return {"v": helper(RATES["eur"]), "auth": TOKEN, "call": dict(api_key="an-inline-long-secret")}
"""


@pytest.mark.parametrize(
    ("old", "new", "is_a_change"),
    [
        ("def f(id):\n", 'def f(id):\n    """Said better."""\n\n    # and why\n', False),
        ("first-of-the-secret", "second-secret", False),
        ("an-inline-long-secret", "another-secret", False),
        ('"v"', '"w"', True),
        ("x + YEAR", "x - YEAR", True),
        ("2020", "2021", True),
        (": 2}", ": 3}", True),
    ],
)
def test_what_counts_as_a_changed_function(old, new, is_a_change):
    Path("m.py").write_text(SOURCE)
    run("m.py:f", ["A"])
    assert b"-secret" not in Path("out.checkpoint.db").read_bytes()
    Path("m.py").write_text(SOURCE.replace(old, new))
    if is_a_change:
        with pytest.raises(InputError, match="--keep"):
            run("m.py:f", ["A"])
    else:
        assert run("m.py:f", ["A"]).calls == 0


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


def test_credentials_that_a_function_or_its_library_reads_from_the_environment_stay_out(monkeypatch):
    monkeypatch.setenv("SHOP_API_TOKEN", "FAKE-own-7f3a91c2")
    monkeypatch.setenv("VENDOR_API_KEY", "FAKE-library-2")

    def macro(n):
        if n:
            raise ValueError(os.environ["_".join(["VENDOR", "API", "KEY"])])
        return {"echo": os.environ["SHOP_API_TOKEN"]}

    assert run(macro).failed == 2
    assert b"FAKE" not in Path("out.checkpoint.db").read_bytes()


def test_a_field_name_or_the_working_folder_is_no_credential(monkeypatch):
    monkeypatch.setenv("PWD", here := str(Path.cwd()))

    def macro(n):
        key = "population"
        return {key: here}

    assert run(macro, [0]).frame.to_dicts() == [{"n": 0, "population": here}]


class Lookup:
    def __init__(self, year):
        self.year, self.calls = year, 0

    def __call__(self, n):
        self.calls += 1
        return {"v": self.shifted(n), "first": self.calls == 1}

    def shifted(self, n):
        return n + self.year


def test_an_objects_settings_are_part_of_the_function_but_its_tallies_are_not():
    run(lookup := Lookup(2020))
    assert run(lookup).calls == 0
    with pytest.raises(InputError, match=r"self\.year"):
        run(Lookup(2021))

    options = SimpleNamespace(year=2020)
    run(macro := lambda n: {"year": options.year}, fresh=True)
    options.year = 2021
    with pytest.raises(InputError, match=r"options\.year"):
        run(macro)


def test_a_neighbouring_module_is_part_of_the_function_and_a_sets_order_is_not(cli):
    Path("m.py").write_text("import rates\nf = lambda id: {'v': rates.of(id in {'a', 'b', 'c', 'd'})}\n")
    Path("rates.py").write_text("def of(x):\n    return 2\n")
    command = "run", "--keys", write_keys("a"), "--macro", "m.py:f", "-o", "out.csv"
    for seed in "12":
        cli(*command, env={"PYTHONHASHSEED": seed})
    Path("rates.py").write_text("def of(x):\n    return 2.5\n")
    assert "return 2.5" in cli(*command, code=2).stderr


def test_in_a_notebook_a_dict_that_is_read_counts_and_one_that_is_filled_does_not():
    cell = {"PARAMS": {"year": 2020, "api_key": "first-of-the-secret"}, "CACHE": {}}
    exec("def f(n):\n    CACHE[n] = 1\n    return {'year': PARAMS['year']}", cell)
    run(cell["f"])
    cell["PARAMS"]["api_key"] = "second-secret"
    assert run(cell["f"]).calls == 0
    cell["PARAMS"]["year"] = 2021
    with pytest.raises(InputError, match="2021"):
        run(cell["f"])
