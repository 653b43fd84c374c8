"""OAuth2's further fields, and refresh tokens that the server replaces."""

import asyncio
import base64
import os
from pathlib import Path
from urllib.parse import parse_qsl, unquote_plus

import keyring
import pytest

from batchrunner import Stopped
from tests.support import interrupt, reply, wait_until, write_keys


@pytest.fixture(autouse=True)
def tokens(tmp_path_factory, monkeypatch):
    """The folder for refresh tokens, in a home of the test's own."""
    home = tmp_path_factory.mktemp("home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    return home / ".batchrunner" / "tokens"


@pytest.fixture
def key_store(key_store, monkeypatch):
    entries = {}
    monkeypatch.setattr(keyring, "set_password", lambda _, name, value: entries.update({name: value}))
    monkeypatch.setattr(keyring, "get_password", lambda _, name: entries.get(name))
    return entries


class Rotating:
    """Each refresh token works once."""

    def __init__(self, serve, life=3600, delay=0.0):
        self.life, self.delay, self.good, self.issued, self.reused = life, delay, "FAKE-first", 0, 0
        self.api = serve(self)
        self.url = self.api.url + "/{id}"
        self.job = {"oauth_url": self.api.url + "/token", "oauth_client_id": "me"}
        self.job["oauth_refresh_token"] = self.good

    def command(self, output, count):
        flags = [part for name, value in self.job.items() for part in ("--" + name.replace("_", "-"), value)]
        return "run", "--keys", write_keys(range(count)), "--url", self.url, "-o", output, *flags

    async def __call__(self, seen):
        if seen.key != "token":
            return {} if seen.headers["Authorization"] == "Bearer FAKE-access" else 401
        form = dict(parse_qsl(seen.body.decode()))
        if (form["grant_type"], form["refresh_token"]) != ("refresh_token", self.good):
            self.reused += 1
            return reply({"error": "invalid_grant", "was": form["refresh_token"]}, 400)
        self.issued += 1
        self.good = f"FAKE-refresh-{self.issued}"
        await asyncio.sleep(self.delay)
        return {"access_token": "FAKE-access", "expires_in": self.life, "refresh_token": self.good}


def test_further_fields_and_a_server_that_decodes_basic_credentials(serve, fetch):
    def strict(seen):
        if seen.key != "token":
            return {}
        pair = base64.b64decode(seen.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        return {"access_token": "token-1"} if unquote_plus(pair) == "me:a+b/c" else 401

    api = serve(strict)
    job = {"oauth_url": api.url + "/token", "oauth_client_id": "me", "oauth_client_secret": "a+b/c"}
    assert fetch(api.url + "/{id}", oauth_fields={"audience": "x y"}, **job).done == 1
    assert api.seen[-2].body == b"grant_type=client_credentials&audience=x+y"


def test_the_successor_wins_until_another_is_configured(serve, fetch, tokens, folder):
    server = Rotating(serve)
    for key in "ABC":
        assert fetch(server.url, [key], workers=2, **server.job).done == 1
    (file,) = [path for path in tokens.iterdir() if not path.suffix]
    assert (file.read_text(), server.issued) == ("FAKE-refresh-3", 3)
    assert os.name == "nt" or (file.stat().st_mode & 0o777, tokens.stat().st_mode & 0o777) == (0o600, 0o700)
    server.good = "FAKE-another"
    with pytest.raises(Stopped, match=r"\[hidden\].*a new oauth_refresh_token"):
        fetch(server.url, ["D"], **server.job)
    assert fetch(server.url, ["D"], **server.job | {"oauth_refresh_token": server.good}).done == 1
    assert not any(b"FAKE" in path.read_bytes() for path in folder.iterdir())


def test_the_key_store_holds_it_and_no_spent_token_is_sent_without_it(serve, fetch, tokens, key_store):
    server = Rotating(serve)
    assert [fetch(server.url, [key], **server.job).done for key in "AB"] == [1, 1]
    assert list(key_store.values()) == ["FAKE-refresh-2"]
    assert not any(b"FAKE" in path.read_bytes() for path in tokens.iterdir())
    key_store.clear()
    with pytest.raises(Stopped, match="Unlock the key store"):
        fetch(server.url, ["C"], **server.job)
    assert server.reused == 0


def test_a_key_store_that_refuses_the_newest(serve, fetch, key_store, monkeypatch):
    server = Rotating(serve)
    fetch(server.url, **server.job)
    monkeypatch.setattr(keyring, "set_password", lambda *_: Path("too long").read_text())
    assert [fetch(server.url, [key], **server.job).done for key in "BC"] == [1, 1]


def test_a_token_is_not_spent_if_its_successor_could_not_be_kept(serve, fetch, tokens):
    server = Rotating(serve)
    tokens.parent.touch()
    with pytest.raises(Stopped, match="Cannot keep the refresh token"):
        fetch(server.url, **server.job)
    assert server.api.seen == []


def test_two_jobs_take_turns(serve, cli):
    server = Rotating(serve, life=0.1, delay=0.05)
    commands = [server.command(output, 60) for output in ("a.csv", "b.csv")]
    jobs = [cli.start(*command, "--rate", "30/s") for command in commands]
    assert [job.wait() for job in jobs] == [0, 0]
    assert (server.issued > 4, server.reused) == (True, 0)


def test_it_survives_a_kill(serve, cli):
    server = Rotating(serve)
    job = cli.start(*server.command("a.csv", 50), "--rate", "5/s")
    wait_until(lambda: len(server.api.seen) > 1)
    job.kill()
    job.wait()
    cli(*server.command("a.csv", 50))
    assert (server.issued, server.reused) == (2, 0)


def test_ctrl_c_waits_for_a_successor_that_is_on_its_way(serve, cli):
    server = Rotating(serve, delay=7)
    job = cli.start(*server.command("a.csv", 5), interruptible=True)
    wait_until(lambda: server.issued)
    interrupt(job)
    job.wait()
    server.delay = 0
    cli(*server.command("a.csv", 5))
    assert server.reused == 0
