"""`sign`, its recipes in the manual, and client certificates."""

import hashlib
import hmac
import re
import ssl
from pathlib import Path
from urllib.parse import parse_qs

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization as pem

import batchrunner
from batchrunner import InputError, Stopped
from tests.manual.pages import blocks
from tests.support import reply, write_keys

HMAC, AWS, JWT = blocks("docs/logins.md", "python")


def written(source):
    Path("signing.py").write_text(source)
    return "signing.py:sign"


@pytest.mark.parametrize("workers", [None, 2])
def test_the_hmac_recipe_signs_each_try_and_page(serve, fetch, monkeypatch, workers):
    def check(seen):
        message = f"{seen.headers['X-Timestamp']}POST{api.url}{seen.target}".encode() + seen.body
        if seen.headers.getall("X-Signature") != [hmac.new(b"sesame", message, "sha256").hexdigest()]:
            return 401
        return (
            500 if seen.attempt == 1 else reply([seen.target], link="" if seen.query else "<?p=2>; rel=next")
        )

    api = serve(check)
    monkeypatch.setenv("SECRET", "sesame")
    job = {"json": {"q": "{id}"}, "idempotent": True, "paginate": "link", "workers": workers}
    assert fetch(api.url + "/{id}", ["a b", "é"], sign=written(HMAC), **job).rows == 4


