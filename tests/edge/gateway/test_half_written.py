"""A gateway whose file of readings is being written just as it starts, scores or joins a study."""

import contextlib
import os
import time

import pytest

from tests.rigs.brokers import wait_for
from wattveil_firmware_sim.synthetic_meters import synthetic_meters
from wattveil_server.fleet.register import Register


def whole_file(trial):
    """The lines of a file of 350 households, and its path."""
    synthetic_meters(350, 28, 0, thief_share=0.3).write(path := trial.data("gw0"))
    return path.read_text().splitlines(keepends=True), path


def scored(trial):
    return len((trial.device("gw0") / "scores.csv").read_text().splitlines()) - 1


def test_a_file_that_is_being_written_again_shrinks_neither_the_declared_size_nor_the_scores(trial):
    lines, path = whole_file(trial.create(5))
    trial.edges("gw0").await_log("gw0", "with 350 households")
    path.write_text("".join(lines[:31]))
    trial.await_log("gw0", "took in the changed data")
    trial.serve()
    trial.await_log("gw0", "joined study")
    assert "with up to 400 rows" in trial.log("gw0") and scored(trial) == 350

    # A file that stays so is whole.
    os.utime(path, (time.time() - 3600,) * 2)
    trial.await_log("gw0", "with 30 households")


def test_a_first_start_waits_for_a_file_that_is_being_copied_but_not_for_one_that_only_grows(trial):
    lines, path = whole_file(trial.create(5))
    trial.serve()
    with path.open("w", buffering=1) as file:
        file.writelines(lines[:31])
        os.utime(path, (time.time(),) * 2)  # The file system knows nothing of the virtual clock.
        trial.edges("gw0")
        for at in range(31, len(lines), 20):
            time.sleep(0.1)
            file.write("".join(lines[at : at + 20]))
        wait_for(lambda: file.write("\n") and "joined study" in trial.log("gw0"), 60)
    assert "with up to 400 rows" in trial.log("gw0")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_size_that_was_declared_while_the_writer_had_stalled_grows_with_the_file(trial, restarts):
    lines, path = whole_file(trial.create(5))
    path.write_text("".join(lines[:31]))
    served = trial.edges("gw0").serve()
    trial.await_log("gw0", "with up to 100 rows")
    if restarts:
        trial.stop("gw0")
    path.write_text("".join(lines))
    if restarts:
        trial.edges("gw0")
    trial.await_log("gw0", "now has up to 400 rows")
    trial.edges(*trial.names[1:])
    assert served.result(60)["rounds_aborted"] == 0 and "no seat" not in trial.log("gw0")
    with contextlib.closing(Register(trial.study / "fleet")) as register:
        assert register.sightings()["gw0"].declaration.rows == 400
