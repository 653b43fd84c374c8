"""Steps 1 and 2: from a key file and a pasted request to a job file, as `init` goes."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from batchrunner.commands.job_editing import edit_job
from batchrunner.commands.starter.credentials import without_credentials
from batchrunner.commands.starter.curl import request_of
from batchrunner.commands.starter.draft import Draft
from batchrunner.commands.starter.keys import FirstReading, copy_ending, first_reading, result_stem
from batchrunner.commands.starter.shell import arguments_of
from batchrunner.commands.starter.toml import job_file
from batchrunner.jobfile.catalog import ABOUT
from batchrunner.jobfile.loading import read_job_file
from batchrunner.model.errors import InputError, did_you_mean, os_errors
from batchrunner.model.job import KeyFileSettings
from batchrunner.model.paths import CHECKPOINT_ENDING
from batchrunner.model.urls import as_url
from batchrunner.tables.atomic import replacing
from batchrunner.tables.excel import sheet_cells, sheet_names
from batchrunner.tables.sources.keys import WORKBOOKS
from batchrunner.tables.text import read_text
from batchrunner.ui import folder
from batchrunner.ui.credentials import PageCredentials
from batchrunner.ui.jobs import is_workflow, job_path
from batchrunner.ui.samples import table_sample

Settings = dict[str, Any]
_REQUEST = ("url", "method", "headers", "json", "form", "body", "files", "basic_auth", "idempotent")
_SHOWN = (*KeyFileSettings.about(), *_REQUEST, "rate", "concurrency")
_KEY_ROWS = 8


def key_sample(keys: Settings) -> dict[str, Any]:
    """`keys` has the file, from the folder, and how to read it."""
    path, sheets = folder.inside(keys.get("keys")), []
    try:
        if path.suffix.lower() in WORKBOOKS and path.is_file():
            sheets = sheet_names(path)
        if len(sheets) > 1 and keys.get("sheet") is None:  # the others are often a cover, or notes
            cells = sheet_cells(path.read_bytes(), str(path), None)
            keys = keys | {"sheet": max((len(rows), -n, name) for n, (name, rows) in enumerate(cells))[2]}
        reading = _reading(keys)
    except InputError as error:
        return {"keys": keys, "sheets": sheets, "fault": str(error)}
    return {
        "keys": keys | reading.settings,
        "sheets": sheets,
        "table": table_sample(reading.frame, _KEY_ROWS),
        "lines": reading.table.lines.head(_KEY_ROWS).to_list(),
        "columns": reading.usable.columns,
        "unusable": reading.about_unusable,
        # The page has a field for what each of these flags says.
        "notes": [re.sub(r"(?<=\.) [^.]*--[^.]*\.$", "", note) for note in reading.table.notes],
    }


def _reading(keys: Settings) -> FirstReading:
    path = folder.inside(keys.get("keys"))
    options = [
        (name, ABOUT[name].checked(keys[name])) for name in KeyFileSettings.about() if _has(keys, name)
    ]
    with os_errors(f"read {path}", "Choose another file."):
        return _cached_reading(path, path.stat().st_mtime_ns, tuple(options))


def _has(settings: Settings, name: str) -> bool:
    return settings.get(name) is not None


@lru_cache(1)
def _cached_reading(path: Path, changed_at: int, options: tuple[tuple[str, Any], ...]) -> FirstReading:
    return first_reading(str(path), **dict(options))


class Editor:
    def __init__(self, credentials: PageCredentials) -> None:
        self._credentials = credentials

    def open(self, job: str) -> dict[str, Any]:
        """What the steps show of a job. A step that cannot express it is left out."""
        path = job_path(job)
        try:
            settings = {} if is_workflow(path) else read_job_file(path)
        except InputError:  # step 4 says why, beside the text
            settings = {}
        shown = {name: settings[name] for name in _SHOWN if name in settings}
        if not isinstance(shown.get("json", ""), str):
            shown["json"] = json.dumps(shown["json"], indent=2, ensure_ascii=False, default=str)
        if str(shown.get("body")).startswith("@"):
            del shown["body"]
        keys = settings.get("keys", "")
        has_key_file = isinstance(keys, str) and not (as_url(keys) or "keys_sql" in settings)
        if has_key_file and "{" in keys:  # a param, unless a file has that very name
            has_key_file = (path.parent / keys).is_file()
        if keys and has_key_file:
            shown["keys"] = Path(os.path.normpath(path.parent / keys)).as_posix()
        is_plain = "steps" not in settings
        is_request = is_plain and isinstance(settings.get("url"), str)
        steps = {
            "keys": is_request and has_key_file,
            "request": is_request,
            "trial": is_request or (is_plain and ":" in str(settings.get("macro", ""))),
            "run": True,
        }
        return {
            "name": path.as_posix(),
            "settings": shown,
            "steps": [name for name, is_there in steps.items() if is_there],
            "variables": self._credentials.needed_by(settings),
            "text": None if is_workflow(path) else read_text(str(path)),
        }

    def draft(self, pasted: str, keys: Settings, job: str | None = None) -> dict[str, Any]:
        """The request that a curl command or a URL describes. Its credentials are put away at once."""
        request = request_of(arguments_of(pasted), lambda name: read_text(str(folder.inside(name))))
        home = job_path(job).parent if job else Path()
        table = _reading(keys).usable if keys.get("keys") else None
        draft = Draft(request, table, lambda name: _from(home, name), self._credentials.places())
        settings = dict.fromkeys(_REQUEST) | {name: v or None for name, v in draft.settings.items()}
        settings["ca_file"] = request.ca_file and _from(home, request.ca_file)
        self._credentials.keep(draft.credentials)
        return {
            "settings": {name: v for name, v in settings.items() if v is not None or name in _REQUEST},
            "notes": list(draft.notes()),
            "variables": self._credentials.needed_by(settings),
        }

    def save(self, changes: Settings, job: str | None = None) -> str:
        """Change a job's settings, or make a job of them. Gives its name."""
        path = _toml(job) if job else Path(folder.unused("job", ".toml") + ".toml")
        for name, value in changes.items():
            if name not in ABOUT:
                raise InputError(f"There is no setting {name!r}.{did_you_mean(name, ABOUT)}")
            if value is not None:
                ABOUT[name].checked(value)
        old = read_job_file(path) if job else {}
        if not job:
            changes |= _output_for(path, changes)
        elif "keys" in changes and old.get("write") == "beside" and not _copy_ending(old | changes):
            changes["write"] = None  # there is no workbook to copy any more
        changes = _outdated_answers(old, changes) | changes
        if keys := changes.get("keys"):
            changes["keys"] = _from(path.parent, keys)
        url = str(changes.get("url") or old.get("url"))
        changes, values = without_credentials(url, changes, self._credentials.places())
        self._credentials.keep(values)
        if job:
            edit_job(path, changes)
        else:
            _write(path, job_file(path.name, changes))
        return path.as_posix()

    def rewrite(self, job: str, text: str, before: str | None = None) -> None:
        """`before` is the text that the user started from."""
        path = _toml(job)
        if before not in (None, read_text(str(path))):
            raise InputError(
                f"{job} has changed since it was shown here, so nothing was saved. Copy what you typed, "
                "close “Job file”, and open it again."
            )
        _write(path, text)


