"""`save`: each reply is a whole file in its own place before its key is done."""

import asyncio
import gzip
import hashlib
import os
import random
import sys
import time
from pathlib import Path, PureWindowsPath

import brotli
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

import batchrunner
from batchrunner import InputError
from batchrunner.macros.http.file_names import FileNames
from batchrunner.macros.http.partial_file import PartialFile
from batchrunner.macros.http.save import listing_of
from batchrunner.macros.templates import Scope
from batchrunner.model.secrets import Secrets
from checkpoints import Checkpoint
from tests.http.test_wire import message, raw, stay  # noqa: F401
from tests.support import read_csv, reply, wait_until, write_keys

SAVE = "pdfs/{id}.pdf"


def pdf(key, size=2_000):
    return b"%PDF-1.7\n" + random.Random(key).randbytes(size)


def pdfs(seen):
    return web.Response(body=pdf(seen.key), content_type="application/pdf")


def on_disk(folder="pdfs"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_output_lists_each_file(serve, fetch):
    api = serve(lambda seen: 404 if seen.key == "B" else pdfs(seen))
    result = fetch(api.url + "/{id}", list("ABC"), save=SAVE, empty_if=404)
    assert on_disk() == {"A.pdf": pdf("A"), "C.pdf": pdf("C")}
    assert result.frame.columns == ["id", "path", "bytes", "sha256"]
    assert result.frame.row(0) == ("A", "pdfs/A.pdf", 2009, hashlib.sha256(pdf("A")).hexdigest())
    assert result.frame.row(1) == ("B", None, None, None)
    assert fetch(api.url + "/{id}", list("ABC"), save=SAVE, empty_if=404, fail_if=418).calls == 0


def test_a_file_that_has_gone_or_shrunk_is_fetched_again(serve, fetch):
    api = serve(pdfs)
    fetch(api.url + "/{id}", list("ABC"), save=SAVE)
    Path("pdfs/A.pdf").unlink()
    Path("pdfs/B.pdf").write_bytes(pdf("B")[:100])
    assert fetch(api.url + "/{id}", list("ABC"), save=SAVE).calls == 2
    assert on_disk() == {f"{key}.pdf": pdf(key) for key in "ABC"}


def test_but_not_by_repeating_an_unsafe_call(serve, fetch):
    api = serve(pdfs)
    job = {"url": api.url + "/{id}", "save": SAVE, "json": {}}
    assert fetch(**job).ok
    Path("pdfs/A.pdf").rename("away.pdf")
    assert "unsafe to repeat" in fetch(**job).first_error
    Path("away.pdf").rename("pdfs/A.pdf")
    assert fetch(**job).ok and len(api.seen) == 1


def test_no_file_of_anyone_elses_is_destroyed(serve, fetch):
    api = serve(pdfs)
    Path("pdfs").mkdir()
    Path("pdfs/B.pdf").write_text("mine")
    with pytest.raises(InputError, match=r"B\.pdf already exists"):
        fetch(api.url + "/{id}", list("AB"), save=SAVE)
    assert not api.seen
    fetch(api.url + "/{id}", save=SAVE)
    Path("pdfs/A.pdf").write_text("with my notes")
    assert fetch(api.url + "/{id}", save=SAVE, fresh=True).ok
    assert on_disk() == {"A.pdf": pdf("A"), "A.pdf.1.old": b"with my notes", "B.pdf": b"mine"}


def test_a_refresh_replaces_the_jobs_own_file(serve, fetch):
    api = serve(lambda seen: web.Response(body=pdf(seen.number)))
    fetch(api.url + "/{id}", save=SAVE)
    assert fetch(api.url + "/{id}", save=SAVE, refresh=0).calls == 1
    assert on_disk() == {"A.pdf": pdf(2)}


def test_two_keys_never_share_a_file(serve, fetch):
    api = serve(pdfs)
    with pytest.raises(InputError, match="would share the file"):
        fetch(api.url + "/{id}", ["abc", "ABC"], save=SAVE)
    fetch(api.url + "/{id}", ["abc"], save=SAVE)
    with pytest.raises(InputError, match="an earlier run saved"):
        fetch(api.url + "/{id}", ["ABC"], save=SAVE)
    assert api.keys == ["abc"]


def test_a_value_makes_no_folder_and_leaves_none(serve, fetch, folder):
    keys = ["../up", "a/b", "a\\b", "~", "CON", "x.", "é" * 300]
    result = fetch(serve(pdfs).url + "/f?id={id}", keys, save="{id}/doc.pdf")
    assert result.ok and len(list(folder.glob("*/doc.pdf"))) == len(keys)


@given(st.lists(st.text(min_size=1).filter(lambda text: text != "_"), min_size=2, max_size=2, unique=True))
def test_any_value_is_one_safe_part_of_a_name_of_its_own(values):
    names = FileNames("out/{id}", Scope({}, Secrets()))
    paths = [PureWindowsPath(names.path((value,))) for value in values]
    assert str(paths[0]) != str(paths[1])
    for path in paths:
        assert path.parts[:-1] == ("out",) and len(path.name.encode()) <= 200
        assert path.name == path.name.strip(". ") and not set(path.name) & set('<>:"|?*\0')


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda: 404, "HTTP 404"),
        (lambda: web.Response(text="<html><body>Please sign in", content_type="text/html"), "a web page"),
        (lambda: reply({"error": "quota used up"}), "reports an error"),
        (lambda: web.Response(body=b""), "empty"),
    ],
)
def test_an_error_is_never_saved(serve, fetch, answer, words):
    result = fetch(
        serve(lambda s: answer() if s.key == "B" else pdfs(s)).url + "/{id}", list("AB"), save=SAVE
    )
    assert words in result.first_error and list(on_disk()) == ["A.pdf"]


