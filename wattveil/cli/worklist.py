"""`worklist`."""

import io
import itertools
from pathlib import Path
from typing import Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.output import output
from wattveil.cli.terminal import print_json, progress_line


@click.command(
    epilog=options.example(
        "worklist trial --top 50 --random 5 --inspected labels.csv --out visits.csv",
        "worklist north.csv south.csv --top 20",
    )
)
@click.argument("sources", nargs=-1, required=True, type=options.PATH)
@click.option("--top", default=50, show_default=True, help="How many households to list.")
@click.option("--random", default=0, show_default=True, help="How many of those are picked at random.")
@click.option("--inspected", type=options.PATH, help="Households to leave out: a list of ids, or labels.")
@options.csv_out
@options.wait
@options.as_json
def worklist(out: Path | None, as_json: bool, **arguments: Any) -> None:
    """List the households to inspect next.

    A source is a scores file, a gateway's folder, or a study's folder, whose gateways are then asked.
    An earlier file under the name of --out is kept beside it, with a number in its name.
    """
    from wattveil.api.inputs import source_inputs

    read = (path for source in arguments["sources"] for path in source_inputs(source))
    with output(out, *read, *filter(None, [arguments["inspected"]])) as file, progress_line() as progress:
        made = wattveil.worklist(**arguments, log=progress)
        made.write(text := io.StringIO())
        if out or not as_json:
            file.write(text.getvalue())
            file.flush()
        earlier = out and _set_aside(out, text.getvalue())
    if earlier:
        click.echo(f"The earlier {out} is now {earlier}.", err=True)
    for warning in made.warnings:
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        print_json({"households": made.rows, "missing": made.missing, "out": out and str(out)})
    elif out:
        click.echo(f"{len(made.rows):,} households: see {out}", err=True)


def _set_aside(out: Path, new_text: str) -> Path | None:
    """Renames an earlier worklist, as results may have been typed into any of its cells."""
    path = out.resolve() if out.is_symlink() else out
    if not path.is_file() or path.read_bytes() in (b"", new_text.encode()):
        return None
    numbered = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    return path.rename(next(each for each in numbered if not each.exists()))
