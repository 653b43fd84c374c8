"""JSON inside a string, as language models give it: the setting `parse`."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from batchrunner.tables.replies import parse

_FENCED = re.compile(r"```(?:json\w*)?(.*)```", re.DOTALL | re.IGNORECASE)
_skim = msgspec.json.Decoder(msgspec.Raw).decode


class EmbeddedJson:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = [re.sub(r"\[(\d+|\*)\]", r".\1", path).lstrip(".") for path in paths]

    def opened(self, body: bytes) -> tuple[bytes, dict[str, str | None]]:
        """The reply with JSON in place of each string. And by path, a string that holds none, or None
        where there is nothing."""
        holder, faults = parse([body]), {}  # numbers keep their spelling
        for path in self.paths:
            for fault in _open(holder, 0, [] if path == "@" else path.split("."))[:1]:
                faults[path] = fault
        return msgspec.json.encode(holder[0]), faults

    def __call__(self, body: bytes) -> bytes:
        return self.opened(body)[0]

    def outside(self, records: str | None) -> str | None:
        """The path of the records, unless it only exists after parsing."""
        return None if self.holds(records) else records

    def holds(self, records: str | None) -> bool:
        """Whether the records lie within what is parsed."""
        return any(path == "@" or f"{records}.".startswith(f"{path}.") for path in self.paths)


def _open(parent: Any, place: Any, steps: list[str]) -> list[str | None]:
    value = parent[place]
    if not steps:
        if type(value) is not str:  # it came as JSON, or was stored so for a key of a batch
            return [None] if value is None else []
        for text in (value, *_FENCED.findall(value)):
            try:
                _skim(text)
            except (ValueError, RecursionError):
                continue
            (parent[place],) = parse([text.encode()])
            return [value] if parent[place] is None else []
        return [value]
    step, *rest = steps
    places: Any = range(len(value)) if type(value) is list else value if type(value) is dict else None
    if step == "*" and places is not None:
        return [fault for each in list(places) for fault in _open(value, each, rest)]
    if type(value) is dict and ".".join(steps) in value:  # the last name may hold dots
        return _open(value, ".".join(steps), [])
    wanted = int(step) if type(value) is list and step.isdecimal() else step
    return _open(value, wanted, rest) if wanted in (places or ()) else [None]
