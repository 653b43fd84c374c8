"""Bytes to text."""

import codecs
import re
from pathlib import Path

from batchrunner.model.errors import InputError, os_errors

WESTERN = "cp1252"
# Patterns, compiled only if the file is not UTF-8.
_GARBLED_UTF8 = (
    rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xef\xbb\xbf"  # Western letters, punctuation, a mark
    rb"|(?<![^\r\n])[^\r\n\x80-\xff]*+(?:(?:[\xc4\xc5\xce-\xdb]|[\xe0-\xef][\x80-\xbf]|\xf0[\x80-\xbf]{2})"
    rb"[\x80-\xbf][^\r\n\x80-\xff]*+)++(?![^\r\n])"  # a whole line of others
)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """The text of the file `name`, without a byte order mark, and the encoding that it was in."""
    found = encoding or _unicode_form(data)
    try:
        text = data.decode(found)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not known. Try utf-8, cp1250 or shift_jis.") from None
    except UnicodeError as error:
        if encoding:
            raise InputError(f"{name} is not in {encoding}: {error}. Correct --encoding.") from None
        if found != "utf-8":
            raise _unknown(name) from None
        text, found = _western(data, name), WESTERN
    # Line ends of the other width, as when PowerShell's >> adds UTF-16 to a file.
    if not encoding and ("\n\0" in text or "\u0a0d" in text):
        raise InputError(f"{name} is only partly in UTF-16. Save all of it as UTF-8.")
    return text.removeprefix("\ufeff"), found


def read_text(name: str) -> str:
    with os_errors(f"read {name}"):
        return decode_text(Path(name).read_bytes(), name)[0]


def _unicode_form(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    head = data[:4096]
    if head.count(0) * 10 > len(head):  # in UTF-16, half of each ASCII character is a zero
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return "utf-8"


def _western(data: bytes, name: str) -> str:
    """Windows-1252, unless that would garble a part which is UTF-8."""
    has_utf8 = not data.decode(errors="ignore").isascii()  # a quick test, which chance may pass
    if has_utf8 and (unicode := re.search(_GARBLED_UTF8, data)):
        other = re.search("[\udc80-\udcff]", text := data.decode(errors="surrogateescape"))
        assert other, "the data is not UTF-8"
        lines = data.count(b"\n", 0, unicode.start()) + 1, text.count("\n", 0, other.start()) + 1
        raise InputError(
            f"{name} mixes encodings: line {lines[0]} looks like UTF-8, and line {lines[1]} is not. Correct "
            "the odd lines and save it as UTF-8. If all of it is in one encoding, name that: --encoding "
            "cp1252."
        )
    try:
        return data.decode(WESTERN)
    except UnicodeError:
        raise _unknown(name) from None


def _unknown(name: str) -> InputError:
    return InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Name its --encoding.")
