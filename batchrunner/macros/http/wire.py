"""Connections. aiohttp opens them (DNS, TLS, proxy tunnels) and parses what comes back.

Requests are written here, not through a ClientSession. That takes a quarter of the CPU, and it lets us
know whether a single byte has left, which decides if an unsafe call may be repeated.
"""

import asyncio
import errno
import os
import re
import selectors
import socket
import ssl
import zlib
from functools import partial
from time import time

import aiohttp
import msgspec
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http_exceptions import HttpProcessingError
from multidict import CIMultiDictProxy
from yarl import URL

from batchrunner.macros.http.compression import compressions, unpacked
from batchrunner.macros.http.messages import Request, Response
from batchrunner.macros.http.proxies import proxy_for
from batchrunner.macros.http.timeouts import Timeouts
from batchrunner.model.errors import InputError
from batchrunner.model.outcomes import Denied, Failure, Misaddressed, Transient, Unreachable
from batchrunner.model.secrets import Secrets
from batchrunner.model.settings import StrPath

_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)
_LONGEST_IDLE = 30.0
_LONGEST_IDLE_IF_UNSAFE = 1.0
_MOST_KEPT_OPEN = 32
"""Past this, a new connection replaces an idle one to another host."""
_LONGEST_HEADER = 65_536
_READ_BUFFER = 2**24
"""More than one turn of the loop can read. uvloop drops TLS data that is unread when the server closes."""
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_JSON_TYPE = re.compile(r"\w+/([\w.-]+\+)?json\s*(;|$)", re.IGNORECASE)


class Dropped(Transient):
    """The connection ended before any reply. If it was an old one, the server had likely closed it."""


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


class _Protocol(ResponseHandler):
    """aiohttp's, which by itself takes any end of the connection for the end of a body with no length."""

    broke_off = False
    """The connection ended during a body, and not by a clean close."""
    _tls: ssl.SSLObject | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._tls = transport.get_extra_info("ssl_object")

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._reading_paused:  # aiohttp would run its parser again for every body that is read
            super().resume_reading(resume_parser)

    def eof_received(self) -> None:
        # libuv reports a reset that comes right behind data as a clean close. The socket still knows.
        if self._in_body and self.transport and not self._tls:
            error = self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            self.broke_off = error == errno.ECONNRESET
        super().eof_received()

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._in_body:
            self.broke_off |= not _got_close_notify(self._tls) if self._tls else exc is not None
        super().connection_lost(exc)

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        """Wake whoever waits for the body too. After a malformed chunk, nothing else would."""
        if self._payload is not None and self._in_body and not self._payload.exception():
            self._payload.set_exception(aiohttp.ClientPayloadError("the rest of it is not valid HTTP."))
        super().set_exception(exc, *cause)

    @property
    def _in_body(self) -> bool:
        return self._payload is not None and not self._payload.is_eof()


def _got_close_notify(tls: ssl.SSLObject) -> bool:
    try:
        return not tls.read(1)
    except ssl.SSLError as error:
        return isinstance(error, ssl.SSLZeroReturnError)


