import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import batchrunner
from batchrunner import InputError, Stopped
from tests.support import read_csv, wait_until, write_keys

JOB = """
quiet = true
retries = 0
[params]
year = "2026"

[[steps]]
name = "stores"
keys = "regions.csv"
url = "API/regions/{region}?year={year}"
output = "stores.parquet"

[[steps]]
name = "sales"
keys = "stores.parquet"
url = "API/stores/{store}"
output = "sales.csv"

[[steps]]
name = "total"
sql = "select {year} as year, sum(sales) as total from sales"
output = "total.csv"
"""


def shops(seen):
    if seen.key == "bad":
        return 404
    return [{"store": f"{seen.key}{n}"} for n in (1, 2)] if "regions" in seen.path else {"sales": 10}


@pytest.fixture
def api(serve, folder):
    write_keys("ab", "regions.csv", "region")
    return serve(shops)


@pytest.fixture
def job(api):
    def write(*changes):
        text = JOB
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        Path("job.toml").write_text(text.replace("API", api.url))
        return "job.toml"

    return write


def test_steps_run_in_order_and_give_one_result(api, job):
    result = batchrunner.run(job())
    assert read_csv("total.csv") == [{"year": "2026", "total": "40"}]
    assert [seen.path.split("/")[1] for seen in api.seen] == ["regions"] * 2 + ["stores"] * 4
    assert (result.ok, result.done, result.calls, result.rows) == (True, 6, 6, 1)
    assert result.frame.rows() == [("2026", 40)] and result.errors.is_empty()
    assert list(result.steps) == ["stores", "sales", "total"] and result.steps["sales"].frame.height == 4


def test_a_rerun_calls_nothing_and_a_change_flows_down(api, job):
    batchrunner.run(job())
    assert asyncio.run(batchrunner.arun(job())).calls == 0
    api.forget()
    write_keys("bcd", "regions.csv", "region")
    assert batchrunner.run(job()).frame["total"][0] == 60
    assert sorted(api.keys) == ["c", "c1", "c2", "d", "d1", "d2"]


@pytest.mark.parametrize("output", ["s.csv", "s.jsonl", "s.xlsx", "s.sqlite", "s.duckdb"])
@pytest.mark.parametrize("by_name", [False, True])
def test_keys_come_from_an_output_of_any_format(job, output, by_name):
    keys = [('keys = "stores.parquet"', 'keys = "stores"')] * by_name
    assert batchrunner.run(job(*keys, ("stores.parquet", output))).frame["total"][0] == 40


def test_keys_sql_sees_earlier_steps_and_outputs_have_a_default(job):
    keys = ('keys = "stores.parquet"', "keys_sql = \"from stores where region = 'a'\"")
    assert batchrunner.run(job(keys, ('output = "stores.parquet"', ""))).frame["total"][0] == 20
    assert Path("job.stores.parquet").is_file()


def test_a_step_that_finds_no_records_lets_the_next_run(api, job):
    api.handler = lambda seen: []
    assert batchrunner.run(job(("sum(sales)", "count(*)"))).frame["total"][0] == 0


def test_a_failed_key_blocks_what_follows(api, job):
    write_keys(["a", "bad"], "regions.csv", "region")
    result = batchrunner.run(job())
    assert (result.ok, result.failed, list(result.steps)) == (False, 1, ["stores"])
    assert result.errors.select("step", "region").rows() == [("stores", "bad")]
    assert "allow_failures" in str(result) and sorted(api.keys) == ["a", "bad"]
    with pytest.raises(InputError, match="total, has not run"):
        _ = result.frame

    tolerant = batchrunner.run(job(('name = "stores"', 'name = "stores"\nallow_failures = true')))
    assert not tolerant.ok and tolerant.frame["total"][0] == 20


def test_each_step_makes_a_trial(api, job):
    result = batchrunner.run(job(), limit=1)
    assert result.ok and api.keys == ["a", "a1"] and read_csv("total.csv")[0]["total"] == "10"
    assert "This was a trial" in str(result)
    assert batchrunner.run(job()).frame["total"][0] == 40 and len(api.seen) == 6


@pytest.mark.parametrize("limit", [1, 5])
@pytest.mark.parametrize("fresh", [False, True])
def test_a_trial_replaces_no_fuller_output(api, job, limit, fresh):
    write_keys("abcdefgh", "regions.csv", "region")
    api.handler = lambda seen: shops(seen)[:1] if "regions" in seen.path else shops(seen)
    batchrunner.run(job())
    outputs = {name: Path(name).read_bytes() for name in ("stores.parquet", "sales.csv", "total.csv")}
    write_keys("stuvwxyz", "regions.csv", "region")
    result = batchrunner.run(job(), limit=limit, fresh=fresh)
    assert {name: Path(name).read_bytes() for name in outputs} == outputs
    assert (result.ok, result.calls, result.frame["total"][0]) == (True, 2 * limit, 10 * limit)


