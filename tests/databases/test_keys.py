"""A merge finds each key's rows again, and no other key's."""

import datetime as dt
from decimal import Decimal

import pytest

from batchrunner import InputError

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
EQUAL = [("DECIMAL(9,2)", "1.10", "1.1"), ("DECIMAL(9,2)", "100", "1e2"), ("INT", "870", "870.0")]
TIMES = [("TIMESTAMP", "2024-03-01 12:00", "2024-03-01T12:00:00"), ("BOOLEAN", "true", "1")]
ALSO_EQUAL = {
    "postgresql": [*TIMES, ("UUID", UUID, UUID.upper()), ("INET", "::1", "0::1"), ("NUMERIC", "0", "-0")],
    "mysql": [*TIMES, ("INET6", "::1", "0::1")],
    "duckdb": [*TIMES, ("INTERVAL", "1 hour", "60 minutes")],
}


def test_two_keys_that_are_one_to_the_table_are_refused(db, shop):
    for declared, one, other in EQUAL + ALSO_EQUAL.get(db.kind, []):
        db.sql("DROP TABLE IF EXISTS t", f"CREATE TABLE t (id {declared}, n INT)")
        for n in (0, 1):
            shop.run(db, {one: {"n": n}}, write="merge")
        with pytest.raises(InputError, match=f"keys '{one}' and '{other}' count as the same key"):
            shop.run(db, {one: ValueError(), other: {"n": 2}}, write="merge")
        assert (db.sql("SELECT n FROM t"), shop.called) == ([(1,)], [])


def test_keys_that_only_look_alike_are_merged(db, shop):
    db.sql("CREATE TABLE t (a DECIMAL(9,2), b VARCHAR(9), n INT)")
    keys = {"a": ["1.10", "1.10", "1.1", "1.1", "1.01"], "b": ["x", "x", "X", None, "x"]}
    for n in (1, 2):
        shop.run(db, keys=keys, macro=lambda a, b, n=n: {"n": n}, write="merge", refresh="0s")
    assert db.sql("SELECT n FROM t") == [(2,)] * 5


def test_an_export_refuses_them_too(db, shop, cli):
    shop.run("out.csv", {"1.10": {"n": 1}, "1.1": {"n": 2}})
    db.sql("CREATE TABLE t (id DECIMAL(9,2), n INT)")
    said = cli("export", "job.checkpoint.db", "-o", db.url, "--table", "t", "--write", "merge", code=2)
    assert "'1.10' and '1.1'" in said.stderr
    assert db.sql("SELECT * FROM t") == []


def test_two_keys_that_a_declared_type_makes_one_are_refused(shop):
    with pytest.raises(InputError, match="keys '0870' and '870' count as the same key"):
        shop.run("out.sqlite", {"0870": {}, "870": {}}, write="merge", types={"id": "integer"})
    assert shop.called == []


@pytest.mark.parametrize(
    "key", [dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 1, 12, 0, 0, 5000, dt.UTC), Decimal("1.10")]
)
def test_a_typed_key_is_found_on_the_second_night(db, shop, key):
    for n in (1, 2):
        shop.run(db, keys={"id": [key]}, macro=lambda id, n=n: {"n": n}, write="merge", refresh="0s")
    assert db.sql("SELECT n FROM t") == [(2,)]


@pytest.mark.parametrize("db", ["sqlite", "other"], indirect=True)
@pytest.mark.parametrize("key", [dt.datetime(2024, 3, 1), dt.date(2024, 3, 1)])
def test_a_time_as_sqlalchemy_spells_it_is_not_doubled(db, shop, key):
    theirs = "2024-03-01 00:00:00.000000"
    db.sql("CREATE TABLE t (id TIMESTAMP, n INT)", f"INSERT INTO t VALUES ('{theirs}', 1)")
    job = {"macro": lambda id: {"n": 2}, "write": "merge"}
    with pytest.raises(InputError, match=f"has the key '{theirs}'.*keys as text"):
        shop.run(db, keys={"id": [key]}, **job)
    shop.run(db, keys={"id": [theirs]}, **job)
    assert db.sql("SELECT * FROM t") == [(theirs, 2)]
