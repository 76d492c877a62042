"""`readings.sqlite`: live readings and imported history, in kWh, kW or the units of a building's signals."""

import itertools
import json
import sqlite3
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from wattveil_edge.live.decoding import Moment, Reading
from wattveil_protocol.arrays import Doubles
from wattveil_protocol.codec import converter
from wattveil_protocol.database import Database, Format
from wattveil_protocol.errors import InputError

MOST_SERIES = 50_000
# One reading is kept of each span of this many seconds, the same whatever the order of arrival.
_SLOT_S = {"register": 900, "power": 60, "signals": 60, "energy": 1}
_SCHEMA = """
CREATE TABLE feeds (number INTEGER PRIMARY KEY, about TEXT NOT NULL UNIQUE);
CREATE TABLE series (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, feed INTEGER NOT NULL, channel TEXT NOT NULL,
    UNIQUE (id, feed, channel)
);
CREATE TABLE readings (
    series INTEGER, slot INTEGER, time INTEGER NOT NULL, offset INTEGER NOT NULL, value REAL NOT NULL,
    PRIMARY KEY (series, slot)
) WITHOUT ROWID;
CREATE TABLE clocks (id TEXT PRIMARY KEY, time INTEGER NOT NULL, offset INTEGER NOT NULL);
CREATE TABLE labels (id TEXT PRIMARY KEY, label REAL NOT NULL);
"""
_ADD = """
INSERT INTO readings VALUES (?, ?, ?, ?, ?) ON CONFLICT (series, slot) DO UPDATE
SET time = excluded.time, offset = excluded.offset, value = excluded.value WHERE
"""
# When a reading takes the place of another in its slot. A register's lower value for one time is a stale
# repeat.
_PREVAILS = {
    "register": "(excluded.time, -excluded.value) < (time, -value)",
    **dict.fromkeys(("power", "signals", "energy"), "excluded.time >= time"),
}
_FORMAT = Format((_SCHEMA,), "Restore it from a backup, or delete it to start with no readings.", busy=True)


@dataclass(frozen=True)
class Feed:
    """How to understand a set of series.

    A changed mapping makes a new feed, and the old ones stay readable.
    """

    values: str
    channels: tuple[str, ...]
    imported: bool = False
    stamped_at_end: bool = False
    interval_minutes: int | None = None
    least_coverage: float = 1.0


class ReadingStore:
    """For one thread. Several may be open on a file."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        if not create and not path.is_file():
            raise InputError(f"cannot read {path}: there is no such file")
        self.path, self._database = path, Database(path, _FORMAT, writable=create)
        self._series: dict[tuple[str, int, str], int] = {}

    def close(self) -> None:
        self._database.close()

    def add(self, feed: Feed, readings: Iterable[Reading]) -> int:
        """In one transaction. It returns how many could not be kept: with no time, or past MOST_SERIES."""
        about, slot_s, lost = json.dumps(asdict(feed)), _SLOT_S[feed.values], 0
        known, self._series = self._series, {}  # A rollback would make its new entries false.
        with self._database.transaction() as sql:
            sql.execute("INSERT OR IGNORE INTO feeds (about) VALUES (?)", (about,))
            (number,) = sql.execute("SELECT number FROM feeds WHERE about = ?", (about,)).fetchone()
            for each in readings:
                key, moment = (each.id, number, each.channel), each.moment
                if (series := known.get(key) or _series_for(sql, key)) and len(known) < 5000:
                    known[key] = series
                if moment is None and (
                    told := sql.execute("SELECT time, offset FROM clocks WHERE id = ?", key[:1]).fetchone()
                ):
                    moment = Moment(*told)
                if not (series and moment):
                    lost += 1
                elif each.value is None:
                    sql.execute("REPLACE INTO clocks VALUES (?, ?, ?)", (each.id, moment.time, moment.offset))
                else:
                    sql.execute(
                        _ADD + _PREVAILS[feed.values],
                        (series, moment.time // slot_s, moment.time, moment.offset, each.value),
                    )
        self._series = known
        return lost

    def label(self, labels: Iterable[tuple[str, float]]) -> None:
        with self._database.transaction() as sql:
            sql.executemany("REPLACE INTO labels VALUES (?, ?)", labels)

    def expire(self, keep_days: int, now: float) -> None:
        """Counted from the latest reading, so that a gateway whose clock has jumped ahead deletes nothing."""
        feeds = self._feeds()
        found = self._database.rows(
            "SELECT number, feed, (SELECT time FROM readings WHERE series = number ORDER BY slot "
            "DESC) FROM series"
        )
        oldest = min(max((time or 0 for *_, time in found), default=0), now) - 86_400 * keep_days
        with self._database.transaction() as sql:
            slots = ((number, oldest // _SLOT_S[feeds[feed].values]) for number, feed, _ in found)
            sql.executemany("DELETE FROM readings WHERE series = ? AND slot < ?", slots)

    def labels(self) -> dict[str, float]:
        return dict(self._database.rows("SELECT id, label FROM labels"))

    def by_id(self, *, building: bool) -> dict[str, list[tuple[Feed, dict[str, int]]]]:
        """Each feed's series by channel, with the feed that should prevail last.

        Ids are in order of arrival.
        """
        feeds, found = self._feeds(), dict[str, dict[int, dict[str, int]]]()
        if feeds and not any((feed.values == "signals") == building for feed in feeds.values()):
            raise InputError(f"{self.path} holds readings for the task {'theft' if building else 'hvac'}")
        for number, name, feed, channel in self._database.rows("SELECT * FROM series ORDER BY number"):
            if (feeds[feed].values == "signals") == building:
                found.setdefault(name, {}).setdefault(feed, {})[channel] = number
        order = sorted(feeds, key=lambda number: (not feeds[number].imported, number))
        return {name: [(feeds[at], own[at]) for at in order if at in own] for name, own in found.items()}

    def series(self, number: int | None) -> Doubles:
        """Three rows, in time order: minutes since 1970, offsets and values."""
        query = "SELECT time / 60.0, offset, value FROM readings WHERE series = ? ORDER BY slot"
        with self._database.transaction() as sql:
            return (
                np.fromiter(itertools.chain.from_iterable(sql.execute(query, (number,))), np.float64)
                .reshape(-1, 3)
                .T
            )

    def _feeds(self) -> dict[int, Feed]:
        return {
            number: converter.structure(json.loads(about), Feed)
            for number, about in self._database.rows("SELECT * FROM feeds")
        }


def _series_for(sql: sqlite3.Connection, key: tuple[str, int, str]) -> int | None:
    if found := sql.execute(
        "SELECT number FROM series WHERE id = ? AND feed = ? AND channel = ?", key
    ).fetchone():
        return int(found[0])
    if (sql.execute("SELECT max(number) FROM series").fetchone()[0] or 0) >= MOST_SERIES:
        return None
    return sql.execute("INSERT INTO series VALUES (NULL, ?, ?, ?)", key).lastrowid