@pytest.mark.parametrize(
    "last",
    [
        'url = "API/stores/announce"',
        'keys = "regions.csv"\nurl = "API/stores/announce?of={region}"',
        'keys = "total"\nurl = "API/stores/announce?of={total}"\nmethod = "POST"',
    ],
)
def test_a_trial_ends_above_a_step_that_counts_on_the_whole(api, job, last):
    path = job(('output = "total.csv"', f'output = "total.csv"\n[[steps]]\nname = "announce"\n{last}'))
    result = batchrunner.run(path, limit=1)
    assert result.ok and api.keys == ["a", "a1"] and "only part of its input" in str(result)


def test_a_limit_for_one_step_starts_no_full_run_of_the_next(api, job):
    assert batchrunner.run(job(), step="stores", limit=1).ok and api.keys == ["a"]


def test_a_failed_key_ends_a_trial(api, job):
    write_keys(["bad", "a", "b"], "regions.csv", "region")
    assert not batchrunner.run(job(), limit=2).ok and sorted(api.keys) == ["a", "bad"]


def announcing(job, more=""):
    last = f'[[steps]]\nname = "announce"\nurl = "API/stores/announce"\n{more}'
    return job(('output = "total.csv"', f'output = "total.csv"\n{last}'))


def test_a_step_with_no_keys_runs_again_when_an_output_above_has_changed(api, job):
    path = announcing(job)
    batchrunner.run(path)
    batchrunner.run(path)
    batchrunner.run(path, step="sales", refresh="0s")  # new replies, and the same tables
    write_keys("ba", "regions.csv", "region")
    batchrunner.run(path)
    assert api.keys.count("announce") == 1
    write_keys("abc", "regions.csv", "region")
    assert "runs again when an output above changes" in str(batchrunner.run(path, dry_run=True))
    assert "an earlier step's output has changed" in str(batchrunner.run(path))
    assert batchrunner.run(path).calls == 0 and api.keys.count("announce") == 2


def test_it_stays_due_until_it_has_run_on_the_new_output(api, job):
    batchrunner.run(path := announcing(job))
    write_keys("a", "regions.csv", "region")
    api.handler = lambda seen: 404
    assert not batchrunner.run(path).ok
    api.handler = shops
    assert batchrunner.run(path).calls == 1


def test_a_step_loads_what_a_query_above_has_made_of_a_changed_file(folder):
    steps = [
        {"name": "read", "sql": "select n, [n] as ns, {'a': n} as o from 'n.csv'", "output": "read.jsonl"},
        {"name": "load", "macro": lambda: {"lines": len(Path("read.jsonl").read_text().splitlines())}},
    ]
    for numbers, calls in (([1], 1), ([1], 0), ([1, 2], 1), ([2, 1], 0), ([2, 1, 1, 1], 1)):
        write_keys(numbers, "n.csv", "n")
        result = batchrunner.run(steps=steps, quiet=True)
        assert (result.calls, result.frame.item()) == (calls, len(numbers))


def test_an_unsafe_step_with_no_keys_is_not_repeated_and_says_so(api, job):
    batchrunner.run(path := announcing(job, 'method = "POST"'))
    write_keys("a", "regions.csv", "region")
    assert "unsafe to repeat. To send it again" in str(batchrunner.run(path))
    assert api.keys.count("announce") == 1


@pytest.mark.parametrize(("regions", "calls"), [("ab", 1), ("abc", 2)])
def test_a_step_from_before_revisions_runs_again_only_after_newer_replies(api, job, regions, calls):
    batchrunner.run(path := announcing(job))
    with closing(sqlite3.connect("job.announce.checkpoint.db")) as db, db:
        db.execute("update keys set revision = null, fetched_revision = null")
        db.execute("delete from job where name = 'refresh_on'")
    write_keys(regions, "regions.csv", "region")
    assert batchrunner.run(path).ok and api.keys.count("announce") == calls


def test_a_param_wins_and_reaches_sql_as_a_value(api, job):
    year = "1'); drop table sales; --"
    own = ('name = "total"', 'name = "total"\nparams = { year = "1999" }')
    assert batchrunner.run(job(own), params={"year": year}).frame["year"][0] == year
    assert api.seen[0].query["year"] == year


