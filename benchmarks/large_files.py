"""Time and memory for large synthetic files, and for ones that must be refused. Each runs the real command.

The wide and the long file are also read by release 0.1.0, and by pandas, which makes no features.

python -m benchmarks.large_files [wide|predict|long|refusals ...]
"""

import gzip
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np

from tests.rigs.old_release import environment_of
from wattveil_hw_profiles.measuring import peak_resident_bytes

READ = (
    "import sys, pathlib; from wattveil_edge.readings.source import Source; "
    "from wattveil_edge.tasks.theft.reader import Settings, TheftReader; "
    "TheftReader().read(Source(pathlib.Path(sys.argv[1])), Settings())"
)
READ_BY_0_1_0 = (
    "import sys, pathlib; from wattveil_edge.theft.task import *; "
    "Theft().read(pathlib.Path(sys.argv[1]), Settings())"
)
PANDAS = {
    "wide": "import sys, pandas; pandas.read_csv(sys.argv[1], index_col='id').groupby('label').mean()",
    "long": (
        "import sys, pandas; table = pandas.read_csv(sys.argv[1], parse_dates=['time']); "
        "table.groupby(['id', table.time.dt.floor('D')]).kwh.sum().unstack()"
    ),
}


def run(title, *arguments, status=0, cap_bytes=None, environment=os.environ):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (cap_bytes, cap_bytes))

    start, environment = time.monotonic(), environment | {"OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        env=environment,
        preexec_fn=cap_bytes and cap,
    )
    _, ended, usage = os.wait4(process.pid, 0)
    seconds, megabytes = time.monotonic() - start, peak_resident_bytes(usage) / 1e6
    if os.waitstatus_to_exitcode(ended) != status:
        raise SystemExit(f"{title} ended with {os.waitstatus_to_exitcode(ended)}")
    print(
        f"{title}: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {megabytes:.1f} MB",
        flush=True,
    )
    return usage.ru_utime + usage.ru_stime, megabytes


def beside_others(title, path):
    """How many times as fast as 0.1.0 the file is read, by CPU time, and in how many megabytes."""
    seconds, megabytes = run(title, "-c", READ, path)
    environment = environment_of("0.1.0", path.parent / "0.1.0")
    old_s, _ = run("  by 0.1.0", "-Pc", READ_BY_0_1_0, path, environment=environment)
    run("  by pandas' read_csv and groupby", "-c", PANDAS[path.stem], path)
    print(f"  {old_s / seconds:.1f} times as fast as 0.1.0")
    return old_s / seconds, megabytes


def write_wide(path, households, days):
    """500 different households, over and over, under different ids. A quarter of the cells are empty."""
    rng = np.random.default_rng(0)
    rows = [
        ",".join(
            "" if value < 0 else f"{value:.2f}"
            for value in rng.lognormal(2, 0.7, days) * rng.choice([-1, 1, 1, 1], days)
        )
        for _ in range(500)
    ]
    with path.open("w") as file:
        print("id,label", *(date(2014, 1, 1) + timedelta(day) for day in range(days)), sep=",", file=file)
        file.writelines(
            f"{at * 2654435761 % 2**32:032X},{int(at % 12 == 0)},{rows[at % 500]}\n"
            for at in range(households)
        )
    return path


def wide(folder):
    path = write_wide(folder / "wide.csv", 42_372, 1034)
    speed, megabytes = beside_others("42,372 × 1,034 into features", path)
    return speed >= 2.5 and megabytes < 1000


def predict(folder):
    # A smaller file is read in smaller chunks, so it takes less memory than the level that must stay flat.
    small, large = (write_wide(folder / f"{count}.csv", count, 56) for count in (150_000, 1_500_000))
    run(
        "train",
        "-m",
        "wattveil",
        "train",
        "--data",
        write_wide(folder / "few.csv", 500, 56),
        "--out",
        folder / "m.npz",
    )
    (short_s, few_mb), (long_s, many_mb) = (
        run(f"predict, {path.stem} rows", "-m", "wattveil", "predict", folder / "m.npz", path)
        for path in (small, large)
    )
    return long_s <= 11 * short_s and many_mb <= 1.02 * few_mb


def long(folder):
    rng, found = np.random.default_rng(0), []
    for minutes in (300, 30):
        times = [str(datetime(2024, 1, 1) + timedelta(minutes=at)) for at in range(0, 105 * 1440, minutes)]
        with (path := folder / "long.csv").open("w") as file:
            file.write("id,time,kwh\n")
            for at in rng.permutation(len(times)):
                file.writelines(
                    f"m{meter},{times[at]},{wh / 1000}\n"
                    for meter, wh in enumerate(rng.integers(900, size=2000).tolist())
                )
        title = f"{2000 * len(times):,} rows of 2,000 households × 105 days"
        found.append(beside_others(title, path) if found else run(title, "-c", READ, path))
    return found[1][0] >= 4 and found[1][1] < 1.2 * found[0][1]


def refusals(folder):
    (folder / "bomb.csv.gz").write_bytes(
        gzip.compress(b"id,time,kwh\n") + gzip.compress(b"a,2024-01-01,1\n" * 10**6) * 1000
    )
    with (folder / "line.csv").open("w") as file:
        file.writelines("1" * 10**6 for _ in range(1000))
    (folder / "columns.csv").write_text(",".join(f"c{at}" for at in range(10**6)) + "\n" + "1," * 10**6)
    names = ("bomb.csv.gz", "line.csv", "columns.csv")
    return all(
        run(name, "-m", "wattveil", "inspect", folder / name, status=2, cap_bytes=500 * 10**6)[0] < 5
        for name in names
    )


def main():
    met = True
    for name in sys.argv[1:] or ("wide", "predict", "long", "refusals"):
        with tempfile.TemporaryDirectory() as folder:
            met &= {"wide": wide, "predict": predict, "long": long, "refusals": refusals}[name](Path(folder))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
