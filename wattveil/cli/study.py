"""`study` and `tune`."""

from typing import Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.terminal import print_json, print_table, progress_line
from wattveil_server.study.papers import wording

_data = click.option(
    "--data", type=options.PATH, required=True, help="A file of readings, or a folder of buildings."
)
_out = click.option("--out", type=options.PATH, required=True, help="A new folder, or one to resume in.")
_workers = click.option("--workers", type=int, help="Runs at a time.  [default: one for each core]")
_ray = click.option("--ray", metavar="HOST:PORT", help="A Ray cluster to run on instead.")


@click.command(
    help=wording.EXPERIMENTS_HELP,
    epilog=options.example(
        "study table-2 --data readings.csv --out table-2",
        "study regime-c --data buildings/ --out attacks --quick",
    ),
)
@click.argument("name")
@_data
@_out
@click.option("--quick", is_flag=True, help="A small version, in about a minute.")
@click.option("--study", "plan", type=options.PATH, help="A plan of your own, such as an edited plan.toml.")
@_workers
@_ray
@options.settings
@options.as_json
def study(as_json: bool, **arguments: Any) -> None:
    with progress_line() as progress:
        result = wattveil.study.view(**arguments, progress=progress)
    if as_json:
        print_json(result)
        return
    click.echo(f"{result.question}\n")
    measured = next(iter(result.arms.values()))
    columns = [each for name in result.show for each in (f"quoted_{name}", name) if each in measured]
    rows = [[name, *(_figure(each[column]) for column in columns)] for name, each in result.arms.items()]
    headings = [wording.QUOTED_COLUMN if name.startswith("quoted_") else name for name in columns]
    print_table([["arm", *headings], *rows])
    if accuracy := measured.get("majority_accuracy"):
        click.echo(f"\nCalling every household honest has an accuracy of {accuracy:.3f}.")
    for name, why in result.stopped.items():
        click.echo(f"\n{name} stopped early: {why}")
    for each in result.criteria:
        values = ", ".join(map(_figure, each.verdict.values.values()))
        click.echo(
            f"\nCriterion: {each.criterion.text}\n{'Met' if each.verdict.met else 'Not met'}: {values}."
        )
        if each.sensitivity:
            click.echo(f"{'Every' if each.sensitivity.met else 'Not every'} sensitivity check meets it.")
    if result.quick:
        click.echo("This was a quick run, too small to settle it.")
    click.echo(f"See {result.folder}/results.csv and results.svg.")


@click.command(epilog=options.example("tune --task theft --data public-readings.csv --out search"))
@click.option("--task", metavar="TASK", help="What to learn: theft or hvac.  [default: theft]")
@_data
@_out
@options.study
@options.preset
@click.option("--devices", default=50, show_default=True, help="How many a file of readings is dealt out to.")
@click.option("--trials", default=12, show_default=True, help="Runs in each of the first two stages.")
@click.option("--seeds", default=3, show_default=True, help="Runs of each finalist.")
@click.option("--keep", multiple=True, metavar="SECTION.KEY", help="Leave this setting as it is.")
@_workers
@_ray
@options.settings
@options.as_json
def tune(as_json: bool, **arguments: Any) -> None:
    """Search for better settings: at random, then guided, then over several seeds."""
    with progress_line() as progress:
        result = wattveil.tune.view(**arguments, progress=progress)
    if as_json:
        print_json(result)
        return
    parts = {"validation": result.validation, "test": result.test}
    rows = [[part, _figure(each.start), _figure(each.chosen)] for part, each in parts.items()]
    print_table([[f"{result.measure} ({result.better} is better)", "start", "chosen"], *rows])
    chosen = ", ".join(f"{name} = {value:.3g}" for name, value in result.chosen.items())
    click.echo(
        f"\nChosen: {chosen or 'the start, which nothing beat'}.\nUse it with --study {result.study_file}."
    )
    click.echo(result.privacy)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
