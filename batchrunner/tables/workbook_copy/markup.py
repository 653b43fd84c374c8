"""Small edits to a workbook's XML, which leave the rest of the text alone."""

import re
from collections.abc import Mapping
from functools import cache
from html import escape, unescape
from typing import NamedTuple, Self

DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_ATTRIBUTE = re.compile(r"""([\w:]+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
ATTRIBUTES = r"""(?:\s+[\w:]+\s*=\s*(?:"[^"]*"|'[^']*'))*+\s*"""


class Area(NamedTuple):
    """Rows count from 1, as Excel shows them, and columns from 0."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, ref: str) -> Self:
        from xlsxwriter.utility import xl_cell_to_rowcol

        (top, left), (bottom, right) = (xl_cell_to_rowcol(ref.split(":")[end]) for end in (0, -1))
        return cls(top + 1, left, bottom + 1, right)

    def __str__(self) -> str:
        return f"{column_letters(self.left)}{self.top}:{column_letters(self.right)}{self.bottom}"


@cache
def column_number(letters: str) -> int:
    return Area.of(f"{letters}1").left


@cache
def column_letters(number: int) -> str:
    from xlsxwriter.utility import xl_col_to_name

    return str(xl_col_to_name(number))


def plain(data: bytes) -> str:
    """A part as Excel spells it: no prefix on its own elements, no comment and no CDATA."""
    xml = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    xml = re.sub(r"(?s)<(?:\?.*?\?|!--.*?--|!\[CDATA\[(.*?)]])>", lambda m: escape(m[1] or ""), xml).lstrip()
    if root := re.match(r"<(\w+):(\w+)", xml):
        xml = xml.replace(f"<{root[1]}:", "<").replace(f"</{root[1]}:", "</")
        xml = changed(xml, root[2], {"xmlns": elements(xml, root[2])[0][f"xmlns:{root[1]}"]})
    return xml


def attributes(text: str) -> dict[str, str]:
    return {name: unescape(double or single) for name, double, single in _ATTRIBUTE.findall(text)}


def elements(xml: str, name: str) -> list[dict[str, str]]:
    """The attributes of each element of this name."""
    return [attributes(text) for text in re.findall(rf"<{name}({ATTRIBUTES})/?>", xml)]


def tag(name: str, values: Mapping[str, object], end: str = "/>") -> str:
    pairs = (f' {key}="{escape(str(value))}"'.replace("\n", "&#10;") for key, value in values.items())
    return f"<{name}{''.join(pairs)}{end}"


def changed(xml: str, name: str, values: Mapping[str, object]) -> str:
    """With these attributes on the first element of this name, if there is one."""
    start = rf"<{name}({ATTRIBUTES})(/?>)"
    return re.sub(start, lambda found: tag(name, {**attributes(found[1]), **values}, found[2]), xml, count=1)


def appended(xml: str, name: str, children: str) -> str:
    """With more children in the first element of this name."""
    xml = re.sub(rf"(<{name}{ATTRIBUTES})/>", rf"\1></{name}>", xml, count=1)
    end = xml.index(f"</{name}>")
    return xml[:end] + children + xml[end:]
