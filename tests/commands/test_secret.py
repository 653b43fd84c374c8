"""`batchrunner secret`, and `${NAME}` from the key store."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import batchrunner
from batchrunner.commands.secrets import list_secrets, remove_secret, set_secret
from batchrunner.model.paths import fill_paths
from tests.servers import program
from tests.support import read_csv, wait_until, write_keys

VALUE = "q8Zr2LmX0vB7nK4pT1wY"
SECRETS = "org.freedesktop.secrets"


def test_set_list_and_remove(cli, key_store):
    assert cli("secret", "list").stdout == ""
    said = cli("secret", "set", "SHOP", input=f"\ufeff{VALUE}\r\n")
    set_secret("other", "pässword ")
    assert VALUE not in said.stdout + said.stderr
    assert cli("secret", "list").stdout == "OTHER\nSHOP\n"
    assert f'"{VALUE}"' in key_store.read_text()
    assert "Did you mean 'SHOP'" in cli("secret", "remove", "SHOPS", code=2).stderr
    cli("secret", "remove", "SHOP")
    remove_secret("OTHER")
    assert key_store.read_text() == "{}"


@pytest.fixture
def gnome_keyring(tmp_path_factory, monkeypatch):
    """A real Secret Service, with a bus and a home of its own. Gives a way to send it a D-Bus message."""
    bus_daemon, daemon = program("dbus-daemon", "dbus"), program("gnome-keyring-daemon", "gnome-keyring")
    home = tmp_path_factory.mktemp("keyring")
    for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(home))
    for name in ("PYTHON_KEYRING_BACKEND", "DISPLAY", "WAYLAND_DISPLAY", "GNOME_KEYRING_CONTROL"):
        monkeypatch.delenv(name, raising=False)

    def send(to, path, *message):
        command = ["dbus-send", "--session", "--print-reply", f"--dest={to}", path, *message]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    with ExitStack() as stack:

        def start(*command):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            stack.callback((process := stack.enter_context(subprocess.Popen(command, **pipes))).terminate)
            return process

        bus = start(bus_daemon, "--session", "--nofork", "--print-address")
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", bus.stdout.readline().strip())
        with start(daemon, "--foreground", "--unlock", "--components=secrets").stdin as typed:
            typed.write("password")
        wait_until(lambda: SECRETS in send("org.freedesktop.DBus", "/", "org.freedesktop.DBus.ListNames"))
        yield lambda *message: send(SECRETS, "/org/freedesktop/secrets", *message)


def test_a_real_key_store_serves_a_run_until_it_is_locked(cli, serve, gnome_keyring):
    api = serve(lambda seen: {"n": 1})
    run = "run", "--keys", write_keys([1]), "--url", api.url + "/{id}?shop=${SHOP}", "-o", "out.csv"
    for name in ("SHOP", "OTHER"):
        cli("secret", "set", name, input=f"ü {VALUE}\n")
    cli("secret", "remove", "OTHER")
    assert cli("secret", "list").stdout == "SHOP\n"
    cli(*run)
    assert [seen.query["shop"] for seen in api.seen] == [f"ü {VALUE}"]

    login = "array:objpath:/org/freedesktop/secrets/collection/login"
    gnome_keyring("org.freedesktop.Secret.Service.Lock", login)
    assert "is locked" in cli("secret", "list", code=2).stderr
    assert "locked" in cli(*run, code=2).stderr


def test_a_typed_value_is_not_echoed(cli, key_store):
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    process = cli.start("secret", "set", "SHOP", stdin=theirs, start_new_session=True)
    assert process.stderr.read(9) == "Value for"
    wait_until(lambda: not termios.tcgetattr(theirs)[3] & termios.ECHO)
    os.write(ours, f"{VALUE}\n".encode())
    assert process.wait() == 0
    os.write(theirs, b"end")
    assert VALUE.encode() not in os.read(ours, 1000)
    assert VALUE in key_store.read_text()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "typed", "message"),
    [
        (["SHOP", VALUE], "", "Give only the name"),
        (["SHOP", f"--value={VALUE}"], "", "Give only the name"),
        ([f"SHOP={VALUE}"], "", "Give only the name"),
        (["my shop"], VALUE, "only letters"),
        (["SHOP"], "\n", "empty"),
        (["SHOP"], "a\0b\0", "not UTF-8"),
        (["SHOP"], VALUE * 100, "too long"),
    ],
    ids=range(7),
)
def test_a_refusal_saves_nothing_and_shows_no_value(cli, key_store, arguments, typed, message):
    said = cli("secret", "set", *arguments, input=typed, code=2).stderr
    assert message in said
    assert VALUE not in said
    assert list_secrets() == []


@pytest.mark.parametrize("backend", ["null", "fail"])
def test_without_a_key_store(cli, backend):
    env = {"PYTHON_KEYRING_BACKEND": f"keyring.backends.{backend}.Keyring"}
    said = cli("secret", "set", "SHOP", input=VALUE, env=env, code=2).stderr
    assert "no key store here" in said
    assert "Set an environment variable" in said


def test_a_stored_value_is_a_known_credential(folder, serve, key_store):
    api = serve(lambda seen: {"echo": seen.raw.query["shop"]})
    job = {"url": api.url + "/{id}?shop=${SHOP}", "output": "out.csv"}
    with pytest.raises(batchrunner.InputError, match="batchrunner secret set SHOP"):
        batchrunner.run(keys=write_keys([1]), **job)
    set_secret("SHOP", VALUE)
    batchrunner.run(keys=write_keys([1]), **job)
    set_secret("SHOP", VALUE[::-1])
    batchrunner.run(keys=write_keys([1, 2]), **job)
    assert [seen.raw.query["shop"] for seen in api.seen] == [VALUE, VALUE[::-1]]
    assert [row["echo"] for row in read_csv("out.csv")] == ["[hidden]"] * 2
    assert not any(VALUE.encode() in path.read_bytes() for path in folder.iterdir())


def test_the_environment_comes_first_and_needs_no_keyring(folder, serve, key_store):
    set_secret("SHOP", VALUE)
    api = serve(lambda seen: {"n": 1})
    job = {"keys": write_keys([1]), "url": api.url + "/{id}?shop=${SHOP}", "output": "${SHOP}.csv"}
    code = f"import batchrunner, sys; batchrunner.run(**{job}); assert 'keyring' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"SHOP": "north"}, check=True)
    assert api.seen[0].raw.query["shop"] == "north"


def test_a_secret_may_be_a_database_login_but_no_file_name(key_store):
    set_secret("PW", "a/b")
    set_secret("DB", "postgresql://me:pw@localhost/shop")
    assert fill_paths({"keys_db": "${DB}", "output": "postgresql://me:${PW}@localhost/shop"}) == {
        "keys_db": "postgresql://me:pw@localhost/shop",
        "output": "postgresql://me:a%2Fb@localhost/shop",
    }
    with pytest.raises(batchrunner.InputError, match="would be shown"):
        fill_paths({"output": "${PW}/out.csv"})


def test_shared_credentials_do_not_follow_a_stored_url_to_another_origin(cli, serve, key_store):
    first, second = serve(lambda seen: {"n": 1}), serve(lambda seen: {"n": 2})
    set_secret("HOOK", second.url)
    write_keys([1])
    steps = {"a": first.url, "b": "${HOOK}"}
    Path("job.toml").write_text(
        'headers = { Authorization = "Bearer abcdef" }\n'
        + "".join(
            f'[[steps]]\nname = "{name}"\nkeys = "keys.csv"\nurl = "{url}/{{id}}"\noutput = "{name}.csv"\n'
            for name, url in steps.items()
        )
    )
    assert "different sites" in cli("run", "job.toml", code=2).stderr
    assert not second.seen
