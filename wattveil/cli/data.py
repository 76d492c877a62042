"""`predict`, `inspect` and `features`."""

import contextlib
import csv
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.terminal import print_json, print_table, progress_line
from wattveil_protocol.storage.files import replacing

_out = click.option("--out", type=options.PATH, help="The CSV file to write.  [default: standard output]")


@contextlib.contextmanager
def output(out: Path | None, *inputs: Path) -> Iterator[IO[str]]:
    """Nothing appears, in the file or on standard output, unless all of it does."""
    if out is None or (out.exists() and not out.is_file() and not out.is_dir()):
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as spool:
            yield spool
            spool.seek(0)
            with out.open("wb") if out else contextlib.nullcontext(sys.stdout.buffer) as stream:
                while text := spool.read(65_536):
                    stream.write(text.encode())
                stream.flush()
    elif out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise wattveil.InputError(f"--out {out} would overwrite an input: choose another name")
    else:
        with replacing(out.resolve() if out.is_symlink() else out, text=True) as file:
            yield file


@click.command(
    epilog=options.example(
        "predict study/model.npz new-readings.csv --out scores.csv", "predict starter readings.csv"
    )
)
@click.argument("model", type=options.PATH)
@click.argument("data", type=options.PATH)
@_out
@click.option("--explain", is_flag=True, help="Add the three features that raised each flagged score most.")
@click.option("--latest", is_flag=True, help="Give only the forecast made after the last reading.")
@click.option("--last-days", type=int, help="Score households on only this many of the latest days.")
@options.weather
@options.holidays
@click.option("--backtest", is_flag=True, help="For load: from each midnight in the file, the next 24 hours.")
@options.study
@options.settings
@options.as_json
def predict(model: Path, data: Path, out: Path | None, as_json: bool, **arguments: Any) -> None:
    """Score households (id, score, flag), or forecast a building's power or a meter's load.

    MODEL is a model's file, or the word starter, which ranks households by plain rules and needs no study.
    """
    named = filter(None, (model, arguments["weather"], arguments["holidays"]))
    from wattveil.api.inputs import data_inputs

    inputs = data_inputs(data, arguments["study"], arguments["settings"])
    with output(out, *named, *inputs) as file, progress_line() as progress:
        scored = wattveil.predict(model, data, **arguments, progress=progress)
        if out or not as_json:
            scored.write(file)
    for warning in scored.warnings:
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        print_json(scored.counts() | ({"out": str(out)} if out else scored.columns()))
    elif out:
        counts = ", ".join(
            f"{count:,} {what.removesuffix('s') if count == 1 else what}"
            for what, count in scored.counts().items()
        )
        click.echo(f"{counts}: see {out}", err=True)


@click.command(epilog=options.example("inspect readings.csv --task theft"))
@click.argument("data", type=options.PATH)
@options.task
@options.study
@options.settings
@options.as_json
def inspect(data: Path, as_json: bool, **arguments: Any) -> None:
    """Show how a file is read."""
    with progress_line() as progress:
        progress(f"reading {data.name}")
        found = wattveil.inspect(data, **arguments)
    if as_json:
        print_json(found)
    else:
        pinned = found.pop("settings", "")
        found |= {"separator": repr(found["separator"])} if "separator" in found else {}
        found["left_out"] = (
            found.pop("left_out_because", None) or ", ".join(map(repr, found.get("left_out", ()))) or None
        )
        rows = []
        for name, value in found.items():
            inside = value.items() if isinstance(value, dict) else ()
            rows += [(name.replace("_", " "), "" if inside else "none" if value in (None, {}) else value)]
            rows += [(f"  {key}", "absent" if each is None else each) for key, each in inside]
        print_table(rows)
        if "=" in pinned:  # A store of live readings needs none.
            click.echo(
                f"\nThese settings pin that reading down, in a --study file or in device.toml:\n\n{pinned}"
            )


@click.command(epilog=options.example("features readings.csv --out features.csv"))
@click.argument("data", type=options.PATH)
@options.task
@options.preset
@_out
@options.study
@options.settings
@options.as_json
def features(data: Path, out: Path | None, as_json: bool, **arguments: Any) -> None:
    """Write the model's inputs, before scaling, as a table."""
    from wattveil.api.inputs import data_inputs

    inputs = data_inputs(data, arguments["study"], arguments["settings"])
    with output(out, *inputs) as file, progress_line() as progress:
        progress(f"reading {data.name}")
        rows = wattveil.features(data, **arguments)
        header = next(rows)
        if as_json and not out:
            print_json({"columns": header, "rows": list(rows)})
            return
        csv.writer(file, lineterminator="\n").writerows(itertools.chain([header], rows))
    if as_json:
        print_json({"columns": header, "out": str(out)})
