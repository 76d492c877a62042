"""`report`."""

from pathlib import Path

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.terminal import print_json


@click.command(epilog=options.example("report study", "report gw0 --out gw0.html"))
@options.folder
@click.option("--out", type=options.PATH, help="The HTML file.  [default: FOLDER/report.html]")
@options.as_json
def report(folder: Path, out: Path | None, as_json: bool) -> None:
    """Write a report on a study, finished or not, or on a gateway."""
    result = wattveil.report.view(folder, out)
    if as_json:
        print_json(result)
    else:
        click.echo(result.report)
