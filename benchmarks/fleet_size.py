"""AUC against the number of households, on real meter data: the plot in docs/guides/field-trial.md.

    WATTVEIL_DATA=... python -m benchmarks.fleet_size [--plot docs/images/fleet-size.png]

Each point is the mean of the five splits of `theft_quality`, trained on the first rows of a split's 80%.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import wattveil
from benchmarks.theft_quality import write_split
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_protocol.settings.study import Settings

DEVICES, HOUSEHOLDS = 10, (250, 500, 1000, 2000, 5000, 10_000, 20_000)
CURVES = {"ε = 2.31 (default)": {}, "no noise": {"privacy.noise": "none"}}


def measure(households, settings, seed, validation):
    source = Path(os.environ["WATTVEIL_DATA"], "sgcc/readings-26d.csv.gz")
    with tempfile.TemporaryDirectory() as scratch:
        train, test = write_split(source, Path(scratch), seed, validation)
        train.write_bytes(b"".join(train.read_bytes().splitlines(keepends=True)[: households + 1]))
        study = Path(scratch, "study")
        wattveil.run(train, study, devices=DEVICES, settings={"seed": seed, **settings}, transport="memory")
        return roc_auc_score(
            THEFT.reader.read(Source(test), Settings()).targets,
            wattveil.predict(study / "model.npz", test).scores,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    if "WATTVEIL_DATA" not in os.environ:
        print("skipped: set WATTVEIL_DATA to the folder that holds sgcc/")
        return
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, settings in CURVES.items():
        aucs = np.array(
            [
                [measure(size, settings, seed, arguments.validation) for seed in range(5)]
                for size in HOUSEHOLDS
            ]
        )
        print(name, dict(zip(HOUSEHOLDS, aucs.mean(axis=1).round(3).tolist(), strict=True)), flush=True)
        axes.plot(HOUSEHOLDS, aucs.mean(axis=1), marker="o", label=name)
        axes.fill_between(HOUSEHOLDS, aucs.min(axis=1), aucs.max(axis=1), alpha=0.15)
    small = [size for size in range(50, 20_000, 50) if is_too_small(size)]
    print(f"`budget` warns up to {small[-1]} households")
    axes.axvline(small[-1], color="grey", linestyle=":", label="budget warns below this")
    axes.set(xscale="log", xlabel=f"households, on {DEVICES} devices", ylabel="AUC on unseen households")
    axes.set_xticks(HOUSEHOLDS, [f"{size:,}" for size in HOUSEHOLDS])
    axes.set_title("Measured on SGCC's 26-day extract: mean and range of five splits", fontsize=10)
    axes.legend(loc="lower right")
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=110)


def is_too_small(households):
    return wattveil.budget(devices=DEVICES, households=households)["fleet"]["too_small"]


if __name__ == "__main__":
    main()
