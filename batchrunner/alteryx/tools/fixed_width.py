"""The layout of a fixed-width file, which is saved in the tool or in a .flat file."""

from typing import Any

import polars as pl

from batchrunner.alteryx.rules.fields import distinct_names
from batchrunner.alteryx.rules.paths import find
from batchrunner.alteryx.rules.xml import parse_xml
from batchrunner.alteryx.tools.configuration import Configuration
from batchrunner.alteryx.tools.formats import encoding_of
from batchrunner.alteryx.tools.tool import Context
from batchrunner.model.errors import InputError

SWITCHES = {"trim": "trimWhiteSpace", "allow_short": "allowShortLines", "allow_long": "allowLongLines"}


def layout_arguments(settings: Configuration, context: Context) -> dict[str, Any]:
    """For `read_fixed_width`. The tool's own options come before the layout's."""
    layout = next(map(settings.within, settings.all("FormatSpecificOptions/FlatFileXML/flatfile")), settings)
    if external := layout.text("./@external"):
        path = find(external, context.folder, context.mappings)
        try:
            layout = settings.within(parse_xml(path.read_bytes()))
        except (OSError, ValueError, LookupError) as error:
            raise InputError(f"cannot read the layout {path}: {error}.") from error
    if not (fields := list(map(settings.within, layout.all("fields/field")))):
        raise InputError("it has no layout for its fixed-width file. Set the fields in Designer.")

    def option(own: str, attribute: str) -> str:
        chosen = settings.text(f"FormatSpecificOptions/{own}", "Unset")
        return (layout.text(f"file/@{attribute}") if chosen == "Unset" else chosen).lower()

    named = dict(zip(distinct_names(each.text("./@name") for each in fields), fields, strict=True))
    types = {
        name: each.field_type(*(each.text(f"./@{a}") for a in ("type", "length", "scale"))).dtype
        for name, each in named.items()
    }
    return {
        "widths": {name: each.integer("./@length", least=1) for name, each in named.items()},
        "types": {name: dtype for name, dtype in types.items() if dtype != pl.String} or None,
        "encoding": encoding_of(settings, 28591),
        "line_ends": option("LineEndStyle", "eoltype") != "none",
        **{name: option(own[0].upper() + own[1:], own).startswith("t") for name, own in SWITCHES.items()},
    }
