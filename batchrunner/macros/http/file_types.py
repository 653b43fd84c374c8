"""Is it the file that was meant? Its name's ending says what to expect, and its first bytes what came."""

import json
import re

from batchrunner.macros.http.web_pages import is_html

_WEB_PAGE = re.compile(r"[sx]?html?|mht(ml)?")
_MARKUP = re.compile(r"xml|svg|rss|atom|kml|gpx|rdf|xsd|xbrl|gml")
_TEXT = re.compile(r"[ct]sv|(geo|nd)?json|jsonl|ics")
_BINARY = re.compile(
    r"pdf|png|jpe?g|gif|webp|avif|heic|tiff?|zip|t?gz|bz2|xz|zst|7z|tar|docx|xlsx|pptx|od[ts]|epub|parquet"
    r"|mp[34]|m4a|wav|ogg|flac|webm"
)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def is_known(ending: str) -> bool:
    """Unlike the end of example.com."""
    return any(kind.fullmatch(ending) for kind in (_WEB_PAGE, _MARKUP, _TEXT, _BINARY))


def is_web_page(start: bytes, media_type: str | None = None) -> bool:
    return is_html(start[:1000].decode(errors="ignore"), media_type)


def misfit(start: bytes, ending: str, media_type: str | None, *, is_all: bool) -> str | None:
    """What came, if that is surely no such file. One binary format in place of another passes."""
    if not ending or _WEB_PAGE.fullmatch(ending) or b"%PDF-" in start[:1024]:
        return None
    if is_web_page(start, None if _MARKUP.fullmatch(ending) else media_type):
        return "a web page"
    if _BINARY.fullmatch(ending) and _is_text(start[:4096]):
        return "text" if start else "empty"
    if ending in ("json", "geojson") and not _is_json(start, is_all):
        return "not JSON"
    return None


def _is_json(start: bytes, is_all: bool) -> bool:
    """Many a .json file holds a document on each line."""
    text = start.decode(json.detect_encoding(start), "replace").strip()
    if not is_all:
        return text[:1] in ("[", "{", '"')
    try:
        json.JSONDecoder(strict=False).raw_decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _is_text(start: bytes) -> bool:
    """The cut may have halved its last character."""
    return not _CONTROL.search(start) and "\ufffd" not in start.decode(errors="replace")[:-1]
