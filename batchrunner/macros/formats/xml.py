"""XML: an object, in the usual way. An attribute is `@name`, and an element that repeats is a list."""

import re
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

import msgspec

from batchrunner.macros.documents import squashed
from batchrunner.macros.signs.elements import SAYS_NOTHING, TEXT
from batchrunner.macros.signs.errors import may_report_error, reported_error
from batchrunner.tables.replies import no_garbage_collection

_ROOT_OF_AN_ERROR = re.compile(r"html|fault|problem|errors?(response|message|result)?|.*exception(report)?")
_REFERENCE = rb"(?s)<!\[CDATA\[.*?(?:]]>|$)|<!--.*?(?:-->|$)|&(?!(?:amp|lt|gt|quot|apos);)([^#\s&;<]+);"
_WORDS = {"true": True, "false": False}


def as_json(page: bytes, media_type: str, records: str | None) -> bytes:
    if not page:
        return b"null"
    with no_garbage_collection():
        root = _tree(page)
        document = {root.tag.rpartition(":")[2]: _value(root)}
        return msgspec.json.encode(_with_lists(document, records.split("."), 0) if records else document)


def _tree(page: bytes) -> Element:
    """With names as they are written. Expat calls the builder with no Python in between."""
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")  # whatever it says that it once was
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _refuse_an_entity
    # One that only an outside DTD defines, expat would drop from an attribute in silence.
    parser.StartDoctypeDeclHandler = lambda *_: _refuse_references(page)
    try:
        parser.Parse(page.lstrip(), True)
    except expat.ExpatError as error:
        raise ValueError(f"The reply is not XML, or is cut off ({error})") from None
    return builder.close()


def _refuse_references(page: bytes) -> None:
    for name in filter(None, re.findall(_REFERENCE, page)):
        _refuse_an_entity(name.decode())


def _refuse_an_entity(name: str, *_: object) -> None:
    raise ValueError(
        f"The XML has an entity of its own ({name[:40]}). Those are refused, as one can stand for a file "
        'or for gigabytes. To keep the reply as it is, use reply = "text" (--reply text)'
    )


def _value(element: Element) -> Any:
    text, attributes = element.text or "", element.items()
    found: dict[str, Any] = {f"@{name}": value for name, value in attributes} if attributes else {}
    if not len(element):
        return found | {TEXT: text} if found and text else found or text
    names, is_mixed = _names_in(element.tag), bool(text.strip(" \t\r\n"))
    for child in element:
        name = names[child.tag]
        value = _value(child) if len(child) or child.keys() else child.text or ""
        if name not in found:
            found[name] = value
        elif type(found[name]) is list:
            found[name].append(value)
        else:
            found[name] = [found[name], value]
        if child.tail and child.tail.strip(" \t\r\n"):
            is_mixed = True
    if is_mixed:  # only the markup says where each element stands in the text
        inner = Element("x")
        inner.text, inner[:] = text, element
        found |= {TEXT: "".join(element.itertext()), "#xml": tostring(inner, "unicode")[3:-4]}
    return found


class _Names(dict[str, str]):
    """Of an element's children. A prefix stays only where it tells one vocabulary from another."""

    def __init__(self, parent: str) -> None:
        self._prefix, _, name = parent.rpartition(":")
        self._is_soap = bool(self._prefix) and name in ("Body", "Header")

    def __missing__(self, tag: str) -> str:
        prefix, _, name = tag.rpartition(":")
        self[tag] = name = name if self._is_soap or prefix == self._prefix else tag
        return name


_names_in = lru_cache(1024)(_Names)


def _with_lists(holder: Any, steps: list[str], at: int) -> Any:
    """The element of the records, and one before a `*` or a number, is a list however often it stands."""
    rest = steps[at:]
    if not rest:
        return holder
    if type(holder) is list:
        return [_with_lists(item, steps, at + 1) for item in holder]
    if rest[1:] in ([], ["*"]) and rest[0][:1] not in "@#" and _is_empty(holder, is_root=at == 1):
        attributes = {n: value for n, value in holder.items() if n != TEXT} if type(holder) is dict else {}
        return {} if rest[0] == "*" else attributes | {rest[0]: []}
    if type(holder) is not dict or rest == ["*"]:
        return holder
    if (whole := ".".join(rest)) in holder:  # the last name may hold dots
        rest = [whole]
    for name in holder if rest[0] == "*" else holder.keys() & rest[:1]:
        value = holder[name]
        if len(rest) == 1 or rest[1] == "*" or rest[1].isdecimal():
            value = value if type(value) is list else [value]
        elif type(value) is list:
            path = ".".join([*steps[: at + 1], "*", *rest[1:]])
            raise ValueError(f'The element {name} repeats. To take each, use records = "{path}"')
        holder[name] = _with_lists(value, steps, at + 1) if rest[1:] else value
    return holder


def _is_empty(element: Any, *, is_root: bool) -> bool:
    """XML writes an empty list as a parent with nothing in it. A bare root with words may be an error."""
    if type(element) is str:
        return not element.strip()
    return all(
        name[0] == "@" and (not is_root or value.isdecimal() or SAYS_NOTHING.fullmatch(name))
        for name, value in element.items()
        if not (name == TEXT and not value.strip())
    )


def reports_error(document: Any, has_records: bool | None) -> bool:
    """By the root's name, or by what stands in it. The root of a SOAP message is what its body holds."""
    if type(document) is not dict:
        return False
    ((name, value),) = document.items()
    if name == "Envelope" and type(value) is dict and type(body := value.get("Body")) is dict:
        return any(reports_error({each: body[each]}, has_records) for each in body if each[0] != "@")
    if _ROOT_OF_AN_ERROR.fullmatch(squashed(name)):
        return True
    if type(value) is not dict:
        return bool(reported_error({name: _typed(value)}, has_records=has_records))
    fields = {
        each: _typed(item) if may_report_error(each) or type(item) is str else item
        for each, item in value.items()
        if not SAYS_NOTHING.fullmatch(each)
    }
    return bool(reported_error(fields, has_records=has_records))


def _typed(value: Any) -> Any:
    """What JSON would have said: `<errors type="array"/>` holds nothing, and `<ok>false</ok>` no text."""
    if type(value) is dict:
        said = {name: _typed(item) for name, item in value.items() if not SAYS_NOTHING.fullmatch(name)}
        return said[TEXT] if said.keys() == {TEXT} else said
    if type(value) is not str:
        return value
    text = value.strip()
    return int(text) if text.isdecimal() and len(text) < 10 else _WORDS.get(text.lower(), text)