@pytest.mark.parametrize("size", [5_000, 900_000])
def test_a_body_that_is_cut_off_is_no_file(raw, fetch, size):  # noqa: F811
    whole = pdf("A", size)
    for cut in (
        message(whole, "length")[:-9],
        message(gzip.compress(whole)[:-9], "close", "Content-Encoding: gzip"),
    ):
        assert "cut off" in fetch(raw(cut).url + "/{id}", save=SAVE, fresh=True).first_error
        assert on_disk() == {}


@pytest.mark.parametrize(
    ("name", "pack"), [("gzip", gzip.compress), ("br", lambda b: brotli.compress(b, quality=1))]
)
def test_a_content_encoding_is_undone(serve, fetch, name, pack):
    whole = pdf("A", 600_000) + bytes(3_000_000)
    api = serve(lambda seen: web.Response(body=pack(whole), headers={"Content-Encoding": name}))
    assert fetch(api.url + "/{id}", save=SAVE).frame["bytes"][0] == len(whole)
    assert on_disk() == {"A.pdf": whole}


@pytest.mark.parametrize("times", [1, 2])
def test_a_gz_file_stays_one(serve, fetch, times):
    packed = gzip.compress(b"a,b\n1,2\n")
    sent = packed if times == 1 else gzip.compress(packed)
    api = serve(lambda seen: web.Response(body=sent, headers={"Content-Encoding": "gzip"}))
    digest = fetch(api.url + "/{id}", save="data/{id}.csv.gz").frame["sha256"][0]
    assert on_disk("data") == {"A.csv.gz": packed} and digest == hashlib.sha256(packed).hexdigest()


def test_only_silence_times_out(serve, raw, fetch):  # noqa: F811
    async def trickle(seen):
        response = web.StreamResponse()
        await response.prepare(seen.raw)
        for _ in range(30):
            await response.write(pdf("A"))
            await asyncio.sleep(0.05)
        return response

    assert fetch(serve(trickle).url + "/{id}", save=SAVE, timeout=1, retries=0).ok
    stalled = raw(message(pdf("B", 400_000), "length")[:-9], stay)
    assert (
        "stalled"
        in fetch(stalled.url + "/{id}", ["B"], save=SAVE, timeout=0.2, retries=0, fresh=True).first_error
    )


