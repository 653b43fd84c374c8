"""Which values of an example request are keys."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import polars as pl

Where = Literal["path", "field", "header"]
# A small number here is in many a column of ids, by chance.
_NO_KEY = re.compile(
    r"(per|max|start)?(page|limit|offset|size|count|top|skip|results|rows)(size|number)?|v|(api)?version"
)


@dataclass(eq=False)
class Spot:
    """A value in the request that a key could fill."""

    value: str
    label: str
    """Its field's name, or the path segment before it."""
    place: Where
    is_secret: bool
    """It looks like a credential, as `issueKey` does, so only the key table itself can show otherwise."""
    column: str | None = None
    pieces: Sequence[str] = ()
    """If several columns make up the value: each one's name, between the commas and spaces around it."""

    @property
    def columns(self) -> Sequence[str]:
        return [self.column] if self.column else self.pieces[1::2]


def assign_columns(spots: Sequence[Spot], table: "pl.DataFrame") -> None:
    """Give each column the spot that suits it best, if any. The table holds text."""
    columns = table.columns
    for spot in spots:  # as API docs write them: {id}, <id> or :id
        if marked := re.fullmatch(r"\{\{?(.+?)\}\}?|<(.+)>|:(.+)", spot.value):
            spot.column = next(
                (c for c in columns if _plain(c) == _plain(marked[marked.lastindex or 0])), None
            )
    for spot in spots:
        if not (spot.column or spot.is_secret or spot.place == "header") and re.search("[, ]", spot.value):
            spot.pieces = _pieces(spot.value, table)
    if any(spot.columns for spot in spots):
        return

    rows, chosen = table, dict[str, str]()
    ranked = sorted(_matches(spots, table, columns), key=lambda each: (-each[0], each[1].place != "path"))
    for likeness, spot, column in ranked:
        alike = rows.filter(rows[column] == spot.value)
        if spot.column or not alike.height:  # together, the values must be those of one row
            continue
        if column not in chosen or likeness:
            spot.column, chosen[column], rows = column, spot.value, alike
    if chosen:
        return

    for spot in spots:  # the example's key is not among the user's, so only names can tell
        least = 1 if spot.place == "path" and re.search(r"(?<!^v)\d", spot.value) else 2
        if not spot.is_secret and (spot.place != "path" or least == 1):
            spot.column = next((c for c in columns if _likeness(spot, c) >= least), None)


def _pieces(value: str, table: "pl.DataFrame") -> Sequence[str]:
    """`1 Mill Rd, Oslo` may be one row's street and city, and `{Street}, {City}` says so."""
    import polars as pl

    if not (table.height and table.width) or any(value in column for column in table):
        return ()
    shares = (
        pl.lit(value).str.contains(each, literal=True) * each.str.len_chars()
        for each in map(pl.nth, range(table.width))
    )
    row = table.row(table.select(pl.sum_horizontal(shares).arg_max()).item(), named=True)
    column_of = {cell: name for name, cell in reversed(row.items()) if cell and cell.strip()}
    column_of |= {f"{{{name}}}": name for name in table.columns}
    pieces = re.split(f"({'|'.join(map(re.escape, sorted(column_of, key=len, reverse=True)))})", value)
    names, gaps = [column_of[each] for each in pieces[1::2]], pieces[::2]
    if len(set(names)) < max(2, len(names)) or "".join(gaps).strip(", ") or not all(gaps[1:-1]):
        return ()
    pieces[1::2] = names
    return pieces


def _matches(
    spots: Sequence[Spot], table: "pl.DataFrame", columns: Sequence[str]
) -> Iterator[tuple[int, Spot, str]]:
    values = [spot.value for spot in spots if spot.value]
    for column in columns:
        present = set(table[column].filter(table[column].is_in(values)).unique())
        # Later path segments come first: /api/2/items/7 asks for item 7.
        for spot in sorted(spots, key=lambda spot: -spots.index(spot) if spot.place == "path" else 0):
            if spot.value in present:
                likeness = _likeness(spot, column)
                if likeness or not (spot.place == "header" or _NO_KEY.fullmatch(_plain(spot.label))):
                    yield likeness, spot, column


def _likeness(spot: Spot, column: str) -> int:
    """2 for `regionId` and `Region ID`, 1 for `regions` and `region_id`, else 0."""
    label, name = _plain(spot.label), _plain(column)
    if label == name:
        return 2
    stems = [re.sub(r"(ids?|codes?|s)$", "", each) for each in (label, name)]
    return int(stems[0] == stems[1] != "")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
