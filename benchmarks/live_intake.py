"""A real gateway that takes in Tasmota messages from 1,000 meters, at 1,000 a second.

    python -m benchmarks.live_intake

It has a model, and scores what has come every 20 s. Mosquitto has its default queue, which drops any backlog.
"""

import json
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import wattveil
from tests.brokers import mosquitto_running
from tests.trials import Trial, megabytes_of
from wattveil_firmware_sim.replay import publish_all
from wattveil_protocol.machine import Publish

MESSAGES, METERS, MAX_MEGABYTES = 60_000, 1000, 70


def messages(first):
    for at in range(first, first + MESSAGES):
        moment = datetime(2024, 1, 1) + timedelta(hours=6 * (at // METERS))
        body = {
            "Time": moment.isoformat(),
            "ENERGY": {"Total": at / 400, "Today": 0.5, "Power": 56, "Voltage": 230},
        }
        yield Publish(f"tele/meter{at % METERS}/SENSOR", json.dumps(body).encode())


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        Trial(Path(name)) as trial,
        mosquitto_running(Path(name)) as site,
    ):
        folder = trial.create(1).start_broker().device("gw0")
        wattveil.train(trial.data("gw0"), folder / "model.npz")
        options = (f"--set=live.{each}" for each in (f"url={site}", "mapping=tasmota", "refresh_s=20"))
        gateway = trial.command("gw0", "edge", folder, *options)
        trial.await_log("gw0", "taking live readings")
        start = time.monotonic()
        publish_all(messages(0), site, 1005)
        seconds = time.monotonic() - start
        time.sleep(5)
        taken, megabytes = wattveil.status(folder)["live"]["taken"], megabytes_of(gateway.pid, "VmHWM")
        print(
            f"{taken:,} of {MESSAGES:,} taken, at {MESSAGES / seconds:,.0f} a second; peak {megabytes:.1f} MB"
        )
        print(f"it scored {trial.log('gw0').count('wrote')} times meanwhile")
    return int(taken < MESSAGES or MESSAGES / seconds < 1000 or megabytes > MAX_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
