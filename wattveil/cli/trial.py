"""`init`, `enrol`, `revoke`, `renew`, `serve` and `promote`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.summary import print_summary
from wattveil.cli.terminal import log, print_json, print_table, progress_line, stop_signals, warn

if TYPE_CHECKING:
    from wattveil_server.views.changes import NewCustodian
    from wattveil_server.views.rehearsal import Rehearsal


@click.command(
    epilog=options.example(
        "init trial --task theft --host broker.example --port 8883",
        "init second --fleet trial --same-settings",
    )
)
@options.folder
@options.task
@click.option("--host", help="Where gateways will find the generated Mosquitto.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="Its port.  [default: 8883]")
@click.option("--broker", metavar="URL", help="Use the fleet's own broker instead.")
@click.option("--fleet", type=options.PATH, help="Use the gateways and broker of this earlier study.")
@click.option("--same-settings", is_flag=True, help="Copy that study's settings too, except its window.")
@options.start
@options.study
@options.preset
@options.settings
@options.as_json
def init(folder: Path, fleet: Path | None, as_json: bool, **arguments: Any) -> None:
    """Make a study's folder: its settings, keys and broker."""
    made = wattveil.init.view(folder, fleet=fleet, **arguments)
    if as_json:
        print_json(made)
        return
    quoted, configuration = shlex.quote(str(folder)), made.mosquitto_configuration
    click.echo(f"Made {made.study_file}. Gateways will connect to {made.broker}.")
    if fleet:
        click.echo(f"Keep {made.keys}: it holds the fleet's keys. Next:")
    else:
        click.echo("Next:")
        if made.noise == "custodian":
            click.echo(
                f"  wattveil enrol {quoted} --custodian NAME --request FILE   # from the custodian's `keygen`"
            )
        click.echo(f"  wattveil enrol {quoted} NAME...")
        if configuration:
            click.echo(f"  mosquitto -c {shlex.quote(configuration)}")
    click.echo(f"  wattveil serve {quoted}")
    if made.noise in ("distributed", "local"):
        click.echo(
            "If gateways sleep, number over 1,000 or hold one household each, the study needs "
            "a custodian: run init with --set privacy.noise=custodian."
        )


@click.command(
    epilog=options.example(
        "enrol trial gw0 gw1 gw2",
        "enrol trial --from gateways.csv",
        "enrol trial --custodian keeper --request request.json",
    )
)
@options.folder
@click.argument("names", nargs=-1)
@click.option("--from", "names_from", type=options.PATH, help="A CSV file with a column of names.")
@click.option("--request", "requests", type=options.PATH, multiple=True, help="A request from `keygen`.")
@click.option(
    "--custodian", metavar="NAME", is_flag=False, flag_value="", help="Enrol the fleet's custodian instead."
)
@options.as_json
def enrol(as_json: bool, **arguments: Any) -> None:
    """Add gateways to a fleet, and make a folder to copy to each."""
    with progress_line() as progress:
        progress("making keys and certificates")
        enrolled = wattveil.enrol.view(**arguments)
    if as_json:
        print_json(enrolled)
    elif enrolled.custodian:
        _print_custodian(enrolled.custodian, has_mosquitto=bool(enrolled.reload_mosquitto))
    else:
        rows = [(each.name, each.folder, each.fingerprint) for each in enrolled.devices]
        print_table([("gateway", "folder to copy to it", "fingerprint"), *rows])


def _print_custodian(custodian: "NewCustodian", *, has_mosquitto: bool) -> None:
    if has_mosquitto:
        click.echo(
            "If Mosquitto is running, restart it first: its ACL now keeps the model from the custodian."
        )
    else:
        click.echo("On your broker, let the custodian read only its own topic, so that it sees no model.")
    into = "the folder that `keygen` made" if custodian.independent else "a folder on the custodian"
    click.echo(f"Copy the files in {custodian.folder} into {into}, and run `wattveil custodian` on that.")
    click.echo(
        f"The custodian's fingerprint is {custodian.fingerprint}. "
        "Each owner should see the same one in `wattveil status` on the gateway."
    )
    if custodian.independent:
        click.echo(
            f"The request's fingerprint is {custodian.request_fingerprint}. Ask the "
            "custodian's operator whether `keygen` printed the same."
        )
    else:
        click.echo("It is not independent, as its keys were made here. For a real trial, use --request.")