def _outdated_answers(old: Settings, changes: Settings) -> Settings:
    """“It only looks things up” and “only the first page” were said of another request: ask again."""
    new, outdated = old | changes, []
    if old.get("idempotent") and any(new.get(name) != old.get(name) for name in _REQUEST):
        outdated.append("idempotent")
    if old.get("paginate") == "none" and len({str(each.get("url")).split("?")[0] for each in (old, new)}) > 1:
        outdated.append("paginate")
    return dict.fromkeys(outdated)


def _toml(job: str) -> Path:
    if is_workflow(path := job_path(job)):
        raise InputError(f"{job} is a workflow. Change it in Alteryx Designer.")
    return path


def _write(path: Path, text: str) -> None:
    remedy = "Start batchrunner ui in a folder that you may write to."
    with os_errors(f"write {path}", remedy), replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace", newline="")  # or CRLF gains a CR


def _from(home: Path, name: str) -> str:
    return Path(os.path.relpath(folder.inside(name), home)).as_posix()


def _output_for(job: Path, settings: Settings) -> Settings:
    """Under a name that no file, and no other job, has."""
    of_a_copy, keys = _copy_ending(settings), settings.get("keys")
    ending = of_a_copy or (".csv" if keys else ".xlsx")  # Excel garbles a CSV file that it opens by a click
    stem = folder.unused(result_stem(job, keys), ending, CHECKPOINT_ENDING)
    return {"output": stem + ending, "write": "beside" if of_a_copy else None}


def _copy_ending(settings: Settings) -> str | None:
    return copy_ending(_reading(settings).table) if settings.get("keys") else None
