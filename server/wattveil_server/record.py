"""A study's record in SQLite: every charge, every list of survivors, and the latest state.

The server signs each round's charges, survivors and outcome, and the model's digest.
"""

import dataclasses
import itertools
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wattveil_accounting.ledger import Release, cost
from wattveil_protocol import codec
from wattveil_protocol.database import Database, Format
from wattveil_protocol.errors import InputError, PeerError
from wattveil_protocol.identity import Identity
from wattveil_protocol.machine import Entry
from wattveil_protocol.model import Model
from wattveil_protocol.settings import Settings
from wattveil_protocol.settings_table import from_table, to_table
from wattveil_server import seals
from wattveil_server.seals import Seal
from wattveil_server.state import (
    ERRANDS,
    UNCHARGED,
    Attendance,
    Health,
    History,
    RoundClosed,
    RoundOpened,
    StudyState,
    SurvivorsFixed,
)

FILE_NAME = "record.sqlite"
VERSION = 1
_RECENT_ROUNDS = 20
# A round with no `closed` time was interrupted. The primary key of `survivors` allows it one list, ever.
_SCHEMA = """
CREATE TABLE study (id BLOB PRIMARY KEY, settings TEXT NOT NULL, state BLOB, key BLOB NOT NULL);
CREATE TABLE rounds (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, cohort TEXT NOT NULL, opened REAL NOT NULL,
    closed REAL, failure TEXT, health TEXT, attendance TEXT, bytes_up INTEGER, bytes_down INTEGER
);
CREATE TABLE releases (
    round INTEGER NOT NULL, channel TEXT NOT NULL, sensitivity REAL NOT NULL, deviation REAL NOT NULL,
    PRIMARY KEY (round, channel)
);
CREATE TABLE survivors (round INTEGER PRIMARY KEY, names TEXT NOT NULL);
CREATE TABLE seals (
    serial INTEGER PRIMARY KEY, round INTEGER NOT NULL, event TEXT NOT NULL, model TEXT NOT NULL,
    signature BLOB NOT NULL
);
"""


@dataclass(frozen=True)
class RoundRow:
    number: int
    kind: str
    cohort: list[str]
    opened: float
    closed: float | None
    failure: str | None
    bytes_up: int
    bytes_down: int
    releases: list[Release]
    health: Health | None = None

    @property
    def completed(self) -> bool:
        return self.closed is not None and self.failure is None

    @property
    def charged(self) -> bool:
        return self.kind not in UNCHARGED


