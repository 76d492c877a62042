"""Devices of other architectures in a study with this machine's server, over TLS to Mosquitto.

    python -m benchmarks.architectures "COMMAND" ["COMMAND" ...]

Each COMMAND starts a Python that can import Wattveil, such as an ARM one under qemu-user. The first study
has no noise, so that its sum of class counts can be compared, to the last step, with counts made here.
The second is a default one. The server checks every sum of both against its 64-bit checksum.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import wattveil
from tests.rigs.trials import RealTrial, replace_in
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_protocol.mechanism import ROUNDING_SHARE
from wattveil_protocol.settings.toml_file import load_settings
from wattveil_server.study.planner import Planner

SETTINGS = {"model.hidden": [256, 128], "training.rounds": 2, "rounds.deadline_s": 120}
WHO = "import platform, numpy; print(platform.machine(), 'with numpy', numpy.__version__, end='')"


def counted_steps(path, step):
    examples = THEFT.reader.read(Source(path), load_settings())
    labels = THEFT.trainer.split(examples, load_settings()).training.targets
    return np.rint(np.array([(labels == 0).sum(), (labels == 1).sum()]) / step)


def main():
    pythons = list(map(shlex.split, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder, RealTrial(Path(folder)) as trial:
        trial.create(len(pythons) + 4, SETTINGS | {"privacy.noise": "none"}).start_broker()
        for name in trial.names:
            replace_in(trial.device(name) / "policy.toml", '"local"]', '"local", "none"]')
        for name, python in zip(trial.names, pythons, strict=False):
            print(name, "is", subprocess.run([*python, "-c", WHO], capture_output=True, text=True).stdout)
            trial.spawn(
                name, *python, "-m", "wattveil", "edge", trial.device(name), "--data", trial.data(name)
            )
        trial.edges(*trial.names[len(pythons) :])
        with mock.patch.object(Planner, "absorb", autospec=True, side_effect=Planner.absorb) as absorb:
            trial.serve().result()
            wattveil.init(trial.folder / "second", fleet=trial.study, settings=SETTINGS)
            aborted = trial.serve(trial.folder / "second").result()["rounds_aborted"]
        sums = [call.args[3] for call in absorb.call_args_list]
        step = ROUNDING_SHARE / np.sqrt(2)
        found = np.rint(sums[0].totals["class counts"].values / step)
        expected = sum(counted_steps(trial.data(name), step) for name in trial.names)
    everyone = all(each.survivors == len(trial.names) for each in sums)
    print(f"{len(sums)} sums passed their checksum, {aborted} rounds were aborted; all in each: {everyone}")
    print(f"class counts in steps: {found} through the secure sum, {expected} counted here")
    return int(not everyone or aborted or (found != expected).any())


if __name__ == "__main__":
    sys.exit(main())
