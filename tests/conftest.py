import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import batchrunner
from tests import servers
from tests.support import Api, Cli

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_key_store(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")


@pytest.fixture(autouse=True)
def usual_recursion_limit():
    """A deeply nested formula raises it, and that would let later tests read deeper replies."""
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


@pytest.fixture
def key_store(no_key_store, monkeypatch, tmp_path_factory):
    """An empty key store of the test's own, for commands too. Gives the JSON file that holds it."""
    file = tmp_path_factory.mktemp("key-store") / "entries.json"
    file.write_text("{}")
    monkeypatch.setenv("TEST_KEY_STORE", str(file))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "tests.key_store.FileKeyring")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=os.pathsep)
    monkeypatch.setattr("keyring.core._keyring_backend", None)  # which keyring chooses only once
    return file


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(folder):
    """Runs the command in a real process, in the working folder."""
    runner = Cli(folder)
    yield runner
    runner.end_all()


@pytest.fixture
def serve():
    """Starts a server on loopback around a handler, which takes a `Seen` request."""
    started = []

    def start(handler=None, **options):
        started.append(Api(handler, **options))
        return started[-1]

    yield start
    for api in started:
        api.close()


@pytest.fixture
def quick_retries(monkeypatch):
    """Take the waiting out of retries that happen in this process."""
    monkeypatch.setattr("batchrunner.engine.retry._BACKOFF", lambda _: 0.01)


@pytest.fixture
def fetch(folder, quick_retries):
    """Runs a job in this process: `fetch(url, keys)`, with the key column `id`."""

    def run(url, keys=("A",), **settings):
        return batchrunner.run(
            **{"url": url, "keys": keys, "output": "out.parquet", "quiet": True} | settings
        )

    return run


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with servers.mariadb() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, tmp_path, monkeypatch):
    """An empty database, with its `url` and a way to run `sql`."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("APPDATA", str(tmp_path))  # so that nothing is read from the real home
    return postgres_server.new_database()


@pytest.fixture
def mariadb(mariadb_server):
    return mariadb_server.new_database()


def pytest_addoption(parser):
    parser.addoption("--soak-kills", type=int, default=0, help="kills in all, for a long soak")
