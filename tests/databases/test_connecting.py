"""Keys from a database, its URL, and what is found before any call."""

import datetime as dt
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from batchrunner import InputError
from batchrunner.tables.sources.keys import database_keys
from tests import servers
from tests.servers import PASSWORD


def keys(url, sql="SELECT 1 AS id", **params):
    return database_keys(url, sql, wanted=["id"], params=params).frame


def test_params_are_bound_and_the_rest_is_left_alone(db):
    db.sql("CREATE TABLE k (id VARCHAR(30), n INT)", "INSERT INTO k VALUES ('a:b 5%', 7), ('x''y', 8)")
    sql = "SELECT id, n % 2 AS odd FROM k WHERE id LIKE '%:b 5%' OR id = {who} OR id = 'x{rest}' ORDER BY n;"
    assert keys(db.url, sql, who="' OR 1 = 1 -- \\", rest="").rows() == [("a:b 5%", 1)]
    assert keys(db.url, sql, who="", rest="'y").height == 2
    assert keys(db.url, "SELECT id FROM k WHERE n > {n} -- {not} a param", n="7").rows() == [("x'y",)]
    assert keys(db.url, "SELECT id FROM k WHERE n % 2 = 5").columns == ["id"]


def test_the_query_of_the_keys_changes_nothing(db):
    db.sql("CREATE TABLE k (id INT)", "INSERT INTO k VALUES (1)")
    with pytest.raises(InputError):
        keys(db.url, "DELETE FROM k")
    assert db.sql("SELECT id FROM k") == [(1,)]


def test_postgres_values_keep_their_digits(postgres, monkeypatch):
    monkeypatch.setattr("batchrunner.tables.databases.base.BATCH", 2)
    sql = """SELECT 9007199254740992 + n AS id, n::numeric(6,2) / 1 ^ 0 AS free, n::numeric(6,2) AS price,
                    CASE WHEN n = 3 THEN date '{day}' END AS late, {day}::timestamp AT TIME ZONE 'UTC' AS at,
                    md5('')::uuid AS uuid, ARRAY[n] AS list, '{{"a": 1}}' AS text, '{"a": 1}'::jsonb AS json
             FROM generate_series(1, 3) AS n""".replace(
        "n::numeric(6,2) / 1 ^ 0", "(n || '.' || 10 ^ n)::numeric"
    )
    assert keys(postgres.url, sql, day="2024-03-01").row(2)[:7] == (
        *(9007199254740995, "3.1000", Decimal("3.00"), dt.date(2024, 3, 1)),
        *(dt.datetime(2024, 3, 1, tzinfo=dt.UTC), "d41d8cd9-8f00-b204-e980-0998ecf8427e", "[3]"),
    )


def test_mysql_texts_may_hold_backslashes(mariadb):
    assert keys(mariadb.url, r"SELECT 'it\'s' AS `id`, {x} AS x", x="\\'").rows() == [("it's", "\\'")]


def test_a_mysql_query_runs_in_the_servers_zone(mariadb):
    sql = "SELECT timestampdiff(MINUTE, utc_timestamp(), now()) AS id"
    assert keys(mariadb.url, sql).rows() == mariadb.sql(sql) == [(330,)]


@pytest.mark.parametrize("ending", ["", "; -- the latest first", " LIMIT 3;"])
def test_mysql_timestamps_arrive_in_utc_even_when_the_clocks_go_back(mariadb, ending):
    back = int(dt.datetime(2024, 10, 27, 1, tzinfo=dt.UTC).timestamp())
    mariadb.sql(
        "REPLACE INTO mysql.time_zone VALUES (1, 'N')",
        "REPLACE INTO mysql.time_zone_name VALUES ('Here', 1)",
        "REPLACE INTO mysql.time_zone_transition_type VALUES (1, 0, 3600, 0, 'W'), (1, 1, 7200, 1, 'S')",
        f"REPLACE INTO mysql.time_zone_transition VALUES (1, 1, 1), (1, {back}, 0)",
        "SET time_zone = '+00:00'",
        "CREATE TABLE k (id INT, at TIMESTAMP(3) NULL)",
        "INSERT INTO k VALUES (1, '2024-10-27 00:30:00.5'), (2, '2024-10-27 01:30:00.5'), (3, NULL)",
    )
    sql = (
        "WITH q AS (SELECT * FROM k) SELECT id, at, hour(at) AS at FROM q WHERE id % 9 < {n} ORDER BY id DESC"
    )
    found = keys(f"{mariadb.url}?init_command=SET time_zone = 'Here'", sql + ending, n="5")
    times = [dt.datetime(2024, 10, 27, hour, 30, 0, 500_000) for hour in (1, 0)]
    assert found.columns == ["id", "at", "at_2"]
    assert found.rows() == [(3, None, None), (2, times[0], 2), (1, times[1], 2)]


def test_a_mysql_timestamp_of_zeros_is_kept(mariadb):
    mariadb.sql("CREATE TABLE k (id TIMESTAMP NULL)", "INSERT INTO k VALUES (0)")
    assert keys(mariadb.url, "SELECT id FROM k").item() == "0000-00-00 00:00:00"


def test_a_sqlite_column_of_several_types_is_text(folder):
    Path("k.db").touch()
    assert keys("k.db", "SELECT 1 AS id UNION ALL SELECT 2.5 UNION ALL SELECT '007'")["id"].to_list() == [
        "1",
        "2.5",
        "007",
    ]


