"""Answers that another try may mend: those that `parse` cannot read, or that miss the `schema`."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from batchrunner.macros.documents import excerpt, is_named
from batchrunner.macros.embedded import EmbeddedJson
from batchrunner.macros.signs.elements import TEXT
from batchrunner.macros.signs.errors import only_wraps
from batchrunner.model.job import AnswerSettings
from batchrunner.model.outcomes import AskAgain, Unfit
from batchrunner.model.secrets import Secrets
from batchrunner.tables.replies import lookup

_OF_A_MODEL = r"content|(generated|output)?text|response|output|answer|completion|generation|arguments"
_BESIDE_A_MODEL = r"model(id|version)?|(token)?usage(metadata)?|(finish|stop)reason"


class Answers:
    def __init__(self, settings: AnswerSettings, secrets: Secrets) -> None:
        self.embedded = EmbeddedJson(settings.parse) if settings.parse else None
        self.is_unsafe: Callable[[], bool] | None = None
        """The macro's word."""
        self._hide = secrets.hide
        self._is_keyed = bool(getattr(settings, "idempotency_key", None))
        self._schema = None
        if settings.schema:
            from batchrunner.macros.record_schema import RecordSchema

            self._schema = RecordSchema(Path(settings.schema), getattr(settings, "records", None))
        self.fingerprint = list(settings.parse), self._schema and self._schema.text

    def opened(self, body: bytes, *, may_lack: bool = False) -> tuple[bytes, dict[str, str | None]]:
        """See `EmbeddedJson.opened`. One key's share of a batch `may_lack` a path."""
        opened, faults = self.embedded.opened(body) if self.embedded else (body, {})
        return opened, {path: text for path, text in faults.items() if not (may_lack and text is None)}

    def payloads(self, document: Any, records: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each parsed object that is the reply itself in a wrapper, and so may report an error, by path.

        A record's own string is data. So is what a language model wrote, whatever its fields are named.
        """
        if type(document) is dict and any(is_named(name, _BESIDE_A_MODEL) for name in document):
            return
        for path in self.embedded.paths if self.embedded else ():
            steps, found = path.split("."), lookup(document, path)
            names = [step for step in steps if step != TEXT and not step.isdecimal()]
            if type(found) is not dict or (names and is_named(names[-1], _OF_A_MODEL)):
                continue
            holders = (lookup(document, ".".join(steps[:at])) for at in range(len(steps)))
            if f"{records}.".startswith(f"{path}.") or (
                not records and type(document) is dict and all(map(only_wraps, holders, steps))
            ):
                yield path, found

    def looks_into(self, test: str, paths: Iterable[str]) -> bool:
        """Whether a test may read the JSON at these paths, and so means nothing where there is none."""
        for path in paths:
            names = [step for step in path.split(".") if not re.fullmatch(r"\d+|[*@]", step)]
            if not names or re.search(rf'{re.escape(names[-1])}"?\s*([.\[]|\|(?!\|))', test):
                return True
        return False

    def unparsed(self, path: str, text: str | None, status: int | None) -> Unfit:
        if text is None:
            return self.unfit(f"The reply has nothing to parse at {path!r}.", status)
        return self.unfit(f"The text at {path!r} is not JSON: {excerpt(self._hide(text))!r}.", status)

    def misfit(self, records: Iterable[Any], status: int | None) -> Unfit | None:
        for record in records if self._schema else ():
            if fault := self._schema and self._schema.fault(record):
                where, why = (excerpt(self._hide(each), 300) for each in fault)
                return self.unfit(
                    f"A record does not fit the schema{where and f' at {where}'}: {why}.", status
                )
        return None

    def unfit(self, reason: str, status: int | None) -> Unfit:
        if self._is_keyed:
            reason += " It is not asked for again, since its idempotency key would bring the same reply."
        elif self.is_unsafe and self.is_unsafe():
            reason += " To have such replies asked for again, add idempotent = true (--idempotent)."
        else:
            return AskAgain(reason, status=status)
        return Unfit(reason, status=status)
