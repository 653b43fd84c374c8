"""Every example in the manual runs: each page from top to bottom, in a copy of examples/.

| fence             | the test                                                                    |
|-------------------|-----------------------------------------------------------------------------|
| sh, sh exit=3     | runs each command                                                           |
| console           | finds each line in what the commands above printed                          |
| toml NAME         | saves the job. It runs it too, unless the page has a command that does.     |
| toml NAME written | finds these settings in that file                                           |
| toml, toml on=JOB | runs these settings on top of a plain job, or of that one                   |
| python            | runs the code                                                               |
| python NAME       | saves the file                                                              |
| csv NAME          | finds these lines at the top of that file                                   |
| sql               | runs the query on the checkpoint of stores.toml                             |
"""

import re
import shlex
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import trustme

import batchrunner
from tests.alteryx.test_scripts import sales  # noqa: F401
from tests.manual.pages import PAGES, ROOT, all_blocks, blocks
from tests.remote.fakes import Alteryx, Digdag
from tests.support import write_keys

PLAIN_JOB = {"keys": "regions.csv", "url": "https://api.example.com/regions/{region_id}", "output": "out.csv"}
IN_PLACE_OF = {"keys_sql": "keys", "alteryx_server": "url", "digdag": "url", "remote": "url"}
ELSEWHERE = {
    "python3 -m venv": ".ci/run",
    "python -m venv ../peers": "benchmarks/",
    "0 2 * * *": "tests/scheduling/test_examples.py",
    "@echo off": "tests/scheduling/test_examples.py",
    "name: orders": "tests/scheduling/test_examples.py",
    "import json\nfrom datetime": "tests/scheduling/test_examples.py",
    "def main(minimum": "tests/alteryx/test_scripts.py",
    "    # Tool ": "tests/alteryx/test_scripts.py",
}
"""The start of each example that needs a test of its own, and where that is."""


class Reader:
    """Follows one page."""

    def __init__(self, page, addresses, cli, monkeypatch):
        self.page, self.addresses, self.cli, self.monkeypatch = page, addresses, cli, monkeypatch
        self.printed, self.names, self.jobs = "", {}, 0

    def aimed(self, text):
        for old, new in self.addresses.items():
            text = text.replace(old, new)
        assert not re.search(r"https://|:8750", text), "an example may call only our own servers"
        return text

    def sh(self, text, *words):
        self.printed, code = "", int(words[0].removeprefix("exit=")) if words else 0
        for line in text.splitlines():
            match shlex.split(line, comments=True):
                case ["export", setting]:
                    self.monkeypatch.setenv(*setting.split("="))
                case ["python", *arguments]:
                    subprocess.run([sys.executable, *arguments], check=True)
                case program, *arguments:
                    assert program == "batchrunner"
                    done = self.cli(*arguments, code=code, input="typed-at-the-prompt")
                    self.printed += done.stdout + done.stderr

    def console(self, text):
        printed = " ".join(self.printed.split())
        assert [line for line in text.splitlines() if " ".join(line.split()) not in printed] == [], printed

    def toml(self, text, name="on=", how=None):
        settings = tomllib.loads(text)
        if how == "written":
            assert settings.items() <= tomllib.loads(Path(name).read_text(encoding="utf-8")).items()
        elif name.startswith("on="):
            self._run_on(name.removeprefix("on="), settings)
        else:
            if Path(name).exists():  # in examples/
                assert Path(name).read_text(encoding="utf-8") == text
            Path(name).write_text(text, encoding="utf-8")
            if f"batchrunner run {name}" not in "".join(blocks(self.page, "sh")):
                self._run_on(name, {})

    def _run_on(self, job, settings):
        self.jobs += 1
        replaced = {IN_PLACE_OF.get(name) for name in settings}
        plain = {name: self.aimed(value) for name, value in PLAIN_JOB.items() if name not in replaced}
        settings = settings if job else plain | settings
        result = batchrunner.run(job or None, **settings, checkpoint=f"{self.jobs}.checkpoint.db")
        assert result.ok and result.calls and result.rows

    def python(self, text, name=None):
        if name:
            Path(name).write_text(text, encoding="utf-8")
        else:
            exec(text, self.names)
            assert self.names["result"].ok

    def csv(self, text, name):
        assert Path(name).read_text(encoding="utf-8").startswith(text)

    def sql(self, text):
        with closing(sqlite3.connect("stores.checkpoint.db")) as checkpoint:
            assert all(checkpoint.execute(text).fetchone())

    def text(self, _):
        """A diagram."""


class Needs:
    """What a page takes for granted, by the name of its file."""

    def __init__(self, request, addresses):
        self.fixture, self.addresses = request.getfixturevalue, addresses
        self.setenv = self.fixture("monkeypatch").setenv

    def alteryx(self):
        self.fixture("sales").save()
        for path in Path("work").iterdir():
            path.rename(path.name)

    alteryx_scripts = alteryx

    def credentials(self):
        self.fixture("key_store")

    def databases(self):
        database = self.fixture("postgres")
        database.sql("CREATE TABLE customers AS SELECT 1 AS customer_id, now() AS updated_at")
        self.setenv("DATABASE_URL", database.url)

    def logins(self):
        self.setenv("PRIVATE_KEY", trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode())

    def macros(self):
        write_keys(["127.0.0.1"], "hosts.csv", "host")

    def nightly(self):
        self.databases()
        self.object_stores()

    def object_stores(self):
        bucket = self.fixture("bucket")
        bucket.put("in/regions.csv", (ROOT / "examples/regions.csv").read_bytes())
        self.addresses["s3://my-bucket"] = bucket.url

    def pace(self):
        Path("model.py").write_text("def score(region_id):\n    return len(region_id)")

    def remote_jobs(self):
        alteryx, digdag = Alteryx(self.fixture("serve")), Digdag(self.fixture("serve"))
        for server in (alteryx, digdag):
            server.end_all()
        self.addresses["https://alteryx.example.com"] = alteryx.url
        self.addresses["https://digdag.example.com"] = digdag.url
        self.addresses["61d5f0a2c3b4e5f6a7b8c9d0"] = "app1"
        self.setenv("ALTERYX_KEY", "analyst")
        self.setenv("ALTERYX_SECRET", alteryx.SECRET)


def own_blocks(page):
    return [block for block in all_blocks(page) if not block.text.startswith(tuple(ELSEWHERE))]


@pytest.mark.parametrize("page", [page for page in PAGES if own_blocks(page)])
def test_a_page_can_be_followed(page, examples, addresses, cli, monkeypatch, request):
    if prepare := getattr(Needs(request, addresses), Path(page).stem.replace("-", "_"), None):
        prepare()
    reader = Reader(page, addresses, cli, monkeypatch)
    for language, words, text in own_blocks(page):
        getattr(reader, language)(reader.aimed(text), *words)


def test_each_example_that_is_left_out_exists():
    texts = [block.text for page in PAGES for block in all_blocks(page)]
    assert [start for start in ELSEWHERE if not any(text.startswith(start) for text in texts)] == []
