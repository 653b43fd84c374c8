"""PowerShell's quoting, and a browser's "Copy as PowerShell" as curl's arguments. Nothing is run."""

import re
from collections.abc import Iterator

from batchrunner.commands.starter.credentials import variable
from batchrunner.model.errors import InputError

STRING = r"""(?:'(?:[^']|'')*+'|"(?:[^"`]|`.|"")*+")"""
WEB_REQUEST = re.compile(r"(?im)^[ \t]*(?:PS [^>\n]*> *|\$\w+ *= *)?Invoke-(?:WebRequest|RestMethod)\b")

_ESCAPE = re.compile(
    r'`(?P<escaped>.)|"(?P<quote>")|\$\(\[char\](?P<code>\d{1,5})\)'
    r"|\$\{env:(\w+)\}|\$\(\$env:(\w+)\)|\$env:(\w+)",
    re.S,
)
_LETTERS = {"n": "\n", "r": "\r", "t": "\t"}
_GAP = r"(?:[ \t]|`[ \t]*\n)++"
_SWITCH = r"-(?:UseBasicParsing|SkipHeaderValidation|SkipHttpErrorCheck)\b"
_PAIR = re.compile(rf"[\s;]*+({STRING}|[\w-]++)\s*=\s*({STRING})", re.S)
_PARAMETER = re.compile(
    rf"""{_GAP}(?:{_SWITCH}|(?:-(?P<name>\w+){_GAP})?(?:
        @\{{(?P<table>(?:{_PAIR.pattern})*+)[\s;]*\}}
      | \(\[System\.Text\.Encoding\]::UTF8\.GetBytes\((?P<bytes>{STRING})\)\)
      | (?P<text>{STRING}|\$session\b|\w[^\s;|]*)))""",
    re.I | re.S | re.X,
)
_OPTIONS = {
    "uri": "--url",
    "method": "--request",
    "body": "--data-raw",
    "useragent": "--user-agent",
    "timeoutsec": "--max-time",
    "outfile": "--output",
}
_OF_HTTP2 = ("authority", "method", "path", "scheme")  # Chrome lists these among the headers


def unquoted(word: str) -> str:
    if word.startswith("'"):
        return word[1:-1].replace("''", "'")
    text = _ESCAPE.sub(_meaning, word[1:-1] if word.startswith('"') else word)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # an emoji comes in halves


def _meaning(escape: re.Match[str]) -> str:
    text = escape[escape.lastindex or 0]
    if escape["code"]:
        return chr(int(text))
    return _LETTERS.get(text, text) if escape.lastgroup else variable(text)


def web_request_arguments(script: str, command: re.Match[str]) -> Iterator[str]:
    """`command` is where WEB_REQUEST matched. The lines above it fill the session."""
    above, at = script[: command.start()], command.end()
    for agent in re.findall(rf"\.UserAgent *= *({STRING})", above):
        yield from ("--user-agent", unquoted(agent))
    for name, value in re.findall(rf"\.Cookie\(({STRING}), *({STRING})", above):
        yield from ("--cookie", f"{unquoted(name)}={unquoted(value)}")
    while parameter := _PARAMETER.match(script, at):
        name, word = (parameter["name"] or "uri").lower(), parameter["bytes"] or parameter["text"]
        if name == "headers" and not word:
            for label, value in (map(unquoted, pair) for pair in _PAIR.findall(parameter["table"])):
                yield from () if label in _OF_HTTP2 else ("--header", f"{label}: {value}")
        elif name == "contenttype" and word:
            yield from ("--header", f"Content-Type: {unquoted(word)}")
        elif name in _OPTIONS and word:
            yield from (_OPTIONS[name], unquoted(word))
        elif parameter["table"] is not None or (word and name != "websession"):
            break
        at = parameter.end()
    if not re.match(r"[ \t]*(?:[;|\n]|$)", script[at:]):
        where = re.match(rf"{_GAP}(-\w+)", script[at:])
        raise InputError(
            f"The PowerShell command cannot be read{f' from {where[1]} on' if where else ''}. Write each "
            'value out in quotes, with no variable, or choose "Copy as cURL" in your browser.'
        )
