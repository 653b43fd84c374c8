"""The parts of an .xlsx file, and what ties them together: relationships, styles and the list of sheets."""

import io
import posixpath
import re
import zipfile
from collections.abc import Callable, Container, Iterable
from itertools import chain, count
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from batchrunner.tables.workbook_copy.markup import (
    ATTRIBUTES,
    DECLARATION,
    appended,
    attributes,
    changed,
    elements,
    plain,
    tag,
)

MARK = b"batchrunner"
"""The zip file's comment, until another program saves it."""
WORKBOOK = "xl/workbook.xml"
_LINKS, _TYPES = "xl/_rels/workbook.xml.rels", "[Content_Types].xml"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.{}+xml"
_BUILT_IN_FORMATS = {"General": 0, "0": 1, "@": 49}
_FIRST_CUSTOM_FORMAT = 164
_STYLE = re.compile(r"(?s)<xf\b[^>]*+(?:(?<=/)>|>.*?</xf>)")
_LEAST_STYLES = (
    '<fonts count="1"><font/></fonts><fills count="2"><fill><patternFill patternType="none"/></fill>'
    '<fill><patternFill patternType="gray125"/></fill></fills><borders count="1"><border/></borders>'
    '<cellStyleXfs count="1"><xf/></cellStyleXfs><cellXfs count="1"><xf/></cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)


def _shows_dates(code: str, styles: str) -> bool:
    custom = {each["numFmtId"]: each["formatCode"] for each in elements(styles, "numFmt")}
    return 14 <= int(code) <= 22 or bool(re.search(r"(?i)yy|mm|dd|m\W+d|d\W+m", custom.get(code, "")))


def _links_of(part: str) -> str:
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


class Package:
    """A part that is missing or malformed raises LookupError, ValueError or ParseError."""

    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._names = {name.lower(): name for name in self._zip.namelist()}
        self._edited: dict[str, str] = {}
        self._streamed: dict[str, Iterable[str]] = {}
        self._styles: dict[tuple[str, int | None], int] = {}
        self.namespace = elements(self[WORKBOOK], "workbook")[0]["xmlns"]
        # Strict workbooks have other namespaces than the usual ones.
        kinds = (link["Type"] for link in elements(self[_LINKS], "Relationship"))
        self.relations = [kind for kind in kinds if kind.endswith("/worksheet")][0].rpartition("/")[0]  # noqa: RUF015

    def __getitem__(self, part: str) -> str:
        return self._edited.get(part) or plain(self._zip.read(self._names[part.lower()]))

    def __setitem__(self, part: str, xml: str) -> None:
        self._edited[part] = xml

    def stream(self, part: str, pieces: Iterable[str]) -> None:
        """For a part that may be too large to hold twice."""
        self._streamed[part] = pieces

    @property
    def ending(self) -> str:
        """Excel refuses a file whose name does not fit its type."""
        return ".xlsm" if "macroEnabled.main" in self[_TYPES] else ".xlsx"

    @property
    def is_signed(self) -> bool:
        return any(name.startswith("_xmlsignatures/") for name in self._names)

    @property
    def counts_from_1904(self) -> bool:
        return any(each.get("date1904") in ("1", "true") for each in elements(self[WORKBOOK], "workbookPr"))

    @property
    def sheet_names(self) -> list[str]:
        return [each["name"] for each in elements(self[WORKBOOK], "sheet")]

    def sheet_part(self, name: str) -> str:
        entry = elements(self[WORKBOOK], "sheet")[self.sheet_names.index(name)]
        link = {key.rpartition(":")[2]: value for key, value in entry.items()}["id"]
        return self.linked(WORKBOOK, "worksheet")[link]

    def linked(self, part: str, kind: str = "") -> dict[str, str]:
        """The parts, of one kind or of any, that this one refers to, by the id of the reference."""
        folder = posixpath.dirname(part)
        if (links := _links_of(part)).lower() not in self._names:
            return {}
        found = {
            link["Id"]: posixpath.normpath(posixpath.join("/", folder, unquote(link["Target"])))[1:]
            for link in elements(self[links], "Relationship")
            if not kind or link["Type"].endswith(f"/{kind}")
        }
        return {link: self._names.get(target.lower(), target) for link, target in found.items()}

    def unlink(self, part: str, keep: Container[str]) -> None:
        """Remove a part's references but for those with these ids, and the parts that only they led to."""
        if not self.linked(part):
            return
        before = self._reachable()
        self._remove(_links_of(part), "Relationship", lambda link: link["Id"] not in keep)
        gone = {name.lower() for each in before - self._reachable() for name in (each, _links_of(each))}
        self._remove(_TYPES, "Override", lambda entry: entry["PartName"][1:].lower() in gone)
        self._names = {key: name for key, name in self._names.items() if key not in gone}

    def uses_table(self, name: str, besides: str) -> bool:
        """Whether a formula, a defined name or a pivot table names this Excel table, outside one sheet."""
        name = re.escape(name)
        formula = rf"<(?:f|formula\d?|definedName)\b[^>]*+(?<!/)>[^<]*(?<![\w.']){name}(?![\w.'!(])"
        use = re.compile(rf'(?i){formula}|<worksheetSource\b[^>]* name="{name}"')
        others = (self.linked(WORKBOOK, kind).values() for kind in ("worksheet", "pivotCacheDefinition"))
        return any(use.search(self[part]) for part in chain([WORKBOOK], *others) if part != besides)

    def blank_sheet(self) -> str:
        return tag("worksheet", {"xmlns": self.namespace}, '><dimension ref="A1"/><sheetData/></worksheet>')

    def add_sheet(self, name: str, pieces: Iterable[str]) -> None:
        """Last, since defined names and the open tab refer to sheets by their place."""
        number = 1 + max(int(each["sheetId"]) for each in elements(self[WORKBOOK], "sheet"))
        part, link = self._add("worksheets/sheet", "worksheet")
        entry = tag("sheet", {"xmlns:r": self.relations, "name": name, "sheetId": number, "r:id": link})
        self[WORKBOOK] = appended(self[WORKBOOK], "sheets", entry)
        self.stream(part, pieces)

    def recalculate(self) -> None:
        """Have Excel work out every formula on opening, and list them anew: a stale list counts as damage."""
        for part in self.linked(WORKBOOK, "calcChain").values():
            self._names.pop(part.lower(), None)
            self._remove(_LINKS, "Relationship", lambda link: link["Type"].endswith("/calcChain"))
            self._remove(_TYPES, "Override", lambda entry: "calcChain" in entry["ContentType"])
        if not elements(xml := self[WORKBOOK], "calcPr"):
            ends = re.finditer(
                "</(sheets|functionGroups|externalReferences|definedNames)>|<definedNames ?/>", xml
            )
            end = max(each.end() for each in ends)
            xml = f"{xml[:end]}<calcPr/>{xml[end:]}"
        self[WORKBOOK] = changed(xml, "calcPr", {"fullCalcOnLoad": 1})

    def style(self, number_format: str, like: int | None = None) -> int:
        """The number of a cell style with this format: plain, or `like` another unless that shows dates."""
        if (number_format, like) in self._styles:
            return self._styles[number_format, like]
        if not self.linked(WORKBOOK, "styles"):
            new, _ = self._add("styles", "styles")
            self[new] = tag("styleSheet", {"xmlns": self.namespace}, ">") + _LEAST_STYLES
        xml = self[part := next(iter(self.linked(WORKBOOK, "styles").values()))]
        root = ElementTree.fromstring(xml)
        known = _STYLE.findall(xml, xml.index("<cellXfs"))
        model = "<xf/>" if like is None else known[like]
        if like is not None and _shows_dates(elements(model, "xf")[0].get("numFmtId", "0"), xml):
            return self._styles.setdefault((number_format, like), like)
        own = {
            each.attrib["formatCode"]: int(each.attrib["numFmtId"]) for each in root.findall("{*}numFmts/*")
        }
        if (code := (own | _BUILT_IN_FORMATS).get(number_format)) is None:
            code = max([_FIRST_CUSTOM_FORMAT, *(int(f["numFmtId"]) + 1 for f in elements(xml, "numFmt"))])
            xml = xml if elements(xml, "numFmts") else re.sub(">", "><numFmts/>", xml, count=1)
            xml = appended(xml, "numFmts", tag("numFmt", {"numFmtId": code, "formatCode": number_format}))
            xml = changed(xml, "numFmts", {"count": len(root.findall("{*}numFmts/*")) + 1})
        style = {"numFmtId": code, "fontId": 0, "fillId": 0, "borderId": 0, "applyNumberFormat": 1}
        style |= {"xfId": 0} if root.findall("{*}cellStyleXfs/*") else {}
        added = changed(model, "xf", style if like is None else {"numFmtId": code, "applyNumberFormat": 1})
        if added not in known:  # Excel allows only so many, and a workbook may be written to every day
            known.append(added)
            self[part] = changed(appended(xml, "cellXfs", added), "cellXfs", {"count": len(known)})
        return self._styles.setdefault((number_format, like), known.index(added))

    def save(self, path: Path, *, is_huge: bool, mark: bytes = MARK) -> None:
        written = {part: [xml] for part, xml in self._edited.items()} | self._streamed
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=2) as book:
            book.comment = mark
            for part in self._names.values():
                with book.open(part, "w", force_zip64=is_huge and part in self._streamed) as file:
                    if part in written:
                        file.writelines(map(str.encode, chain([DECLARATION], written[part])))
                    else:
                        file.write(self._zip.read(part))

    def _reachable(self) -> set[str]:
        parts = [""]
        for part in parts:
            parts += set(self.linked(part).values()).difference(parts)
        return set(parts)

    def _remove(self, part: str, name: str, test: Callable[[dict[str, str]], bool]) -> None:
        """Take out the childless elements of this name whose attributes pass the test."""
        element = rf"<{name}({ATTRIBUTES})(?:/>|>\s*</{name}>)"
        self[part] = re.sub(element, lambda found: "" if test(attributes(found[1])) else found[0], self[part])

    def _add(self, stem: str, kind: str) -> tuple[str, str]:
        """Declare a new part of the workbook. Gives its name, and the id of the reference to it."""
        target = next(f"{stem}{n}.xml" for n in count(1) if f"xl/{stem}{n}.xml" not in self._names)
        target = "styles.xml" if kind == "styles" and "xl/styles.xml" not in self._names else target
        taken = {link["Id"] for link in elements(self[_LINKS], "Relationship")}
        link, part = next(f"rId{n}" for n in count(1) if f"rId{n}" not in taken), f"xl/{target}"
        entry = tag("Relationship", {"Id": link, "Type": f"{self.relations}/{kind}", "Target": target})
        self[_LINKS] = appended(self[_LINKS], "Relationships", entry)
        if f"/{part}" not in (each["PartName"] for each in elements(self[_TYPES], "Override")):
            entry = tag("Override", {"PartName": f"/{part}", "ContentType": _TYPE.format(kind)})
            self[_TYPES] = appended(self[_TYPES], "Types", entry)
        self._names[part] = part
        return part, link
