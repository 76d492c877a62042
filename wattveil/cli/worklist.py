"""`worklist`."""

import io
from pathlib import Path
from typing import Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.output import output, set_aside
from wattveil.cli.terminal import log, print_json, progress_line, warn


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
def worklist(
    sources: tuple[Path, ...], inspected: Path | None, out: Path | None, as_json: bool, **arguments: Any
) -> None:
    """List the households to inspect next.

    A source is a scores file, a gateway's folder, or a study's folder, whose gateways are then asked.
    An earlier file under the name of --out is kept beside it, with a number in its name.
    """
    from wattveil.api.inputs import source_inputs

    read = (path for source in sources for path in source_inputs(source))
    with output(out, *read, *filter(None, [inspected])) as file, progress_line() as progress:
        made = wattveil.worklist(sources, inspected=inspected, **arguments, log=progress)
        made.write(text := io.StringIO())
        if out or not as_json:
            file.write(text.getvalue())
            file.flush()
        earlier = out and set_aside(out, text.getvalue())
    if earlier:
        log(f"The earlier {out} is now {earlier}.")
    for warning in made.warnings:
        warn(warning)
    if as_json:
        print_json({"households": made.rows, "missing": made.missing, "out": out and str(out)})
    elif out:
        log(f"{len(made.rows):,} households: see {out}")
