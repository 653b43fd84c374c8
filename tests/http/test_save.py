import gzip
import hashlib
import random
from pathlib import Path

import pytest
from aiohttp import web

from batchrunner import InputError
from tests.support import read_csv, wait_until, write_keys

SAVE = "pdfs/{id}.pdf"


def pdf(key, size=700_000):
    return b"%PDF-1.7\n" + random.Random(key).randbytes(size)


def saved():
    return {path.name: path.read_bytes() for path in Path("pdfs").iterdir()}


def test_good_replies_are_saved_and_no_others(serve, fetch):
    def answer(seen):
        assert seen.headers["Accept-Encoding"] == "gzip, deflate"
        odd = {
            "none": 404,
            "page": web.Response(text="<html>Sign in</html>"),
            "packed": web.Response(body=gzip.compress(pdf("packed")), headers={"Content-Encoding": "gzip"}),
            "cut": web.Response(body=gzip.compress(pdf("cut"))[:-9], headers={"Content-Encoding": "gzip"}),
            "moved": web.Response(status=302, headers={"Location": "/a"}),
        }
        return odd[seen.key] if seen.key in odd else web.Response(body=pdf(seen.key))

    keys = ["a", "CON", "none", "page", "packed", "cut", "moved"]
    result = fetch(serve(answer).url + "/{id}", keys, save=SAVE, empty_if=404)
    assert (result.done, result.failed) == (5, 2)
    assert saved() == {
        "a.pdf": pdf("a"),
        "%43ON.pdf": pdf("CON"),
        "packed.pdf": pdf("packed"),
        "moved.pdf": pdf("a"),
    }
    assert result.frame.row(0) == ("a", "pdfs/a.pdf", len(pdf("a")), hashlib.sha256(pdf("a")).hexdigest())


def test_a_gz_file_stays_as_it_is(serve, fetch):
    packed = gzip.compress(pdf("a"))
    api = serve(lambda _: web.Response(body=packed, headers={"Content-Encoding": "gzip"}))
    fetch(api.url + "/{id}", ["a"], save="pdfs/{id}.gz")
    assert saved() == {"a.gz": packed}


def test_lost_files_come_again_and_no_other_is_destroyed(serve, fetch):
    url = serve(lambda seen: web.Response(body=pdf(seen.key))).url + "/{id}"
    fetch(url, ["a", "b", "c"], save=SAVE)
    Path("pdfs/a.pdf").unlink()
    Path("pdfs/b.pdf").write_bytes(b"edited")
    Path("pdfs/d.pdf").write_bytes(b"mine")
    assert fetch(url, ["a", "b", "c"], save=SAVE, dry_run=True).pending == 2
    assert fetch(url, ["a", "b", "c"], save=SAVE).calls == 2
    for keys, words in [(["d"], "there already"), (["A"], "earlier run"), (["x", "X"], "would share")]:
        with pytest.raises(InputError, match=words):
            fetch(url, keys, save=SAVE)
    assert fetch(url, ["a", "b", "c"], save=SAVE, fresh=True).calls == 3
    assert saved() == {f"{k}.pdf": pdf(k) for k in "abc"} | {"b.pdf.1.old": b"edited", "d.pdf": b"mine"}


def test_kills_leave_the_same_files(serve, cli):
    api, keys = serve(lambda seen: web.Response(body=pdf(seen.key, 20_000))), list(map(str, range(400)))
    command = ["run", "--keys", write_keys(keys), "--url", api.url + "/{id}", "--save", SAVE, "-o", "out.csv"]
    for _ in range(2):
        goal, process = len(api.seen) + 100, cli.start(*command, "--concurrency", 8)
        wait_until(lambda goal=goal: len(api.seen) >= goal)
        process.kill()
        process.wait()
    cli(*command)
    assert saved() == {f"{key}.pdf": pdf(key, 20_000) for key in keys}
    assert len(read_csv("out.csv")) == 400
