"""`init`, `enrol`, `keygen`, `revoke` and `renew`."""

import shlex
from pathlib import Path
from typing import Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.terminal import print_json, print_table, progress_line

_folder = click.argument("folder", type=options.PATH)


@click.command(
    epilog=options.example(
        "init trial --task theft --host broker.example --port 8883",
        "init second --fleet trial --same-settings",
    )
)
@_folder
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
def init(folder: Path, as_json: bool, **arguments: Any) -> None:
    """Make a study's folder: its settings, keys and broker."""
    made = wattveil.init(folder, **arguments)
    if as_json:
        print_json(made)
        return
    quoted, configuration = shlex.quote(str(folder)), made["mosquitto_configuration"]
    click.echo(f"Made {made['study_file']}. Gateways will connect to {made['broker']}.")
    if arguments["fleet"]:
        click.echo(f"Keep {made['keys']}: it holds the fleet's keys. Next:")
    else:
        click.echo("Next:")
        if made["noise"] == "custodian":
            click.echo(
                f"  wattveil enrol {quoted} --custodian NAME --request FILE   # from the custodian's `keygen`"
            )
        click.echo(f"  wattveil enrol {quoted} NAME...")
        if configuration:
            click.echo(f"  mosquitto -c {shlex.quote(configuration)}")
    click.echo(f"  wattveil serve {quoted}")
    if made["noise"] in ("distributed", "local"):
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
@_folder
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
        enrolled = wattveil.enrol(**arguments)
    if as_json:
        print_json(enrolled)
    elif custodian := enrolled.get("custodian"):
        if enrolled["reload_mosquitto"]:
            click.echo(
                "If Mosquitto is running, restart it first: its ACL now keeps the model from the custodian."
            )
        else:
            click.echo("On your broker, let the custodian read only its own topic, so that it sees no model.")
        into = "the folder that `keygen` made" if custodian["independent"] else "a folder on the custodian"
        click.echo(
            f"Copy the files in {custodian['folder']} into {into}, and run `wattveil custodian` on that."
        )
        click.echo(
            f"The custodian's fingerprint is {custodian['fingerprint']}. "
            "Each owner should see the same one in `wattveil status` on the gateway."
        )
        if custodian["independent"]:
            click.echo(
                f"The request's fingerprint is {custodian['request_fingerprint']}. Ask the "
                f"custodian's operator whether `keygen` printed the same."
            )
        else:
            click.echo("It is not independent, as its keys were made here. For a real trial, use --request.")
    else:
        print_table(
            [
                ("gateway", "folder to copy to it", "fingerprint"),
                *(each.values() for each in enrolled["devices"]),
            ]
        )


@click.command(epilog=options.example("keygen gw7"))
@_folder
@click.option("--name", help="The name to enrol under.  [default: the folder's]")
@options.as_json
def keygen(folder: Path, name: str | None, as_json: bool) -> None:
    """Make a gateway's or custodian's own keys, and a request for `enrol`."""
    made = wattveil.keygen(folder, name=name)
    if as_json:
        print_json(made)
    else:
        click.echo(
            f"Send {made['request']} to the server's operator. The request's "
            f"fingerprint is {made['fingerprint']}."
        )
        click.echo(f"Then copy what `wattveil enrol --request` makes into {folder}.")
        click.echo(
            "For a custodian: keep no copy of this folder. Once it is enrolled, "
            "`status` shows a second fingerprint, which is the one to give the owners."
        )


@click.command(epilog=options.example("revoke trial gw3"))
@_folder
@click.argument("names", nargs=-1, required=True)
@options.as_json
def revoke(folder: Path, names: tuple[str, ...], as_json: bool) -> None:
    """Remove gateways from a fleet, from the next round on."""
    done = wattveil.revoke(folder, names)
    if as_json:
        print_json(done)
    else:
        broker = "Restart Mosquitto" if done["reload_mosquitto"] else "Withdraw their broker accounts"
        click.echo(
            f"Revoked {', '.join(names)} from the next round. {broker}, to keep them off the broker too."
        )


@click.command(epilog=options.example("renew trial", "renew trial gw3 --days 365"))
@_folder
@click.argument("names", nargs=-1)
@click.option("--days", type=int, default=730, show_default=True, help="How long they last.")
@options.as_json
def renew(folder: Path, names: tuple[str, ...], days: int, as_json: bool) -> None:
    """Issue new TLS certificates, for some gateways or for all."""
    done = wattveil.renew(folder, names, days=days)
    if as_json:
        print_json(done)
    else:
        click.echo("\n".join(done["certificates"]))
        click.echo(
            "Copy each gateway's certificate into its folder, and restart whatever uses a new one.", err=True
        )