def test_the_aws_recipe(serve, fetch, folder, monkeypatch):
    def check(seen):
        """Signature Version 4, from what has arrived."""
        scope, names, signature = re.findall(
            r"(?:=ID/|Headers=|Signature=)([^,]+)", seen.headers["Authorization"]
        )
        lines = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
        query = "&".join(sorted(seen.target.partition("?")[2].split("&")))
        canonical = "\n".join(["PUT", seen.path, query, lines, names, hashlib.sha256(seen.body).hexdigest()])
        text = f"AWS4-HMAC-SHA256\n{seen.headers['X-Amz-Date']}\n{scope}\n"
        key = b"AWS4sesame"
        for part in [*scope.split("/"), text + hashlib.sha256(canonical.encode()).hexdigest()]:
            key = hmac.digest(key, part.encode(), "sha256")
        return dict(seen.headers) if key.hex() == signature and "host" in names else 403

    aws = {"ACCESS_KEY_ID": "ID", "SECRET_ACCESS_KEY": "sesame", "SESSION_TOKEN": "FAKE7f3a91c2e5d80b46"}
    aws |= {"CONFIG_FILE": "none", "SHARED_CREDENTIALS_FILE": "none"}
    for name, value in (aws | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    result = fetch(
        serve(check).url + "/x?q={id}&a=1", ["a b/é"], method="PUT", json=["{id}"], sign=written(AWS)
    )
    row = result.frame.row(0, named=True)
    assert (row["Authorization"], row["X-Amz-Security-Token"], row["X-Amz-Date"][-1]) == (
        "[hidden]",
        "[hidden]",
        "Z",
    )


def test_the_jwt_recipe_from_a_job_file_in_another_folder(serve, folder, monkeypatch):
    def check(seen):
        if seen.key != "token":
            return {} if seen.headers["Authorization"] == "Bearer token-1" else 401
        public = pem.load_pem_private_key(key, None).public_key()
        jwt.decode(
            parse_qs(seen.body.decode())["assertion"][0], public, ["RS256"], audience=api.url + "/token"
        )
        return {"access_token": "token-1", "expires_in": 3600}

    api, key = serve(check), trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes()
    monkeypatch.setenv("PRIVATE_KEY", key.decode())
    login = blocks("docs/logins.md", "toml")[-1].replace("https://login.example.com", api.url)
    written(JWT)
    Path("job.toml").write_text(
        f'keys = "{write_keys("AB")}"\nurl = "{api.url}/{{id}}"\noutput = "o.csv"\n{login}'
    )
    monkeypatch.chdir(folder.parent)
    assert batchrunner.run(folder / "job.toml", quiet=True).done == 2


def test_what_it_adds_stays_off_the_disk_and_away_from_other_origins(serve, fetch, folder):
    async def sign(request):
        request.headers["X-Proof"] = "FAKE-" + request.url[-1]
        request.url += "?sig=FAKE7f3a91c2e5d80b46"

    def answer(seen):
        if seen.key == "C":
            return reply({}, 302, location=elsewhere.url + "/C")
        return {"url": seen.target} if seen.key == "A" else reply([seen.target, dict(seen.headers)], 400)

    elsewhere = serve()
    assert fetch(serve(answer).url + "/{id}", list("ABC"), sign=sign).done == 2
    assert [(seen.target, "X-Proof" in seen.headers) for seen in elsewhere.seen] == [("/C", False)]
    assert not any(b"FAKE" in path.read_bytes() for path in folder.iterdir())


def test_an_exception_costs_one_key_or_stops_the_run(serve, fetch):
    def sign(request):
        request.headers["X-N"] = str(int(request.url.rpartition("/")[2]))

    api = serve()
    result = fetch(api.url + "/{id}", ["1", "x", "2"], method="POST", sign=sign)
    assert (result.done, result.failed, sorted(api.keys)) == (2, 1, ["1", "2"])
    with pytest.raises(Stopped, match="sign function raised ValueError"):
        fetch(api.url + "/{id}", list("abcdefghij"), sign=sign, output="other.csv")


@pytest.mark.parametrize(
    ("sign", "message"),
    [
        (lambda request: {"X": "y"}, "return nothing"),
        (lambda request: request.headers.update(X=1), "each header text"),
        (lambda request: request.headers.update(X="a\r\nY: b"), "line break"),
        (lambda request: setattr(request, "url", "http://127.0.0.1:1/"), "another site"),
    ],
)
def test_a_function_that_needs_mending(serve, fetch, sign, message):
    api = serve()
    with pytest.raises(Stopped, match=message):
        fetch(api.url + "/{id}", sign=sign)
    assert api.seen == []


def test_an_edit_is_a_change_and_a_new_secret_is_none(serve, fetch, monkeypatch):
    url = serve().url + "/{id}"
    for secret, calls in ("one", 1), ("two", 0):
        monkeypatch.setenv("SECRET", secret)
        assert fetch(url, sign=written(HMAC)).calls == calls
    with pytest.raises(InputError, match="sign has changed"):
        fetch(url, sign=written(HMAC + "    request.url += '?v=2'\n"))


@pytest.fixture
def mutual(folder, serve):
    """Starts a server that asks for a client certificate, and says whether it got one."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    client = authority.issue_cert("me.example")
    client.private_key_and_cert_chain_pem.write_to_path("both.pem")
    client.cert_chain_pems[0].write_to_path("me.crt")
    client.private_key_pem.write_to_path("me.key")

    def start(onward=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_OPTIONAL

        def answer(seen):
            if seen.key == "away":
                return reply({}, 302, location=onward)
            return {"shown": bool(seen.transport.get_extra_info("peercert"))}

        return serve(answer, tls=context)

    return start


@pytest.mark.parametrize("files", ["both.pem", [Path("me.crt"), "me.key"]])
def test_a_client_certificate_is_shown_to_the_api_alone(mutual, fetch, files):
    api = mutual(mutual().url + "/A")
    result = fetch(api.url + "/{id}", ["A", "away"], ca_file="ca.pem", client_cert=files)
    assert result.frame["shown"].to_list() == [True, False]


@pytest.mark.parametrize(
    ("files", "message"),
    [("me.crt", "with both"), ("none.pem", "No such file"), (["me.crt", "locked.key"], "is encrypted")],
)
def test_a_certificate_that_cannot_be_used(mutual, fetch, files, message):
    key = pem.load_pem_private_key(Path("me.key").read_bytes(), None)
    locked = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.BestAvailableEncryption(b"pw"))
    Path("locked.key").write_bytes(locked)
    with pytest.raises(InputError, match=message):
        fetch(mutual().url + "/{id}", client_cert=files)


def test_an_upload_is_signed_whole_and_with_its_token(serve, fetch):
    def sign(request):
        request.headers["X-Sum"] = hashlib.sha256(request.body).hexdigest()

    api = serve(lambda seen: "a/b+c" if seen.key == "login" else {})
    Path("a.txt").write_text("{@token} stays")
    job = {"files": {"file": "{id}"}, "form": {"t": "{@token}"}, "login": {"url": api.url + "/login"}}
    assert fetch(api.url, ["a.txt"], sign=sign, **job).done == 1
    seen = api.seen[-1]
    assert (seen.body.count(b"\r\na/b+c\r\n"), seen.body.count(b"{@token} stays")) == (1, 1)
    assert seen.headers["X-Sum"] == hashlib.sha256(seen.body).hexdigest()


@pytest.mark.parametrize(
    "added",
    [
        "&api_key=Zk3jH8s9%2FQw2LmN7pX4vBa1&nonce=Hq7Xz81LmPw39KdTt5",
        '{"api_key": "Zk3jH8s9\\/Qw2LmN7pX4vBa1", "nonce": "Hq7Xz81LmPw39KdTt5"}',
        "<ApiKey><![CDATA[Zk3jH8s9/Qw2LmN7pX4vBa1]]></ApiKey>",
        '<auth apiKey="Zk3jH8s9/Qw2LmN7pX4vBa1" nonce="Hq7Xz81LmPw39KdTt5"/>',
        '--b\r\nContent-Disposition: form-data; name="api_key"\r\n\r\nZk3jH8s9/Qw2LmN7pX4vBa1\r\n--b--',
    ],
)
def test_a_credential_that_is_added_to_the_body_stays_out(serve, fetch, added):
    def echo(seen):
        got = {"sent": seen.body.decode(), "read": "Zk3jH8s9/Qw2LmN7pX4vBa1", "n": "Hq7Xz81LmPw39KdTt5"}
        return reply(got, 400 if seen.key == "B" else 200)

    def sign(request):
        request.body = added.encode()

    result = fetch(serve(echo).url + "/{id}", ["A", "B"], form={"a": "1"}, sign=sign, output="out.csv")
    assert (result.done, result.failed) == (1, 1)
    assert "[hidden],Hq7Xz81LmPw39KdTt5" in Path("out.csv").read_text()
    assert not [path for path in Path().glob("out*") if b"Qw2LmN7p" in path.read_bytes()]
