"""The manual's nightly job, for five nights. Each run has a new machine, and each night's first is killed."""

import asyncio
import json
import random
import threading
from pathlib import Path

import pytest

from batchrunner.job.files import JobFiles
from batchrunner.model.urls import as_url
from checkpoints import Checkpoint
from tests.manual.pages import blocks
from tests.support import Cli, wait_until

HEAD = "orders.checkpoint.db"


def orders(customer, version):
    """From none to three, so that a change also takes rows away."""
    return [{"order_id": customer * 10 + n, "version": version} for n in range((customer + version) % 4)]


class Nightly:
    def __init__(self, database, bucket, serve, new_folder):
        self.database, self.bucket, self._new_folder = database, bucket, new_folder
        self.versions, self.fetched = {}, {}
        """By customer: as the shop has them, and as the table should."""
        self.may_answer = lambda seen: True
        self.api, self.machines = serve(self._answer), []
        self._random, self._gone = random.Random(15), {}
        database.sql("CREATE TABLE customers (customer_id bigint PRIMARY KEY, updated_at timestamptz)")
        (job,) = blocks("docs/tasks/nightly.md", "toml")
        assert len(job.splitlines()) <= 12
        self._job = job.replace("https://api.example.com", self.api.url).replace("s3://my-bucket", bucket.url)

    async def _answer(self, seen):
        while not self.may_answer(seen):
            await asyncio.sleep(0.005)
        customer = int(seen.path.split("/")[2])
        version = self.versions[customer]
        return {"of": customer, "at": version, "orders": orders(customer, version)}

    def live_a_day(self, day):
        """Customers come, change, go and come back. Gives those that are due."""
        some = self._random.sample(sorted(self.versions), 40 if self.versions else 0)
        back, self._gone = self._gone, {each: self.versions.pop(each) for each in some[:6]}
        self.versions |= dict.fromkeys(
            [*some[6:], *range(day * 1000, day * 1000 + (20 if some else 150))], day
        )
        self.versions |= {each: day if each % 2 else version for each, version in back.items()}
        rows = [f"({each}, '2026-03-0{version} 12:00:00.25+00')" for each, version in self.versions.items()]
        self._random.shuffle(rows)
        self.database.sql("TRUNCATE customers", f"INSERT INTO customers VALUES {', '.join(rows)}")
        due = {each for each, version in self.versions.items() if self.fetched.get(each) != version}
        self.fetched |= self.versions
        return due

    def start(self):
        """On a machine that has nothing but the job file."""
        self.api.forget()
        work, home, temporary = (self._new_folder(name) for name in ("work", "home", "temporary"))
        Path(work, "nightly.toml").write_text(self._job)
        variables = {"DATABASE_URL": self.database.url, "API_TOKEN": f"token-{len(self.machines)}"}
        variables |= dict.fromkeys(["HOME", "USERPROFILE", "XDG_CACHE_HOME"], str(home))
        variables |= dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(temporary))
        self.machines.append(Cli(work))
        return self.machines[-1].start("run", "nightly.toml", "--log", "json", env=variables)

    def finish(self):
        out, err = (process := self.start()).communicate(timeout=120)
        assert (process.returncode, err) == (0, ""), out
        return json.loads(out.splitlines()[-1])

    def called(self):
        return sorted(int(seen.path.split("/")[2]) for seen in self.api.seen)

    def saved(self):
        """The customers of whom the store has a reply that is up to date."""
        with Checkpoint.open(JobFiles.around(as_url(f"{self.bucket.url}/{HEAD}")).checkpoint) as log:
            replies = [json.loads(each.reply["body"]) for each in log.stored_replies()]
        return {each["of"] for each in replies if each["at"] == self.versions.get(each["of"])}

    def table(self):
        if not self.database.sql("SELECT to_regclass('orders')")[0][0]:
            return []
        return self.database.sql("SELECT customer_id, order_id, version FROM orders ORDER BY 1, 2")

    def right_table(self):
        nothing = [{"order_id": None, "version": None}]
        return [
            (customer, *order.values())
            for customer, version in sorted(self.fetched.items())
            for order in orders(customer, version) or nothing
        ]


def kill(process):
    assert process.poll() is None, process.communicate()
    process.kill()
    process.wait()


def once_some_replies_are_in_the_store(job, due):
    job.may_answer = lambda seen: seen.number <= 10
    process = job.start()
    wait_until(lambda: len(job.api.seen) > 10 and len(job.saved() & due) == 10)
    kill(process)


def before_any_reply(job, due):
    job.may_answer = lambda seen: False
    process = job.start()
    wait_until(lambda: job.api.seen)
    kill(process)


def in_the_middle_of_the_merge(job, due):
    job.database.sql(
        "CREATE TABLE stalls AS SELECT 1",
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           WHILE EXISTS (SELECT FROM stalls) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN NEW; END $$""",
        "CREATE TRIGGER stall AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION stall()",
    )
    process = job.start()
    asleep = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    wait_until(lambda: job.database.sql(asleep))
    kill(process)
    job.database.sql("DELETE FROM stalls")


def at_a_save(job, is_the_one, *, it_arrives):
    reached, killed = threading.Event(), threading.Event()

    async def meddle(seen, forward):
        if not (seen.method == "PUT" and seen.key == HEAD and is_the_one()):
            return await forward(seen)
        if it_arrives:
            await forward(seen)
        reached.set()
        await asyncio.to_thread(killed.wait, 60)
        return 500

    job.bucket.meddle = meddle
    process = job.start()
    wait_until(reached.is_set)
    kill(process)
    job.bucket.meddle = None
    killed.set()


def between_the_commit_of_the_table_and_that_of_the_checkpoint(job, due):
    at_a_save(job, lambda: job.table() == job.right_table(), it_arrives=False)


def while_a_save_is_on_its_way(job, due):
    job.may_answer = lambda seen: seen.number <= 30
    at_a_save(job, lambda: len(job.api.seen) > 30, it_arrives=True)


KILLS = [
    once_some_replies_are_in_the_store,
    before_any_reply,
    in_the_middle_of_the_merge,
    between_the_commit_of_the_table_and_that_of_the_checkpoint,
    while_a_save_is_on_its_way,
]


@pytest.fixture
def job(postgres, bucket, serve, tmp_path_factory):
    yield (nightly := Nightly(postgres, bucket, serve, tmp_path_factory.mktemp))
    for machine in nightly.machines:
        machine.end_all()


def test_the_table_is_right_each_morning_and_only_due_keys_were_called(job):
    for day, kill_the_run in enumerate(KILLS, 1):
        yesterday, due = job.table(), job.live_a_day(day)
        kill_the_run(job, due)
        first, saved = job.called(), job.saved()
        assert set(first) <= due and len(set(first)) == len(first)
        assert job.table() in (yesterday, job.right_table())

        job.may_answer = lambda seen: True
        summary = job.finish()
        assert job.table() == job.right_table()
        assert job.called() == sorted(due - saved)
        assert (summary["state"], summary["done"]) == ("done", len(job.versions))
    assert job.finish()["calls"] == 0 and job.table() == job.right_table()
