"""A device's install, outside the checkout: its packages, and a device process's peak memory.

    python -m benchmarks.install

Installs from a built wheel and from a git URL of the last commit, with no extras, and runs `predict` from
each. Then `wattveil edge` runs from such an install through a whole default study, over TLS to Mosquitto,
and scores its data: 1,000 synthetic households of 1,034 days.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rigs.brokers import wait_for
from tests.rigs.trials import RealTrial, megabytes_of
from wattveil_firmware_sim.synthetic_meters import synthetic_meters

CHECKOUT = Path(__file__).resolve().parent.parent
MAX_PACKAGES, MAX_MEGABYTES = 15, 70


def call(*command, folder):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def install(source, folder):
    call(sys.executable, "-m", "venv", folder, folder=folder.parent)
    call(folder / "bin/pip", "install", source, folder=folder)
    listed = json.loads(call(folder / "bin/pip", "list", "--format=json", folder=folder))
    return [each["name"] for each in listed if each["name"] not in ("pip", "setuptools")]


def peak_megabytes(program, data, model):
    with RealTrial(data.parent) as trial:
        trial.create(5, {"model.hidden": [256, 128], "training.rounds": 15, "rounds.deadline_s": 30})
        trial.start_broker().edges(*trial.names[1:])
        device = trial.spawn("gw0", program, "edge", trial.device("gw0"), "--data", data)
        trial.serve().result()
        trial.await_log("gw0", "took part", 18)
        wait_for(lambda: "wrote" in trial.log("gw0").partition("kept the finished model")[2])
        shutil.copy(trial.study / "model.npz", model)
        return megabytes_of(device.pid, "VmHWM")


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT, folder=scratch)
        sources = {"wheel": next(scratch.glob("*.whl")), "git": f"git+{CHECKOUT.as_uri()}"}
        packages = {kind: install(source, scratch / kind) for kind, source in sources.items()}
        data, model = scratch / "synthetic.csv", scratch / "model.npz"
        synthetic_meters(1000, 1034, 0).write(data)
        megabytes = peak_megabytes(scratch / "wheel/bin/wattveil", data, model)
        for kind, names in packages.items():
            rows = (
                call(scratch / kind / "bin/wattveil", "predict", model, data, folder=scratch).count("\n") - 1
            )
            print(
                f"from {kind}: {len(names)} packages ({', '.join(names)}); predict scored {rows} households"
            )
    print(f"a device's peak memory: {megabytes:.1f} MB (target: under {MAX_MEGABYTES})")
    return int(megabytes >= MAX_MEGABYTES or max(map(len, packages.values())) > MAX_PACKAGES)


if __name__ == "__main__":
    sys.exit(main())
