"""Text as codes: escaped, hashed, or in another code page."""

import hashlib
import os
import re
from functools import partial
from urllib.parse import quote

import polars as pl

from batchrunner.alteryx.rules.code_pages import codec_of
from batchrunner.alteryx.rules.elementwise import elementwise, in_python
from batchrunner.model.errors import InputError


def soundex(text: pl.Expr) -> pl.Expr:
    groups = ("AEIOUY", "BFPV", "CGJKQSXZ", "DT", "L", "MN", "R")
    codes = {ord(letter): str(code) for code, letters in enumerate(groups) for letter in letters}

    def code_of(each: str) -> str:
        letters = re.sub("[^A-Z]", "", each.upper())
        sounds = re.sub(r"(.)\1+", r"\1", (letters[:1] + re.sub("[HW]", "", letters[1:])).translate(codes))
        return letters and (letters[0] + sounds[1:].replace("0", "") + "000")[:4]

    return in_python(code_of, pl.String, text)


def escape_xml(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"})


def url_encode_utf8(text: pl.Expr) -> pl.Expr:
    return percent_encoded(text, "")


def url_encode(text: pl.Expr) -> pl.Expr:
    """What has a meaning in a URL stays."""
    return percent_encoded(text, "!#$&'()*+,/:;=?@")


@elementwise
def percent_encoded(text: pl.Expr, safe: str) -> pl.Expr:
    escapes = {chr(n): quote(chr(n), safe) for n in range(128) if quote(chr(n), safe) != chr(n)}
    wide = pl.when(text.str.len_bytes() != text.str.len_chars()).then(text)
    return in_python(lambda each: quote(each, safe), pl.String, wide).fill_null(
        text.str.replace_many(escapes)
    )


def md5(text: pl.Expr, encoding: str) -> pl.Expr:
    try:  # Python's own starts in half the time of OpenSSL's, and most values are short
        from _md5 import md5 as hashed  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        hashed = partial(hashlib.md5, usedforsecurity=False)
    if encoding == "utf-8":
        digests = in_python(lambda data: hashed(data).digest(), pl.Binary, text.cast(pl.Binary))
    else:
        digests = in_python(lambda each: hashed(each.encode(encoding, "replace")).digest(), pl.Binary, text)
    return digests.bin.encode("hex")


def new_uuid() -> pl.Expr:
    """Random digits, with the dashes, version 4 and the variant written over some."""

    def of_batch(rows: pl.Series) -> pl.Series:
        text = bytearray(os.urandom(18 * rows.len()).hex(" ", 18), "ascii")
        for place, mark in ((8, b"-"), (13, b"-"), (14, b"4"), (18, b"-"), (23, b"-")):
            text[place::37] = mark * rows.len()
        text[19::37] = text[19::37].translate(bytes.maketrans(b"01234567cdef", b"89ab" * 3))
        return pl.Series([text.decode()]).str.split(" ").explode().head(rows.len())

    return pl.int_range(pl.len()).map_batches(of_batch, pl.String, is_elementwise=True)


@elementwise
def character_of(code: pl.Expr) -> pl.Expr:
    return in_python(lambda n: chr(n) if 0 < n < 0xD800 or 0xE000 <= n < 0x110000 else None, pl.String, code)


def character_code(text: pl.Expr) -> pl.Expr:
    return in_python(lambda first: ord(first) if first else None, pl.Int64, text.str.head(1))


def recoded(text: str, source: str, target: str) -> str:
    try:
        return text.encode(source, "replace").decode(target, "replace")
    except LookupError as error:
        raise InputError(f"a formula names a code page that is not known ({error}).") from None


@elementwise
def to_code_page(text: pl.Expr, code_page: pl.Expr) -> pl.Expr:
    """Text in a code page is held as one Latin-1 character for each byte."""
    return in_python(lambda each, page: recoded(each, codec_of(page), "latin-1"), pl.String, text, code_page)


@elementwise
def from_code_page(text: pl.Expr, code_page: pl.Expr) -> pl.Expr:
    return in_python(lambda each, page: recoded(each, "latin-1", codec_of(page)), pl.String, text, code_page)
