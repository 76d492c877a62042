"""`worklist`, `promote` and `forget`."""

import io
import itertools
from pathlib import Path
from typing import Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.data import output
from wattveil.cli.terminal import print_json, progress_line

_wait = click.option(
    "--wait", "wait_s", default=60.0, show_default=True, help="Seconds to wait for gateways."
)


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
@click.option("--out", type=options.PATH, help="The CSV file to write.  [default: standard output]")
@_wait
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


@click.command(epilog=options.example("promote spring"))
@click.argument("folder", type=options.PATH)
@_wait
@options.as_json
def promote(folder: Path, wait_s: float, as_json: bool) -> None:
    """Hand out a finished study's model, or roll back to it."""
    with progress_line() as progress:
        result = wattveil.promote(folder, wait_s=wait_s, log=progress)
    for why in dict.fromkeys(result["missing"].values()):
        names = ", ".join(name for name, reason in result["missing"].items() if reason == why)
        click.echo(f"Warning: the model was not handed to {names}, as {why}.", err=True)
    if as_json:
        print_json(result)
        return
    click.echo(
        f"The fleet's model is now that of {result['study']}. {len(result['updated']):,} gateways have it."
    )
    if result["missing"]:
        click.echo(
            "The others get it when they next reach `wattveil serve --watch`, `promote` or `worklist`."
        )


@click.command(epilog=options.example("forget gw0 H00042"))
@click.argument("folder", type=options.PATH)
@click.argument("household", metavar="ID")
@options.as_json
def forget(folder: Path, household: str, as_json: bool) -> None:
    """Remove a household from a gateway, and keep it out."""
    result = wattveil.forget(folder, household)
    if as_json:
        print_json(result)
        return
    click.echo(f"{result['id']!r} is forgotten: this gateway will not store, score or train on it again.")
    for each in result["removed"]:
        click.echo(f"Removed {each}.")
    if not (result["was_stored"] or result["still_in"]):
        click.echo("Nothing was found under that id. Check its spelling and letter case.")
    for each in result["still_in"]:
        click.echo(f"It is still in {each}, which is yours to change.")
    if not result["sources_known"]:
        click.echo("Look in the files that you give as --data and --labels too.")
    click.echo(result["remains"])
