"""A real gateway on a Mosquitto with its default queue: how fast it takes messages in, and what it writes.

    python -m benchmarks.live_intake [steady] [burst] [tasmota] [power] [building] [--disk FOLDER]

`steady` sends over 1,000 Tasmota messages a second while the gateway scores. `burst` sends 20,000 at once.

The other three count what a gateway writes in a day, while it scores and expires old readings. Each meter or
signal reports every five minutes at QoS 0, at a moment of its own. `power` is the dearest kind, as each of
its messages is kept, and is logged by its arrival too. The gateway's clocks run fast. The count is Linux's
`wchar`: every byte that the process writes to a file, its log included, but for the mapped inbox.

With `--disk`, the gateway's folder is in FOLDER, and the block device's own count is shown too. That has
whole blocks, the inbox, SQLite's shared memory and the file system's journal. The file system is synced every
30 of the gateway's seconds, which is when Linux writes a changed page by default. Nothing else may write
to it.
"""

import argparse
import contextlib
import ctypes
import json
import os
import random
import shutil
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import paho.mqtt.client as paho

import wattveil
from tests.rigs.brokers import mosquitto_running, publish_burst, wait_for
from tests.rigs.buildings import building
from tests.rigs.trials import RealTrial, megabytes_of
from wattveil_edge.readings.buildings.stored import read_series
from wattveil_edge.readings.live.arrivals import Arrivals
from wattveil_edge.readings.live.clock import Clock, read_clock
from wattveil_edge.readings.signals import SIGNALS
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.store.reading import Feed, Moment, Reading
from wattveil_firmware_sim.replay import publish_all
from wattveil_protocol.machine import Publish

MAX_MEGABYTES, MAX_MEGABYTES_A_DAY = 70, 100
DAY_S, PERIOD_S, METERS, PAST_DAYS, BUILDING_DAYS, SPEED = 86_400, 300, 100, 9, 60, 240
# Messages wait for less time while a gateway is young, so the count begins after that.
YOUNG_S, WRITE_BACK_S = 18_000, 30
# The command line with faster clocks, on a machine that has been up for longer. paho keeps the true time.
FAST_GATEWAY = """
import queue, sys, time, paho.mqtt.client
speed, start, longer_s = map(float, sys.argv[1:4])
true = time.monotonic
def fast(clock, more_s=0):
    return lambda *which: clock(*which) + (speed - 1) * (true() - start) + more_s
time.time, time.monotonic = fast(time.time), fast(true)
time.clock_gettime = fast(time.clock_gettime, longer_s)
import wattveil.cli, wattveil_edge.gateway.housekeeping as housekeeping
housekeeping.MAX_TIME_SHARE *= speed
wattveil.cli.main(sys.argv[4:])
"""


def telemetry(meter, time_s, kwh):
    body = {
        "Time": datetime.fromtimestamp(time_s, UTC).isoformat()[:19],
        "ENERGY": {"Total": kwh, "Today": 0.5, "Power": 56, "Voltage": 230},
    }
    return Publish(f"tele/meter{meter}/SENSOR", json.dumps(body).encode())


