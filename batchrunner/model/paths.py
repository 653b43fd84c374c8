"""The settings that name a place: their `{param}` and `${NAME}` are filled in, and a URL stays a URL."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from batchrunner.model.errors import InputError, did_you_mean
from batchrunner.model.settings import as_typed
from batchrunner.model.urls import STORE_SCHEMES, as_url
from batchrunner.model.variables import StoredSecret, variable

PLACES = ("keys", "keys_db", "output", "checkpoint", "output_dir")
CHECKPOINT_ENDING = ".checkpoint.db"

_LIKE_A_URL = re.compile(r"\s*((?:[a-z][a-z0-9+.-]+:)+)[/\\]", re.IGNORECASE)  # one letter is a drive
_PLACEHOLDER = re.compile(
    r"""\{(?P<literal>\{[^\W\d][\w -]*\})\} | \$\{(?P<variable>\w+)\}
      | \{(?![0-9A-Fa-f]{8}-)(?P<param>[^\W\d][\w -]*)\}  # but not a GUID""",
    re.VERBOSE,
)


class Unfilled(str):
    """A job file's path that is not yet joined to its folder, since it may turn out absolute, or a URL."""

    folder: Path

    @classmethod
    def of(cls, text: str, folder: Path) -> Self:
        path = cls(text)
        path.folder = folder
        return path


def from_folder(folder: Path, text: str) -> str:
    if os.name != "nt" or re.match(r"~($|[/\\])", text):  # Windows would take ~draft.csv for a user
        text = os.path.expanduser(text)  # noqa: PTH111 (Path's raises for that name)
    return os.fspath(folder / text)


def fill_paths(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each place spelt out. Do this once: a value is never itself filled in."""
    params = given["params"] if isinstance(given.get("params"), Mapping) else {}
    texts = {str(name).strip().casefold(): as_typed(value) for name, value in params.items()}
    named = {name: given[name] for name in PLACES if isinstance(given.get(name), str | os.PathLike)}
    return {**given, **{name: _place(name, value, texts) for name, value in named.items()}}


def filled_place(what: str, text: str) -> str:
    """A path or a URL with its variables filled in. `what` names it in messages."""
    return _filled(what, text, {}, Path())


def _place(setting: str, value: str | os.PathLike[str], params: Mapping[str, str]) -> str:
    folder = value.folder if isinstance(value, Unfilled) else None
    text = _filled(setting, os.fspath(value), params, folder or Path())
    if url := as_url(text):
        is_database = not url.is_object and url.scheme not in ("http", "https", "ftp", "sftp", "file")
        if is_database and setting == "keys":
            raise InputError("keys is a database's URL. Give that as keys_db, with a query in keys_sql.")
        if is_database if setting == "keys_db" else url.is_object and setting != "output_dir":
            return text
        if is_database and setting == "output":
            return text
        stores = ", ".join(f"{scheme}://" for scheme in STORE_SCHEMES)
        remedies = {"keys_db": "Give a database's URL", "output_dir": "Give a local path"}
        remedy = remedies.get(setting, f"Give a local path, or one of {stores}")
        raise InputError(f"{setting} is a URL ({url.scheme}://...) that cannot be used there. {remedy}.")
    if mangled := _LIKE_A_URL.match(text):  # the rest may hold a password or a signature
        raise InputError(
            f"{setting} is a URL ({mangled[1]}...) in a form that cannot be used. Write it as scheme://..., "
            "and in Python as text: a Path drops one slash."
        )
    return from_folder(folder, text) if folder else text


def _filled(setting: str, text: str, params: Mapping[str, str], folder: Path) -> str:
    url = as_url(text)

    def fill(found: re.Match[str]) -> str:
        before, after = text[: found.start()], text[found.end() :]
        if not url and _is_there(folder / (before + found[0] + re.split(r"[/\\]", after)[0])):
            return found[0]
        if found["literal"]:
            return found["literal"]
        value = _value(setting, found, params)
        in_login = url and not url.is_object and ("?" in before or "@" in after.partition("?")[0])
        if isinstance(value, StoredSecret) and not (in_login or (as_url(value) and not before)):
            raise InputError(
                f"{found[0]} in {setting} is a saved secret, and would be shown as part of a name. There it "
                "can only be a whole URL or a database's login. Use a param or an environment variable."
            )
        if found["variable"] and not before:  # the folder or the URL that the rest starts from
            return value
        if in_login:
            return quote(value, safe="")
        if re.search(r"[/\\\x00-\x1f]|^[. ]*$" + ("|[?@]" if url else "" if before else "|:|^~"), value):
            raise InputError(
                f"{found[0]} in {setting} must be part of one name: not empty or only dots, and with no "
                "slash. For a whole folder or URL, begin with a variable, as in ${FOLDER}/result.csv."
            )
        return value

    return _PLACEHOLDER.sub(fill, text)


def _is_there(path: Path) -> bool:
    """Braces are part of the name of a file, a folder or a begun job that is there already."""
    return any(map(os.path.exists, (path, path.parent / f"{path.stem}{CHECKPOINT_ENDING}")))


def _value(setting: str, found: re.Match[str], params: Mapping[str, str]) -> str:
    if found["variable"]:
        return variable(found["variable"], f"{setting} holds")
    name = found["param"].strip()
    if name.casefold() not in params:
        raise InputError(
            f"{setting} holds {found[0]}.{did_you_mean(name, params)} Give it with --param {name}=VALUE, or "
            f"write {{{found[0]}}} if you mean the braces themselves."
        )
    return params[name.casefold()]