def test_a_flag_can_be_aimed_at_one_step(api, job):
    batchrunner.run(job())
    api.forget()
    batchrunner.run(job(), step="sales", fresh=True)
    assert sorted(api.keys) == ["a1", "a2", "b1", "b2"]


@pytest.mark.parametrize(("keep", "calls"), [(False, 6), (True, 2)])
def test_an_interrupted_fresh_start_still_reaches_the_later_steps(api, job, keep, calls):
    batchrunner.run(job())
    api.handler = lambda seen: 404
    assert batchrunner.run(job(), fresh=True).waiting
    api.handler = shops
    assert [batchrunner.run(job(), **more).calls for more in ({"keep": keep}, {})] == [calls, 0]


def test_a_changed_later_step_stops_the_run_before_any_call(api, job):
    batchrunner.run(job())
    api.forget()
    write_keys("abc", "regions.csv", "region")
    changed = job(("/stores/{store}", "/stores/{store}?net=1"))
    with pytest.raises(InputError, match=r"(?s)Step sales: The job has changed.*--step sales"):
        batchrunner.run(changed)
    assert not api.seen
    assert batchrunner.run(changed, step="sales", keep=True).calls == 3


def test_a_dry_run_shows_the_steps_in_order(api, job):
    plan = str(batchrunner.run(job(), dry_run=True))
    assert [line for line in plan.splitlines() if line[:1].isdigit()] == ["1. stores", "2. sales", "3. total"]
    assert not api.seen and {path.name for path in Path().iterdir()} == {"job.toml", "regions.csv"}
    batchrunner.run(job())
    assert "0 of 4 keys pending" in str(batchrunner.run(job(), dry_run=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("/stores/{store}", "/stores/{store}?v=${NO_SUCH_VARIABLE}"), "Step sales: .* not set"),
        (("sales.csv", "stores.csv"), "belongs to the step stores"),
        (("total.csv", "total.cvs"), "Step total: .* known format"),
        (("total.csv", "regions.csv"), "step stores are the output of total"),
        (('keys = "regions.csv"', 'keys = "sales"'), "does not come before it"),
        (("select {year}", "select {yaer}"), "Step total: .*Did you mean 'year'"),
        (("select {year}", "selec {year}"), "Step total: .*syntax"),
        (("from sales", "from slaes"), "Step total: There is no table 'slaes'. Did you mean 'sales'"),
        (('keys = "stores.parquet"', 'keys_sql = "from total"'), "Step sales: There is no table 'total'"),
        (('keys = "stores.parquet"', 'keys = "storse"'), "Step sales: .*Did you mean 'stores'"),
        (('keys = "stores.parquet"', 'keys = "more.csv"'), "Step sales: .*more.csv does not exist"),
        (('keys = "stores.parquet"', 'keys = "regions.csv"'), "Step sales: .*no column 'store'"),
        (('name = "sales"', 'name = "sales"\nrefresh_on = "at"\nmethod = "POST"'), "Step sales: .*unsafe"),
        (('keys = "stores.parquet"', ""), "Step sales: The call needs 'store'"),
    ],
)
def test_a_mistake_in_a_later_step_is_found_before_the_first(api, job, change, message):
    with pytest.raises(InputError, match=message):
        batchrunner.run(job(change))
    assert not api.seen


def test_steps_can_be_given_from_python(folder):
    steps = [
        {"name": "squares", "keys": range(4), "macro": lambda n: {"square": n * n}},
        {"name": "total", "sql": "select sum(square) from squares"},
    ]
    assert batchrunner.run(steps=steps, quiet=True).frame.item() == 14


def test_no_step_starts_early_after_a_kill_in_each(api, job, cli):
    last = '\n[[steps]]\nname = "announce"\nurl = "API/announce"\n'
    job(('output = "total.csv"\n', f'output = "total.csv"\n{last}'), ("retries = 0", "concurrency = 1"))
    outputs = {"regions": [], "stores": ["stores.parquet"], "announce": ["sales.csv", "total.csv"]}
    victims, early = ["b", "b1", "announce"], []

    def watch(seen):
        early.extend(path for path in outputs[seen.path.split("/")[1]] if not Path(path).exists())
        if victims and seen.key == victims[0]:
            victims.pop(0)
            process.kill()
        return shops(seen)

    api.handler = watch
    for unwritten in ("stores.parquet", "sales.csv", "job.announce.parquet"):
        process = cli.start("run", "job.toml")
        wait_until(lambda: process.poll() is not None)  # noqa: B023
        assert not Path(unwritten).exists()
    assert batchrunner.run("job.toml").ok and not early and not victims
    order = [list(outputs).index(seen.path.split("/")[1]) for seen in api.seen]
    assert order == sorted(order) and read_csv("total.csv")[0]["total"] == "40"


