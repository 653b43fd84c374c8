"""Settings as a job file that explains itself."""

import json
import re
from collections.abc import Iterator, Mapping
from textwrap import wrap
from typing import Any

from batchrunner.jobfile.catalog import ABOUT, EXAMPLES
from batchrunner.model.units import quoted

_OWN_HELP = {
    "headers": "The request's headers. Keep credentials in environment variables.",
    "form": "The fields of the form that is sent.",
    "json": "The JSON body. Put placeholders inside strings; {{ and }} there are literal braces.",
    "idempotent": "This call is taken to change something, so it is never repeated unasked. "
    "If it only reads, take away the # below, and it will be retried.",
    "paginate": "How to reach a reply's further pages: " + ABOUT["paginate"].help,
}


def job_file(name: str, settings: Mapping[str, Any]) -> str:
    head = (
        f"# batchrunner run {quoted(name)} --dry-run    shows the first request, and sends nothing\n"
        f"# batchrunner try {quoted(name)}              calls five keys, and proposes settings\n"
        f"# batchrunner run {quoted(name)}              runs the job, or resumes it\n"
        "# Paths are relative to this file. batchrunner run --help lists every setting."
    )
    return "\n\n".join([head, *_blocks(settings)]) + "\n"


def _blocks(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, about in ABOUT.items():
        if name == "idempotent" and settings.get("method") not in ("POST", "PATCH"):
            continue
        if settings.get(name) not in (None, {}):
            lines = _lines(name, settings[name])
        elif name in EXAMPLES:
            lines = [f"# {line}" for line in _lines(name, EXAMPLES[name])]
        else:
            continue
        comment = wrap(_OWN_HELP.get(name, about.help), 100, initial_indent="# ", subsequent_indent="# ")
        yield "\n".join([*comment, *lines])


def _lines(name: str, value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        return [f"{name} = {_value(value)}"]
    keys = [key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key, one_line=True) for key in value]
    # Dotted, not a [table], which would swallow any setting that is added below it.
    return [f"{name}.{key} = {_value(item)}" for key, item in zip(keys, value.values(), strict=True)]


def _value(value: Any, *, one_line: bool = False) -> str:
    if isinstance(value, str) and value.replace("\n", "").isprintable():
        if "\n" in value and "'''" not in value and not one_line:
            return f"'''\n{value}'''"
        if re.search(r'["\\]', value) and not re.search("['\n]", value):
            return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
