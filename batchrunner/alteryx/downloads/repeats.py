"""A POST that holds the time, or an unknown token, looks new in every run. It is not sent unasked."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from batchrunner.alteryx.downloads.credentials import RunCredentials
from batchrunner.alteryx.downloads.keys import ACCOUNT, Keyed
from batchrunner.alteryx.downloads.messages import Rows
from batchrunner.job.changes import about_secrets
from batchrunner.job.identity import salted
from batchrunner.model.errors import InputError
from batchrunner.model.secrets import HIDDEN, SHORTEST
from batchrunner.model.units import counted

_PADDING = re.compile(r"(?<![\d.])0+(?=\d)|\.0+\b|(?<=\.\d)0+\b|\s|%20")  # what a spreadsheet drops on saving


class Repeats:
    """Stops when requests that were sent have gone, new ones have come, and they may be the same calls."""

    def __init__(self, salt: bytes, credentials: RunCredentials, past: Mapping[str, Any]) -> None:
        self._credentials, self._past = credentials, past
        self._hash, self._asked = partial(salted, salt=salt), set[str]()
        self.facts: dict[str, Any] = {"origins": dict(past["origins"] or {}), "shared": None}
        """As hashes: the row that each request came from, and what all have in common that may change."""

    def check(self, rows: Rows, requests: list[Keyed], stored: Mapping[str, bool], *, keep: bool) -> None:
        """`stored` says of each key in the checkpoint whether it was sent."""
        source, past = rows.source, self._past
        for key, *_ in requests:
            if key in self._asked:
                raise InputError(
                    f"several rows would send the same {source.method} to {key.partition(' ')[0]}, "
                    "which is unsafe to repeat: is that one call or several? Remove the repeats, send a "
                    "field that tells them apart, or add --idempotent if repeating does no harm."
                )
            self._asked.add(key)
        controls = zip(requests, rows.control.rows(), strict=True)
        origins = {each.key: self._origin(each, control) for each, control in controls}
        if is_first := self.facts["shared"] is None:
            self.facts["shared"] = sorted(map(self._hash, self._shared(rows, requests)))
        gone, new = set(filter(stored.get, stored)) - self._asked, origins.keys() - stored.keys()
        before, is_of_format_1 = past["origins"] or {}, past["origins"] is None
        fresh = source.fresh if is_of_format_1 else source.fresh_rows
        if (gone and new and not keep) and (
            not self._credentials.signed_in.issuperset(fresh.split())
            or (is_of_format_1 and any(each.suspected for each in requests))
            or {before.get(self._hash(key)) for key in gone} & {origins[key] for key in new}
            or {ACCOUNT.sub("", key) for key in gone} & {ACCOUNT.sub("", key) for key in new}
            or (is_first and past["ending"] not in (None, "finished") and len(new) == len(requests))
            or (is_first and not set(self.facts["shared"]).issuperset(past["shared"] or ()))
        ):
            lines = [
                f"earlier runs sent {counted(len(gone), source.method)} that this run does not ask for, "
                f"and {len(new):,} would go now that may be the same calls with a new token, time or "
                "spelling. A call might be sent twice, so these were not sent.",
                "If they really are new calls, add --keep. Take out first any row that has been sent.",
                *about_secrets(name for name, _ in requests[0].suspected),
            ]
            for tool in (name for name in source.fresh.split() if name not in ("clock", source.name)):
                lines.append(f"If {tool} fetches a token for them, add --sign-in {tool}=yes.")
            raise InputError("\n".join(lines))
        self.facts["origins"] |= {self._hash(key): origin for key, origin in origins.items()}

    def _origin(self, request: Keyed, control: tuple[str, ...]) -> str:
        """The control row or, outside a batch macro, the request itself, whatever the spelling."""
        text = "\0".join(filter(None, control)) or request.request.text()
        for value in sorted(request.known, key=len, reverse=True):
            text = text.replace(value, HIDDEN) if len(value) >= SHORTEST else text
        return self._hash(_PADDING.sub("", text).casefold())

    def _shared(self, rows: Rows, requests: list[Keyed]) -> set[str]:
        """The formulas, and the values in every request that may be tokens."""
        shared, text = requests[0].suspects(), requests[0].request.text()
        for each in requests:
            shared = shared and shared & each.suspects()
        if rows.control.shape == (1, 1):  # the only thing that names the row is no token
            shared.discard(rows.control.item())
        return {rows.source.recipe, *shared, *filter(text.__contains__, self._credentials.unrecognised)}
