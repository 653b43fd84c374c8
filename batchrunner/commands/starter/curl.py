"""The request that curl would send, given these arguments."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from getopt import GetoptError, getopt
from urllib.parse import quote

from batchrunner.commands.starter.credentials import VARIABLE
from batchrunner.model.errors import InputError
from batchrunner.tables.text import read_text

# fmt: off
_SHORT = {
    "A": "user-agent", "b": "cookie", "c": "cookie-jar", "d": "data", "D": "dump-header", "e": "referer",
    "F": "form", "T": "upload-file",
    "g": "globoff", "G": "get", "H": "header", "I": "head", "k": "insecure", "m": "max-time", "o": "output",
    "u": "user", "w": "write-out", "x": "proxy", "X": "request", **dict.fromkeys("#046fiJLNOqsSv", "silent"),
}
_BODIES = {"data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json"}
_WITH_VALUE = {
    *_BODIES, "cacert", "cookie", "header", "max-time", "oauth2-bearer", "proxy", "referer", "request",
    "form", "form-string", "upload-file", "url", "url-query", "user", "user-agent",
    # These concern only curl's own output and patience.
    "connect-timeout", "cookie-jar", "dump-header", "limit-rate", "max-redirs", "output", "retry",
    "retry-delay", "retry-max-time", "write-out",
}
_WITHOUT_VALUE = {
    "get", "globoff", "head", "insecure",
    "basic", "compressed", "fail", "fail-with-body", "http1.0", "http1.1", "http2", "http3", "include",
    "ipv4", "ipv6", "location", "location-trusted", "no-buffer", "no-progress-meter", "path-as-is",
    "progress-bar", "remote-name", "retry-all-errors", "show-error", "show-headers", "silent",
    "ssl-no-revoke", "tlsv1.2", "tlsv1.3", "verbose",
}
# fmt: on
Reader = Callable[[str], str]


@dataclass
class CurlRequest:
    url: str = ""
    method: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: str | None = None
    upload: str | None = None
    """The file that is the whole body."""
    parts: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Of a multipart body: for each name, @ for an upload or nothing for a text, and its value."""
    user: str | None = None
    ca_file: str | None = None
    timeout: str | None = None
    globs: bool = True
    """Whether bare braces in the URL are special to curl, and so were never meant to be sent."""
    notes: list[str] = field(default_factory=list)

    def header(self, name: str) -> str:
        return next((value for each, value in self.headers.items() if each.lower() == name), "")

    def add_header(self, name: str, value: str) -> None:
        name = next((each for each in self.headers if each.lower() == name.lower()), name)
        glue = "; " if name.lower() == "cookie" else ", "
        self.headers[name] = self.headers[name] + glue + value if name in self.headers else value


def request_of(arguments: list[str], read: Reader = read_text) -> CurlRequest:
    """`read` gives the text of a file that the command names."""
    request = CurlRequest()
    urls: list[str] = []
    data: list[str] = []
    query: list[str] = []
    options = list(_options(arguments))
    for option, value in options:
        match option:
            case "url":
                urls.append(value)
            case "url-query":
                query.append(value[1:] if value.startswith("+") else _encoded(value, read))
            case "data-urlencode":
                data.append(_encoded(value, read))
            case "data-binary" if value.startswith("@") and not _is_text(options):
                request.upload = value[1:]
            case _ if option in _BODIES:
                from_file = value.startswith("@") and option != "data-raw"
                data.append(read(value[1:]).strip() if from_file else value)
            case _:
                _apply(request, option, value, read)

    given = {option for option, _ in options}
    if "get" in given:
        query += data
    elif data:
        request.body = ("" if "json" in given else "&").join(data)
    if bool(request.parts) + (request.body is not None) + (request.upload is not None) > 1:
        raise InputError("The curl command has two kinds of body. Keep one of -d, -F and -T.")
    if len(urls) != 1:
        raise InputError(
            f"The curl command must hold one URL, not {len(urls)}. If your shell ate its quotes, "
            "paste it into --curl - instead."
        )
    request.url = _with_scheme(urls[0].strip().partition("#")[0])
    if query:
        request.url += ("&" if "?" in request.url else "?") + "&".join(query)
    return request


