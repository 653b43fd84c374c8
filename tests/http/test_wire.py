"""Replies that break off, processes that stall, and proxies, against servers that speak raw bytes."""

import asyncio
import gzip
import socket
import socketserver
import ssl
import struct
import sys
import threading
import time
import zlib
from contextlib import suppress
from functools import partial

import brotli
import psutil
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

import batchrunner
from batchrunner.macros.http.compression import unpacked
from batchrunner.macros.http.messages import Request
from batchrunner.macros.http.proxies import proxy_for
from batchrunner.macros.http.wire import Wire
from batchrunner.model.secrets import Secrets
from tests.support import UNDER_WINE, read_csv, skip_tls_under_wine, wait_until, write_keys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TEXT = "".join(f"line {number}\n" for number in range(20_000)).encode()
PACKED = {
    "gzip": ("gzip", gzip.compress(TEXT)),
    "x-gzip": ("X-Gzip", gzip.compress(TEXT)),
    "members": ("gzip", gzip.compress(TEXT[:999]) + gzip.compress(b"") + gzip.compress(TEXT[999:])),
    "twice": ("deflate, gzip", gzip.compress(zlib.compress(TEXT))),
    "deflate": ("deflate", zlib.compress(TEXT)),
    "brotli": ("br", brotli.compress(TEXT, quality=4)),
    "zstandard": ("zstd", zstd.compress(TEXT[:999]) + zstd.compress(TEXT[999:])),
    "bare deflate": ("deflate", zlib.compress(TEXT, wbits=-15)),
}
FRAMINGS = ["length", "chunked", "close"]
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def message(body, framing="close", *headers, status=200):
    lines = [f"HTTP/1.1 {status} Whatever", "Connection: close", *headers]
    if framing == "length":
        lines.append(f"Content-Length: {len(body)}")
    if framing == "chunked":
        lines.append("Transfer-Encoding: chunked")
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    return "\r\n".join([*lines, "", ""]).encode() + body


def pause(connection):
    time.sleep(0.05)


def reset(connection):
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)


def close_notify(connection):
    connection.unwrap()


def stay(connection):
    connection.recv(1)


def endlessly(data):
    def send(connection):
        for _ in range(6000):
            connection.sendall(data)
            time.sleep(0.01)

    return send


