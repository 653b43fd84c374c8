"""Real processes, killed at seeded moments, against servers that misbehave."""

import json
import random
from pathlib import Path

import batchrunner
from tests.remote.fakes import is_submit
from tests.support import ON_WINDOWS, wait_until, write_keys


def write_job(server, depts):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{name} = {toml(item)}" for name, item in value.items()) + "}"
        return json.dumps(value)

    job = {"keys": write_keys(depts, column="dept"), "output": "out.csv", "poll": "10ms", "concurrency": 4}
    lines = [f"{name} = {toml(value)}" for name, value in (job | {server.kind: server.table()}).items()]
    Path("job.toml").write_text("\n".join(lines))


def run_until_killed(cli, server, *, jobs, at_a_submit):
    """Once so many jobs have started, kill the process while the server handles its request."""
    process, calm, were_alive = cli.start("run", "job.toml"), server.before, []

    def kill(seen):
        if len(server.jobs) >= jobs and is_submit(seen) == at_a_submit:
            were_alive.append(process.poll() is None)
            process.kill()
        return calm(seen)

    server.before = kill
    wait_until(lambda: process.poll() is not None)
    server.before = calm
    assert any(were_alive) and process.returncode == (1 if ON_WINDOWS else -9), process.stderr.read()


def test_no_row_starts_twice(cli, server, run):
    chance = random.Random(server.kind)
    depts = [*(f"d{n}" for n in range(36)), "bad"]
    lost = chance.sample(depts[:-1], 3)
    server.after = lambda seen, job: seen.hang_up() if job.values["dept"] in lost else None
    server.uses_per_token, server.most_attempts = 25, 3
    write_job(server, depts)

    for at_a_submit in (True, False, True):
        run_until_killed(cli, server, jobs=len(server.jobs) + chance.randint(3, 9), at_a_submit=at_a_submit)
    result = batchrunner.run("job.toml", quiet=True)

    started = server.started()
    assert len(started) == len(set(started))
    assert result.done + result.failed + result.in_doubt == len(depts) and result.failed == 1
    assert result.in_doubt == 0 if server.kind == "digdag" else 3 <= result.in_doubt <= 6
    for dept, job_id in result.frame.select("dept", "job_id").rows():
        assert server.jobs[job_id].values["dept"] == dept


def test_a_kill_during_an_alteryx_submit_leaves_one_row_in_doubt_with_its_candidate(cli, alteryx):
    write_job(alteryx, "abcde")
    run_until_killed(cli, alteryx, jobs=2, at_a_submit=True)
    result = batchrunner.run("job.toml", quiet=True)
    assert (result.done, result.in_doubt, alteryx.started()) == (4, 1, list("abcde"))
    assert "newest first: 1003 (" in result.first_error and result.first_error.count("(created") == 1
