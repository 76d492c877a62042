"""The peak memory of a real gateway that trains in a study, and then retrains its own model twice.

    python -m benchmarks.gateway_memory

Each gateway has synthetic readings: two years for load, with weather, and one year for hvac.
It needs Mosquitto. The target for load is 80 MB.
"""

import tempfile
from pathlib import Path

import wattveil
from tests.rigs.buildings import building
from tests.rigs.trials import RealTrial, megabytes_of
from wattveil_firmware_sim.tasks.load import synthetic_load, synthetic_weather, write_hourly


def peak_megabytes(task: str, folder: Path) -> float:
    with RealTrial(folder) as trial:
        trial.names = [f"gw{number}" for number in range(5)]
        wattveil.init(
            trial.study, task=task, host="127.0.0.1", port=trial.port, settings={"training.rounds": 3}
        )
        wattveil.enrol(trial.study, trial.names)
        write_hourly(folder / "weather.csv", {"outdoor_temp_c": synthetic_weather(732, 0)})
        for seed, name in enumerate(trial.names):
            if task == "load":
                write_hourly(trial.data(name), {"kwh": synthetic_load(60 if seed else 730, 0, seed)})
            else:
                building(20 if seed else 365).write(trial.data(name))
        settings = ["scoring.retrain_s=1", "scoring.every_s=1"]
        settings += [f"data.weather={folder / 'weather.csv'}"] * (task == "load")
        trial.start_broker().edges(*trial.names[1:])
        arguments = ("--data", trial.data("gw0"), *(f"--set={each}" for each in settings))
        gateway = trial.command("gw0", "edge", trial.device("gw0"), *arguments)
        trial.serve().result(120)
        for times in (1, 2):
            # A gateway spends at most a tenth of its time on such work, so the second comes late.
            trial.await_log("gw0", "as this site's own model", times, seconds=300)
        return megabytes_of(gateway.pid, "VmHWM")


def main() -> None:
    for task in ("load", "hvac"):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{task}: {peak_megabytes(task, Path(folder)):.1f} MB at the peak", flush=True)


if __name__ == "__main__":
    main()
