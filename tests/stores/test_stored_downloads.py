"""A Download's checkpoint in a store."""

import asyncio
import threading

import pytest

import batchrunner
from batchrunner import InputError
from tests.alteryx.macros import calling, numbers


@pytest.fixture
def api(serve):
    return serve(lambda seen: 404 if seen.key == "bad" else {"n": seen.number})


def test_a_macro_job_resumes_from_the_store_that_has_its_output(bucket, api, tmp_path):
    calling(tmp_path, f"'{api.url}/' + id", "id; a", method="POST")
    job = {"macro": tmp_path / "m.yxmc", "output": f"{bucket.url}/out.csv", "concurrency": 1}
    first = batchrunner.run(**job, keys=["a", "bad", "b"])
    assert (first.errors["id"].to_list(), b"bad" in bucket.get("out.errors.csv")) == (["bad"], True)
    assert numbers(batchrunner.run(**job, keys=["a", "b", "c"])) == [1, 3, 4]
    assert batchrunner.status(job["output"])["done"] == 3
    assert "left as it is" in str(batchrunner.run(**job, keys=["d", "e"], limit=1))
    assert (bucket.get("out.csv").count(b"\n"), list(tmp_path.rglob("*.db"))) == (4, [])


def test_each_tool_of_a_workflow_has_its_own(bucket, api, tmp_path):
    token_url = f"'{api.url}/in?grant_type=password'"
    flow = calling(tmp_path, f"'{api.url}/' + id", "id; a; b", method="POST", token_url=token_url)
    assert [flow.run(checkpoint=f"{bucket.url}/c.checkpoint.db").calls for _ in range(2)] == [3, 1]
    assert len([name for name in bucket.objects if name.endswith(".checkpoint.db")]) == 2


def test_a_run_that_another_has_overtaken_sends_nothing_again(bucket, api, tmp_path):
    calling(tmp_path, f"'{api.url}/pay?key=' + id", "id; a", method="POST")
    job = {"macro": tmp_path / "m.yxmc", "keys": ["PROJ-1"], "output": f"{bucket.url}/out.csv"}
    other = threading.Thread(target=lambda: batchrunner.run(**job))
    reads = []

    async def overtake(seen, forward):
        """Just after this run has learnt that there is no checkpoint to make its keys from."""
        answer = await forward(seen)
        if seen.key == "out.checkpoint.db" and not other.ident:
            reads.append(seen)
            if len(reads) == 3:  # the first two ask whose it is, and whether a fresh start is due
                other.start()
                await asyncio.to_thread(other.join)
        return answer

    bucket.meddle = overtake
    with pytest.raises(InputError, match="already running"):
        batchrunner.run(**job)
    assert (len(api.seen), batchrunner.run(**job).calls) == (1, 0)