def test_libpq_parameters(postgres, folder, monkeypatch):
    about = """SELECT ssl AS id, current_setting('search_path') AS path, current_setting('application_name')
               FROM pg_stat_ssl WHERE pid = pg_backend_pid()"""
    url, authority = postgres.url.replace("postgresql", "postgres"), postgres.folder / "ca.pem"
    query = "sslmode=disable&options=-c%20search_path%3Dcrm&application_name=x&keepalives=1&connect_timeout=9"
    assert keys(f"{url}?{query}", about).row(0) == (False, "crm", "x")
    for query in (
        "",
        "sslmode=require&channel_binding=require",
        f"sslmode=verify-full&sslrootcert={authority}",
    ):
        assert keys(f"{url}?{query}", about)[0, 0] is True
    with pytest.raises(InputError, match="certificate verify failed"):
        keys(f"{url}?sslmode=verify-ca")
    with pytest.raises(InputError, match="Did you mean 'sslmode'"):
        keys(f"{url}?ssl_mode=require")
    Path("pgpass").write_text(f"other:*:*:*:wrong\nlocalhost:*:*:owner:{PASSWORD}\n")
    for name, value in {"PGPASSFILE": "pgpass", "PGUSER": "owner", "PGPORT": str(postgres.port)}.items():
        monkeypatch.setenv(name, value)
    assert keys(f"postgresql+psycopg2:///{postgres.name}?host={postgres.folder}", about)[0, 0] is False


def test_a_postgres_without_tls_is_used_unless_tls_is_required(folder, postgres):
    with servers.postgres(tls=False) as plain:
        assert keys(plain.url).item() == 1
        with pytest.raises(InputError, match="refuses SSL"):
            keys(f"{plain.url}?sslmode=require")


def test_mysql_tls(mariadb):
    sql = """SELECT variable_value > '' AS id FROM information_schema.session_status
             WHERE variable_name = 'ssl_cipher'"""
    queries = ["ssl-mode=DISABLED", "", "ssl-mode=REQUIRED", f"ssl_ca={mariadb.folder / 'ca.pem'}"]
    assert [keys(f"{mariadb.url}?{query}", sql).item() for query in queries] == [0, 1, 1, 1]
    with pytest.raises(InputError, match="certificate verify failed"):
        keys(f"{mariadb.url}?ssl-mode=VERIFY_IDENTITY")


def test_a_wrong_login_is_found_before_any_call(server, shop):
    faults = [(PASSWORD, "wr@ng/pa55"), (server.name, "nowhere"), (f":{server.port}/", ":1/")]
    for right, wrong in [*faults, (server.name, f"{server.name}?pasword=pa55word")]:
        with pytest.raises(InputError, match=r"127.0.0.1") as error:
            shop.run(server.url.replace(right, wrong), {"a": {}}, table="t")
        assert "pa55" not in str(error.value) and PASSWORD not in str(error.value)
    assert shop.called == []


@pytest.mark.parametrize("write", ["replace", "merge", "append"])
def test_a_missing_right_is_found_before_any_call(server, shop, write):
    guest, stock = server.new_user(), {"a": {"n": 1}}
    if server.kind == "mysql":
        server.sql(f"GRANT CREATE TEMPORARY TABLES ON {server.name}.* TO {guest.user}")
    for statement in (
        "CREATE TABLE t (id TEXT, n INT, _fetched_at TEXT)",
        *(
            f"GRANT {right} ON t TO {guest.user}"
            for right in ["SELECT", "INSERT", "DELETE"][: 2 + (write != "append")]
        ),
    ):
        with pytest.raises(InputError, match="denied"):
            shop.run(guest, stock, write=write)
        assert shop.called == []
        server.sql(statement)
    assert shop.run(guest, stock, write=write).rows == 1
    shop.run(server, stock, write="replace", checkpoint="other.db")
    assert guest.sql("SELECT id, n FROM t") == [("a", 1)]


def test_a_dry_run_leaves_no_table(server, shop):
    shop.run(server, {"a": {}}, write="merge", dry_run=True)
    assert server.sql("SELECT 1 FROM information_schema.tables WHERE table_name = 't' AND "
                      f"'{server.name}' IN (table_schema, table_catalog)") == []  # fmt: skip


def test_a_table_without_transactions_is_refused(mariadb, shop):
    mariadb.sql("CREATE TABLE t (id TEXT) ENGINE = MyISAM")
    with pytest.raises(InputError, match="ENGINE = InnoDB"):
        shop.run(mariadb, {"a": {}})


def test_a_missing_driver_names_the_command(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "pg8000", None)
    with pytest.raises(InputError, match=r"\[postgres\].*pip install.* pg8000$"):
        shop.run("postgresql://127.0.0.1:1/x", {"a": {}}, table="t")


def test_a_job_file_from_table_to_table_shows_and_stores_no_password(server, cli, serve, folder, monkeypatch):
    schema = "public" if server.kind == "postgresql" else server.name
    server.sql("CREATE TABLE k (id TEXT)", "INSERT INTO k VALUES ('a'), ('b')")
    monkeypatch.setenv("DB", server.url)
    api = serve(lambda seen: {"n": 1} if seen.key == "a" else 400)
    Path("job.toml").write_text(f"""
        keys_db = "${{DB}}"
        keys_sql = "select id from k"
        url = "{api.url}/{{id}}"
        output = "${{DB}}"
        table = "{schema}.Detail"
        write = "merge"
    """)
    said = [cli("run", "job.toml", "--dry-run"), cli("run", "job.toml", "--log", "json", code=1)]
    said += [
        cli("errors", "job.toml"),
        cli("status", server.url, "--table", f"{schema}.Detail", "--json"),
    ]
    assert server.sql('SELECT * FROM "Detail"') == [("a", 1)]
    assert f"The table {schema}.Detail of {server.kind}://127.0.0.1" in said[1].stdout
    assert said[2].stdout.startswith(f"{schema}.Detail: 1 key not done")
    assert not any(PASSWORD in each.stdout + each.stderr for each in said)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in folder.iterdir())