@pytest.mark.parametrize("plain_loop", [False, True])
@pytest.mark.parametrize("tls", [False, True])
def test_a_slow_disk_loses_nothing_at_a_hang_up(raw, fetch, monkeypatch, tls, plain_loop):  # noqa: F811
    if plain_loop:
        monkeypatch.setattr("batchrunner.engine.loop.new_loop", asyncio.new_event_loop)
    add = PartialFile._add
    monkeypatch.setattr(PartialFile, "_add", lambda *arguments: time.sleep(0.03) or add(*arguments))
    server = raw(message(whole := pdf("A", 1_500_000), "length"), tls=tls)
    assert fetch(server.url + "/{id}", save=SAVE, retries=0, **server.trust).ok
    assert on_disk() == {"A.pdf": whole}


def test_max_reply_holds_only_if_it_is_given(serve, fetch):
    assert "more than 1,000" in fetch(serve(pdfs).url + "/{id}", save=SAVE, max_reply=1000).first_error


def test_max_reply_holds_for_what_is_unpacked(serve, fetch):
    packed = gzip.compress(b"%PDF-" + bytes(100_000))
    api = serve(lambda _: web.Response(body=packed, headers={"Content-Encoding": "gzip"}))
    assert "more than 1,000" in fetch(api.url + "/{id}", save=SAVE, max_reply=1000).first_error
    assert on_disk() == {}


def test_a_write_that_the_disk_takes_only_in_part_is_no_file(serve, cli):
    resource = pytest.importorskip("resource")
    api = serve(lambda seen: web.Response(body=pdf(seen.key, {"A": 2_000, "B": 1_010_000}[seen.key])))
    job = "run", "--keys", write_keys("AB"), "--url", api.url + "/{id}", "--save", SAVE, "-o", "files.csv"
    run = cli(*job, code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)))
    assert "pdfs/B.pdf is larger than a file may be" in run.stderr
    assert on_disk() == {"A.pdf": pdf("A")}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems sync a folder otherwise, or not at all")
def test_a_file_and_then_its_name_are_synced_before_its_key_is_done(serve, fetch, monkeypatch):
    fsync, record = os.fsync, Checkpoint.record
    synced, durable, verdicts = set(), set(), []

    def watched_fsync(descriptor):
        inode, named = (
            os.fstat(descriptor).st_ino,
            {path.stat().st_ino for path in Path().glob("pdfs/*/*.pdf")},
        )
        fsync(descriptor)
        if inode not in named:
            synced.add(inode)
        for path in Path().glob("pdfs/*/*.pdf"):
            if path.parent.stat().st_ino == inode and path.stat().st_ino in named & synced:
                durable.add(path.as_posix())

    def watched_record(log, group, *others):
        verdicts.extend(listing_of(entry.reply).path in durable for entry in group if entry.state == "done")
        record(log, group, *others)

    monkeypatch.setattr(os, "fsync", watched_fsync)
    monkeypatch.setattr(Checkpoint, "record", watched_record)
    fetch(serve(pdfs).url + "/{id}", list("ABCDEFGH"), save="pdfs/{id}/file.pdf")
    assert verdicts == [True] * 8


def test_logins_signatures_and_redirects_work(serve, fetch):
    store = serve(lambda seen: 400 if "Authorization" in seen.headers else pdfs(seen))

    def gate(seen):
        if seen.key == "login":
            return {"token": f"token-{seen.attempt}"}
        if seen.headers["Authorization"] == "Bearer token-1":
            return reply({"error": "token expired"})
        return reply({}, 302, location=f"{store.url}/{seen.key}") if seen.headers["X-Signed"] else 403

    def sign(request):
        request.headers["X-Signed"] = "yes"

    url = serve(gate).url
    assert fetch(url + "/{id}", save=SAVE, login={"url": url + "/login", "token": "token"}, sign=sign).ok
    assert on_disk() == {"A.pdf": pdf("A")}


@pytest.mark.parametrize("other", [{"records": "a"}, {"reply": "csv"}, {"paginate": "link"}])
def test_settings_for_tables_are_refused(fetch, other):
    with pytest.raises(InputError, match="--save"):
        fetch("http://127.0.0.1:1/{id}", save=SAVE, **other)


