"""What a request says of its pages."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_IS = r"""(?:\]?=|":\s*"?)"""
_SIZE = re.compile(
    rf"(?i)(?<![a-z])(?:limit|(?:page)?size|count|rows|per_?page|max_?results|top){_IS}([1-9]\d{{0,8}})"
)
_STARTS_LATE = re.compile(
    rf"(?i)(?<![a-z_])(page(_?(number|no|token))?|offset|skip|start(_?at|_?index)?|cursor|after){_IS}"
    r"""(?![01*]?"?(?:[&,\s}]|$)|null|\d{4}-|"?\{@page)"""
)


class Asked(NamedTuple):
    size: int | None = None
    """The most records to a page."""
    starts_late: bool = False
    """It names a page or an offset beyond the first."""


def asked_in(templates: Iterable[str]) -> Asked:
    text = "\n".join(templates)
    size = _SIZE.search(text)
    return Asked(int(size[1]) if size else None, bool(_STARTS_LATE.search(text)))
