"""A whole study on one machine."""

import contextlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from wattveil.api.arguments import (
    Overrides,
    PathLike,
    Progress,
    require_extra,
    resolve,
    silent,
    warm_start,
    with_files,
)
from wattveil.api.report import report
from wattveil.api.results import returns_json
from wattveil_edge.learning.site_folder import write_site
from wattveil_edge.tasks.registry import TASKS
from wattveil_firmware_sim.datasets import read_datasets
from wattveil_firmware_sim.simulation import Scenario, Simulation
from wattveil_firmware_sim.site_results import summarise_sites
from wattveil_firmware_sim.tasks import SYNTHETIC_DATA
from wattveil_protocol.clock import with_window_closed
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import SERVER, Entry
from wattveil_protocol.model import DenseModel
from wattveil_protocol.round_kinds import ROUND_TRAITS
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.storage.files import new_folder
from wattveil_protocol.storage.model_file import save_model
from wattveil_protocol.transport.broker_address import BrokerAddress
from wattveil_protocol.transport.broker_settings import Broker
from wattveil_server.embedded_broker import embedded_broker
from wattveil_server.finishing import finish_study
from wattveil_server.record.store import FILE_NAME, MODEL_FILE, Record
from wattveil_server.study.budget import planned_rounds
from wattveil_server.study.state import RoundClosed, RoundOpened
from wattveil_server.views.summary import StudyRun, Summary


@returns_json
def run(
    data: PathLike,
    out: PathLike,
    *,
    task: str | None = None,
    study: PathLike | None = None,
    preset: str | None = None,
    settings: Overrides | None = None,
    weather: PathLike | None = None,
    holidays: PathLike | None = None,
    devices: int | None = None,
    start: PathLike | None = None,
    broker: str | None = None,
    transport: Literal["mqtt", "memory"] = "mqtt",
    progress: Progress = silent,
) -> Summary:
    """Train on `data` with a fleet of simulated devices, and return the summary that is left in `out`.

    Warnings about the data are only returned, as no guarantee covers them.

    A file is dealt out to `devices` devices (50); a folder gives one device each file. Over MQTT, an
    embedded broker serves unless `broker` is a URL. `start` is a model to go on from. For hvac, a folder
    inside `data` is one owner's buildings, and each device's own model is left in `out`/sites. For load,
    each meter is a device, and `weather` and `holidays` are files of temperatures and of dates.
    """
    if transport not in ("mqtt", "memory") or (broker and transport == "memory"):
        raise InputError("the transport is mqtt or memory, and only mqtt takes a broker")
    resolved, warm = warm_start(resolve(task, preset, study, with_files(settings, weather, holidays)), start)
    with _opened(transport, broker) as address:
        return _study(Path(data), Path(out), resolved, devices, warm, address, progress, synthetic=False)


@returns_json
def demo(
    out: PathLike | None = None,
    *,
    task: str | None = None,
    settings: Overrides | None = None,
    progress: Progress = silent,
) -> Summary:
    """`run` on synthetic data. Unseen readings are left beside the model, to try `predict` on."""
    resolved = resolve(task, None, None, settings, "demo")
    names = (Path("demo-study" + (f"-{number}" if number > 1 else "")) for number in itertools.count(1))
    folder = Path(out) if out else next(name for name in names if not name.exists())
    with tempfile.TemporaryDirectory() as scratch, _opened("mqtt", None) as address:
        progress("making synthetic readings")
        if resolved.task not in SYNTHETIC_DATA:
            raise InputError(f"only the tasks {', '.join(SYNTHETIC_DATA)} have a demo")
        data, unseen = SYNTHETIC_DATA[resolved.task].demo(Path(scratch), resolved.seed)
        summary = _study(data, folder, resolved, None, None, address, progress, synthetic=True)
        shutil.copy(unseen, folder / "synthetic-readings.csv")
    return summary


@contextlib.contextmanager
def _opened(transport: str, broker: str | None) -> Iterator[BrokerAddress | None]:
    require_extra("server")
    if broker or transport == "memory":
        yield Broker(broker).address(Path(), SERVER) if broker else None
    else:
        with embedded_broker() as address:
            yield address


def _study(
    data: Path,
    out: Path,
    settings: Settings,
    devices: int | None,
    start: DenseModel | None,
    address: BrokerAddress | None,
    progress: Progress,
    *,
    synthetic: bool,
) -> Summary:
    started, task, settings = time.monotonic(), TASKS[settings.task_key], with_window_closed(settings)
    # A timetable is for real devices.
    settings = replace(settings, rounds=replace(settings.rounds, interval_s=0.0, hours=()))
    completed, kinds = itertools.count(1), {}

    def show(name: str, entry: Entry) -> None:
        if isinstance(entry, RoundOpened):
            kinds[entry.number] = entry.kind
        elif isinstance(entry, RoundClosed) and entry.failure:
            progress(f"a round was aborted, as {entry.failure}")
        elif isinstance(entry, RoundClosed) and entry.state and ROUND_TRAITS[kinds[entry.number]].scheduled:
            loss = f", loss {entry.health.loss:.3f}" if entry.health else ""
            progress(f"round {next(completed)} of {planned_rounds(settings)} done{loss}")

    with new_folder(out):
        progress(f"reading {data.name}")
        datasets = read_datasets(data, task, settings, devices)
        from wattveil_server.torch_optimizer import torch_step

        with contextlib.closing(Record(out)) as record:
            simulation = Simulation(Scenario(settings, task, datasets, start), torch_step, record, show)
            try:
                state = simulation.fleet.run(address)
            finally:
                if not record.rounds():  # Nothing was released, so there is no study to keep.
                    (out / FILE_NAME).unlink()
            record.end(state)
            save_model(state.model, out / MODEL_FILE)
            accounts = {}
            for name, site in simulation.site_models(state.model):
                write_site(site, out / "sites" / name)
                accounts[name] = site.account
                progress(f"{len(accounts)} of {len(datasets)} sites have chosen their own model")
            about = StudyRun(
                sites=summarise_sites(accounts) if accounts else None,
                attackers=simulation.attackers or None,
                folder=str(out),
                synthetic_data=synthetic,
                seeded_noise=settings.simulation.seed_noise,
                transport="mqtt" if address else "memory",
                seconds=round(time.monotonic() - started, 2),
            )
            summary = finish_study(out, record, settings, state, lambda: about)
    report(out)
    # These are exact counts from the data, so they go to the caller and into no file.
    found = [warning for each in datasets.values() for warning in dict.fromkeys(each.warnings)]
    return replace(summary, warnings=[*found, *summary.warnings])