@pytest.fixture
def raw(folder):
    """Starts a server that answers each request with the same steps (bytes, or functions), then closes."""
    servers = []

    def start(*steps, tls=False):
        if tls:
            skip_tls_under_wine()
            authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.cert_pem.write_to_path("ca.pem")

        def handle(plain, *_):
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError), context.wrap_socket(plain, server_side=True) if tls else plain as peer:
                if request := peer.recv(65536):
                    server.requests.append(request)
                    for step in steps:
                        step(peer) if callable(step) else peer.sendall(step)

        servers.append(server := socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle))
        server.daemon_threads, server.requests = True, []
        server.url = f"http{'s' * tls}://127.0.0.1:{server.server_address[1]}"
        server.trust = {"ca_file": "ca.pem"} if tls else {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def get(folder, quick_retries):
    """Asks a raw server for one key's text. `plain_loop` takes asyncio's loop in place of uvloop."""

    def run(server, plain_loop=False, **settings):
        usual = {"url": server.url + "/{id}", "keys": ["A"], "output": "out.parquet", "quiet": True}
        settings = usual | {"text": True, "retries": 1} | server.trust | settings
        return asyncio.run(batchrunner.arun(**settings)) if plain_loop else batchrunner.run(**settings)

    return run


def text_of(result):
    assert result.ok, result.first_error
    return result.frame.row(0)[-1].encode()


def assert_retried_then_failed(result, server, why):
    assert (result.done, result.failed, len(server.requests)) == (0, 1, 2)
    assert why in result.first_error


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("bad", [b"zz\r\nmore\r\n", b"2\r\nfar too long\r\n", b"0\r\nno trailer\r\n\r\n"])
def test_a_malformed_chunk_fails_its_try(raw, get, bad, tls):
    server = raw(CHUNKED + b"5\r\nfirst\r\n", pause, bad, stay, tls=tls)
    assert_retried_then_failed(get(server), server, "not valid HTTP")


@pytest.mark.parametrize(
    "steps",
    [
        [stay],
        [b"HTTP/1.1 200 OK\r\nX-Slow: ", endlessly(b"a")],
        [endlessly(b"HTTP/1.1 100 Continue\r\n\r\n")],
        [b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", stay],
        [CHUNKED, endlessly(b"1\r\na\r\n")],
        [message(b"a"), endlessly(b"a")],
        [message(b"{}", "close", "Content-Type: application/json"), stay],
        [message(b"abc", "length")[:-1], stay],
    ],
)
def test_a_reply_that_never_ends_times_out(raw, get, steps):
    server = raw(*steps)
    assert_retried_then_failed(get(server, timeout="0.2s"), server, "No whole reply came within 0.2 s")


def test_a_handshake_that_never_ends_times_out(raw):
    async def connect():
        wire = Wire(Secrets(()), 0.1, None)
        try:
            await wire.new_link(raw(stay).url.replace("http", "https"))
        finally:
            await wire.close()

    with pytest.raises(Exception, match=r"Cannot connect.*timed out"):
        asyncio.run(connect())


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("form", PACKED)
def test_a_compressed_body_is_done_only_when_whole(raw, get, form, framing):
    name, body = PACKED[form]
    half = raw(message(body[: len(body) // 2], framing, f"Content-Encoding: {name}"))
    assert_retried_then_failed(get(half), half, "cut off")
    assert text_of(get(raw(message(body, framing, f"Content-Encoding: {name}")), fresh=True)) == TEXT


@given(st.lists(st.binary(max_size=40) | st.just(TEXT), min_size=1, max_size=3), st.data())
def test_gzip_cut_anywhere_within_a_member_is_noticed(parts, data):
    members = [gzip.compress(part, 1) for part in parts]
    body = b"".join(members)
    assert b"".join(unpacked(body + b"\0\0\r\n", "gzip")) == b"".join(parts)
    with pytest.raises(zlib.error):
        list(unpacked(body[: -data.draw(st.integers(1, len(members[-1]) - 1))], "gzip"))


@pytest.mark.parametrize(
    ("name", "pack"), [("br", partial(brotli.compress, quality=4)), ("zstd", zstd.compress)]
)
def test_brotli_and_zstandard_come_in_small_pieces_and_no_cut_passes(name, pack):
    sizes = list(map(len, unpacked(pack(bytes(20_000_000)), name)))
    assert (sum(sizes), max(sizes) < 2_000_000) == (20_000_000, True)
    body = pack(TEXT[:300])
    for length in range(len(body)):
        with pytest.raises(zlib.error):
            list(unpacked(body[:length], name))


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("Content-Encoding: br", b"abc"),
        ("Content-Encoding: zstd", b"abc"),
        ("Content-Encoding: compress", b"abc"),
        ("Content-Encoding: gzip", b""),
        ("Content-Encoding: gzip", gzip.compress(b"abc", mtime=0) + b"and more"),
        ("Transfer-Encoding: gzip", gzip.compress(b"abc", mtime=0)[:-4]),
    ],
)
def test_a_body_that_cannot_be_unpacked_is_not_done(raw, get, header, body):
    server = raw(message(body, "close", header))
    assert_retried_then_failed(get(server), server, "cannot be unpacked")


@pytest.mark.parametrize("name", ["identity", "UTF-8", "none", ""])
def test_a_label_that_is_no_compression_passes(raw, get, name):
    assert text_of(get(raw(message(b"abc", "length", f"Content-Encoding: {name}")))) == b"abc"


@pytest.mark.parametrize(
    ("status", "framing", "method"), [(204, "close", "GET"), (200, "length", "GET"), (200, "close", "HEAD")]
)
def test_no_body_needs_no_unpacking(raw, get, status, framing, method):
    assert get(raw(message(b"", framing, "Content-Encoding: gzip", status=status)), method=method).ok


def test_the_size_limit_holds_for_the_unpacked_body(raw, get):
    server = raw(message(gzip.compress(b"a" * 600) * 2, "length", "Content-Encoding: gzip"))
    assert "more than 1,199 bytes" in get(server, max_reply="1199").first_error
    assert get(server, max_reply="1200").ok


@pytest.mark.parametrize("plain_loop", [False, True])
@pytest.mark.parametrize(
    ("ending", "tls"), [([reset], False), ([pause, reset], False), ([], True), ([pause, reset], True)]
)
def test_a_broken_connection_does_not_end_a_body(raw, get, ending, tls, plain_loop):
    if UNDER_WINE and ending == [reset]:
        pytest.skip("Wine shows even a bare socket a clean close, if the reset comes right behind data")
    lines = message(b'{"n": 1}\n', "close", "Content-Type: application/x-ndjson")
    server = raw(lines, *ending, tls=tls)
    assert_retried_then_failed(get(server, plain_loop), server, "cut off")


@pytest.mark.parametrize("plain_loop", [False, True])
@pytest.mark.parametrize(
    ("framing", "ending", "tls"),
    [("close", [], False), ("close", [close_notify], True), ("length", [], True), ("chunked", [], True)],
)
def test_a_whole_body_passes_however_it_ends(raw, get, framing, ending, tls, plain_loop):
    assert text_of(get(raw(message(TEXT * 20, framing), *ending, tls=tls), plain_loop)) == TEXT * 20


@pytest.mark.parametrize(("body", "done"), [(b' {"n": 12}\n', 1), (b'{"n": 12', 0), (b"12", 0), (b"", 0)])
def test_json_shows_its_own_end(raw, get, body, done):
    server = raw(message(body, "close", "Content-Type: application/json; charset=utf-8"), tls=True)
    assert get(server, text=False).done == done


def test_a_refusal_needs_no_clean_close(raw, get):
    server = raw(message(b"Not here", status=404), tls=True)
    assert "HTTP 404" in get(server).first_error and len(server.requests) == 1


def test_a_post_whose_reply_is_cut_off_is_not_repeated(raw, get):
    server = raw(message(b"half"), pause, reset)
    assert (get(server, method="POST").in_doubt, len(server.requests)) == (1, 1)


def test_replies_that_came_while_the_process_was_stopped_are_read(raw, cli):
    stopped = threading.Event()
    server = raw(lambda _: stopped.wait(60), message(TEXT * 5, "length"))
    options = [
        "--method",
        "POST",
        "--text",
        "--timeout",
        "1s",
        "--keys",
        write_keys("A"),
        "--output",
        "out.jsonl",
    ]
    process = cli.start("run", "--url", server.url + "/{id}", *options)
    wait_until(lambda: server.requests)
    psutil.Process(process.pid).suspend()
    stopped.set()
    time.sleep(1.5)
    psutil.Process(process.pid).resume()
    _, said = process.communicate(timeout=60)
    assert (process.returncode, len(server.requests)) == (0, 1), said


@pytest.mark.parametrize("tls", [False, True])
def test_a_stalled_loop_times_out_neither_a_connect_nor_a_reply(raw, tls):
    server = raw(message(TEXT, "length"), tls=tls)

    async def despite_a_stall(step):
        asyncio.get_running_loop().call_soon(time.sleep, 0.7)
        return await step

    async def post():
        wire = Wire(Secrets(()), 0.5, server.trust.get("ca_file"))
        try:
            link = await despite_a_stall(wire.new_link(server.url))
            return await despite_a_stall(wire.exchange(link, Request.of("POST", server.url), len(TEXT)))
        finally:
            await wire.close()

    assert asyncio.run(post()).body == TEXT


@pytest.mark.parametrize("closes", [False, True])
def test_a_connection_that_closed_during_a_stall_is_not_written_to(closes):
    async def is_open_afterwards(door):
        wire = Wire(Secrets(()), 30, None)
        link = await wire.new_link(f"http://127.0.0.1:{door.getsockname()[1]}")
        with door.accept()[0] as peer:
            if closes:
                peer.close()
            time.sleep(1.1)
            is_open = link.is_open
        await wire.close()
        return is_open

    with socket.create_server(("127.0.0.1", 0)) as door:
        assert asyncio.run(is_open_afterwards(door)) != closes


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.1.2.3/8", "10.200.0.1", "11.0.0.1"),
        ("10.0.0.1", "10.0.0.1:81", "110.0.0.1"),
        ("0.1, 10.0.0.0/99, 10.0.0.2", "10.0.0.2", "10.0.0.1"),
        ("::1", "[0:0::1]:81", "[::2]"),
        ("[::1]:81", "[::1]:81", "[::1]"),
        ("fd00::/8,0.0.0.0/0", "[fd12::1]", "[fe12::1]"),
        ("api.test:80", "api.test", "api.test:81"),
        ("10.0.0.0/8:81", "10.0.0.1:81", "10.0.0.1"),
        (".api.test", "api.test", "myapi.test"),
        ("API.test.", "eu.api.TEST.", "api.test.other.test"),
        ("*.api.test", "eu.api.test", "test"),
        ("a.test b.test,,.", "b.test", "c.test."),
        ("bücher.test", "xn--bcher-kva.test", "bucher.test"),
        ("127.0.0.0/8", "127.0.0.2", "localhost"),
        ("a.test, *", "b.test", None),
    ],
)
def test_what_no_proxy_covers(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTP_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(URL(f"http://{direct}")) is None
    assert proxied is None or proxy_for(URL(f"http://{proxied}")).port == 1


def test_a_token_for_a_range_in_no_proxy_stays_away_from_the_proxy(serve, cli):
    api, proxy = serve(), serve()
    options = ["-H", "Authorization: Bearer abc", "--keys", write_keys("A"), "--output", "out.csv"]
    cli("run", "--url", api.url + "/{id}", *options, env={"HTTP_PROXY": proxy.url, "NO_PROXY": "127.0.0.0/8"})
    assert read_csv("out.csv") == [{"id": "A", "echo": "A"}] and not proxy.seen