def test_paths_start_at_the_job_file_and_its_folder_may_move(serve, folder):
    api = serve(pdfs)
    Path("a").mkdir()
    Path("a/job.toml").write_text(f'url = "{api.url}/{{id}}"\nsave = "{SAVE}"\noutput = "files.csv"')
    batchrunner.run("a/job.toml", keys=["A"], quiet=True, dry_run=True)
    assert [path.name for path in Path("a").iterdir()] == ["job.toml"]
    batchrunner.run("a/job.toml", keys=["A"], quiet=True)
    Path("a").rename("b")
    assert batchrunner.run("b/job.toml", keys=["A"], quiet=True).calls == 0
    assert on_disk("b/pdfs") == {"A.pdf": pdf("A")}


def test_kills_leave_the_same_files_and_no_others(serve, cli):
    api, keys = serve(lambda seen: web.Response(body=pdf(seen.key, 300_000))), list(map(str, range(150)))
    job = "run", "--keys", write_keys(keys), "--url", api.url + "/{id}", "--save", SAVE, "-o", "files.csv"
    for calls in (30, 70, 110):
        process = cli.start(*job, "--concurrency=8")
        wait_until(lambda calls=calls: len(api.seen) >= calls)
        process.kill()
        process.wait()
    cli(*job)
    assert on_disk() == {f"{key}.pdf": pdf(key, 300_000) for key in keys}
    assert [row["id"] for row in read_csv("files.csv")] == keys
    assert len(api.seen) <= len(keys) + 3 * 16


@pytest.mark.parametrize(("span", "ok"), [("bytes 0-2008/2009", True), ("bytes 0-2008/99999", False)])
def test_a_part_of_a_file_is_never_done(serve, fetch, span, ok):
    headers = {"Content-Range": span, "Link": '</B>; rel="next"'}
    api = serve(lambda seen: web.Response(body=pdf("A"), status=206, headers=headers))
    assert fetch(api.url + "/{id}", save=SAVE, paginate="none").ok is ok


def test_a_link_to_the_next_file_is_no_further_page(serve, fetch):
    api = serve(lambda seen: web.Response(body=pdf("A"), headers={"Link": '</B>; rel="next"'}))
    assert fetch(api.url + "/{id}", save=SAVE).ok


def test_tests_see_all_of_a_json_file_and_drop_no_other_for_want_of_a_field(serve, fetch):
    items = list(range(40_000))
    bodies = {"A": {"items": items}, "B": {"items": []}, "C": {"items": items, "state": "partial"}}
    api = serve(lambda seen: bodies.get(seen.key) or pdfs(seen))
    tests = {"empty_if": "!items", "fail_if": "state == 'partial'"}
    result = fetch(api.url + "/{id}", list("ABCD"), save="out/{id}", **tests)
    assert (sorted(on_disk("out")), result.errors["id"].to_list()) == (["A", "D"], ["C"])


@pytest.mark.parametrize("body", [b"Rate limit exceeded", b'{"a": [1, 2', b""])
def test_a_json_file_must_be_one(serve, fetch, body):
    api = serve(lambda seen: web.Response(body=body if seen.key == "B" else b'{"a": 1}\n{"a": 2}\n'))
    assert fetch(api.url + "/{id}", list("AB"), save="out/{id}.json").errors["id"].to_list() == ["B"]


def test_keys_that_were_done_without_save_get_their_files(serve, fetch):
    url = serve().url + "/{id}"
    fetch(url)
    assert fetch(url, save="out/{id}.json", keep=True).frame["path"].to_list() == ["out/A.json"]


def test_a_guess_destroys_no_reply_of_an_unsafe_call(serve, fetch):
    result = fetch(serve(lambda seen: web.Response(text="Receipt 17")).url + "/{id}", save=SAVE, json={})
    assert "A.pdf.1.new" in result.first_error and on_disk() == {"A.pdf.1.new": b"Receipt 17"}


def test_a_stray_web_page_that_was_edited_is_set_aside(serve, fetch):
    def site(seen):
        if seen.key == "A":
            return reply({}, 302, location="/home")
        return web.Response(text="<html>Home", content_type="text/html") if seen.key == "home" else pdfs(seen)

    url = serve(site).url + "/{id}"
    assert fetch(url, save="out/{id}").ok
    Path("out/A").write_text("<html>Mine")
    assert fetch(url, list("ABCD"), save="out/{id}").failed == 1
    assert on_disk("out")["A.1.old"] == b"<html>Mine"
