"""The words of a pasted curl command, as bash, cmd or PowerShell would pass them. Nothing is run."""

import re
from collections.abc import Callable, Iterator

from batchrunner.commands.starter.credentials import variable
from batchrunner.commands.starter.powershell import STRING, WEB_REQUEST, unquoted, web_request_arguments
from batchrunner.model.errors import InputError
from batchrunner.model.secrets import looks_secret

_CURL = re.compile(r"""^[ \t]*(?:(?:PS )?[A-Z]:\\[^>\n]*>|[$%>])?[ \t]*curl(?:\.exe)?(?=\s)""", re.I | re.M)
_END = re.compile(r"\s*(?:\||;|&&|& |\d?>|#|```|$)|[ \t]*\n\s*(?![-'\"\s]|https?:)")
_CURLY_QUOTES = str.maketrans("‘’“”", "''\"\"")

# In `$filter=...`, OData's dollar is meant, whatever a shell would make of it.
_BASH_VARIABLE = r"\$\{(?P<braced>\w+)\}|\$(?P<bare>[A-Za-z_]\w*+)(?!=)|(?P<command>\$\()"
_BASH = re.compile(
    r"""'(?P<single>[^']*)'|\$'(?P<ansi>(?:[^'\\]|\\.)*+)'|"(?P<double>(?:[^"\\]|\\.)*+)"|"""
    rf"""\\(?P<escaped>.)|{_BASH_VARIABLE}|[^\s'"]""",
    re.S,
)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\\n|\\(?P<escaped>["\\$`])|{_BASH_VARIABLE}""")
_ANSI_ESCAPES = re.compile(r"((?:\\x[0-9a-fA-F]{2}|\\[0-3][0-7]{2})+)|\\u([0-9a-fA-F]{4})|\\(.)", re.S)
_ANSI_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_CMD = re.compile(r'"(?P<quoted>(?:[^"\\]|\\.|"")*+)"|\\"|[^\s"]', re.S)
_POWERSHELL = re.compile(rf"""{STRING}|[^\s'"]+""", re.S)


def arguments_of(pasted: str) -> list[str]:
    """The words after `curl`, up to the end of that command. An address or Invoke-WebRequest does too."""
    text = pasted.replace("\r\n", "\n")
    if re.search(r"\s[‘“]", text) and not re.search(r"""\s['"]""", text):  # from a word processor
        text = text.translate(_CURLY_QUOTES)
    if re.fullmatch(r"\s*(https?://|[\w-]+(\.[\w-]+)+(:\d+)?/|localhost[:/]).*\s*", text):
        return [text.strip()]
    if not (start := _CURL.search(text)):
        if command := WEB_REQUEST.search(text):
            return list(web_request_arguments(text, command))
        raise InputError(
            "That is not a request. Give an address that starts with https://, or a command that starts with "
            'curl or Invoke-WebRequest. In a browser\'s Network panel, choose "Copy as cURL".'
        )
    text = text[start.end() :]
    if re.search(r"\s`[ \t]*\n|\$env:\w", text):
        return list(_words(re.sub(r"(?<=\s)`\s*\n", "", text), _POWERSHELL, _powershell_piece))
    is_bash = re.search(r"\s\$?'|\s\\[ \t]*\n", text)
    if re.match(r'[^\']*?\s\^["\s]', text) or (not is_bash and re.search(r'""\w|%[A-Z_]{3,}%', text)):
        return list(_words(_without_carets(text), _CMD, _cmd_piece))
    return list(_words(text, _BASH, _bash_piece, gap=r"(?:\s|\\\s)*"))


def _words(
    text: str, piece: re.Pattern[str], meaning: Callable[[re.Match[str]], str], gap: str = r"\s*"
) -> Iterator[str]:
    at, between = 0, re.compile(gap)
    while not _END.match(text, at):
        at = skipped.end() if (skipped := between.match(text, at)) else at
        if _END.match(text, at):
            return
        pieces = []
        while not text.startswith("\\\n", at) and (match := piece.match(text, at)):
            pieces.append(meaning(match))
            at = match.end()
        if not pieces or text[at : at + 1] in ("'", '"'):
            raise InputError(
                "A quote in the curl command is never closed. Save all of it in a file, and name that."
            )
        yield "".join(pieces)


def _bash_piece(match: re.Match[str]) -> str:
    match match.lastgroup:
        case "single" | "escaped":
            return match[match.lastgroup]
        case "ansi":
            # JavaScript spells an emoji as two halves.
            text = _ANSI_ESCAPES.sub(_ansi_character, match["ansi"])
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case "double":
            return _IN_DOUBLE_QUOTES.sub(_bash_piece, match["double"])
        case "braced" | "bare":
            return variable(match[match.lastgroup])
        case "command":
            raise InputError(
                "The curl command runs another, in $(...). Put its result in an environment variable, "
                "and write $NAME there."
            )
    return "" if match[0] == "\\\n" else match[0]


def _ansi_character(match: re.Match[str]) -> str:
    octets, code, letter = match.groups()
    if octets:
        raw = octets.encode().decode("unicode_escape")
        try:
            return raw.encode("latin-1").decode()
        except UnicodeDecodeError:  # Firefox spells é as \xe9
            return raw
    return chr(int(code, 16)) if code else _ANSI_LETTERS.get(letter, match[0])


def _without_carets(text: str) -> str:
    """What cmd hands to a program. A caret escapes the next character, except within plain quotes."""

    def unescaped(match: re.Match[str]) -> str:
        return match["next"] or ("" if match[0][0] == "^" else match[0])

    text = re.sub(r"(?<=\s)\^[ \t]+\n?", "", text)  # a line's end, with stray spaces or joined to the next
    text = re.sub(r"%([A-Z_]+)%", lambda m: variable(m[1]) if looks_secret(m[1]) else m[0], text)
    return re.sub(r'"[^"]*"|\^\n(?=[^\n])|\^\n?(?P<next>.)', unescaped, text, flags=re.S)


def _cmd_piece(match: re.Match[str]) -> str:
    if match["quoted"] is None:
        return match[0][-1]
    return re.sub(r'\\([\\"])|"(")', lambda escape: escape[1] or escape[2], match["quoted"])


def _powershell_piece(match: re.Match[str]) -> str:
    text = unquoted(match[0])
    # Windows PowerShell needs every quote escaped once more, for curl.exe itself.
    return text if re.search(r'(?<!\\)"', text) else text.replace('\\"', '"')
