"""The services as separate processes, killed, starved and doubled."""

import contextlib
import csv
import gzip
import json
import random
import signal
import subprocess
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

import wattveil
from tests.rigs.brokers import wait_for
from tests.rigs.commands import invoke
from wattveil_accounting.ledger import cost
from wattveil_edge.gateway.ledger import DeviceLedger

pytestmark = pytest.mark.real_time


def listening_addresses(port):
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
    return [row[1].partition(":")[0] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]


@contextlib.contextmanager
def in_mid_round(trial, after_rounds, held):
    """A stopped device holds the round open."""
    wait_for(lambda: sum(row.completed for row in trial.rounds()) >= after_rounds, 120)
    wait_for(lambda: held in trial.rounds()[-1].cohort)
    process = trial.processes[held]
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: f"in round {len(trial.rounds())} " in (wattveil.status(trial.study)["activity"] or ""))
    yield
    process.send_signal(signal.SIGCONT)


def test_a_real_study_survives_a_killed_device_server_and_broker(trial, real_data):
    header, *rows = (
        gzip.decompress((real_data / "sgcc/readings-26d.csv.gz").read_bytes()).decode().splitlines()
    )
    random.Random(0).shuffle(rows)
    names, unseen, rows = [f"gw{number}" for number in range(10)], rows[:5000], rows[5000:]
    for name, part in {"test": unseen, **{name: rows[at::10] for at, name in enumerate(names)}}.items():
        trial.data(name).write_text("\n".join([header, *part]))
    invoke("init", trial.study, "--task", "theft", "--host", "127.0.0.1", "--port", trial.port)
    invoke("enrol", trial.study, *names)
    for name in names:
        trial.edge_process(name)
    trial.command("server", "serve", trial.study)
    trial.start_broker()
    assert listening_addresses(trial.port) == ["0100007F"]

    with in_mid_round(trial, 3, "gw3"):
        trial.kill("gw3")
    trial.edge_process("gw3")
    with in_mid_round(trial, 6, "gw4"):
        trial.kill("server")
    trial.command("server", "serve", trial.study)
    with in_mid_round(trial, 10, "gw5"):
        trial.kill("broker")
    trial.start_broker()

    assert trial.processes["server"].wait(200) == 0
    summary, rounds = json.loads((trial.study / "summary.json").read_text()), trial.rounds()
    assert (summary["rounds_completed"], summary["training_rounds"], summary["devices"]) == (18, 15, 10)
    assert sum(row.closed is None for row in rounds) == 1
    assert "has gone: reconnecting" in trial.log("server")
    assert summary["privacy"]["epsilon_spent"] <= 2.31
    for name in names:
        with contextlib.closing(DeviceLedger(trial.device(name) / "ledger.sqlite")) as store:
            paid = {charge.number: cost(charge.releases) for charge in store.charges()}
        assert len(paid) >= 14
        assert paid.items() <= {row.number: cost(row.releases) for row in rounds}.items()
    labels = [float(row["FLAG"]) for row in csv.DictReader([header, *unseen])]
    assert (
        roc_auc_score(labels, wattveil.predict(trial.study / "model.npz", trial.data("test")).scores) > 0.62
    )


def test_a_second_service_is_refused_and_sigterm_stops_the_first_cleanly(trial):
    trial.create().start_broker()
    # These two are not forked, so that Python starts and ends as it does for a user.
    services = {
        "server": trial.command("server", "serve", trial.study, popen=subprocess.Popen),
        "gw0": trial.edge_process("gw0", popen=subprocess.Popen),
    }
    trial.await_log("server", "gw0 is online")
    for again in (["serve", trial.study], ["edge", trial.device("gw0"), "--data", trial.data("gw0")]):
        assert "is running on" in invoke(*again, status=2).stderr
    wait_for(lambda: wattveil.status(trial.study)["online"] == ["gw0"])
    assert "needs 5" in invoke("status", trial.study).stdout
    for name, process in services.items():
        process.terminate()
        assert process.wait() == 0
        assert all(line[:2] == "20" and " INFO " in line for line in trial.log(name).splitlines()[:3])
    assert not wattveil.status(trial.study)["running"]
    assert not wattveil.status(trial.device("gw0"))["running"]


def disk_of(size):
    """Code after which no file can grow past `size`, as if the disk were full."""
    return f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"


@pytest.mark.parametrize("starved", ["server", "gw0"])
def test_a_full_disk_is_a_clear_error_and_damages_nothing(trial, starved):
    trial.create(settings={"model.hidden": [64]}).start_broker().edges("gw1", "gw2", "gw3", "gw4")
    if starved == "server":
        trial.edges("gw0")
        process = trial.command("server", "serve", trial.study, prelude=disk_of(100_000))
    else:
        DeviceLedger(trial.device("gw0") / "ledger.sqlite").close()
        trial.serve()
        process = trial.edge_process("gw0", prelude=disk_of(10_000))
    trial.await_log(starved, "Check the disk's free space")
    assert process.wait(60) == 2
    assert "Traceback" not in trial.log(starved)
    trial.serve() if starved == "server" else trial.edges("gw0")
    summary = trial.threads["server"][1].result(90)
    assert (summary["rounds_completed"], summary["training_rounds"]) == (5, 2)
