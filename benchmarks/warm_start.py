"""A fleet of 2,000 households, from nothing and from a model trained on a disjoint fifth of the file.

    WATTVEIL_DATA=... python -m benchmarks.warm_start [--validation] [--set KEY=VALUE ...]

The five splits are those of `theft_quality`. The settings are the defaults: ε = 2.31.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

import wattveil
from benchmarks.theft_quality import write_split
from wattveil.cli.options import parse_assignments
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_protocol.settings.study import Settings

HOUSEHOLDS, DEVICES = 2000, 10


def measure(source, folder, seed, arguments):
    train, test = write_split(source, folder, seed, arguments.validation)
    header, *rows = train.read_bytes().splitlines(keepends=True)
    (folder / "fleet.csv").write_bytes(header + b"".join(rows[:HOUSEHOLDS]))
    (folder / "public.csv").write_bytes(header + b"".join(rows[-(len(rows) // 4) :]))
    wattveil.train(folder / "public.csv", start := folder / "start.npz", settings={"seed": seed})
    settings = {"seed": seed, **parse_assignments(arguments.set)}
    for name, model in (("cold", None), ("warm", start)):
        wattveil.run(
            folder / "fleet.csv",
            folder / name,
            devices=DEVICES,
            start=model,
            settings=settings,
            transport="memory",
        )
    actual = THEFT.reader.read(Source(test), Settings()).targets
    scores = [
        wattveil.predict(folder / name, test).scores for name in ("cold/model.npz", "warm/model.npz", start)
    ]
    return [(roc_auc_score(actual, each), average_precision_score(actual, each)) for each in scores]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if "WATTVEIL_DATA" not in os.environ:
        print("skipped: set WATTVEIL_DATA to the folder that holds sgcc/")
        return 0
    source, splits = Path(os.environ["WATTVEIL_DATA"], "sgcc/readings-26d.csv.gz"), []
    for seed in range(5):
        with tempfile.TemporaryDirectory() as scratch:
            splits.append(measure(source, Path(scratch), seed, arguments))
    cold, warm, _ = means = np.mean(splits, axis=0)
    for name, (auc, precision) in zip(("cold start", "warm start", "the start alone"), means, strict=True):
        print(f"{name:16} AUC {auc:.4f}  AP {precision:.4f}")
    return int(warm[0] <= cold[0])


if __name__ == "__main__":
    sys.exit(main())
