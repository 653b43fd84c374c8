"""Which proxy, if any, the environment or the system names for a server."""

import re
import urllib.request
from ipaddress import ip_address, ip_network

from yarl import URL

from batchrunner.model.errors import Stopped

_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):(\d+)", re.ASCII)


def proxy_for(url: URL) -> URL | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address:
        return None
    if "no" in proxies:
        if any(_covers(entry, url) for entry in proxies["no"].lower().replace(",", " ").split()):
            return None
    elif urllib.request.proxy_bypass(url.host_port_subcomponent or ""):  # Windows and macOS keep a list
        return None
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
        proxy.origin()
    except ValueError:
        raise Stopped(
            f"The proxy in {url.scheme.upper()}_PROXY is not a valid address. "
            "Percent-encode any #, / or ? in its password (%23, %2F, %3F)."
        ) from None
    if proxy.scheme not in ("http", "https"):
        raise Stopped(f"The environment names a {proxy.scheme} proxy, and only HTTP proxies work.")
    return proxy


def _covers(entry: str, url: URL) -> bool:
    """Whether an entry of NO_PROXY covers the URL. As in curl, a name is not resolved to compare it."""
    if with_port := _HOST_AND_PORT.fullmatch(entry):
        if int(with_port[2]) != url.port:
            return False
        entry = with_port[1]
    if entry == "*":
        return True
    try:
        address = ip_address(url.host or "")
    except ValueError:
        domain = entry.removeprefix("*.").strip(".")
        return any(f".{host}".rstrip(".").endswith(f".{domain}") for host in (url.host, url.raw_host))
    try:
        return address in ip_network(re.sub(r"[][]", "", entry), strict=False)
    except ValueError:
        return False