def _is_whole_json(headers: CIMultiDictProxy[str], body: bytes) -> bool:
    """An object or array shows its own end, however rudely its server hangs up."""
    try:
        document = msgspec.json.decode(body, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return bytes(document)[0] in b"{[" and bool(_JSON_TYPE.match(headers.get("Content-Type", "")))


class Link:
    """One connection, used for one exchange at a time."""

    def __init__(self, origin: Origin, connection: Connection) -> None:
        assert isinstance(connection.protocol, _Protocol)
        self.origin = origin
        self.protocol = connection.protocol
        self.idle_since = time()
        """By the wall clock, which alone runs on while a laptop sleeps."""
        self.expired = False
        self._connection = connection
        self._head_only: bool | None = None

    @property
    def is_open(self) -> bool:
        transport = self.protocol.transport
        if transport is None or transport.is_closing() or self.protocol.should_close:
            return False
        if time() - self.idle_since < _LONGEST_IDLE_IF_UNSAFE:
            return True
        with _Selector() as selector:  # after a stall, the loop may not have seen the server's close yet
            selector.register(transport.get_extra_info("socket").fileno(), selectors.EVENT_READ)
            return not selector.select(0)

    async def exchange(self, request: Request, most: int) -> Response:
        method, _, target, lines, body, _ = request
        origin, protocol = self.origin, self.protocol
        if (head_only := method == "HEAD") is not self._head_only:
            self._head_only = head_only
            protocol.set_response_params(
                skip_payload=head_only,
                read_until_eof=True,
                auto_decompress=False,
                read_bufsize=_READ_BUFFER,
                max_line_size=_LONGEST_HEADER,
                max_field_size=_LONGEST_HEADER,
            )
        if "\nHost: " not in lines and not lines.startswith("Host: "):
            lines = f"Host: {origin.host}\r\n{lines}"
        if body is not None or method in ("POST", "PUT", "PATCH"):
            lines += f"Content-Length: {len(body or b'')}\r\n"
        head = f"{method} {origin.prefix}{target} HTTP/1.1\r\n{lines}{origin.extra_lines}\r\n"
        assert protocol.transport is not None
        protocol.transport.write(head.encode("utf-8", "surrogateescape") + (body or b""))

        message, payload = await protocol.read()
        while message.code < 200:  # 100 Continue, 103 Early Hints
            message, payload = await protocol.read()
        try:
            content = await payload.readany()
            if not payload.at_eof():
                pieces, size = [content], len(content)
                while size <= most and not payload.at_eof():
                    pieces.append(piece := await payload.readany())
                    size += len(piece)
                content = b"".join(pieces)
        except (aiohttp.ClientError, OSError) as error:
            raise Transient(f"The reply was cut off: {error}", status=message.code) from error
        if len(content) > most:
            raise too_large(most, message.code)
        headers = message.headers
        if ("Content-Encoding" in headers or headers.get("Transfer-Encoding", "chunked") != "chunked") and (
            content or ("Content-Length" not in headers and not head_only and message.code == 200)
        ):
            for compression in compressions(headers):
                content = await self._unpack(content, compression, most, message.code)
        if protocol.broke_off and message.code < 300 and not _is_whole_json(headers, content):
            raise Transient(
                "The reply may have been cut off: it gives no length, and its connection broke.",
                status=message.code,
            )
        return Response(message.code, headers, content, request)

    async def _unpack(self, body: bytes, compression: str, most: int, status: int) -> bytes:
        pieces: list[bytes] = []
        size = 0
        try:
            for piece in unpacked(body, compression):
                pieces.append(piece)
                if (size := size + len(piece)) > most:
                    raise too_large(most, status)
                if len(pieces) % 8 == 0:  # let the other calls, and the timeout, have a turn
                    await asyncio.sleep(0)
                    if self.expired:
                        raise TimeoutError
        except zlib.error as error:
            message = f"The reply's {compression[:40]!r} encoding cannot be unpacked: {error}."
            raise Transient(message, status=status) from None
        return b"".join(pieces)

    def expire(self) -> None:
        self.expired = True
        self.protocol.set_exception(TimeoutError())

    def close(self) -> None:
        self.protocol.abort()  # a polite TLS goodbye would outlive the loop
        self._connection.close()


def too_large(most: int, status: int) -> Failure:
    return Failure(
        f"The reply holds more than {most:,} bytes. Raise --max-reply if that is right.", status=status
    )


class Wire:
    """Keeps connections open between requests, and times each exchange."""

    def __init__(self, secrets: Secrets, timeout: float, ca_file: StrPath | None) -> None:
        self._secrets = secrets
        self._timeouts = Timeouts(timeout)
        self._tls = _tls_context(ca_file) if ca_file else None
        self._origins: dict[str, Origin] = {}
        self._links: set[Link] = set()
        self._connector: aiohttp.TCPConnector | None = None

    def idle_link(self, origin: str, *, unsafe: bool = False) -> Link | None:
        """A connection that is still open. An unsafe call takes none that might be closing under it."""
        server = self._origins.get(origin)
        if server is None or (unsafe and not server.keeps_alive):
            return None
        oldest = time() - (_LONGEST_IDLE_IF_UNSAFE if unsafe else _LONGEST_IDLE)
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
            protocol: type[ResponseHandler] = _Protocol
            self._connector._factory = partial(protocol, loop=asyncio.get_running_loop())
        if server.url.scheme == "https" and self._tls is None:
            self._tls = _tls_context(None)
        opening = aiohttp.ClientRequest(
            "GET",
            server.url,
            loop=asyncio.get_running_loop(),
            ssl=self._tls or True,
            proxy=server.proxy,
            proxy_headers=server.proxy_headers or None,
        )
        limit = asyncio.timeout(None)
        self._timeouts.start(expire := partial(limit.reschedule, 0))
        try:
            async with limit:
                link = Link(server, await self._connector.connect(opening, [], _NO_TIMEOUT))
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise _connection_failure(server, error) from error
        finally:
            self._timeouts.stop(expire)
        self._links.add(link)
        return link

    async def exchange(self, link: Link, request: Request, most: int) -> Response:
        self._timeouts.start(expire := link.expire)
        try:
            if not link.protocol.is_connected() or link.protocol.should_close:
                raise aiohttp.ServerDisconnectedError
            response = await link.exchange(request, most)
        except BaseException as error:
            self.discard(link)
            if isinstance(error, Exception) and link.expired:
                seconds = self._timeouts.seconds
                raise Transient(f"No whole reply came within {seconds:g} s (--timeout).") from None
            if isinstance(error, HttpProcessingError):
                raise Transient("The reply is not valid HTTP. Should the URL start with https://?") from error
            if isinstance(error, aiohttp.ClientError | aiohttp.EofStream | OSError):
                raise Dropped("The connection was closed before any reply.") from error
            raise
        finally:
            self._timeouts.stop(expire)
        self._keep(link)
        return response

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

    def _keep(self, link: Link) -> None:
        server = link.origin
        if link.protocol.should_close:
            return self.discard(link)
        link.idle_since = time()
        server.idle.append(link)
        if server.keeps_alive is None:
            server.keeps_alive = False
            asyncio.get_running_loop().call_later(0.1, self._see_if_kept, link)
        return None

    def _see_if_kept(self, link: Link) -> None:
        # If we closed it ourselves we have learnt nothing, and look again.
        link.origin.keeps_alive = link.protocol.is_connected() if link in self._links else None

    def _close_one_idle(self) -> None:
        idle = (link for link in self._links if link in link.origin.idle)
        if newest := max(idle, key=lambda link: link.idle_since, default=None):
            newest.origin.idle.remove(newest)
            self.discard(newest)


def _tls_context(ca_file: StrPath | None) -> ssl.SSLContext:
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_file:
            context.load_verify_locations(os.fspath(ca_file))
    except OSError as error:
        raise InputError(f"Cannot read certificates in PEM form from {ca_file}: {error}.") from error
    return context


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
        return Misaddressed(f"TLS with {server.host} failed ({cause}). Should the URL start with http://?")
    if isinstance(error, aiohttp.ClientConnectorDNSError | socket.gaierror | UnicodeError):
        return Misaddressed(f"Cannot find {where}. Check the URL, the network, and HTTPS_PROXY.")
    if getattr(cause, "errno", None) in (errno.EMFILE, errno.ENFILE):
        return Unreachable("This process has too many files open. Lower --concurrency.")
    # Windows gives a refused connection the errno of "Invalid argument", and the truth in the text.
    number = None if getattr(cause, "winerror", None) else getattr(cause, "errno", None)
    reason = os.strerror(number) if number and number < 1000 else str(cause) or "timed out"
    return Unreachable(f"Cannot connect to {where}: {reason}.")
