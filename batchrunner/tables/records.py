"""The records at a path, in which `*` stands for every item of a list or object."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from batchrunner.tables.replies import MISSING, lookup

NAME = "_name"
"""The field that holds the name of an object's item. That of a second object on the path is `_name_2`."""


@lru_cache(64)
def between_stars(path: str | None) -> tuple[str, ...]:
    """`a.*.b.c` is `a` and `b.c`. A path with no `*` is its only part."""
    parts: list[list[str]] = [[]]
    for step in (path or "").split("."):
        if step == "*":
            parts.append([])
        else:
            parts[-1].append(step)
    return tuple(".".join(steps) for steps in parts)


def has_star(path: str | None) -> bool:
    return len(between_stars(path)) > 1


def is_of_an_item(parent: str, records: str | None) -> bool:
    """As `regions.*.name` is, beside the records `regions.*.stores`."""
    *way, _ = between_stars(parent)
    return bool(way) and list(between_stars(records)[:-1][: len(way)]) == way


def records_in(document: Any, path: str | None, missing: Any = MISSING, parents: Sequence[str] = ()) -> Any:
    """`lookup`; but with a `*`, one list of them all, each with the `parents` of the items above it."""
    if not path or "*" not in path or not has_star(path):
        return lookup(document, path, missing)
    found = _below(document, between_stars(path), 0, {}, parents)
    return missing if found is MISSING else found


def items_in(document: Any, path: str | None, missing: Any = MISSING) -> Any:
    """What an API pages through: the items at the first `*`, even those that hold no record."""
    found = lookup(document, between_stars(path)[0], missing)
    return [{name: found[name]} for name in found] if type(found) is dict and has_star(path) else found


def holders_in(document: Any, path: str | None) -> Iterator[dict[str, Any]]:
    """The objects on the way from the top of the document to its records."""
    for way in accumulate((path or "").split(".")[:-1], "{}.{}".format):
        found = records_in(document, way, None)
        yield from (each for each in (found or () if has_star(way) else [found]) if type(each) is dict)


def _below(value: Any, parts: Sequence[str], at: int, beside: dict[str, Any], parents: Sequence[str]) -> Any:
    """The records below one item. MISSING if the path fits nothing, for then it may be misspelt."""
    value = lookup(value, parts[at])
    if value is MISSING or value is None:
        return value
    if at == len(parts) - 1:
        records = value if type(value) is list else [value]
        return [_with(beside, each) for each in records] if beside else records
    if type(value) not in (list, dict):
        return MISSING
    wanted = {
        each.replace("*.", ""): way[-1] for each in parents if len(way := between_stars(each)) == at + 2
    }
    names = sum(each.startswith(NAME) for each in beside)
    label, is_last = f"{NAME}_{names + 1}" if names else NAME, at == len(parts) - 2 and not parts[-1]
    records, fits = [], not value
    for name, item in value.items() if type(value) is dict else enumerate(value):
        above = beside | {label: name} if type(value) is dict else beside
        if wanted:
            above = above | {column: lookup(item, path, None) for column, path in wanted.items()}
        # A null is a value, and so is a list, such as a point, unless it is a list of records.
        if is_last and (type(item) is not list or (item and dict not in map(type, item))):
            found = [_with(above, item) if above else item]
        else:
            found = _below(item, parts, at + 1, above, parents)
        if found is not MISSING:
            records += found or ()
            fits = True
    return records if fits else MISSING


def _with(beside: dict[str, Any], record: Any) -> dict[str, Any]:
    if type(record) is not dict:
        return beside if record is None else beside | {"value": record}
    if beside.keys().isdisjoint(record):
        return beside | record
    merged = dict(beside)
    for name, value in record.items():
        while name in merged:
            name += "_"
        merged[name] = value
    return merged