def backlog(count, meters, step_s):
    return [telemetry(at % meters, 1_704_067_200 + step_s * (at // meters), at / 400) for at in range(count)]


def start(trial, site, folder, *settings, program=("-m", "wattveil"), options=()):
    sets = (f"--set=live.{each}" for each in (f"url={site}", *settings))
    times = trial.log("gw0").count("taking live readings") + 1
    gateway = trial.spawn("gw0", sys.executable, *program, "edge", folder, *sets, *options)
    trial.await_log("gw0", "taking live readings", times)
    return gateway


def stored(folder):
    with contextlib.closing(ReadingStore(folder / "readings.sqlite")) as store:
        return store.counts()["taken"]


def settled(folder, count):
    with contextlib.suppress(AssertionError):
        wait_for(lambda: time.sleep(0.1) or stored(folder) >= count, 20)
    return stored(folder)


def steady(trial, site, folder, count=60_000):
    wattveil.train(trial.data("gw0"), folder / "model.npz")
    gateway = start(trial, site, folder, "mapping=tasmota", "refresh_s=20")
    began = time.monotonic()
    publish_all(backlog(count, 1000, 6 * 3600), site, 1050)
    per_s, taken = count / (time.monotonic() - began), settled(folder, count)
    megabytes = megabytes_of(gateway.pid, "VmHWM")
    print(f"steady: {taken:,} of {count:,} taken, at {per_s:,.0f} a second; peak {megabytes:.1f} MB")
    return taken == count and per_s >= 1000 and megabytes <= MAX_MEGABYTES


def burst(trial, site, folder, count=20_000):
    start(trial, site, folder, "mapping=tasmota")
    messages, began = backlog(count, METERS, 900), time.monotonic()
    publish_burst(site, messages)
    sent_s, taken = time.monotonic() - began, settled(folder, count)
    print(f"burst: {count:,} sent in {sent_s:.1f} s, and {taken:,} taken in {time.monotonic() - began:.1f} s")
    return taken == count


def meters(trial, folder, kind):
    """Gives the gateway a model and a past.

    It returns the settings, and the maker of each meter's message.
    """
    wattveil.train(trial.data("gw0"), folder / "model.npz")
    now, rng = read_clock(), random.Random(0)
    past = range(-PAST_DAYS * DAY_S, 0, PERIOD_S)

    def kwh(at_s):
        return (at_s - past[0] + PERIOD_S * rng.random()) / 9000

    with contextlib.closing(ReadingStore(folder / "readings.sqlite", create=True)) as store:
        names, rules = [f"meter{at}" for at in range(METERS)], (False, False, None, 0.9)
        if kind == "tasmota":
            moments = [(Moment(int(now.time_s) + at_s, 0), at_s) for at_s in past[::3]]
            readings = (Reading(name, "", moment, kwh(at_s)) for moment, at_s in moments for name in names)
            store.add(Feed("register", ("",), *rules), readings)
            return ["mapping=tasmota"], lambda meter, at_s: telemetry(meter, now.time_s + at_s, kwh(at_s))
        uptime_s = now.uptime_s + PAST_DAYS * DAY_S
        arrivals = Arrivals(store, None, Clock(now.boot, uptime_s + past[0], now.time_s + past[0]))
        readings = (Reading(name, "", None, rng.random(), uptime_s + at_s) for at_s in past for name in names)
        arrivals.add(Feed("power", ("",), *rules), readings)
    return ["mapping=home-assistant", "values=power"], lambda meter, _: Publish(
        f"homeassistant/sensor/meter{meter}/state", b"%.3f" % rng.random()
    )


def signals(trial, folder):
    """Likewise for a building, whose past is a file of history."""
    whole = building(BUILDING_DAYS + 2)
    whole.days(0, BUILDING_DAYS).write(trial.data("history"))
    wattveil.train(trial.data("history"), folder / "model.npz", task="hvac")
    whole.days(BUILDING_DAYS, BUILDING_DAYS + 2).write(trial.data("later"))
    series, _ = read_series(Source(trial.data("later")))

    def message(signal, at_s):
        step = int(at_s // 900)
        time_s = 60 * series.start + at_s // PERIOD_S * PERIOD_S
        body = {"time": time_s, "value": float(series.values[step, signal])}
        return Publish(f"building/{SIGNALS[signal].name}", json.dumps(body).encode())

    return ["mapping=building"], message


def written(gateway, disk):
    """The bytes that the process has written, and those that have reached the disk."""
    own = int(Path(f"/proc/{gateway.pid}/io").read_text().split("wchar:")[1].split()[0])
    if disk is None:
        return [own]
    device = f"{os.major(disk.stat().st_dev)}:{os.minor(disk.stat().st_dev)}"
    return [own, 512 * int(Path(f"/sys/dev/block/{device}/stat").read_text().split()[6])]


def write_back(disk, *, log, stop):
    descriptor, due_at = os.open(disk, os.O_RDONLY), time.monotonic()
    while not stop():
        ctypes.CDLL(None).syncfs(descriptor)
        due_at += WRITE_BACK_S / SPEED
        time.sleep(max(due_at - time.monotonic(), 0))
    os.close(descriptor)


def day(trial, site, folder, kind, disk):
    if kind == "building":
        (settings, message), count, keep_days = signals(trial, folder), len(SIGNALS), BUILDING_DAYS - 1
        options = ["--data", trial.data("history")]
    else:
        (settings, message), count, keep_days = meters(trial, folder, kind), METERS, PAST_DAYS - 2
        options = []
    program = ("-c", FAST_GATEWAY, SPEED, time.monotonic(), PAST_DAYS * DAY_S)
    gateway = start(
        trial, site, folder, *settings, f"keep_days={keep_days}", program=program, options=options
    )
    if disk:
        trial.thread("disk", write_back, disk)
    trial.await_log("gw0", "wrote")
    client, rng = paho.Client(paho.CallbackAPIVersion.VERSION2), random.Random(0)
    client.connect(site.host, site.port)
    client.loop_start()
    phases, began, before = [rng.uniform(0, PERIOD_S) for _ in range(count)], time.monotonic(), None
    periods = range(0, YOUNG_S + DAY_S, PERIOD_S)
    moments = sorted((at_s + phase, meter) for at_s in periods for meter, phase in enumerate(phases))
    for at_s, meter in moments:
        time.sleep(max(began + at_s / SPEED - time.monotonic(), 0))
        if before is None and at_s >= YOUNG_S:
            before, scorings = written(gateway, disk), trial.log("gw0").count("wrote")
        each = message(meter, at_s)
        last = client.publish(each.topic, each.payload)
    last.wait_for_publish()
    client.disconnect()
    megabytes = [(end - first) / 1e6 for first, end in zip(before, written(gateway, disk), strict=True)]
    scorings = trial.log("gw0").count("wrote") - scorings
    time.sleep(1)  # The last message must have arrived.
    trial.kill("gw0")
    taken = stored(folder)
    start(trial, site, folder, *settings)
    taken += settled(folder, len(moments) - taken)
    print(
        f"{kind}: {' and on the disk '.join(f'{each:.1f} MB' for each in megabytes)} "
        f"a day, with {scorings} writes of its scores; "
        f"{taken:,} of {len(moments):,} messages taken, across a kill"
    )
    return max(megabytes) < MAX_MEGABYTES_A_DAY and taken >= len(moments)


def measure(kind, disk):
    with (
        tempfile.TemporaryDirectory() as name,
        tempfile.TemporaryDirectory(dir=disk) as card,
        RealTrial(Path(name)) as trial,
        mosquitto_running(Path(name)) as site,
    ):
        folder = shutil.copytree(trial.create(1).start_broker().device("gw0"), Path(card) / "gw0")
        if kind in ("steady", "burst"):
            return {"steady": steady, "burst": burst}[kind](trial, site, folder)
        return day(trial, site, folder, kind, disk)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*", default=["steady", "burst", "tasmota", "power", "building"])
    parser.add_argument("--disk", type=Path)
    arguments = parser.parse_args()
    passed = [measure(kind, arguments.disk) for kind in arguments.kinds]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
