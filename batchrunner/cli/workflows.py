"""The commands for Alteryx workflows. They import the engine late, so that --help is instant."""

from pathlib import Path

import click

from batchrunner.model.errors import InputError, os_errors


@click.command()
@click.argument("workflow", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The script to write. Without this, it is printed.",
)
@click.option(
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a constant, answer an app's question, or map a folder.",
)
def convert(workflow: Path, output: Path | None, params: tuple[str, ...]) -> None:
    """Turn an Alteryx workflow into a standalone Python script."""
    from batchrunner.alteryx.runner import convert_workflow
    from batchrunner.tables.atomic import replacing

    for param in params:
        if "=" not in param:
            raise InputError(f"--param {param} has no value. Write it as NAME=VALUE.")
    if output and output.resolve() == workflow.resolve():
        raise InputError(f"{output} is the workflow itself. Name a .py file.")
    script = convert_workflow(workflow, params=dict(param.split("=", 1) for param in params))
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
