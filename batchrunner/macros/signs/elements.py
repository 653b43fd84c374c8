"""What XML wraps around a field: an `@` or a prefix on its name, and attributes beside its text."""

import re
from functools import lru_cache
from typing import Any

TEXT = "#text"
SAYS_NOTHING = re.compile(r"@(xmlns(:.*)?|(.*:)?(nil|type|schemaLocation))")
_ADDRESSES = ("href", "url", "@href", "@url", TEXT)


@lru_cache(4096)
def local_name(name: str) -> str:
    return name.rpartition(":")[2].removeprefix("@")


def unwrapped(name: str, value: Any, *, may_have_a_unit: bool = False) -> Any:
    """The text of an element that has attributes. Any other value stays as it is."""
    if type(value) is not dict or not value or not all(each[:1] == "@" or each == TEXT for each in value):
        return value
    said = [each for each in value if each != TEXT and not SAYS_NOTHING.fullmatch(each)]
    if said == ["@value"]:
        return value["@value"]
    if said and (may_have_a_unit or any(each in _ADDRESSES for each in said)):
        return value
    if TEXT in value:
        return value[TEXT] if str(value[TEXT]).strip() else ""
    # The attributes of `<next page="2"/>` lead on. Those of an empty token tell of the page that it ends.
    is_spent = name.lower().endswith("token") and "token" not in "".join(said).lower()
    return "" if is_spent or not said else value


def relation(link: Any) -> Any:
    """Of a link such as {"rel": "next", "href": "..."}, or None."""
    names = ("rel", "relation", "@rel") if type(link) is dict else ()
    return next((unwrapped(name, link[name]) for name in names if name in link), None)


def next_among(links: Any) -> dict[str, Any] | None:
    """In XML, a link that stands alone is in no list."""
    return next((x for x in (links if type(links) is list else [links]) if relation(x) == "next"), None)


def address_in(link: dict[str, Any]) -> str:
    return next((name for name in _ADDRESSES if name in link), "url")