def _apply(request: CurlRequest, option: str, value: str, read: Reader) -> None:
    match option:
        case "header" if value.startswith("@"):
            for line in read(value[1:]).splitlines():
                _apply(request, option, line, read)
        case "header":
            name, colon, text = value.partition(":")
            if text.strip() and name.strip():
                request.add_header(name.strip(), text.strip())
            elif not colon and name.endswith(";"):  # curl's way to send an empty one
                request.add_header(name[:-1], "")
            elif not colon and name.strip():
                raise InputError("A header of the curl command has no colon. Write -H 'Name: value'.")
        case "cookie" if "=" not in value and not VARIABLE.search(value):
            raise InputError("The curl command reads its cookies from a file. Write -b 'NAME=VALUE' instead.")
        case "cookie" | "referer" | "user-agent":
            request.add_header(option.title(), value)
        case "oauth2-bearer":
            request.add_header("Authorization", f"Bearer {value}")
        case "form" | "form-string":
            _add_part(request, value, read, is_literal=option == "form-string")
        case "upload-file":
            request.upload, request.method = value, request.method or "PUT"
        case "request":
            request.method = value.upper()
        case "head":
            request.method = "HEAD"
        case "user":
            request.user = value
        case "cacert":
            request.ca_file = value
        case "max-time":
            request.timeout = f"{value}s"
        case "globoff":
            request.globs = False
        case "insecure":
            request.notes.append("Left out --insecure: to trust a private certificate, set ca_file.")
        case "proxy":
            request.notes.append("Left out --proxy: set the environment variable HTTPS_PROXY instead.")


def _is_text(options: list[tuple[str, str]]) -> bool:
    """Whether the body is of a type that may hold keys, and is no picture or archive."""
    kinds = [v for option, v in options if option == "header" and v.lower().startswith("content-type:")]
    return all(re.search(r"json|xml\b|urlencoded|text/|graphql", kind.lower()) for kind in kinds)


def _add_part(request: CurlRequest, text: str, read: Reader, *, is_literal: bool) -> None:
    """`name=text`, `name=<file` for a file's text, or `name=@file;type=...` for an upload."""
    name, equals, value = text.partition("=")
    if not equals or name in request.parts:
        raise InputError("Each -F of the curl command needs a name of its own, as in -F file=@scan.pdf.")
    sign = value[0] if value.startswith(("@", "<")) and not is_literal else ""
    value = value.removeprefix(sign)
    if sign != "@" and not is_literal and (typed := re.search(r";\s*type=[\w/+.-]+$", value)):
        request.notes.append(f"Left out the type of the field {name}: it is sent as plain text.")
        value = value[: typed.start()]
    if not is_literal:  # Postman writes -F 'a="text"' and -F 'b=@"path"'
        quoted = r'(^|;\s*filename=)"((?:[^"\\]|\\.)*)"(?=;|$)'
        value = re.sub(quoted, lambda found: found[1] + re.sub(r'\\(["\\])', r"\1", found[2]), value)
    request.parts[name] = (sign, value) if sign != "<" else ("", read(value))


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each option by its long name, with its value."""
    short = "".join(f"{letter}:" if name in _WITH_VALUE else letter for letter, name in _SHORT.items())
    while words:
        try:
            found, rest = getopt(words, short, [*_WITHOUT_VALUE, *(f"{name}=" for name in _WITH_VALUE)])
        except GetoptError as error:
            typed = f"-{error.opt}" if len(error.opt) == 1 else f"--{error.opt}"
            raise InputError(
                f"The curl command ends at {typed}, which needs a value. Paste all of it."
                if _SHORT.get(error.opt, error.opt) in _WITH_VALUE
                else f"A job file cannot express curl's {typed}. Leave it out if the request can do without, "
                "or make the call in a Python function (--macro)."
            ) from None
        yield from ((_SHORT.get(typed[1:], typed[2:]), value) for typed, value in found)
        yield from (("url", url) for url in rest[:1])
        words = rest[1:]


def _encoded(value: str, read: Reader) -> str:
    """The value of --data-urlencode: `content`, `name=content` or `name@file`."""
    name, mark, content = value.partition("=" if "=" in value else "@")
    content = read(content) if mark == "@" else content if mark else name
    # Around its variables, which are encoded once they are filled in.
    encoded = re.sub(
        rf"{VARIABLE.pattern}|.", lambda m: m[0] if m[1] else quote(m[0], safe=""), content, flags=re.S
    )
    return f"{name}={encoded}" if name and mark else encoded


def _with_scheme(url: str) -> str:
    if "://" in url.partition("?")[0] or VARIABLE.match(url):
        return url
    is_local = re.match(r"(localhost|[\d.]+)([:/]|$)", url)
    return f"{'http' if is_local else 'https'}://{url}"
