"""Step 4. A run is `batchrunner run` in a process of its own, and its progress is read as `status` does."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from batchrunner.commands.reset import reset_keys
from batchrunner.jobfile.catalog import ABOUT
from batchrunner.model.errors import InputError
from batchrunner.ui.jobs import DemoApi, OpenJob, is_written, job_path, open_job, results_of, statuses_of
from batchrunner.ui.live import LiveReport

_NOTICES_SHOWN = 5
_RESULTS_SHOWN = 20


class Standby:
    """A process that waits to become the next run."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self.process = subprocess.Popen(
            # -P keeps the folder's own files from standing in for modules.
            [sys.executable, "-P", "-m", "batchrunner.ui.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C in the terminal is for the server, which passes it on once.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    @property
    def is_fit(self) -> bool:
        """A credential may have been put in the environment since."""
        return self.process.poll() is None and self._environment == os.environ

    def close(self) -> None:
        self.process.communicate()


class ChildRun:
    def __init__(self, job: OpenJob, flags: Mapping[str, Any], standby: Standby) -> None:
        self.job, self.changed_at = job, job.changed_at()
        self.notices: deque[str] = deque(maxlen=_NOTICES_SHOWN)
        self.summary: dict[str, Any] = {}
        self.is_paused = self.is_stopping = False
        self.report = LiveReport()
        self.ended: Future[float] = Future()
        self.ended.set_running_or_notify_cancel()  # so that none who waits for it can cancel it
        self._process = standby.process
        assert self._process.stdin
        arguments = ["run", "--log=json", *_options(flags), "--", str(job.path)]
        self._process.stdin.write(f"{json.dumps(arguments)}\n".encode())
        self._process.stdin.flush()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with ExitStack() as stack:
            stack.callback(lambda: self.ended.set_result(time.time()))
            process = stack.enter_context(self._process)
            for event in map(json.loads, process.stdout or ()):
                if event["event"] == "summary":
                    self.summary = event
                elif "Ctrl-C" in event["message"]:  # advice for a terminal, as it finishes its calls
                    self.is_stopping = True
                elif event["event"] == "notice":
                    self.notices.append(event["message"])

    @property
    def is_alive(self) -> bool:
        return not self.ended.done()

    @property
    def ending(self) -> str | None:
        if self.is_alive:
            return None
        return str(self.summary.get("ending", "interrupted" if self.is_paused else "killed"))

    def pause(self) -> None:
        assert self._process.stdin
        self.is_paused = True
        self._process.stdin.close()


def _options(flags: Mapping[str, Any]) -> list[str]:
    words = [f"--param={name}={value}" for name, value in flags.get("params", {}).items()]
    others = [(ABOUT[name].flag, value) for name, value in flags.items() if name != "params"]
    return words + [flag if value is True else f"{flag}={value}" for flag, value in others]


def _in_short(summary: str) -> str:
    """Without the advice for a terminal, for which the page has buttons."""
    advice = re.compile(
        r"(?m)^(First error|See them all|If the API just|Run the same|.*batchrunner reset).*\n?"
        r"| \(see --refresh\)"
    )
    return advice.sub("", summary).strip()


class Runs:
    def __init__(self, demo: DemoApi) -> None:
        self._demo, self._lock = demo, threading.Lock()
        self._latest: dict[Path, ChildRun] = {}
        self._standby: Standby | None = None
        LiveReport().sections("", [])  # which compiles the template now, and not beside the first run

    def start(self, job: str, how: Literal["keep", "fresh", "resend"] | None = None) -> None:
        opened = open_job(job)
        with self._lock:
            if self.going(opened.path):
                raise InputError(f"{job} is already running. Wait for it, or pause it.")
            for step in opened.found.started(None) if how == "resend" else ():
                reset_keys(step, keys=(), states=(), statuses=(), everything=True, dry_run=False)
            flags = {**opened.flags, **self._demo.flags_for(opened.path)}
            flags |= {how: True} if how in ("keep", "fresh") else {}
            self._latest[opened.path] = ChildRun(opened, flags, self._stand_by())
            self._standby = None

    def _stand_by(self) -> Standby:
        if self._standby and not self._standby.is_fit:
            self._standby.close()
            self._standby = None
        self._standby = self._standby or Standby()
        return self._standby

    def pause(self, job: str) -> None:
        if run := self._latest.get(job_path(job)):
            run.pause()

    def going(self, job: Path) -> ChildRun | None:
        run = self._latest.get(job)
        return run if run and run.is_alive else None

    def _run_of(self, job: Path) -> ChildRun | None:
        """What a run said at its end is no longer true if the job or its files have changed since."""
        run = self._latest.get(job)
        return run if run and (run.is_alive or run.changed_at == run.job.changed_at()) else None

    def progress(self, job: str) -> dict[str, Any]:
        run = self._run_of(job_path(job))
        ending = run and run.ending  # first, so that the figures are at least as new
        is_ours = run is not None and ending is None
        opened = run.job if run and is_ours else open_job(job)
        found, live = opened.found, run.report if run and is_ours else LiveReport()
        try:
            statuses = live.statuses(found) if is_ours else statuses_of(found)
            report = live.sections(found.name, statuses) if statuses else ""
        except InputError:
            if not is_ours:
                raise
            statuses, report = [], ""  # the run is still making a checkpoint
        endings = [status.runs[-1].ending for status in statuses if status.runs]
        results = [] if is_ours else self.results(opened)
        if ending == "finished" and opened.outputs and not (results or statuses):  # its files were deleted
            run = ending = None
        ending = ending or next((each for each in reversed(endings) if each != "finished"), None)
        pending = sum(status.counts.pending for status in statuses)
        last = self._latest.get(opened.path)
        outdated_at = last.ended.result() if last and not last.is_alive else 0
        is_finished = ending == "finished" or (not ending and is_written(opened, statuses, outdated_at))
        if not (is_ours or is_finished):  # the next click is likely to be on Run
            with self._lock:
                self._stand_by()
        return {
            "finished": is_finished and not pending,
            "running": is_ours or any(status.running for status in statuses),
            "ours": is_ours,
            "pausing": bool(is_ours and run and run.is_paused),
            "stopping": bool(is_ours and run and run.is_stopping),
            "ending": ending,
            "message": run.summary.get("message") if run else None,
            "summary": _in_short(run.summary.get("message", "")) if run else "",
            "notices": list(run.notices) if run else [],
            "retriable": sum(status.counts.failed - status.held for status in statuses),
            "held": sum(status.counts.in_doubt + status.held for status in statuses),
            "output": opened.outputs[-1].name if opened.outputs else None,
            "gathered_in": opened.flags.get("output_dir"),
            "results": [each.as_posix() for each in results[:_RESULTS_SHOWN]],
            "report": report,
            "failed_replies": live.has_failed_replies,
        }

    def results(self, job: OpenJob) -> list[Path]:
        run = self._latest.get(job.path)
        said = re.findall(r"(?m)^Wrote (.+)$", run.summary.get("message", "") if run else "")
        return results_of(job, [*map(Path, said)])

    def close(self) -> None:
        for run in self._latest.values():
            run.pause()
        for run in self._latest.values():
            run.ended.result()
        if self._standby:
            self._standby.close()
