"""The commands for Alteryx workflows. They import the engine late, so that --help is instant."""

from dataclasses import replace
from pathlib import Path

import click

from batchrunner.cli.options import options_for
from batchrunner.jobfile.catalog import ABOUT
from batchrunner.model.errors import InputError, os_errors

_PARAMS = replace(ABOUT["params"], help="Set a constant, answer an app's question, or map a folder.")


@click.command(params=options_for([_PARAMS]))
@click.argument("workflow", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The script to write. Without this, it is printed.",
)
def convert(workflow: Path, output: Path | None, params: dict[str, str] | None) -> None:
    """Turn an Alteryx workflow into a standalone Python script."""
    from batchrunner.alteryx.runner import convert_workflow
    from batchrunner.tables.atomic import replacing

    if output and output.resolve() == workflow.resolve():
        raise InputError(f"{output} is the workflow itself. Name a .py file.")
    script = convert_workflow(workflow, params=params or {})
    if output is None:
        click.echo(script.encode(), nl=False)
        return
    with os_errors(f"write {output}", "Choose another --output."), replacing(output) as temporary:
        temporary.write_text(script, encoding="utf-8")
    click.echo(f"Wrote {output}", err=True)


@click.command("list-tools")
def list_tools() -> None:
    """List the Alteryx tools and formula functions that batchrunner runs."""
    from batchrunner.alteryx.catalog import describe_tools

    click.echo(describe_tools(), nl=False)
