"""The same promises, over every kind of macro and against the same API."""

import asyncio
import json
import time
from collections import Counter
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError
from tests.alteryx.macros import EXAMPLES
from tests.support import read_csv, reply, wait_until, write_keys

CONCURRENCY = 4
FUNCTION = """
import json, urllib.request

def fetch(id):
    with urllib.request.urlopen(urllib.request.Request(f"API/EDITION/{id}", method="VERB")) as response:
        return json.load(response)
"""
URL = 'url = "API/EDITION/{id}"\nmethod = "VERB"\n'
KINDS = {
    "request": URL,
    "batches": URL + 'batch_size = 2\nbatch_match = "of"',
    "pages": URL + 'paginate = "link"',
    "function": 'macro = "macro.py:fetch"\nidempotent = IS_SAFE',
    "own": f"""macro = '{Path(__file__).with_name("own_kind.py")}:Lookup'
        server = "API"\nverb = "VERB"\nedition = EDITION\nidempotent = IS_SAFE""",
    "alteryx": 'macro = "fetch.yxmc"\nparams.api = "API"',
    "remote": """poll = "10ms"\nidempotent = IS_SAFE
        [remote]
        url = "API/EDITION/{id}"\nid = "0.of"
        status_url = "API/status/{job_id}"\ndone_if = "ready"\nfailed_if = "broken"
        """,
}


class Api:
    """Answers each key, unless `fault` has another response for the request."""

    def __init__(self):
        self.effects, self.fault = Counter(), lambda seen: None

    async def __call__(self, seen):
        if seen.path.startswith("/status/"):
            return {"ready": True}
        if (response := self.fault(seen)) is not None:
            return response
        keys = seen.key.split(",")
        self.effects.update(keys)
        await asyncio.sleep(0.002)
        return [{"of": key} for key in keys]


class Job:
    def __init__(self, kind, url):
        self.kind, self.url = kind, url

    def write(self, count, *, verb="GET", edition=1):
        def filled(text):
            text = text.replace("IS_SAFE", json.dumps(verb == "GET")).replace("VERB", verb)
            return text.replace("EDITION", str(edition)).replace("API", self.url)

        macro = (EXAMPLES / "fetch_region.yxmc").read_text(encoding="utf-8")
        macro = macro.replace("/regions/", f"/{edition}/")
        macro = macro.replace(">GET<", f">{verb}<").replace("region_id", "id")
        Path("fetch.yxmc").write_text(macro, encoding="utf-8")
        Path("macro.py").write_text(filled(FUNCTION))
        shared = (
            f'keys = "{write_keys(range(1, count + 1))}"\noutput = "out.csv"\nconcurrency = {CONCURRENCY}\n'
        )
        Path("job.toml").write_text(shared + filled(KINDS[self.kind]))
        return "job.toml"

    def answered(self):
        return list(dict.fromkeys(int(row["id"]) for row in read_csv("out.csv")))


@pytest.fixture
def api():
    return Api()


@pytest.fixture(params=KINDS)
def job(request, api, serve, folder, quick_retries):
    return Job(request.param, serve(api).url)


def kill_after(cli, api, file, effects):
    process = cli.start("run", file, "--rate", "200/s")
    wait_until(lambda: api.effects.total() >= effects or process.poll() is not None)
    process.kill()
    process.wait()


def test_kills_lose_nothing_and_repeat_little(job, api, cli):
    file = job.write(120)
    for effects in (30, 70):
        kill_after(cli, api, file, effects)
    cli("run", file)
    assert job.answered() == list(range(1, 121))
    assert api.effects.total() - 120 <= 2 * (2 * CONCURRENCY * (2 if job.kind == "batches" else 1))


def test_an_unsafe_call_is_never_repeated(job, api, cli):
    file = job.write(80, verb="POST")
    kill_after(cli, api, file, 30)
    for flags in ((), ("--fresh",)):
        cli.start("run", file, *flags).communicate()
    assert max(api.effects.values()) == 1
    in_doubt = len(read_csv("out.errors.csv")) if Path("out.errors.csv").exists() else 0
    assert len(job.answered()) + in_doubt == 80 and in_doubt <= 4 * CONCURRENCY


def test_a_limit_that_nobody_stated_costs_no_key(job, api):
    accepted = []

    def limit(seen):
        if sum(at > seen.at - 0.2 for at in accepted[-20:]) >= 20:
            return reply({}, 429)
        return accepted.append(seen.at)

    api.fault = limit
    assert batchrunner.run(job.write(120), quiet=True).ok
    assert job.answered() == list(range(1, 121))


def test_an_outage_costs_no_key(job, api):
    ends = []

    def outage(seen):
        if api.effects.total() >= 10:
            ends.append(time.perf_counter() + 1.5)
            return reply({}, 503, retry_after=0) if seen.at < ends[0] else None
        return None

    api.fault = outage
    assert batchrunner.run(job.write(60), quiet=True).ok
    assert job.answered() == list(range(1, 61))


def test_one_bad_key_costs_one_key(job, api):
    api.fault = lambda seen: 422 if "7" in seen.key.split(",") else None
    result = batchrunner.run(job.write(20), quiet=True)
    assert (result.ok, [row["id"] for row in read_csv("out.errors.csv")]) == (False, ["7"])
    assert job.answered() == [n for n in range(1, 21) if n != 7]


def test_no_reply_is_reused_after_a_change(job, api):
    batchrunner.run(job.write(6), quiet=True)
    assert batchrunner.run(job.write(6), quiet=True).calls == 0
    if job.kind == "alteryx":  # whose keys are its requests, so that another one is simply new
        assert batchrunner.run(job.write(6, edition=2), quiet=True).calls == 6
        return
    with pytest.raises(InputError, match="has changed"):
        batchrunner.run(job.write(6, edition=2), quiet=True)
    assert api.effects.total() == 6