class Record:
    def __init__(self, folder: Path | None) -> None:
        self._path = folder / FILE_NAME if folder else None
        self._database = Database(self._path, Format((_SCHEMA,), ""))

    def close(self) -> None:
        self._database.close()

    def begin(self, study: bytes, settings: Settings, identity: Identity) -> None:
        """For a record with no round yet. This or `resume` comes before anything is kept."""
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM study")
            values = (study, json.dumps(to_table(settings)), identity.public.signing)
            sql.execute("INSERT INTO study VALUES (?, ?, NULL, ?)", values)
        self._signer = study, settings, identity

    def resume(self, study: bytes, settings: Settings, identity: Identity) -> None:
        with self._database.transaction() as sql:
            sql.execute("UPDATE study SET settings = ?", (json.dumps(to_table(settings)),))
        self._signer = study, settings, identity

    def end(self, model: Model) -> None:
        """Says that this model is the last, so that nothing can be cut from the record's end unseen."""
        with self._database.transaction() as sql:
            if not sql.execute("SELECT 1 FROM seals WHERE event = ?", (seals.ENDED,)).fetchone():
                self._seal(sql, Seal(0, seals.ENDED, seals.model_digest(model), b""), None)

    def signed(self) -> list[Seal]:
        return [
            Seal(*row)
            for row in self._database.rows("SELECT round, event, model, signature FROM seals ORDER BY serial")
        ]

    def survivors(self, number: int) -> list[str] | None:
        rows = self._database.rows("SELECT names FROM survivors WHERE round = ?", number)
        return list(json.loads(rows[0][0])) if rows else None

    def release_count(self) -> int:
        return int(self._database.rows("SELECT count(*) FROM releases")[0][0])

    def key(self) -> bytes:
        return b"".join(key for (key,) in self._database.rows("SELECT key FROM study"))

    def _seal(self, sql: sqlite3.Connection, seal: Seal, facts: object) -> None:
        study, settings, identity = self._signer
        (previous,) = sql.execute("SELECT signature FROM seals ORDER BY serial DESC LIMIT 1").fetchone() or (
            b"",
        )
        signature = identity.signing.sign(seals.statement(study, settings, previous, seal, facts))
        sql.execute(
            "INSERT INTO seals VALUES (NULL, ?, ?, ?, ?)", (seal.number, seal.event, seal.model, signature)
        )

    def study(self) -> tuple[bytes, Settings] | None:
        rows = self._database.rows("SELECT id, settings FROM study")
        return (rows[0][0], from_table(Settings, json.loads(rows[0][1]))) if rows else None

    def keep(self, entry: Entry) -> None:
        """Each entry is one transaction."""
        with self._database.transaction() as sql:
            if isinstance(entry, RoundOpened):
                sql.execute(
                    "INSERT INTO rounds (number, kind, cohort, opened) VALUES (?, ?, ?, ?)",
                    (entry.number, entry.kind, json.dumps(entry.cohort), entry.time),
                )
                sql.executemany(
                    "INSERT INTO releases VALUES (?, ?, ?, ?)",
                    [(entry.number, *dataclasses.astuple(release)) for release in entry.releases],
                )
                facts = seals.of_opening(entry.kind, entry.cohort, entry.releases)
                self._seal(sql, Seal(entry.number, seals.OPENED, "", b""), facts)
            elif isinstance(entry, SurvivorsFixed):
                sql.execute(
                    "INSERT INTO survivors VALUES (?, ?)", (entry.number, json.dumps(entry.survivors))
                )
            elif isinstance(entry, RoundClosed):
                health = json.dumps(dataclasses.asdict(entry.health)) if entry.health else None
                attendance = json.dumps(dataclasses.asdict(entry.attendance))
                sql.execute(
                    "UPDATE rounds SET closed = ?, failure = ?, health = ?, attendance = ?, bytes_up = ?, "
                    "bytes_down = ? WHERE number = ?",
                    (
                        entry.time,
                        entry.failure,
                        health,
                        attendance,
                        entry.bytes_up,
                        entry.bytes_down,
                        entry.number,
                    ),
                )
                digest = seals.model_digest(entry.state.model) if entry.state else ""
                facts = seals.of_closing(entry.failure, self.survivors(entry.number), entry.health)
                self._seal(sql, Seal(entry.number, seals.CLOSED, digest, b""), facts)
                if entry.state:
                    sql.execute("UPDATE study SET state = ?", (codec.encode(entry.state),))

    def state(self) -> StudyState | None:
        rows = self._database.rows("SELECT state FROM study WHERE state IS NOT NULL")
        try:
            return codec.decode(rows[0][0], StudyState) if rows else None
        except PeerError as error:
            raise InputError(f"{self._path} is damaged ({error}): restore it from a backup") from None

    def rounds(self) -> list[RoundRow]:
        rows = {
            number: RoundRow(
                number,
                kind,
                json.loads(cohort),
                opened,
                closed,
                failure,
                up or 0,
                down or 0,
                [],
                health and Health(**json.loads(health)),
            )
            for number, kind, cohort, opened, closed, failure, up, down, health in self._database.rows(
                "SELECT number, kind, cohort, opened, closed, failure, bytes_up, bytes_down, health "
                "FROM rounds "
                "ORDER BY number"
            )
        }
        for number, *release in self._database.rows(
            "SELECT * FROM releases WHERE round <= ? ORDER BY rowid", max(rows, default=0)
        ):
            rows[number].releases.append(Release(*release))
        return list(rows.values())

    def history(self) -> History:
        rounds = self.rounds()
        charged = [row for row in rounds if row.charged]
        aborted = list(itertools.takewhile(lambda row: not row.completed, reversed(charged)))
        served = self._database.rows(
            "SELECT names FROM survivors JOIN rounds ON round = number WHERE kind = 'delivery'"
        )
        return History(
            self.state(),
            rounds[-1].number if rounds else 0,
            sum(row.kind == "evaluation" for row in rounds),
            spent_by_device(rounds),
            next((row.opened for row in reversed(charged) if row.kind not in ERRANDS), None),
            tuple(row.failure or "the server was interrupted" for row in reversed(aborted)),
            frozenset(name for (names,) in served for name in json.loads(names)),
        )

    def attendance(self, latest: int | None = _RECENT_ROUNDS) -> Iterator[tuple[int, Attendance]]:
        """Of the latest rounds, or of all, the newest first."""
        for number, text in self._database.rows(
            "SELECT number, attendance FROM rounds WHERE attendance IS NOT NULL ORDER BY number DESC LIMIT ?",
            latest or -1,
        ):
            yield number, codec.converter.structure(json.loads(text), Attendance)


def spent_by_device(rounds: list[RoundRow]) -> dict[str, float]:
    spent: dict[str, float] = {}
    for row in rounds:
        if row.charged:
            mu_squared = cost(row.releases)
            spent |= {name: spent.get(name, 0.0) + mu_squared for name in row.cohort}
    return spent