def test_a_kill_in_a_query_starts_nothing_below_it(api, job, cli):
    slow = "select count(*) as total from range({size}::bigint) where hash(range) % 7 = 0"
    below = '\n[[steps]]\nname = "announce"\nurl = "API/announce"\n'
    job(
        ("select {year} as year, sum(sales) as total from sales", slow),
        ('output = "total.csv"\n', f'output = "total.csv"\n{below}'),
        ("quiet = true", ""),
    )
    process = cli.start("run", "job.toml", "--param", "size=5000000000")
    assert any("Step 3 of 4" in line for line in process.stderr)
    process.kill()
    process.wait()
    assert not Path("total.csv").exists() and "announce" not in api.keys
    assert batchrunner.run("job.toml", params={"size": 10}, quiet=True).calls == 1


@pytest.mark.parametrize(
    ("macro", "source", "message"),
    [
        ("later.py:sales", "def sale(region): ...", "no function 'sales'"),
        ("later.py:sales", "def sales(region) ...", "SyntaxError"),
        ("later.py:sales", "def sales(regoin, year, tax=0): ...", "no column 'regoin'"),
        ("later:sales", "async def sales(*, regoin): ...", "no column 'regoin'"),
        ("latre.py:sales", "", "no file"),
        ("latre:sales", "", "No module named 'latre'"),
    ],
)
def test_a_mistake_in_a_later_function_is_found_before_the_first_step(api, job, macro, source, message):
    Path("later.py").write_text(source)
    changes = (
        ('url = "API/stores/{store}"', f'macro = "{macro}"'),
        ('"stores.parquet"\nm', '"regions.csv"\nm'),
    )
    with pytest.raises(InputError, match=f"Step sales: .*{message}"):
        batchrunner.run(job(*changes))
    assert not api.seen


def test_a_module_is_not_run_before_its_turn(job):
    Path("later.py").write_text(
        "import polars as pl\nN = pl.read_parquet('stores.parquet').height\n"
        "def sales(store): return {'sales': N}"
    )
    assert (
        batchrunner.run(job(('url = "API/stores/{store}"', 'macro = "later.py:sales"'))).frame["total"][0]
        == 16
    )


@pytest.mark.parametrize("keys", [lambda: "made.csv", lambda: iter("ab"), lambda: pl.Series(["a", "b"])])
def test_checking_uses_up_no_keys_and_a_function_may_write_them(folder, keys):
    steps = [
        {"name": "make", "macro": lambda: {"size": Path("made.csv").write_text("id\na\nb\n")}},
        {"name": "use", "keys": keys(), "macro": lambda id: {"n": 1}},
    ]
    assert batchrunner.run(steps=steps, quiet=True).frame["id"].to_list() == ["a", "b"]


def test_a_mistake_that_shows_only_after_calls_stops_the_run(api, job):
    path = job(("/stores/{store}", "/stores/{stroe}"))
    with pytest.raises(Stopped, match=r"(?s)Step sales: .*no column 'stroe'.*steps above it are saved"):
        batchrunner.run(path)
    with pytest.raises(InputError):  # this time nothing was sent
        batchrunner.run(path)
    assert sorted(api.keys) == ["a", "b"]


def test_a_query_over_no_records_says_how_to_have_their_columns(api, job):
    api.handler = lambda seen: []
    with pytest.raises(Stopped, match=r"The table sales has no rows.*select"):
        batchrunner.run(job())
    assert "Its keys will be known" in str(batchrunner.run(job(), dry_run=True))
    declared = ('name = "sales"', 'name = "sales"\nselect = ["sales"]\ntypes = { sales = "integer" }')
    assert batchrunner.run(job(declared)).frame["total"].to_list() == [None]


def test_a_step_may_add_a_table_to_the_database_that_holds_its_keys(job):
    changes = (
        ("stores.parquet", "all.duckdb"),
        ('output = "sales.csv"', 'output = "all.duckdb"\ntable = "sales"'),
    )
    assert batchrunner.run(job(*changes)).frame["total"][0] == 40


def test_a_param_reaches_sql_in_any_case(job):
    assert (
        batchrunner.run(job(("{year} as", "'{year}' as")), params={"YEAR": "2025"}).frame["year"][0] == "2025"
    )
