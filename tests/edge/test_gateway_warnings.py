"""What a gateway's log says about its households, and what it must not say."""

import pytest

from tests.edge.test_site_files import Gateway, wide
from wattveil_edge.readings.meters.households import pin_meters
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data


def test_households_beyond_the_declared_size_are_logged_once(tmp_path):
    gateway = Gateway(tmp_path, wide("abc"), declared_rows=3)
    assert len(gateway.rows()) == 3 and not gateway.notes
    assert gateway.write(wide("abcde")).rows() == gateway.rows()
    assert gateway.log.count("no seat for 2 of the 5 households") == 1


def test_a_survey_that_can_read_nobody_names_no_forgotten_id(tmp_path):
    rows = (f"{name},2024-01-01,{kwh}" for name in ("gone", "b") for kwh in (1, 2))
    (path := tmp_path / "m.csv").write_text("\n".join(["id,date,kwh", *rows]))
    with pytest.raises(InputError, match="'b' has two different readings"):
        pin_meters(path, Data(), {"gone"})


@pytest.mark.parametrize(("names", "cause"), [(["b", "gone"], "b.csv is empty"), (["gone"], "no file that")])
def test_a_folder_that_cannot_be_read_names_no_forgotten_households_file(tmp_path, names, cause):
    for name in names:
        (tmp_path / f"{name}.csv").touch()
    with pytest.raises(InputError, match=cause):
        pin_meters(tmp_path, Data(), {"gone"})
