"""A POST that holds the time, or an unknown token, looks new in every run. It is not sent unasked."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from batchrunner.alteryx.downloads.identity import MARK, Named, Namer, shared_suspects, whole_text
from batchrunner.alteryx.downloads.messages import Want
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted, quoted

_PADDING = re.compile(r"(?<![\d.])0+(?=\d)|\.0+\b|(?<=\.\d)0+\b|\s|%20")  # what a spreadsheet drops on saving
_ACCOUNT = re.compile(r" ~[0-9a-f]{16}$")


def secrets_flags(names: Sequence[str]) -> str:
    return " ".join(f"--secrets {quoted(name)}" for name in names)


class Repeats:
    """Stops when requests that were sent have gone, new ones have come, and they may be the same calls."""

    def __init__(
        self, namer: Namer, past: Mapping[str, Any], stored: Collection[str], sent: Collection[str]
    ) -> None:
        self._namer, self._past, self._stored = namer, past, stored
        self._gone, self._asked = set(sent), set[str]()
        self.origins: dict[str, list[str]] = dict(past["origins"] or {})
        """Hashes of the requests that each row has led to, by a hash of the row."""
        self.shared: list[str] | None = None
        """Hashes of what all requests have in common and may be new next time, such as a suspected token."""

    def renamed(self, former: Mapping[str, str]) -> None:
        """Learn the stored name that each of some new ones replaces."""
        self._gone |= {new for new, old in former.items() if old in self._gone}
        self._gone.difference_update(former.values())

    def check(
        self, want: Want, named: Named, heard: Collection[str], sign_ins: Collection[str], keep: bool
    ) -> None:
        source, keys, digest = want.source, named.keys, self._namer.digest
        self._refuse_twins(keys, source.method)
        self._gone.difference_update(keys)
        origins, suspects = list(self._origins(want, named)), shared_suspects(named.private)
        if is_first := self.shared is None:
            text, shared = whole_text(want.asks[0]), {value for _, value in suspects}
            if len(keys) == 1 == want.control.width:  # the only thing that names the row is no token
                shared = shared - {want.control.item()}
            self.shared = sorted(
                map(digest, {*shared, *(each for each in heard if each in text), source.recipe})
            )
        new = {key: origin for key, origin in zip(keys, origins, strict=True) if key not in self._stored}
        if new and self._gone and not keep:
            is_fresh = bool(set(source.fresh_rows.split()).difference(sign_ins))
            if self._past["origins"] is None:  # format 1 knew no origins, and left suspects out
                is_fresh |= bool(set(source.fresh.split()).difference(sign_ins))
                is_fresh |= any(own.suspected for own in named.private)
            if is_fresh or self._seem_the_same(new, keys, named, is_first):
                raise self._question(want, new, named)
        for key, origin in zip(keys, origins, strict=True):
            if (mark := digest(key)) not in (known := self.origins.get(origin, [])):
                self.origins[origin] = [*known, mark]

    def _seem_the_same(
        self, new: Mapping[str, str], keys: Sequence[str], named: Named, is_first: bool
    ) -> bool:
        digest, before = self._namer.digest, self._past["origins"] or {}
        gone = set(map(digest, self._gone))
        if any(not gone.isdisjoint(before.get(origin, ())) for origin in new.values()):
            return True
        if not {_ACCOUNT.sub("", key) for key in self._gone}.isdisjoint(_ACCOUNT.sub("", key) for key in new):
            return True
        if not is_first:
            return False
        now = {*(self.shared or ()), *(digest(value) for own in named.private for _, value in own.suspected)}
        is_unfinished = self._past["ending"] not in (None, "finished") and len(new) == len(keys)
        return is_unfinished or not now.issuperset(self._past["shared"] or ())

    def _origins(self, want: Want, named: Named) -> Iterator[str]:
        """The control row or, outside a batch macro, the request itself, whatever the spelling."""
        rows = want.control.iter_rows() if want.control.width else repeat(())
        for ask, own, row in zip(want.asks, named.private, rows, strict=False):
            text = self._namer.without_known("\0".join(map(str, row)) or whole_text(ask), own)
            yield self._namer.digest(_PADDING.sub("", text).casefold())

    def _refuse_twins(self, keys: Sequence[str], method: str) -> None:
        for key in keys:
            if key in self._asked:
                raise InputError(
                    f"several rows would send the same {method} to {MARK.sub('', key).partition(' #')[0]}, "
                    "which is unsafe to repeat: is that one call or several? Remove the repeats, send a "
                    "field that tells them apart, or add --idempotent if repeating does no harm."
                )
            self._asked.add(key)

    def _question(self, want: Want, new: Collection[str], named: Named) -> InputError:
        source = want.source
        lines = [
            f"earlier runs sent {counted(len(self._gone), source.method)} that this run does not ask for, "
            f"and {len(new):,} would go now that may be the same calls with a new token, time or spelling. "
            "A call might be sent twice, so these were not sent.",
            "If they really are new calls, add --keep. Take out first any row that has been sent.",
        ]
        if names := sorted({name for name, _ in named.private[0].suspected if name}):
            lines.append(f"If only a credential is new, add {secrets_flags(names)}.")
        for tool in (name for name in source.fresh.split() if name not in ("clock", source.name)):
            lines.append(f"If {tool} fetches a token for them, add --sign-in {tool}=yes.")
        return InputError("\n".join(lines))
