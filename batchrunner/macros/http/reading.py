"""The setting `reply`: from a response's bytes to the text that is stored."""

import re

from msgspec.structs import replace

from batchrunner.macros.documents import is_json, redacted, split_pages
from batchrunner.macros.formats import CSV, JSON_LINES, PART_OF_XML, XML, format_of
from batchrunner.macros.http import web_pages
from batchrunner.macros.http.compression import GZIP, ZIP
from batchrunner.macros.http.messages import Response
from batchrunner.macros.replies import ERROR, IF_IT_IS_DATA, ReplyRules, joined
from batchrunner.macros.signs.errors import NOTHING_FOUND, is_an_error_sentence
from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.outcomes import JSON, ErrorReply, Failure, Reply, Unreadable

HTML, PLAIN = "text/html", "text/plain"
_TYPES = {"json": JSON, "jsonl": JSON_LINES, "csv": CSV, "xml": XML, "text": PLAIN}
_LABELS = {
    "jsonl": r"nd-?json|json-?l|stream\+json",
    "csv": r"csv|(tab|comma)-separated",
    "xml": r"(?<!xhtml)[/+]xml",
    "json": r"[/+]json",
}
_BINARY_LABEL = r"(image|audio|video|font)/(?!svg)|application/(pdf|msword|vnd\.openxml)"
_SENTENCE = r"[^\r\n]*([.!]|, \w+ \w[^\r\n]*)\s*"
_PHRASE = r"[^\r\n]*([.!]|(:| [a-z]+) [^\r\n]*| [a-z]+)"
"""One line that reads less like a column's name than `Order ID` does."""
_BLANK_OR_MARKUP = rb"\s*+($|[<{]|\[(?![A-Za-z]))"
_CSV_OPTIONS = "ragged", "quoted", "unquoted"


