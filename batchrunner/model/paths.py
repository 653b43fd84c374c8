"""Refuse a path that would be taken for an oddly named local file, when something else was meant."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from batchrunner.model.errors import InputError

_PATHS = ("keys", "output", "checkpoint", "output_dir")
_URL = re.compile(r"\s*((?:[a-z][a-z0-9+.-]+:)+)[/\\]", re.IGNORECASE)  # one letter is a drive
_PLACEHOLDER = re.compile(r"\$?\{[^\W\d][^{}]*\}")


def check_paths(given: Mapping[str, Any], folder: Path = Path()) -> None:
    """Check the settings as they were typed, before they are joined to the `folder` that they start from."""
    for name in _PATHS:
        if isinstance(value := given.get(name), str | os.PathLike):
            _check(name, os.fspath(value), folder)
    if isinstance(steps := given.get("steps"), list | tuple):
        for step in steps:
            if isinstance(step, Mapping):
                check_paths(step, folder)


def _check(name: str, text: str, folder: Path) -> None:
    if url := _URL.match(text):  # the rest may hold a password or a signature
        remedy = "Download it first, or read it with --keys-sql" if name == "keys" else "Give a local path"
        raise InputError(f"{name} is a URL ({url[1]}//...), and only files are supported. {remedy}.")
    path = Path(text)
    # Braces are part of the name of a folder, or a key file, that is there already.
    for part in (path, *path.parents):
        is_there = (part is not path or name == "keys") and os.path.exists(folder / part)  # noqa: PTH110
        if (found := _PLACEHOLDER.search(part.name)) and not is_there:
            raise InputError(
                f"{name} holds {found[0]}, but params and variables are not filled into paths. "
                f"Spell the path out, as with --{name.replace('_', '-')} on the command line."
            )
