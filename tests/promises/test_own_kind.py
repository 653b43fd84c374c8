"""A user's own kind of macro gets flags, job files, checks and workers, with no edit to batchrunner."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import batchrunner
from batchrunner import InputError, Reply
from tests.manual.pages import blocks
from tests.support import read_csv, write_keys

LOOKUP = f"{Path(__file__).with_name('own_kind.py')}:Lookup"


def run(macro=LOOKUP, keys="AB", **settings):
    return batchrunner.run(keys=list(keys), macro=macro, output="out.csv", quiet=True, **settings)


@pytest.mark.parametrize("more", [(), ("--workers", 1)])
def test_its_settings_are_flags(serve, cli, more):
    api = serve()
    job = ("run", "--keys", write_keys("AB"), "--macro", LOOKUP, "-o", "out.csv", "--server", api.url)
    cli(*job, "--edition", 3, *more)
    assert (sorted(seen.path for seen in api.seen), len(read_csv("out.csv"))) == (["/3/A", "/3/B"], 2)
    assert "--edition" in cli(*job, "--edition", "x", code=2).stderr
    assert "--edition" in cli(*job, "--editon", 3, code=2).stderr


def test_the_help_lists_its_flags(cli):
    Path("job.toml").write_text(f"macro = '{LOOKUP}'")
    for job in (["--macro", LOOKUP], ["job.toml"]):
        assert "--edition N" in cli("run", *job, "--help").stdout
    assert "--concurrency N" in cli("run", "--macro", "nowhere.py:Kind", "--help").stdout


def test_its_settings_stand_in_a_job_file_and_its_steps(serve, cli):
    api = serve()
    step = f"[[steps]]\nname = 'a'\nkeys = '{write_keys('A')}'\nmacro = '{LOOKUP}'\n"
    Path("job.toml").write_text(f"server = '{api.url}'\n{step}edition = 2")
    cli("run", "job.toml")
    cli("run", "job.toml", "--edition", 4, "--fresh")
    assert [seen.path for seen in api.seen] == ["/2/A", "/4/A"]
    assert "1 of 1 key done" in cli("status", "job.toml").stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs --server"),
        ({"server": "x", "edition": "one"}, "edition must be a whole number"),
        ({"server": "x", "editon": 1}, "Did you mean 'edition'"),
        ({"server": "x", "headers": {"a": "b"}}, "would do nothing here"),
    ],
)
def test_its_settings_are_checked(folder, settings, message):
    with pytest.raises(InputError, match=message):
        run(**settings)


def test_its_replies_are_checked_and_stored_with_their_cost(serve, folder, quick_retries):
    api = serve(lambda seen: {"error": "unknown"} if seen.key == "B" else {"busy": seen.attempt == 1})
    result = run(server=api.url, retry_if="busy")
    assert (result.frame.rows(), result.errors["id"].to_list()) == ([("A", False)], ["B"])
    with closing(sqlite3.connect(result.checkpoint)) as db:
        assert db.execute("select cost from replies where key_id = 1").fetchall() == [('{"credits":2}',)]


class Odd(batchrunner.Macro):
    columns = ("id",)

    async def __call__(self, call):
        replies = {
            "text": Reply("Zürich".encode(), media_type="text/plain", headers={"ETag": "1"}),
            "image": Reply(b"\x89PNG", media_type="image/png"),
            "str": Reply("{}"),
            "returned": ValueError("no such thing"),
        }
        return [replies[id] for (id,) in call.keys]


def test_a_macro_that_does_not_use_send_is_told_what_it_misses(folder, capsys):
    assert run(Odd, ["text"]).ok
    assert "has not used call.send" in capsys.readouterr().err


def test_what_is_no_usable_reply_costs_only_its_key(folder):
    result = run(Odd, ["text", "image", "str", "returned", "raised"], batch_size=5)
    assert result.frame.rows() == [("text", "Zürich")]
    causes = ["neither JSON nor text", "must be bytes", "no such thing", "KeyError"]
    assert all(cause in error for cause, error in zip(causes, result.errors["error"], strict=True))


def test_the_manuals_example_runs(folder, cli):
    Path("hosts.py").write_text(*blocks("docs/macros.md", "python"))
    write_keys(["127.0.0.1"], "hosts.csv", "host")
    cli(*blocks("docs/macros.md", "sh")[0].split()[1:])
    assert [row["address"] for row in read_csv("addresses.csv")] == ["127.0.0.1"]


def kind_of(request, *, each=None, **more):
    """A kind that passes each key to `request`, through `each` if that is given."""

    async def call_it(self, call):
        sends = (lambda key=key: call.send(request, key) for (key,) in call.keys)
        return [await (each(send) if each else send()) for send in sends]

    return type("Kind", (batchrunner.Macro,), {"columns": ("id",), "__call__": call_it, **more})


def test_a_replys_status_and_media_type_are_heeded(folder, quick_retries):
    replies = {
        "A": [Reply(b"{}", 429, headers={"Retry-After": "0.01"}), Reply(b'{"v": 1}', 200)],
        "B": [Reply(b"<html>", 502, "text/html"), Reply(b'{"v": 2}', 200, "Application/JSON; charset=utf-8")],
        "C": [Reply(b'{"v": 3}', 200, "application/geo+json")],
        "D": [Reply(b'{"v": 4}', 404)],
        "E": [Reply(b'{"error": "quota exceeded"}', 200, "application/json; charset=utf-8")],
    }

    async def request(key):
        return replies[key].pop(0)

    result = run(kind_of(request), "ABCDE", version=1)
    assert result.frame.rows() == [("A", 1), ("B", 2), ("C", 3)]
    assert result.errors.select("id", "status").rows() == [("D", 404), ("E", 200)]


@pytest.mark.parametrize(("refused", "calls", "in_doubt"), [("A", "AABC", 0), ("B", "AB", 3)])
def test_an_unsafe_batch_goes_again_only_if_none_of_it_took_effect(folder, refused, calls, in_doubt):
    seen = []

    async def request(key):
        seen.append(key)
        if key == refused and seen.count(key) == 1:
            raise batchrunner.Retry("Nothing happened.", wait=0.01)
        return Reply(b"{}")

    result = run(kind_of(request, idempotent=False), "ABC", version=1, batch_size=3)
    assert ("".join(seen), result.in_doubt) == (calls, in_doubt)


def test_an_exception_in_a_replys_place_does_not_swallow_a_stop(folder):
    seen = []

    async def request(key):
        seen.append(key)
        return Reply(b"{}", 401)

    async def caught(send):
        try:
            return await send()
        except Exception as error:
            return error

    with pytest.raises(batchrunner.Stopped, match="refuses every call"):
        run(kind_of(request, each=caught), map(str, range(1000)), version=1, batch_size=5)
    assert len(seen) < 100


def test_a_failure_to_open_stops_the_run_and_shows_no_credential(folder):
    class Settings(batchrunner.Macro.Settings):
        api_key: str

    async def log_in(self):
        raise ConnectionError(f"Cannot log in with {self.settings.api_key}")

    with pytest.raises(batchrunner.Stopped, match=r"log_in failed.*Cannot log in with \[hidden\]"):
        run(kind_of(None, open=log_in, Settings=Settings), version=1, api_key="open sesame")


@pytest.mark.parametrize("name", ["limit", "url", "version", "timeout"])
def test_a_setting_may_not_take_the_name_of_one_of_ours(folder, name):
    settings = type("Settings", (batchrunner.Macro.Settings,), {"__annotations__": {name: int}, name: 1})
    with pytest.raises(InputError, match=f"has a setting '{name}'.*another name"):
        run(kind_of(None, Settings=settings), **{name: 5})


def test_requests_may_be_gathered_in_a_worker(cli):
    (cli.folder / "kind.py").write_text(
        "import asyncio, batchrunner\n"
        "class Kind(batchrunner.Macro):\n"
        "    columns = ('id',)\n"
        "    async def __call__(self, call):\n"
        "        return await asyncio.gather(*(call.send(self.get, *key) for key in call.keys))\n"
        "    async def get(self, id):\n"
        "        await asyncio.sleep(0)\n"
        "        return batchrunner.Reply(b'[%s]' % id.encode())\n"
    )
    job = ["--macro=kind.py:Kind", "--batch-size=5", "--workers=1", "-o", "out.csv"]
    cli("run", "--keys", write_keys(range(20)), *job)
    assert [row["value"] for row in read_csv("out.csv")] == list(map(str, range(20)))


def test_requests_that_are_gathered_stop_soon_when_all_are_refused(folder):
    seen = []

    async def request(key):
        seen.append(key)
        await asyncio.sleep(0)
        return Reply(b"{}", 401)

    async def gather(self, call):
        return await asyncio.gather(*(call.send(request, key) for key in call.keys), return_exceptions=True)

    with pytest.raises(batchrunner.Stopped, match="refuses every call"):
        run(kind_of(None, __call__=gather), map(str, range(200)), version=1, batch_size=5)
    assert len(seen) < 100


def test_paths_and_lists_of_numbers_are_settings_too(cli):
    Path("kind.py").write_text(
        "import batchrunner, json, pathlib\n"
        "class Kind(batchrunner.Macro):\n"
        " columns = 'id'\n"
        " class Settings(batchrunner.Macro.Settings):\n"
        "  model: pathlib.Path\n"
        "  years: list[int] | None = None\n"
        " async def __call__(self, call):\n"
        "  found = {'stem': self.settings.model.stem, 'sum': sum(self.settings.years)}\n"
        "  return [batchrunner.Reply(json.dumps(found).encode())]\n"
    )
    job = ("run", "--keys", write_keys("A"), "--macro", "kind.py:Kind", "-o", "out.csv", "--model", "a/b.bin")
    cli(*job, "--years", 1, "--years", 2)
    assert read_csv("out.csv") == [{"id": "A", "stem": "b", "sum": "3"}]
    assert run("kind.py:Kind", "A", model=Path("a/b.bin"), years=[1, 2]).calls == 0
    assert "--years" in cli(*job, "--years", "x", code=2).stderr
    with pytest.raises(InputError, match="model must be a path"):
        run("kind.py:Kind", model=5)