class ReplyFormat:
    """A Content-Type never chooses the format: an error page has one too. It only words the advice."""

    def __init__(self, setting: str | None, rules: ReplyRules, most_bytes: int) -> None:
        self.name, *options = (setting or "json").split(":")
        if self.name not in _TYPES:
            hint = did_you_mean(self.name.lower(), _TYPES)
            raise InputError(f"--reply {setting!r} is not known. Use one of: {', '.join(_TYPES)}.{hint}")
        self.files = self.charset = delimiter = None
        header = ""
        for option in options:
            if "*" in option or "." in option:
                self.files = option
            elif self.name == "csv" and (option == "tab" or (len(option) == 1 and option not in '"\r\n')):
                delimiter = "\t" if option == "tab" else option
            elif self.name == "csv" and re.fullmatch(r"header=[1-9]\d{0,3}", option):
                header = f";{option}"
            elif _is_charset(option):
                self.charset = option
            elif self.name != "csv" or option not in _CSV_OPTIONS:
                raise InputError(
                    f"--reply {setting!r} has the unknown option {option!r}. After a colon may come a zip's "
                    "files (*.csv), a character set (cp1252), and for CSV a delimiter (; or tab), ragged, "
                    "quoted, unquoted or header=2."
                )
        if "quoted" in options and "unquoted" in options:
            raise InputError(f"--reply {setting!r} has both quoted and unquoted. Leave one out.")
        self.media_type = _TYPES[self.name] + "".join(f";{each}" for each in _CSV_OPTIONS if each in options)
        self._delimiter = delimiter
        self.media_type += header + (f";delimiter={delimiter}" if delimiter else "")
        self._rules, self._most_bytes = rules, most_bytes

    def read(self, response: Response) -> list[Reply]:
        """One page, or one for each file that is read from a zip."""
        status, headers, body, request, _ = response
        if not body and (status != 200 or request.method != "GET") and self.name != "text":
            return [Reply(b"null" if self.name == "json" else b"", status, self.media_type)]
        if not body and self.name == "xml":
            raise Unreadable("The reply is not XML: it is empty.", status=status)
        label = headers.get("Content-Type", "")
        if body.startswith((GZIP, ZIP)):
            from batchrunner.macros.http.archives import files_in

            files = files_in(body, self.files, self.name, self._most_bytes, status)
            return [
                self._page(response._replace(body=each), CSV if self.name == "csv" else "") for each in files
            ]
        is_framed = any(
            map(headers.__contains__, ("Content-Length", "Transfer-Encoding", "Content-Encoding"))
        )
        if self.name == "csv" and not (is_framed or ";ragged" in self.media_type or b"\n" in body[-2:]):
            raise Failure(
                "The CSV may be cut off: the reply gives no length, and its last line has no end. If this "
                'server ends it so, use reply = "csv:ragged" (--reply csv:ragged).',
                status=status,
            )
        return [self._page(response, label)]

    def _page(self, response: Response, label: str) -> Reply:
        status, body = response.status, response.body
        if self.name == "text" or self.charset or not body.isascii() or 0 in body[:2]:  # a zero: UTF-16
            try:
                body = response.text(self.charset).encode()
            except Failure as failure:
                if _is_binary(body, label):
                    raise _to_save(label, status) from None
                failure.message += f' If it is text, name its character set: reply = "{self.name}:cp1252".'
                raise
        return self._as_ours(Reply(body, status), label)

    def _as_ours(self, page: Reply, label: str) -> Reply:
        body = page.body
        if self.name == "text":
            is_html = web_pages.is_html(body[:4000].decode(errors="replace")[:1000], label)
            return replace(page, media_type=HTML if is_html else PLAIN)
        if self.name == "csv" and not re.match(_BLANK_OR_MARKUP, body):
            self._refuse_a_message(page, label)
        return replace(page, media_type=self.media_type)

    def _refuse_a_message(self, page: Reply, label: str) -> None:
        """A sentence is a valid CSV: a header with no rows."""
        body, named = page.body, self._delimiter
        text = body.decode(errors="replace").strip() if len(body) < 1000 else ""
        found = format_of(CSV).delimiters_in(body)
        if self.media_type == CSV and not re.search(_LABELS["csv"], label, re.IGNORECASE):
            is_doubtful = not found or bool(re.fullmatch(_SENTENCE, text))
        else:
            is_one_column = named != "," and not (named in text if named else found)
            is_doubtful = is_one_column and bool(re.fullmatch(_PHRASE, text))
            is_doubtful = is_doubtful and not re.fullmatch(NOTHING_FOUND, text.lower())
        if is_doubtful:
            what = 'The reply looks more like a message than CSV (if it is CSV, use reply = "csv:,")'
            raise self._rules.failure(Unreadable, what, body, page.status)
        header = text.partition("\n")[0]
        is_prose = not any(re.search(rf"{re.escape(each)}\S", header) for each in named or found)
        if is_prose and self._rules.looks_for_errors and is_an_error_sentence(text):
            what = f"The reply looks more like an error message than CSV ({IF_IT_IS_DATA})"
            raise self._rules.failure(ErrorReply, what, body, page.status)

    def again(self, stored: Reply) -> Reply:
        """A stored reply as it would be stored under this setting."""
        was = stored.media_type
        if was in (self.media_type, ERROR, PART_OF_XML) or (was == HTML and self.name == "text"):
            return stored
        pages = []
        for body in split_pages(stored.body, stored.pages, was):
            if not body or (was, body, stored.status) == (JSON, b"null", 204):
                body = b"null" if self.name == "json" else b""
            pages.append(self._as_ours(replace(stored, body=body, pages=1), was))
            if self.name == "json" and stored.pages > 1 and not is_json(body):  # or the join could mend it
                raise self._rules.failure(Unreadable, "The reply is not JSON", body, stored.status)
        return joined(pages)

    def advise(self, failure: Failure, response: Response, page: Reply) -> Reply | None:
        """Add the setting that would read this page. Give the page as it may be kept until that is set."""
        label, status = response.headers.get("Content-Type", ""), response.status
        if _is_binary(page.body, label):
            failure.message, failure.detail = _to_save(label, status).message, None
            return None
        named = next((name for name, sign in _LABELS.items() if re.search(sign, label, re.IGNORECASE)), None)
        start = page.body[:1000].decode(errors="replace")
        if web_pages.is_html(start, label):
            named, advice = (
                None,
                'It is a web page. If that is what you fetch, use reply = "text" (--reply text).',
            )
        elif named and named != self.name:
            advice = f'If it is the data, use reply = "{named}" (--reply {named}).'
        elif self.name == "json":
            advice = 'If it is the data, set reply (--reply) to "jsonl", "csv", "xml" or "text".'
        else:
            advice = ""
        if advice:
            what, colon, quote = failure.message.partition(": ")
            failure.message = f"{what}. {advice}" + (f" It begins: {quote}" if colon else "")
        is_labelled_as_data = named is not None and not named == self.name == "json"
        if not (is_labelled_as_data or response.body.startswith((GZIP, ZIP))):
            return None
        body = redacted(page.body, PLAIN, self._rules.secrets)
        kept_as = CSV if named == "csv" else PLAIN
        return replace(page, body=body, media_type=kept_as, redacted=body is not page.body)


def _is_charset(name: str) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, ValueError):
        return False


def _is_binary(body: bytes, label: str) -> bool:
    has_controls = re.search(rb"[\x00-\x08]", body[:1000])
    return bool(has_controls or body.startswith(b"%PDF-") or re.match(_BINARY_LABEL, label, re.IGNORECASE))


def _to_save(label: str, status: int) -> Failure:
    import mimetypes

    kind = label.partition(";")[0].strip()[:100]
    path = f"files/{{COLUMN}}{mimetypes.guess_extension(kind) or ''}"
    return Failure(
        f"The reply is a file ({kind or 'of no stated type'}), not text. To keep each reply as a file, use "
        f"save = \"{path}\" (--save '{path}'), with the name of your key's column.",
        status=status,
    )
