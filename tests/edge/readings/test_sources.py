"""How often a file is opened, what a fault carries, and what it takes to read a new kind of file."""

import contextlib
import gzip
import os
import sys
from datetime import datetime, timedelta

import pytest

import wattveil
from tests.rigs.gateways import STUDY, Gateway, long, wide
from wattveil_edge.readings import formats
from wattveil_edge.readings.formats.entries import MeterEntry
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.readings.signals import SIGNALS
from wattveil_edge.readings.source import Source
from wattveil_protocol.settings.data import Data

HOURS = [datetime(2024, 5, 13) + timedelta(hours=at) for at in range(48)]
FILES = {
    "wide.csv": wide("abc"),
    "long.csv": long("abc"),
    "long.csv.gz": long("abc"),
    "meters.nem12": "100,NEM12,202405200000,FROM,TO\n200,a,E1,E1,E1,N1,77,Wh,30,\n300,20240513"
    + ",250" * 48
    + ",A",
}
# Python cannot take an audit hook away again, so one serves all the tests.
_OPENED = []
sys.addaudithook(lambda event, details: event == "open" and _OPENED and _OPENED[-1].append(details[0]))


@contextlib.contextmanager
def opened_at_most(times, *paths):
    _OPENED.append([])
    try:
        yield
    finally:
        opened = [os.fspath(each) for each in _OPENED.pop() if not isinstance(each, int)]
    assert all(1 <= opened.count(str(path)) <= times for path in paths), opened


@pytest.mark.parametrize("name", FILES)
def test_a_command_opens_a_meter_file_at_most_three_times(tmp_path, name):
    content = FILES[name].encode()
    (path := tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    with opened_at_most(2, path):
        wattveil.inspect(path)
    with opened_at_most(3, path):  # It reads once more, to find the last day.
        wattveil.predict("starter", path, last_days=2)


def test_a_buildings_file_and_a_sites_hours_and_weather_are_opened_twice_at_most(tmp_path):
    def write(name, header, cells):
        (path := tmp_path / name).write_text("\n".join([header, *(f"{hour},{cells}" for hour in HOURS)]))
        return path

    building = write("b.csv", ",".join(["time", *(each.name for each in SIGNALS)]), ",".join(["20.5"] * 9))
    meter, weather = write("m.csv", "time,kWh", "1.5"), write("w.csv", "time,temp_c", "3.5")
    with opened_at_most(2, building, meter, weather):
        wattveil.inspect(building, task="hvac")
        wattveil.inspect(meter, task="load", settings={"data.weather": str(weather)})


def test_the_theft_papers_table_is_opened_at_most_three_times(tmp_path):
    (path := tmp_path / "table.csv").write_text("note,mean,kind\nx,1.5,honest\ny,2.5,bypass\n")
    with opened_at_most(3, path):
        assert list(wattveil.features(path, preset="paper-a"))[1:] == [["1", "1.5"], ["2", "2.5"]]


@pytest.mark.parametrize("form", [wide, long])
def test_a_gateway_reads_a_changed_file_once_to_make_room_and_to_train(tmp_path, form):
    gateway = Gateway(tmp_path, form("abc"), "id,label\na,1\n")
    assert gateway.join().rows == 100
    gateway.write(form([f"h{at}" for at in range(101)]))
    with opened_at_most(2, gateway.path, gateway.labels):
        gateway.files.make_room(STUDY)
        gateway.contributor.reload()
    assert gateway.store.pinned(STUDY).declaration.rows == 200


@pytest.mark.parametrize(
    ("form", "row"), [(wide, "z,0,1,oops,2"), (long, "z,0,2024-01-01 00:00,day,kWh,oops")]
)
def test_a_gateway_gathers_the_very_fault_that_a_command_raises(tmp_path, form, row):
    (path := tmp_path / "m.csv").write_text(form("ab").replace("\n", f"\n{row}\n", 1))
    list(Meters(source := Source(path, faults=[])).batches())
    (fault,) = source.faults
    assert (fault.household, fault.line, fault.remedy) == ("z", 2, "Correct or empty the cell")
    with pytest.raises(wattveil.InputError) as raised:
        list(Meters(Source(path)).batches())
    assert str(raised.value) == str(fault)


def test_a_new_kind_of_file_is_one_function_and_one_row(tmp_path, monkeypatch):
    def read_entries(source, file):
        for line in file.read().decode().splitlines()[1:]:
            household, start, kwh = line.split()
            yield MeterEntry(household, datetime.fromisoformat(start), float(kwh))

    monkeypatch.setattr(formats, "FORMATS", (formats.EntryFormat(("toy",), b"TOY", read_entries),))
    (tmp_path / "m.toy").write_text("\n".join(["TOY", *(f"a {hour.isoformat()} 0.5" for hour in HOURS)]))
    (batch,) = Meters(Source(tmp_path)).batches()
    assert (batch.ids, batch.values.tolist()) == (["a"], [[12, 12]])


@pytest.mark.parametrize(("name", "value"), [("unit", "Wh"), ("values", "register")])
def test_a_file_that_states_its_own_unit_is_not_scaled_again(tmp_path, name, value):
    (path := tmp_path / "meters.nem12").write_text(FILES["meters.nem12"])
    with pytest.raises(wattveil.InputError, match=f"leave data.{name} unset"):
        wattveil.inspect(path, settings={f"data.{name}": value})


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_any_kind_is_refused_past_the_limit_on_its_length(tmp_path, monkeypatch, name):
    monkeypatch.setattr("wattveil_edge.readings.tables.files.MAX_CHARACTERS", 20)
    content = FILES[name].encode()
    (path := tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    with pytest.raises(wattveil.InputError, match="more than 20 characters"):
        wattveil.inspect(path)


def test_a_nem12_file_with_respelt_dates_follows_the_owners_order(tmp_path):
    (path := tmp_path / "meters.nem12").write_text(FILES["meters.nem12"].replace("20240513", "03/05/2024"))
    (batch,) = Meters(Source(path, Data(date_order="day-first"))).batches()
    assert (batch.first_day, batch.values.tolist()) == (datetime(2024, 5, 3).toordinal(), [[12.0]])
