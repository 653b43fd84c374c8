"""What was stored under other rules: in format 1, or before `secrets` had named a credential."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from urllib.parse import unquote

import msgspec

from batchrunner.alteryx.downloads.credentials import FIELD, RunCredentials, fields_in
from batchrunner.alteryx.downloads.identity import MARK, Masked, slow_hash, told_apart
from batchrunner.alteryx.downloads.repeats import secrets_flags
from batchrunner.model.outcomes import Reply
from batchrunner.model.secrets import HIDDEN, Secrets, looks_secret

UNKEPT = (b"null", b"false")
"""What format 1 stored, with no headers, for a reply that it did not keep."""


class _SpeltOut(Masked):
    """With all that is not known to be a credential in plain text. Format 1 hashed a `product_key`."""

    def __init__(self, now: Masked, is_known: Callable[[str], bool], hashes_keys: bool) -> None:
        self._hashes_keys = hashes_keys
        super().__init__(now.request, now.values, is_known)

    def mask(self, text: str) -> str:
        return self.by_value(FIELD.sub(self._field, text), only_known=True)

    def leaves_out(self, name: str, value: str) -> bool:
        return self._is_known(name)

    def spell(self, name: str, value: str, found: re.Match[str]) -> str:
        is_key = self._hashes_keys and not found["number"] and name.lower()[1:].endswith("key")
        return (
            HIDDEN
            if self._is_known(name)
            else slow_hash(value, name)
            if is_key and looks_secret(name)
            else value
        )


def renamed(
    requests: Sequence[Masked],
    stored: Mapping[str, int],
    ambiguous: Collection[str],
    credentials: RunCredentials,
) -> dict[str, str]:
    """The new key of each stored one that stands for it beyond doubt."""
    new = {each.key: each for each in requests if each.key not in stored} if stored else {}
    if not new or not (gone := stored.keys() - {each.key for each in requests}):
        return {}
    is_known, are_named = credentials.is_known, credentials.secrets.named

    def former_keys(now: Masked) -> Iterator[str]:
        for knew in (is_known, Secrets().is_known) if are_named else (is_known,):
            for key in (_SpeltOut(now, knew, hashes_keys).key for hashes_keys in (False, True)):
                yield told_apart(key, now.request) if key in ambiguous else key
        if (key := MARK.sub("", now.key)) in ambiguous:
            yield told_apart(key, now.request)

    declared = {
        MARK.sub(lambda mark: "" if is_known(unquote(mark["name"])) else mark[0], key): key
        for key in (sorted(gone, key=stored.__getitem__) if are_named else ())
    }
    heirs = defaultdict(list)
    for key, now in new.items():
        keys = former_keys(now) if now.suspected or now.known else ()
        if former := declared.get(key) or next(filter(gone.__contains__, keys), None):
            heirs[former].append(key)
    return {former: keys[0] for former, keys in heirs.items() if len(keys) == 1}


def about_unmatched(requests: Sequence[Masked], stored: Collection[str]) -> str | None:
    """Format 1 left suspects out of a key, so that its reply may be another request's."""
    unmatched = (each for each in requests if each.key not in stored and MARK.sub("", each.key) in stored)
    if not (names := sorted({name for each in unmatched for name, _ in each.suspected if name})):
        return None
    return (
        f"The stored replies do not say which {', '.join(names)} they are for, and are fetched again. "
        f"If that is a credential, add {secrets_flags(names)} to keep them."
    )


def unwrapped(stored: Reply, *, is_blob: bool) -> Reply:
    """Format 1 kept the tool's two fields in a JSON object."""
    fields, headers = msgspec.json.decode(stored.body), defaultdict(list)
    for name, value in re.findall(r"\n([^:\r\n]+): ([^\r]*)", fields["DownloadHeaders"]):
        headers[name].append(value)
    body = base64.b64decode(fields["DownloadData"]) if is_blob else fields["DownloadData"].encode()
    return Reply(body, stored.status, "text/plain", {name: "\n".join(each) for name, each in headers.items()})


def was_rewritten(body: bytes, credentials: RunCredentials) -> bool:
    """Format 1 masked in a reply whatever was loosely named, also where it was data."""
    data = msgspec.json.decode(body)["DownloadData"] if HIDDEN.encode() in body else ""
    return data.count(HIDDEN) > sum(
        HIDDEN in value for name, value in fields_in(data) if credentials.is_known(name)
    )
