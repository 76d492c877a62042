import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

from tests.rigs.brokers import mosquitto_running
from tests.rigs.trials import Trial
from wattveil_edge.gateway.joining import PacedContributor

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--schedules", type=int, default=24, help="How many fault schedules to run.")


def pytest_collection_modifyitems(items):
    """Puts the trials first. They are long, so one that began last would leave the other workers idle."""
    items.sort(key=lambda item: item.path.parent.name != "trials")


def pytest_terminal_summary(terminalreporter):
    """Adds up the totals of the fault schedules, which several workers may have shared."""
    totals = Counter()
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        totals.update(dict(report.user_properties).get("totals", {}))
    if totals:
        terminalreporter.write_line(", ".join(f"{name}: {count:,}" for name, count in totals.items()))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("WATTVEIL_DATA", "unset"))
    if not (folder / "sgcc").is_dir():
        pytest.skip("set WATTVEIL_DATA to the folder of real meter data")
    return folder


@pytest.fixture
def mosquitto(tmp_path):
    with mosquitto_running(tmp_path) as address:
        yield address


@pytest.fixture
def trial(tmp_path, monkeypatch):
    monkeypatch.setattr(PacedContributor, "join_s", 0.02)  # A test may wake its gateways dozens of times.
    with Trial(tmp_path) as made:
        yield made
