"""The file in which live readings wait to be stored."""

import contextlib
from datetime import UTC, datetime

import pytest

from wattveil_edge.readings.live.arrivals import Arrivals
from wattveil_edge.readings.live.clock import Clock
from wattveil_edge.readings.live.listener import Listener
from wattveil_edge.readings.live.settings import Live
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.store.inbox import Inbox, Origin, read_inbox
from wattveil_edge.readings.store.reading import GAP, Feed, Moment, Reading
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data
from wattveil_protocol.transport.broker_address import BrokerAddress

MARCH = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
ORIGIN = Origin(Feed("power", ("",)), "an earlier boot")
READINGS = [
    Reading("first", "", Moment(MARCH, 60), 0.1),
    Reading("O'\"Brién", "", None, 123.456, 7200.5),
    Reading("third", "1", Moment(MARCH, -300), GAP),
    Reading("last", "time", Moment(MARCH, 0), None),
]


@pytest.fixture
def store(tmp_path):
    """The path of a store, in whose inbox READINGS wait."""
    with contextlib.closing(Inbox(path := tmp_path / "readings.sqlite")) as inbox:
        inbox.clear(ORIGIN)
        inbox.add(READINGS)
    return path


def file_of(store):
    return store.with_name("readings.sqlite.inbox")


def waiting(store, adding=()):
    with contextlib.closing(Inbox(store)) as inbox:
        inbox.add(adding)
        return list(inbox.readings())


def start_gateway(store):
    """Up to where it would connect."""
    Listener(Live(mapping="tasmota").resolved(), Data(), BrokerAddress("mqtt", "127.0.0.1", 1), "gw0", store)


def test_readings_come_back_as_they_went_in_and_only_the_owner_can_read_them(store):
    assert waiting(store) == READINGS and file_of(store).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_cut_short", [False, True])
@pytest.mark.parametrize("torn_bytes", [1, 10, 40])
def test_a_torn_tail_costs_only_its_own_reading(store, torn_bytes, is_cut_short):
    whole = file_of(store).read_bytes()
    torn = whole.rstrip(b"\0")[:-torn_bytes]
    file_of(store).write_bytes(torn if is_cut_short else torn.ljust(len(whole), b"\0"))
    assert waiting(store, READINGS[:1]) == READINGS[:-1] + READINGS[:1]


def test_a_changed_digit_is_never_read_as_a_value(store):
    file_of(store).write_bytes(file_of(store).read_bytes().replace(b"123.456", b"923.456"))
    assert waiting(store) == READINGS[:1] + READINGS[2:]


def test_readings_whose_origin_is_damaged_count_as_lost(store):
    file_of(store).write_bytes(file_of(store).read_bytes().replace(b"power", b"pover"))
    start_gateway(store)
    state, count = read_inbox(store)
    assert (state.lost, count) == (4, 0)


def test_it_never_grows(store):
    with contextlib.closing(Inbox(store)) as inbox:
        count = inbox.add(READINGS * 10_000)
    assert 10_000 < count < 40_000 and file_of(store).stat().st_size == 2**20
    assert read_inbox(store)[1] == count + 4


def test_a_later_releases_inbox_is_refused(store):
    content = file_of(store).read_bytes()
    file_of(store).write_bytes(content[:8] + bytes([99]) + content[9:])
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        start_gateway(store)


def test_erasing_leaves_no_trace_even_in_a_torn_record_and_disturbs_no_writer(store):
    file_of(store).write_bytes(file_of(store).read_bytes().replace(b'"time"', b'"tim\0'))
    with (
        contextlib.closing(Inbox(store)) as inbox,
        contextlib.closing(ReadingStore(store, create=True)) as other,
    ):
        assert other.erase(READINGS[1].id) == 1
        inbox.add(READINGS[:1])
        assert list(inbox.readings()) == [READINGS[0], READINGS[2], READINGS[0]]
    assert not any(each in file_of(store).read_bytes() for each in (b"Bri", b"123.456", b"last"))


def test_a_reading_is_stored_by_its_own_boots_clock_and_its_own_mapping(store):
    with contextlib.closing(ReadingStore(store, create=True)) as opened:
        Arrivals(opened, None, Clock(ORIGIN.boot, 100.0, MARCH + 100.0))
        start_gateway(store)
        ((feed, series),) = opened.by_id(building=False)[READINGS[1].id]
        assert feed == ORIGIN.feed and opened.series(series[""]).T.tolist() == [
            [MARCH / 60 + 120, 0, 123.456]
        ]
    assert b"first" not in file_of(store).read_bytes()
