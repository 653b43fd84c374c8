"""A POST that holds the time, or an unknown token, looks new in every run. It is not sent unasked."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from batchrunner.alteryx.downloads.credentials import RunCredentials
from batchrunner.alteryx.downloads.identity import Masked, salted, shared_suspects
from batchrunner.alteryx.downloads.messages import DownloadRow, Source
from batchrunner.model.errors import InputError
from batchrunner.model.secrets import HIDDEN, SHORTEST
from batchrunner.model.units import counted, quoted

_PADDING = re.compile(r"(?<![\d.])0+(?=\d)|\.0+\b|(?<=\.\d)0+\b|\s|%20")  # what a spreadsheet drops on saving
_ACCOUNT = re.compile(r" ~[0-9a-f]{16}$")


def secrets_flags(names: Sequence[str]) -> str:
    return " ".join(f"--secrets {quoted(name)}" for name in names)


class Repeats:
    """Stops when requests that were sent have gone, new ones have come, and they may be the same calls."""

    def __init__(self, salt: str, past: Mapping[str, Any], stored: Collection[str], sent: set[str]) -> None:
        self._hash, self._past, self._stored = partial(salted, salt=salt), past, stored
        self._gone, self._asked = sent, set[str]()
        self.facts: dict[str, Any] = {"origins": dict(past["origins"] or {}), "shared": None}
        """As hashes: the requests that each row has led to, and what all have in common that may change."""

    def rename(self, renamed: Mapping[str, str]) -> None:
        self._gone = {renamed.get(key, key) for key in self._gone} if renamed else self._gone

    def check(
        self, rows: Sequence[DownloadRow], requests: list[Masked], credentials: RunCredentials, keep: bool
    ) -> None:
        source, keys, past, facts = rows[0].source, [each.key for each in requests], self._past, self.facts
        for key in keys:
            if key in self._asked:
                raise InputError(
                    f"several rows would send the same {source.method} to {key.partition(' ')[0]}, "
                    "which is unsafe to repeat: is that one call or several? Remove the repeats, send a "
                    "field that tells them apart, or add --idempotent if repeating does no harm."
                )
            self._asked.add(key)
        self._gone.difference_update(keys)
        origins = dict(zip(keys, map(self._origin, requests, rows), strict=True))
        if is_first := facts["shared"] is None:
            text, shared = requests[0].request.text(), {value for _, value in shared_suspects(requests)}
            if len(rows) == 1 == len(rows[0].control):  # the only thing that names the row is no token
                shared.difference_update(rows[0].control.values())
            shared.update([source.recipe], filter(text.__contains__, credentials.unrecognised))
            facts["shared"] = sorted(map(self._hash, shared))
        if self._gone and not keep and (new := [key for key in keys if key not in self._stored]):
            gone, before = set(map(self._hash, self._gone)), past["origins"] or {}
            fresh = source.fresh_rows.split()
            if is_of_format_1 := past["origins"] is None:  # which knew no origins, and left suspects out
                fresh += source.fresh.split()
            now = {*facts["shared"], *(self._hash(v) for each in requests for _, v in each.suspected)}
            if (
                not credentials.signed_in.issuperset(fresh)
                or (is_of_format_1 and any(each.suspected for each in requests))
                or any(not gone.isdisjoint(before.get(origins[key], ())) for key in new)
                or {_ACCOUNT.sub("", key) for key in self._gone} & {_ACCOUNT.sub("", key) for key in new}
                or (is_first and past["ending"] not in (None, "finished") and len(new) == len(keys))
                or (is_first and not now.issuperset(past["shared"] or ()))
            ):
                raise self._question(source, len(new), requests[0])
        for key, origin in origins.items():
            if (mark := self._hash(key)) not in (known := facts["origins"].get(origin, [])):
                facts["origins"][origin] = [*known, mark]

    def _origin(self, masked: Masked, row: DownloadRow) -> str:
        """The control row or, outside a batch macro, the request itself, whatever the spelling."""
        text = "\0".join(row.control.values()) or masked.request.text()
        for value in sorted(masked.known, key=len, reverse=True):
            text = text.replace(value, HIDDEN) if len(value) >= SHORTEST else text
        return self._hash(_PADDING.sub("", text).casefold())

    def _question(self, source: Source, new: int, first: Masked) -> InputError:
        lines = [
            f"earlier runs sent {counted(len(self._gone), source.method)} that this run does not ask for, "
            f"and {new:,} would go now that may be the same calls with a new token, time or spelling. "
            "A call might be sent twice, so these were not sent.",
            "If they really are new calls, add --keep. Take out first any row that has been sent.",
        ]
        if names := sorted({name for name, _ in first.suspected if name}):
            lines.append(f"If only a credential is new, add {secrets_flags(names)}.")
        for tool in (name for name in source.fresh.split() if name not in ("clock", source.name)):
            lines.append(f"If {tool} fetches a token for them, add --sign-in {tool}=yes.")
        return InputError("\n".join(lines))
