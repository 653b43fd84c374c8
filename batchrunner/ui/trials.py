"""Step 3. The last trial stays here, and the page asks for the parts that it shows."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from msgspec import Meta

from batchrunner.api import run
from batchrunner.commands.job_editing import as_toml, edit_job
from batchrunner.commands.trial import NeedsConsent, Trial, TriedKey, try_job
from batchrunner.jobfile.loading import read_job_file
from batchrunner.model.errors import InputError
from batchrunner.model.units import counted, span
from batchrunner.tables.columns import folded
from batchrunner.tables.shape import selected_names
from batchrunner.ui import samples
from batchrunner.ui.jobs import DemoApi, job_path, open_job

Position = Annotated[int, Meta(ge=0)]
AfterAChange = Literal["keep", "fresh"] | None
_MOST_FIELDS = 300
_MOST_OWN_COLUMNS = 5


class Trials:
    def __init__(self, demo: DemoApi) -> None:
        self._demo = demo
        self._last: tuple[Path, bytes, Trial] | None = None
        """A job, the content of its file, and what that gave."""

    def call(self, job: str, how: AfterAChange = None, send_unsafe: bool = False) -> dict[str, Any]:
        path, flags = self._as_given(job, how)
        try:
            return self._keep(path, try_job(path, send_unsafe=send_unsafe, **flags))
        except NeedsConsent:
            return {"consent": self.plan(job, how)}

    def plan(self, job: str, how: AfterAChange = None) -> str:
        """What a run would do. Nothing is sent."""
        path, flags = self._as_given(job, how)
        return str(run(path, dry_run=True, quiet=True, **flags))

    def _as_given(self, job: str, how: AfterAChange) -> tuple[Path, dict[str, Any]]:
        opened = open_job(job)
        return opened.path, {
            **opened.flags,
            **self._demo.flags_for(opened.path),
            **({how: True} if how else {}),
        }

    def last(self, job: str) -> dict[str, Any] | None:
        with suppress(InputError):
            return self._keep(*self._current(job))
        return None

    def reshape(self, job: str, changes: dict[str, Any]) -> dict[str, Any]:
        """Save settings that need no new call, if they fit the replies."""
        path, trial = self._current(job)
        if "records" in changes:  # the columns will be others
            changes = {"select": None, "types": None} | changes
        trial = trial.reshape(**changes)
        edit_job(path, changes)
        return self._keep(path, trial)

    def choose_fields(self, job: str, names: dict[str, str | None]) -> dict[str, Any]:
        """`names` gives columns a new name, or None to leave them out."""
        path, trial = self._current(job)
        settings = read_job_file(path)
        before = _fields(trial, settings)
        kept = {old: new.strip() or old for old, new in (before | names).items() if new is not None}
        if not kept or any("=" in new and new != old for old, new in kept.items()):
            raise InputError("Keep at least one field, and use no = in a new name.")
        select = [old if new == old else f"{new}={old}" for old, new in kept.items()]
        sources = {folded(name): old for old, new in before.items() for name in (old, new or old)}
        types = {sources.get(folded(name)): kind for name, kind in settings.get("types", {}).items()}
        changes = {
            "select": None if select == list(before) else select,  # so that a late field arrives too
            "types": {old: kind for old, kind in types.items() if old in kept} or None,
        }
        return self.reshape(job, changes)

    def tree(self, job: str, reply: Position, place: list[Position], start: Position) -> dict[str, Any]:
        try:
            return samples.children(self._current(job)[1].replies[reply].body, place, start)
        except (LookupError, TypeError, StopIteration):
            raise InputError("That part of the reply is gone. Try the job again.") from None

    def _current(self, job: str) -> tuple[Path, Trial]:
        path, last = job_path(job), self._last
        if not last or last[:2] != (path, path.read_bytes()):
            raise InputError("The job has not been tried as it is now. Try it again.")
        return path, last[2]

    def _keep(self, path: Path, trial: Trial) -> dict[str, Any]:
        self._last = path, path.read_bytes(), trial
        settings = read_job_file(path)
        is_paged = settings.get("paginate") not in (None, "none")
        is_beside = settings.get("write") == "beside"
        fixed = trial.input_columns if is_beside else []  # a workbook's copy keeps them all
        return {
            "is_beside": is_beside,
            "replies": [_reply(each, is_paged) for each in trial.replies],
            "records": trial.records,
            "table": samples.table_sample(_in_view(trial)) | {"width": trial.table.width},
            "fields": [each for each in _fields(trial, settings).items() if each[0] not in fixed][
                :_MOST_FIELDS
            ],
            "is_selected": bool(settings.get("select")),
            "proposals": [each._asdict() | {"line": _line(*each[:2])} for each in trial.proposals],
            "notes": trial.notes,
            "projection": _projection(trial),
        }


def _in_view(trial: Trial) -> pl.DataFrame:
    """The user's own columns give way, if they would push the new ones out of sight."""
    if len(trial.input_columns) <= _MOST_OWN_COLUMNS:
        return trial.table
    keys = {name for each in trial.replies for name in each.values}
    kept = [each for each in trial.table if each.name in keys or each.name not in trial.input_columns]
    return pl.DataFrame(kept) if kept else trial.table


def _fields(trial: Trial, settings: Mapping[str, Any]) -> dict[str, str | None]:
    """Each column that the table could have, and its name there. A query's columns are its own affair."""
    if "sql" in settings:
        return {}
    select = settings.get("select") or ()
    return selected_names(trial.plain_table, [select] if isinstance(select, str) else select)


def _reply(tried: TriedKey, is_paged: bool) -> dict[str, Any]:
    goes_on = is_paged and tried.state == "pending" and tried.reply
    return {
        "key": samples.short(", ".join(tried.values.values())) or "The only call",
        "state": tried.state,
        "error": "There are further pages, which the run will fetch." if goes_on else tried.error,
        "root": None if tried.body is None else samples.node_of("reply", tried.body, []),
    }


def _line(setting: str, value: object) -> str:
    return f"no {setting}" if value is None else samples.short(as_toml(setting, value))


def _projection(trial: Trial) -> str:
    keys, calls, seconds = trial.projection
    least = "at least" if trial.has_uncounted_pages else "about"
    lasting = f", {least} {span(seconds)}" if seconds >= 1 else ""
    return f"The whole job: {counted(keys, 'key')}, {least} {counted(calls, 'call')}{lasting}."
