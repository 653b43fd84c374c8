"""Find the header among the first rows of a text file or a sheet."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.job import KeyFileSettings
from batchrunner.tables.columns import folded, listing, unique_names

SEARCHED_ROWS = 100

Rows = dict[int, list[str]]  # the cells of the first rows that are not blank, by line number


@dataclass(frozen=True)
class KeySheet:
    """Where in a workbook the keys stand."""

    file: str  # for messages
    data: bytes = field(repr=False)
    name: str
    header: int  # its row, or 0


@dataclass
class Reading:
    """What is known about the key table being read, and what the user should be told about it."""

    source: str  # for messages
    wanted: Sequence[str]
    optional: Sequence[str] = ()
    options: KeyFileSettings = field(default_factory=KeyFileSettings)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    has_header: bool = False
    guessed_encoding: bool = False
    not_blank: list[int] = field(default_factory=list)  # lines whose key is there, but has no value
    links: str | None = None  # the wanted column that holds addresses
    stand_ins: dict[str, str] = field(default_factory=dict)  # for a wanted name, a column that we added
    sheet: KeySheet | None = None
    header_cells: Sequence[str] = ()

    def guess(self, what: str, remedy: str) -> None:
        """Tell of a guess, which an unsafe job must have settled."""
        self.notes.append(f"{what} {remedy}")
        self.doubts.append(self.notes[-1])

    def suspect(self, what: str) -> None:
        """Tell of a row that may be no key."""
        if not self.options.keys_as_is:
            self.guess(what, "If the keys are right as they are, say --keys-as-is.")

    def named_header(self, rows: Rows) -> int | None:
        """The line that names every wanted column, if any does."""
        wanted, optional = set(map(_on_one_line, self.wanted)), set(map(_on_one_line, self.optional))
        lines = [
            line
            for line, row in rows.items()
            if self.options.header_row in (None, line)
            and wanted <= (cells := set(map(_on_one_line, row)))
            and cells & (wanted | optional)
        ]
        # A title may be the very name of a column: prefer a line that names others too.
        return next((line for line in lines if sum(map(bool, rows[line])) > 1), lines[0] if lines else None)

    def header(self, rows: Rows, *, is_list: bool = False) -> tuple[int, list[str]]:
        """The header's line, or 0 if there is none, and the names of the columns.

        `is_list` says that this kind of file usually has no header.
        """
        if not rows:
            raise InputError(f"{self.source} has nothing in its first {SEARCHED_ROWS} lines. Check --keys.")
        line = self.named_header(rows) if self.options.header_row is None else self.options.header_row
        if line is None and self._is_plain_list(rows, is_list):
            first, *others = (max(row) for row in rows.values())
            what = f"{self.source} has no header, so {first!r} is its first key."
            if _could_be_header(first, others):
                self.guess(what, "Say --header-row 0 if that is right, or else name the column in that line.")
            else:
                self.notes.append(what)
            line = 0
        if line == 0:
            unused = min(next(i for i, cell in enumerate(row) if cell) for row in rows.values())
            return 0, [""] * unused + list(self.wanted or self.optional)
        is_named = line is not None
        if line is None:
            width = _usual_width(rows)
            least = 2 if any(sum(map(bool, row)) > 1 for row in rows.values()) else 1
            full = (
                line for line, row in rows.items() if _width(row) >= width and sum(map(bool, row)) >= least
            )
            line = next(full, next(iter(rows)))
        if line not in rows:
            raise InputError(
                f"Line {line} of {self.source} is empty, so --header-row {line} is not its header."
            )
        self.match(rows[line], could_be_data=True)
        if line != next(iter(rows)) and self.options.header_row is None:
            self._skip_title(rows, line, is_named, is_list)
        self.has_header = True
        return line, rows[line]

    def _skip_title(self, rows: Rows, line: int, is_named: bool, is_list: bool) -> None:
        """Skip what is above the header, unless it looks like keys, as in a list of states with ID in it."""
        below = {_look(row) for at, row in rows.items() if at > line} or {_look(rows[line])}
        wide = (at for at, row in rows.items() if at < line and _width(row) >= _width(rows[line]))
        alike = [at for at in wide if _look(rows[at]) in below]
        is_exact = bool(self.wanted) and set(self.wanted) <= set(rows[line])
        if len(alike) > 1 or (line - 1 in alike and (is_list or not is_exact)):
            raise InputError(
                f"Line {line} of {self.source} looks like its header, but line {alike[0]} looks like keys. "
                f"Say --header-row {line} to skip what is above, or --header-row 0 if there is no header."
            )
        what = f"The header of {self.source} is on line {line}; what is above it was skipped."
        if is_named:
            self.notes.append(what)
        else:
            self.guess(what, f"Say --header-row {line} if that is right.")

    def _is_plain_list(self, rows: Rows, is_list: bool) -> bool:
        """Whether the first row is plainly a key, and not the header of some other column."""
        if len(self.wanted) != 1 or any(sum(map(bool, row)) > 1 for row in rows.values()):
            return False
        first, *others = (max(row) for row in rows.values())
        if difflib.get_close_matches(folded(first), [folded(self.wanted[0])], cutoff=0.7):
            return False
        if _has_digit(first):
            if others and _has_letter(first) and not any(map(_has_letter, others)):
                return False  # zip5, above numbers
            return is_list or not others or _pattern(first) in set(map(_pattern, others))
        like_a_name = folded(first) in {
            "id",
            "key",
            "code",
            "name",
            *re.split(r"[\W_]+", folded(self.wanted[0])),
        }
        return is_list and not like_a_name and not (others and all(map(_has_digit, others)))

    def match(self, names: Sequence[str], *, could_be_data: bool = False) -> dict[str, str]:
        """The column for each wanted name, and for each optional one that is there."""
        columns = {}
        for name in (*self.wanted, *self.optional):
            alike = [each for each in names if _on_one_line(each) == _on_one_line(name)]
            found = [each for each in alike if each == name] or alike
            if len(found) > 1:
                raise InputError(
                    f"{self.source} has {len(found)} columns named {name!r}. Rename all but one."
                )
            if found:
                columns[name] = found[0]
            elif name in self.wanted:
                hint = " If it has no header, say --header-row 0." if could_be_data else ""
                raise InputError(
                    f"{self.source} has no column {name!r}.{did_you_mean(name, names)} "
                    f"Its columns are {listing(filter(None, names))}.{hint}"
                )
        return columns

    def column_names(self, header: Sequence[str], filled: Sequence[bool]) -> dict[int, str]:
        """A distinct name for each column that has a header or a value, by position."""
        self.header_cells = header
        padded = [*header, *[""] * len(filled)]
        names = {i: padded[i] or f"column_{i + 1}" for i in range(len(filled)) if padded[i] or filled[i]}
        order = sorted(names, key=lambda i: names[i] not in (*self.wanted, *self.optional))
        return dict(sorted(zip(order, unique_names([names[i] for i in order]), strict=True)))


def _on_one_line(name: str) -> str:
    """A header that wraps in its cell is typed with a space."""
    return folded(re.sub(r"\s*\n\s*", " ", name))


def _could_be_header(first: str, others: list[str]) -> bool:
    if not _has_letter(first) or re.search(r"\w@\w|://", first):
        return False
    if numbered := re.fullmatch(r"(\D{3,})\d\d?", first):  # address1, unless address2 follows
        return not any(other.startswith(numbered[1]) for other in others)
    return not _has_digit(first) or bool(others and _look([first]) not in {_look([each]) for each in others})


def _look(row: list[str]) -> tuple[str, ...]:
    """Each cell's punctuation, with 0 for a word that has a digit and a for any other."""
    words = (re.sub(r"[^\W_]+", lambda word: "0" if _has_digit(word[0]) else "a", cell) for cell in row)
    return tuple(words)[: _width(row)]


def _width(row: list[str]) -> int:
    return max(number for number, cell in enumerate(row, 1) if cell)


def _usual_width(rows: Rows) -> int:
    counts = Counter(map(_width, rows.values()))
    return max(counts, key=lambda width: (counts[width], width))


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def _pattern(text: str) -> str:
    """The look of a key: R-001 and XY-42 have the same one, and a title has another."""
    return re.sub(r"[^\W_]+", "a", text)
