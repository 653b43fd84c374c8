"""We use aiohttp below its ClientSession. On odd replies the two must agree, or differ by design."""

import asyncio
import gzip
import zlib

import aiohttp
import pytest

from batchrunner.macros.http.messages import Request
from batchrunner.macros.http.wire import Wire
from batchrunner.model.outcomes import Failure
from batchrunner.model.secrets import Secrets
from tests.http.test_wire import CHUNKED, message, pause, raw, reset, stay  # noqa: F401

OK, BODY = b"HTTP/1.1 200 OK\r\n", b"hello"
WHOLE, REFUSED = (200, BODY), "refused"
REST = b"Content-Length: 5\r\n\r\nhello"
GZIP = gzip.compress(BODY)


def packed(encoding, body, framing="length"):
    return [message(body, framing, f"Content-Encoding: {encoding}")]


ALIKE = {
    "length": ([OK + REST, stay], WHOLE),
    "a byte at a time": ([bytes([byte]) for byte in OK + REST], WHOLE),
    "ended by a close": ([message(b"hel"), pause, b"lo"], WHOLE),
    "HTTP/1.0": ([b"HTTP/1.0 200 OK\r\n\r\nhello"], WHOLE),
    "no reason": ([b"HTTP/1.1 200\r\n" + REST], WHOLE),
    "unknown status": ([b"HTTP/1.1 599 ?\r\n" + REST], (599, BODY)),
    "bare line feeds": ([(OK + REST).replace(b"\r", b"")], WHOLE),
    "100 first": ([b"HTTP/1.1 100 Continue\r\n\r\n", pause, OK + REST], WHOLE),
    "103 in the same packet": ([b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + REST], WHOLE),
    "204 on an open connection": ([b"HTTP/1.1 204 No Content\r\n\r\n", stay], (204, b"")),
    "304 with a length": ([b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n", stay], (304, b"")),
    "HEAD with a length": ([OK + b"Content-Length: 5\r\n\r\n", stay], (200, b"")),
    "HEAD with chunks": ([CHUNKED, stay], (200, b"")),
    "a header twice": ([OK + b"X-A: 1\r\nx-a: 2\r\n" + REST], WHOLE),
    "a folded header": ([OK + b"X-A: 1\r\n 2\r\n" + REST], WHOLE),
    "a header in Latin-1": ([OK + b"X-A: Z\xfcrich\r\n" + REST], WHOLE),
    "chunk extensions and a trailer": ([CHUNKED + b"3;a=b\r\nhel\r\n2\r\nlo\r\n0\r\nX-A: 1\r\n\r\n"], WHOLE),
    "more than a buffer holds": ([message(BODY * 4_000_000, "length")], (200, BODY * 4_000_000)),
    "gzip": (packed("gzip", GZIP, "chunked"), WHOLE),
    "gzip in two members": (packed("gzip", gzip.compress(b"hel") + gzip.compress(b"lo")), WHOLE),
    "deflate": (packed("deflate", zlib.compress(BODY)), WHOLE),
    "deflate with no header": (packed("deflate", zlib.compress(BODY, wbits=-15)), WHOLE),
    "a character set as the encoding": (packed("utf-8", BODY), WHOLE),
    "an empty body that says gzip": (packed("gzip", b""), (200, b"")),
    "text that says gzip": (packed("gzip", BODY), REFUSED),
    "nothing": ([], REFUSED),
    "not HTTP": ([b"SSH-2.0-OpenSSH\r\n"], REFUSED),
    "half a head": ([OK + b"Content-Le"], REFUSED),
    "half a body": ([(OK + REST)[:-2]], REFUSED),
    "no last chunk": ([CHUNKED + b"5\r\nhello\r\n"], REFUSED),
    "a malformed chunk": ([CHUNKED + b"zz\r\nhello\r\n0\r\n\r\n"], REFUSED),
    "two lengths": ([OK + b"Content-Length: 3\r\n" + REST], REFUSED),
    "a negative length": ([OK + b"Content-Length: -5\r\n\r\nhello"], REFUSED),
    "a header with no end": ([OK + b"X-A: " + b"a" * 70_000 + b"\r\n" + REST], REFUSED),
}
DIFFERENT = {  # the reason: the reply, what we make of it, and what a session does
    "a reset is no end of a body": ([message(b"hel"), pause, reset], REFUSED, (200, b"hel")),
    "half a gzip stream is not whole": (packed("gzip", GZIP[:-8]), REFUSED, WHOLE),
    "packed bytes must not pass for the body": (packed("compress", BODY), REFUSED, WHOLE),
    "x-gzip is gzip": (packed("x-gzip", GZIP), WHOLE, (200, GZIP)),
    "a proxy may pack a body again": (
        packed("gzip, gzip", twice := gzip.compress(GZIP)),
        WHOLE,
        (200, twice),
    ),
    "gzip may be a transfer encoding": (
        [message(GZIP, "close", "Transfer-Encoding: gzip")],
        WHOLE,
        (200, GZIP),
    ),
    "cookies and policies outgrow 8 KB": ([OK + b"X-A: " + b"a" * 20_000 + b"\r\n" + REST], WHOLE, REFUSED),
    "101 answers an upgrade, and we ask for none": ([b"HTTP/1.1 101 Switching\r\n\r\n"], REFUSED, (101, b"")),
}


async def ours(method, url):
    wire, request = Wire(Secrets(), 30, None), Request.of(method, url)
    try:
        response = await wire.exchange(await wire.new_link(request.origin), request, 10**9)
        return (response.status, response.body), list(response.headers.items())
    except Failure:
        return REFUSED, None
    finally:
        await wire.close()


async def a_sessions(method, url):
    try:
        async with aiohttp.ClientSession() as session, session.request(method, url) as response:
            return (response.status, await response.read()), list(response.headers.items())
    except aiohttp.ClientError:
        return REFUSED, None


@pytest.fixture
def ask_both(raw):  # noqa: F811
    def ask(steps, method="GET"):
        url = raw(*steps).url
        return [asyncio.run(client(method, url)) for client in (ours, a_sessions)]

    return ask


@pytest.mark.parametrize("name", ALIKE)
def test_both_read_the_same_status_headers_and_body(ask_both, name):
    steps, expected = ALIKE[name]
    we, session = ask_both(steps, "HEAD" if name.startswith("HEAD") else "GET")
    assert we == session
    assert we[0] == expected


@pytest.mark.parametrize("reason", DIFFERENT)
def test_a_difference_has_its_reason(ask_both, reason):
    steps, *expected = DIFFERENT[reason]
    assert [outcome for outcome, _ in ask_both(steps)] == expected
