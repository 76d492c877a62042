"""The services' memory over 500 rounds of the default model, and the server's under a flood.

    python -m benchmarks.endurance

Five `wattveil edge` processes and one `wattveil serve`, over TLS to Mosquitto, on synthetic data.
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.rigs.brokers import client_with
from tests.rigs.trials import QUICK, RealTrial, megabytes_of

MAX_GROWTH, FLOOD_S = 0.10, 30


def memory_at(trial, number):
    while f"round {number} (training) is done" not in trial.log("server"):
        time.sleep(0.1)
    return {name: megabytes_of(trial.processes[name].pid) for name in ("server", "gw0")}


def flood(trial, folder):
    megabytes, end = 0.0, time.monotonic() + FLOOD_S
    with client_with(
        trial.port, folder / "authority.crt", folder / "client.crt", folder / "client.key"
    ) as junk:
        junk.connected.wait(10)
        while time.monotonic() < end:
            for size in [40] * 200 + [900_000]:
                sent = junk.publish("wattveil/from/gw5", bytes(size))
                megabytes += size / 1e6
            sent.wait_for_publish(10)
    return megabytes


def main():
    with tempfile.TemporaryDirectory() as folder, RealTrial(Path(folder)) as trial:
        trial.create(6, {"model.hidden": [256, 128], "training.rounds": 100_000}).start_broker()
        for name in trial.names[:5]:
            trial.edge_process(name)
        trial.command("server", "serve", trial.study)
        early, late = memory_at(trial, 50), memory_at(trial, 500)
        for name in early:
            print(f"{name}: {early[name]:.1f} MB at round 50, {late[name]:.1f} MB at round 500")
        before, sent = len(trial.rounds()), flood(trial, trial.device("gw5"))
        rounds, after = trial.rounds()[before:-1], megabytes_of(trial.processes["server"].pid)
        aborted = sum(not row.completed for row in rounds)
        print(
            f"{sent:.0f} MB of junk in {FLOOD_S} s: {len(rounds)} rounds, {aborted} aborted, the longest "
            f"{max(row.closed - row.opened for row in rounds):.1f} s; the server then had {after:.1f} MB"
        )
    growth = max(after / late["server"], *(late[name] / early[name] for name in early)) - 1
    stalled = max(row.closed - row.opened for row in rounds) > QUICK["rounds.deadline_s"] / 2
    return int(growth > MAX_GROWTH or aborted > 0 or stalled)


if __name__ == "__main__":
    sys.exit(main())