@click.command(epilog=options.example("revoke trial gw3"))
@options.folder
@click.argument("names", nargs=-1, required=True)
@options.as_json
def revoke(folder: Path, names: tuple[str, ...], as_json: bool) -> None:
    """Remove gateways from a fleet, from the next round on."""
    done = wattveil.revoke.view(folder, names)
    if as_json:
        print_json(done)
    else:
        broker = "Restart Mosquitto" if done.reload_mosquitto else "Withdraw their broker accounts"
        click.echo(
            f"Revoked {', '.join(names)} from the next round. {broker}, to keep them off the broker too."
        )


@click.command(epilog=options.example("renew trial", "renew trial gw3 --days 365"))
@options.folder
@click.argument("names", nargs=-1)
@click.option("--days", type=int, default=730, show_default=True, help="How long they last.")
@options.as_json
def renew(folder: Path, names: tuple[str, ...], days: int, as_json: bool) -> None:
    """Issue new TLS certificates, for some gateways or for all."""
    done = wattveil.renew.view(folder, names, days=days)
    if as_json:
        print_json(done)
    else:
        click.echo("\n".join(done.certificates))
        click.echo(
            "Copy each gateway's certificate into its folder, and restart whatever uses a new one.", err=True
        )


@click.command(epilog=options.example("serve trial --rehearse", "serve trial", "serve trial --watch"))
@options.folder
@click.option(
    "--rehearse", is_flag=True, help="Run one round on zeros, at no privacy cost. Exits 1 if it fails."
)
@click.option("--watch", is_flag=True, help="Stay up after the study, to follow the gateways.")
@options.settings
@options.as_json
def serve(folder: Path, rehearse: bool, watch: bool, settings: dict[str, object], as_json: bool) -> None:
    """Run or resume a study on the server, until it ends."""
    with stop_signals() as stop:
        result = wattveil.serve.view(
            folder, rehearse=rehearse, watch=watch, settings=settings, log=log, stop=stop.is_set
        )
    from wattveil_server.views.rehearsal import Rehearsal

    if as_json:
        print_json(result or wattveil.status(folder))
    elif isinstance(result, Rehearsal):
        _print_rehearsal(result)
    elif result:
        print_summary(result)
    if isinstance(result, Rehearsal) and not result.succeeded:
        raise click.exceptions.Exit(1)


def _print_rehearsal(rehearsal: "Rehearsal") -> None:
    def seconds(value: float | None) -> str:
        return "-" if value is None else f"{value:.2f} s"

    rows = [("gateway", "version", "rows", "download, training", "upload", "outcome")]
    for name, each in rehearsal.devices.items():
        times = seconds(each.download_and_training_s), seconds(each.upload_s)
        rows.append((name, each.version or "-", str(each.declared_rows or "-"), *times, each.outcome))
    print_table(rows)
    if rehearsal.succeeded:
        click.echo(
            f"The rehearsal succeeded, and cost no privacy. Each step may take {rehearsal.deadline_s:g} s."
        )
    else:
        click.echo(f"The rehearsal failed, as {rehearsal.failure}.")


@click.command(epilog=options.example("promote spring"))
@options.folder
@options.wait
@options.as_json
def promote(folder: Path, wait_s: float, as_json: bool) -> None:
    """Hand out a finished study's model, or roll back to it."""
    with progress_line() as progress:
        result = wattveil.promote.view(folder, wait_s=wait_s, log=progress)
    for why in dict.fromkeys(result.missing.values()):
        names = ", ".join(name for name, reason in result.missing.items() if reason == why)
        warn(f"the model was not handed to {names}, as {why}.")
    if as_json:
        print_json(result)
        return
    click.echo(f"The fleet's model is now that of {result.study}. {len(result.updated):,} gateways have it.")
    if result.missing:
        click.echo(
            "The others get it when they next reach `wattveil serve --watch`, `promote` or `worklist`."
        )
