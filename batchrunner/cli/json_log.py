"""`--log json`: one object a line on standard output, and the summary last."""

import json
import logging
import os
import signal
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from batchrunner.commands.words import iso

if TYPE_CHECKING:
    from batchrunner.job.result import Result

_ENDINGS = {0: "finished", 1: "finished", 2: "refused", 3: "stopped", 130: "interrupted"}


class JsonLog(logging.Handler):
    """Making one takes over standard output. Whatever else is printed there goes to standard error."""

    def __init__(self) -> None:
        super().__init__()
        self._lines = os.fdopen(os.dup(1), "w", encoding="ascii")
        os.dup2(2, 1)  # also for workers, and the programs that a function starts
        sys.stdout = sys.stderr
        self._began = time.time()
        self.run: tuple[str | None, Mapping[str, Any]] | None = None
        """The job and the flags, once they are known."""
        self.result: Result | None = None
        logger = logging.getLogger("batchrunner")
        logger.addHandler(self)
        logger.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        event, fields = getattr(record, "event", "notice"), getattr(record, "fields", {})
        self._print(record.levelname.lower(), event, record.getMessage(), fields)

    def summarize(self, exit_code: int, error: str | None, *, crashed: bool = False) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):  # a scheduler may send another
            signal.signal(number, signal.SIG_IGN)
        logging.getLogger("batchrunner").removeHandler(self)
        from batchrunner.commands.status import status_after

        result = self.result
        fields = {
            "exit_code": exit_code,
            "ending": "crashed" if crashed else _ENDINGS[exit_code],
            "seconds": round(time.time() - self._began, 3),
            **{name: getattr(result, name, None) for name in ("calls", "rows", "excused")},
            **status_after(self.run, result),
        }
        self._print("error" if exit_code else "info", "summary", error or str(result or ""), fields)

    def _print(self, level: str, event: str, message: str, fields: Mapping[str, Any]) -> None:
        line = {"time": iso(time.time()), "level": level, "event": event, "message": message, **fields}
        try:
            print(json.dumps(line), file=self._lines, flush=True)
        except OSError:  # a reader that has gone must not cost the run its work
            with open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._lines.fileno())
