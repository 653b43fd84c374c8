"""The connections of a job. aiohttp opens them: DNS, TLS and proxy tunnels.

Requests are written here, not through a ClientSession. That takes a quarter of the CPU, and it lets us
know whether a single byte has left, which decides if an unsafe call may be repeated.
"""

import asyncio
import errno
import os
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from time import time

import aiohttp
import msgspec
from aiohttp.hdrs import CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING
from aiohttp.http import RawResponseMessage
from multidict import CIMultiDictProxy
from yarl import URL

from batchrunner.macros.http.compression import unpack
from batchrunner.macros.http.intake import Intake
from batchrunner.macros.http.link import JUST_USED, PART, Link, Received
from batchrunner.macros.http.messages import Request, Response, Sink
from batchrunner.macros.http.proxies import proxy_for
from batchrunner.macros.http.timeouts import Timeouts
from batchrunner.macros.http.tls import tls_context
from batchrunner.model.outcomes import Denied, Failure, Misaddressed, Transient, Unreachable
from batchrunner.model.secrets import Secrets
from batchrunner.model.settings import StrPath

_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)
_LONGEST_IDLE = 30.0
_USUAL_PACKING = 10
"""JSON unpacks to about so many times its size."""
_MOST_KEPT_OPEN = 32
"""Past this, a new connection replaces an idle one to another host."""
_JSON_TYPE = re.compile(r"\w+/([\w.-]+\+)?json\s*(;|$)", re.IGNORECASE)


class Origin:
    """One server: how to reach it, and the connections to it that stand idle."""

    def __init__(self, text: str, secrets: Secrets) -> None:
        try:
            self.url = URL(text)
            self.host = self.url.host_port_subcomponent
        except ValueError as error:
            raise Failure(f"The URL's host or port is not valid: {error}.") from None
        self.idle: list[Link] = []
        self.keeps_alive: bool | None = None
        """Whether it has been seen to leave a connection open, as it advertised."""
        self.proxy: URL | None = None
        self.proxy_headers: dict[str, str] = {}
        self.prefix = self.extra_lines = ""
        if proxy := proxy_for(self.url):
            self._use_proxy(proxy, secrets)

    def _use_proxy(self, proxy: URL, secrets: Secrets) -> None:
        self.proxy = proxy.origin()
        if proxy.user:
            self.proxy_headers = {"Proxy-Authorization": secrets.basic(proxy.user, proxy.password or "")}
        if self.url.scheme == "http":  # no tunnel: the proxy reads each request
            self.prefix = f"http://{self.host}"
            self.extra_lines = "".join(f"{name}: {value}\r\n" for name, value in self.proxy_headers.items())

    def encoded(self, request: Request) -> bytes:
        method, _, target, lines, body = request[:5]
        if "\nHost: " not in lines and not lines.startswith("Host: "):
            lines = f"Host: {self.host}\r\n{lines}"
        if body is not None or method in ("POST", "PUT", "PATCH"):
            lines += f"Content-Length: {len(body or b'')}\r\n"
        head = f"{method} {self.prefix}{target} HTTP/1.1\r\n{lines}{self.extra_lines}\r\n"
        return head.encode("utf-8", "surrogateescape") + (body or b"")


