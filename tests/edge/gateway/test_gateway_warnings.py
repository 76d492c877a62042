"""What a gateway's log says about its households, and what it must not say."""

import pytest

from tests.rigs.buildings import building
from tests.rigs.gateways import Gateway, wide
from wattveil_edge.readings.forgotten import Forgotten
from wattveil_edge.readings.live.history import import_file
from wattveil_edge.readings.meters.households import pin_meters
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.table import task_named
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import Guarantee
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.toml_file import load_settings


def test_households_beyond_the_declared_size_are_logged_once(tmp_path):
    gateway = Gateway(tmp_path, wide("abc"), declared_rows=3)
    assert len(gateway.rows()) == 3 and not gateway.notes
    assert gateway.write(wide("abcde")).rows() == gateway.rows()
    assert gateway.log.count("no seat for 2 of the 5 households") == 1


def test_a_survey_that_can_read_nobody_names_no_forgotten_id(tmp_path):
    rows = (f"{name},2024-01-01,{kwh}" for name in ("gone", "b") for kwh in (1, 2))
    (path := tmp_path / "m.csv").write_text("\n".join(["id,date,kwh", *rows]))
    with pytest.raises(InputError, match="'b' has two different readings"):
        pin_meters(Source(path, forgotten={"gone"}))


@pytest.mark.parametrize(("names", "cause"), [(["b", "gone"], "b.csv is empty"), (["gone"], "no file that")])
def test_a_folder_that_cannot_be_read_names_no_forgotten_households_file(tmp_path, names, cause):
    for name in names:
        (tmp_path / f"{name}.csv").touch()
    with pytest.raises(InputError, match=cause):
        pin_meters(Source(tmp_path, forgotten={"gone"}))


def test_a_gateway_that_can_read_nobody_names_no_forgotten_id(tmp_path):
    rows = (f"{name},2024-01-01,{kwh}" for name in ("gone", "b") for kwh in (1, 2))
    gateway = Gateway(tmp_path, "\n".join(["id,date,kwh", *rows]))
    Forgotten().save_with("gone", tmp_path)
    with pytest.raises(InputError, match="'b' has two different readings"):
        gateway.rows()


def test_a_building_with_faulty_rows_joins_trains_and_forecasts(tmp_path):
    gateway, settings, task = Gateway(tmp_path), load_settings("hvac"), task_named("hvac")
    building(8).write(gateway.path)
    header, first, *rows, last = gateway.path.read_text().splitlines()
    expected = gateway.write("\n".join([header, *rows])).rows(settings)
    gateway = Gateway(tmp_path, "\n".join([header, first[:30], *rows, last.rsplit(",", 1)[0] + ",oops"]))
    assert gateway.rows(settings) == expected and "'oops' is not a number" in gateway.log
    model = task.trainer.first_model(
        task.trainer.usual_schema(settings), settings, Guarantee(None, 1e-5, "device", "none", "")
    )
    assert "line 2" in "".join(task.predictor.predict(model, gateway.files.query("model")).warnings)
    warnings = import_file(gateway.path, Data(), tmp_path / "readings.sqlite", "shop")
    assert "line 2" in warnings[0]
