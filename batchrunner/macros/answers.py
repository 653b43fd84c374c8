"""Answers that another try may mend: those that `parse` cannot read, or that miss the `schema`."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from batchrunner.macros.documents import excerpt
from batchrunner.macros.embedded import EmbeddedJson
from batchrunner.model.job import AnswerSettings
from batchrunner.model.outcomes import AskAgain, Unfit
from batchrunner.model.secrets import Secrets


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
                return self.unfit(f"A record misses the schema{where and f' at {where}'}: {why}.", status)
        return None

    def unfit(self, reason: str, status: int | None) -> Unfit:
        if self._is_keyed:
            reason += " It is not asked for again, since its idempotency key would bring the same reply."
        elif self.is_unsafe and self.is_unsafe():
            reason += " To have such replies asked for again, add idempotent = true (--idempotent)."
        else:
            return AskAgain(reason, status=status)
        return Unfit(reason, status=status)