def _is_whole_json(headers: CIMultiDictProxy[str], body: bytes) -> bool:
    """An object or array shows its own end, however rudely its server hangs up."""
    try:
        document = msgspec.json.decode(body, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return bytes(document)[0] in b"{[" and bool(_JSON_TYPE.match(headers.get("Content-Type", "")))


class Wire:
    """Keeps connections open between requests, and times each exchange."""

    def __init__(
        self, secrets: Secrets, timeout: float, ca_file: StrPath | None, client_cert: Sequence[StrPath] = ()
    ) -> None:
        self._secrets = secrets
        self._timeouts = Timeouts(timeout)
        self.intake = Intake()
        self._tls = tls_context(ca_file) if ca_file else None
        self._own_tls = tls_context(ca_file, client_cert) if client_cert else None
        self.certified: set[str] = set()
        """The origins that are shown the client certificate."""
        self._origins: dict[str, Origin] = {}
        self._links: set[Link] = set()
        self._connector: aiohttp.TCPConnector | None = None

    def idle_link(self, origin: str, *, unsafe: bool = False) -> Link | None:
        """A connection that is still open. An unsafe call takes none that might be closing under it."""
        server = self._origins.get(origin)
        if server is None or (unsafe and not server.keeps_alive):
            return None
        oldest = time() - (JUST_USED if unsafe else _LONGEST_IDLE)
        while server.idle:
            link = server.idle.pop()
            if link.idle_since > oldest and link.is_open:
                return link
            self.discard(link)
        return None

    async def new_link(self, origin: str) -> Link:
        if origin not in self._origins:
            self._origins[origin] = Origin(origin, self._secrets)
        server = self._origins[origin]
        if len(self._links) >= _MOST_KEPT_OPEN:
            self._close_one_idle()
        if self._connector is None:
            self._connector = aiohttp.TCPConnector(limit=0, ttl_dns_cache=60)
        if server.url.scheme == "https" and self._tls is None:
            self._tls = tls_context(None)
        opening = aiohttp.ClientRequest(
            "GET",
            server.url,
            loop=asyncio.get_running_loop(),
            ssl=(origin in self.certified and self._own_tls) or self._tls or True,
            proxy=server.proxy,
            proxy_headers=server.proxy_headers or None,
        )
        limit = asyncio.timeout(None)
        self._timeouts.start(expire := partial(limit.reschedule, 0))
        try:
            async with limit:
                link = Link(origin, await self._connector.connect(opening, [], _NO_TIMEOUT))
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise _connection_failure(server, error) from error
        finally:
            self._timeouts.stop(expire)
        self._links.add(link)
        return link

    async def exchange(self, link: Link, request: Request, most: int, *, can_wait: bool = True) -> Response:
        """`can_wait`: a large reply may be held up, at the risk that the server loses patience."""
        server, head_only = self._origins[link.origin], request.method == "HEAD"
        self._timeouts.start(expire := partial(self._expire, link, request))
        try:
            if request.sink:
                message, body = await self._stream(link, server.encoded(request), most, request.sink, expire)
            else:
                message, body, rest = await link.send(server.encoded(request), head_only, most)
                if rest:
                    body = await self._in_its_turn(link, message, rest, expire, can_wait)
        except BaseException:
            self.discard(link)
            raise
        finally:
            self._timeouts.stop(expire)
        self._keep(server, link)
        status, headers = message.code, message.headers
        if request.sink and status < 300:
            body = await request.sink.write(status, headers, body, is_last=True)
        elif (CONTENT_ENCODING in headers or TRANSFER_ENCODING in headers) and (
            body or (CONTENT_LENGTH not in headers and not head_only and status == 200)
        ):
            size = _USUAL_PACKING * len(body) if CONTENT_ENCODING in headers else 0
            async with self.intake.turn(size) if size > PART else nullcontext():
                body = await unpack(body, headers, most, status, self._timeouts.seconds)
        if link.broke_off and status < 300 and not _is_whole_json(headers, body):
            raise Transient(
                "The reply may have been cut off: the server gave no length, and the connection broke.",
                status=status,
            )
        return Response(status, headers, body, request)

    async def _in_its_turn(
        self,
        link: Link,
        message: RawResponseMessage,
        rest: "asyncio.Future[Received]",
        expire: Callable[[], None],
        can_wait: bool,
    ) -> bytes:
        """The wait for its turn does not count against the timeout."""
        left = self._timeouts.pause(expire)
        try:
            async with (
                self.intake.turn(int(message.headers.get(CONTENT_LENGTH, 0))) if can_wait else nullcontext()
            ):
                self._timeouts.start(expire, left)
                link.read_on()
                return (await rest)[1]
        finally:
            rest.cancel()

    async def _stream(
        self, link: Link, request: bytes, most: int, sink: Sink, expire: Callable[[], None]
    ) -> tuple[RawResponseMessage, bytes]:
        """Write all parts but the last. Only silence times out, and the disk's time does not count."""
        coming = link.send(request, False, most, partial(self._timeouts.extend, expire))
        try:
            while True:
                message, part, rest = await coming
                if rest is None:
                    return message, part
                coming = rest
                self._timeouts.stop(expire)
                link.read_on()
                if message.code < 300:
                    await sink.write(message.code, message.headers, part, is_last=False)
                self._timeouts.start(expire)
        finally:
            coming.cancel()

    def _expire(self, link: Link, request: Request) -> None:
        what = "The download stalled for" if request.sink else "No whole reply came within"
        link.fail(Transient(f"{what} {self._timeouts.seconds:g} s (--timeout)."))

    def discard(self, link: Link) -> None:
        self._links.discard(link)
        link.close()

    async def close(self) -> None:
        self._timeouts.close()
        for link in list(self._links):
            self.discard(link)
        if self._connector is not None:
            await self._connector.close()
        self._origins, self._connector = {}, None

    def _keep(self, server: Origin, link: Link) -> None:
        if not link.is_reusable:
            return self.discard(link)
        link.idle_since = time()
        server.idle.append(link)
        if server.keeps_alive is None:
            server.keeps_alive = False
            asyncio.get_running_loop().call_later(0.1, self._see_if_kept, server, link)
        return None

    def _see_if_kept(self, server: Origin, link: Link) -> None:
        # If we closed it ourselves we have learnt nothing, and look again.
        server.keeps_alive = link.is_reusable if link in self._links else None

    def _close_one_idle(self) -> None:
        idle = (link for link in self._links if link in self._origins[link.origin].idle)
        if newest := max(idle, key=lambda link: link.idle_since, default=None):
            self._origins[newest.origin].idle.remove(newest)
            self.discard(newest)


def _connection_failure(server: Origin, error: Exception) -> Exception:
    cause = getattr(error, "os_error", error)
    where = f"the proxy {server.proxy.host}" if server.proxy else server.host
    if isinstance(error, aiohttp.ClientHttpProxyError):
        kind = Denied if error.status in (401, 403, 407) else Unreachable
        return kind(f"The proxy refused a tunnel to {server.host} with {error.status}.", status=error.status)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return Misaddressed(
            f"The certificate of {server.host} is not trusted ({reason}). "
            "If your company signs its own, name its certificate with --ca-file."
        )
    if isinstance(error, aiohttp.ClientSSLError):
        advice = "Does it want a --client-cert, or should the URL start with http://?"
        return Misaddressed(f"TLS with {server.host} failed ({cause}). {advice}")
    if isinstance(error, aiohttp.ClientConnectorDNSError | socket.gaierror | UnicodeError):
        return Misaddressed(f"Cannot find {where}. Check the URL, the network, and HTTPS_PROXY.")
    if getattr(cause, "errno", None) in (errno.EMFILE, errno.ENFILE):
        return Unreachable("This process has too many files open. Lower --concurrency.")
    # Windows gives a refused connection the errno of "Invalid argument", and the truth in the text.
    number = None if getattr(cause, "winerror", None) else getattr(cause, "errno", None)
    reason = os.strerror(number) if number and number < 1000 else str(cause) or "timed out"
    return Unreachable(f"Cannot connect to {where}: {reason}.")
