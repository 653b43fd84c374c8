"""The `init` command."""

import os
import re
import sys
from functools import partial
from pathlib import Path

import click

from batchrunner.cli.options import options_for
from batchrunner.jobfile.catalog import ABOUT
from batchrunner.model.errors import InputError, os_errors
from batchrunner.model.paths import fill_paths
from batchrunner.model.units import quoted
from batchrunner.model.urls import as_url

_EXAMPLES = """\b
Examples:
  batchrunner init
  batchrunner init --curl - --keys ids.xlsx -o result.xlsx
  batchrunner init orders.toml --curl request.txt
"""
_LONGEST_COMMAND = 1_000_000


@click.command(epilog=_EXAMPLES)
@click.argument("job", default="job.toml", type=click.Path(path_type=Path))
@click.option(
    "--curl", metavar="COMMAND", help="A curl command or a URL, a file that holds one, or - to paste one."
)
@click.option(
    "--keys", metavar="FILE", help=("Your input rows. Their values in the command become placeholders.")
)
def init(job: Path, curl: str | None, keys: str | None, sheet: str | None, output: str | None) -> None:
    """Write a commented job file, perhaps from a curl command.

    The command may come from an API's docs, or from a browser's "Copy as cURL" or "Copy as PowerShell".
    It is never run, and its credentials stay out of the file: environment variables stand in for them.
    """
    from batchrunner.commands.starter.curl import CurlRequest, request_of
    from batchrunner.commands.starter.draft import Draft
    from batchrunner.commands.starter.keys import copy_ending, first_reading, result_stem, sheet_meant
    from batchrunner.commands.starter.shell import arguments_of
    from batchrunner.commands.starter.toml import job_file
    from batchrunner.tables.sinks.choose import destination_for

    for name, place in fill_paths({"keys": keys, "output": output}).items():
        if url := as_url(place):  # which may hold a password
            raise InputError(f"{name} is a URL ({url.scheme}://...). Begin with a file, then edit the job.")
    _check(job)
    request = CurlRequest() if curl is None else request_of(arguments_of(_pasted(curl)))
    from_job, notes = partial(_from_job, job), []
    if (
        keys
        and sheet is None
        and (sheet := sheet_meant(keys, lambda each: Draft(request, each, from_job).fit))
    ):
        notes.append(f"The keys are on the sheet {sheet!r}. For another, change sheet in the job file.")
    found = first_reading(keys, sheet=sheet) if keys else None
    table, settings = (found.usable, found.settings) if found else (None, {})
    settings["keys"] = _from_job(job, keys) if keys else "keys.csv"
    ending = copy_ending(found.table) if found else None
    if ending and (not output or Path(output).suffix.lower() == ending):
        settings["write"] = "beside"
    if output:
        destination_for(output, write=settings.get("write", "replace")).check()
    default_output = result_stem(job, keys if ending else None) + (ending or ".csv")
    settings["output"] = _from_job(job, output) if output else default_output
    if curl is None:
        column = table.columns[0] if table is not None and table.width else "id"
        settings["url"] = f"https://api.example.com/items/{{{column}}}"
        notes.append(f"Open it, and set {'url' if keys else 'keys and url'}.")
    else:
        draft = Draft(request, table, from_job)
        settings |= draft.settings | {"ca_file": request.ca_file and _from_job(job, request.ca_file)}
        if not (keys or draft.needs_keys):
            del settings["keys"]
        unusable = found.about_unusable if found and not draft.needs_keys else None
        notes += filter(None, [*draft.notes(), *draft.about_keys(), unusable, *draft.about_variables()])

    text = job_file(job.name, settings)
    with os_errors(f"write {job}"):
        job.parent.mkdir(parents=True, exist_ok=True)
        with job.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    lines = [f"Wrote {job}.", *notes, f"Then try a few keys: batchrunner try {quoted(job)}"]
    click.echo("\n".join(lines), err=True)


init.params += options_for([ABOUT["sheet"], ABOUT["output"]])


def _check(job: Path) -> None:
    if job.suffix.lower() != ".toml":
        raise InputError("A job file's name ends in .toml. A curl command goes after --curl, in quotes.")
    if job.exists():
        raise InputError(
            f"{job} exists, and was left as it is. Name another, as in: batchrunner init new.toml"
        )


def _from_job(job: Path, path: str) -> str:
    """A path as the job file must spell it."""
    try:
        return Path(path if Path(path).is_absolute() else os.path.relpath(path, job.parent)).as_posix()
    except ValueError:  # on another drive
        return Path(path).resolve().as_posix()


def _pasted(curl: str) -> str:
    from batchrunner.tables.text import decode_text, read_text

    if curl == "-" and sys.stdin.isatty():
        end = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
        click.echo(f"Paste the curl command, then press Enter and {end}.", err=True)
    if curl == "-":
        curl = decode_text(sys.stdin.buffer.read(), "The curl command")[0]
    elif os.path.isfile(curl):  # noqa: PTH113 (Path.is_file raises if the text is too long for a name)
        curl = read_text(curl)
    elif re.fullmatch(r"[^\s:]+\.\w{2,4}", curl):
        raise InputError(f"There is no file {curl}. Check its name, or use --curl - to paste the command.")
    if len(curl) > _LONGEST_COMMAND:
        raise InputError("The curl command is over a million characters long. Shorten its body.")
    return curl
