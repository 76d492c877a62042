"""`replay`."""

from typing import Any

import click

import wattveil
from wattveil.cli import options
from wattveil.cli.terminal import print_json


@click.command(epilog=options.example("replay readings.csv --mapping tasmota --broker mqtt://localhost"))
@click.argument("data", type=options.PATH)
@click.option("--broker", metavar="URL", required=True, help="Where to publish.")
@click.option(
    "--mapping", required=True, help="tasmota, wmbusmeters, dsmr-reader, shelly, zigbee2mqtt or building."
)
@click.option("--per-s", default=500.0, show_default=True, help="Messages a second.")
@options.settings
@options.as_json
def replay(as_json: bool, **arguments: Any) -> None:
    """Publish a file's readings as live messages, to try a gateway with."""
    result = wattveil.replay.view(**arguments)
    if as_json:
        print_json(result)
    else:
        click.echo(f"Published {result.messages:,} messages.")
