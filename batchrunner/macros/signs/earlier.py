"""Whether a reply says that it is not the first page."""

from typing import Any

from batchrunner.macros.documents import squashed
from batchrunner.macros.signs.fields import Role, paging_fields

_AFTER_THE_FIRST = dict.fromkeys(["first", "isfirst", "firstpage", "isfirstpage"], False)
_AFTER_THE_FIRST |= dict.fromkeys(["hasprev", "hasprevious", "hasprevpage", "haspreviouspage"], True)


def earlier_page(document: Any, records: str | None) -> str | None:
    """The words in which it says so. A `prev` link does not, since many a first page has one."""
    numbers = (each for each in paging_fields(document, records, {}) if each.role is Role.PAGE)
    late = next((str(each) for each in numbers if (each.number or 0) > 1 and not each.in_a_thing), None)
    return late or _flag(document)


def _flag(document: Any) -> str | None:
    for name, value in document.items() if type(document) is dict else ():
        if type(value) is bool and _AFTER_THE_FIRST.get(squashed(name)) is value:
            return f"{name} is {str(value).lower()}"
        if type(value) is dict and (flag := _flag(value)):
            return f"{name}.{flag}"
    return None
