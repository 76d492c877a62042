"""Who is enrolled in a fleet, its certificates, its present model and its gateways' states, in SQLite."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wattveil_accounting.owner_budget import OwnerBudget
from wattveil_protocol import codec
from wattveil_protocol.errors import InputError
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.messages import Declaration
from wattveil_protocol.storage.database import CHECKSUM_TABLE, Database, Format
from wattveil_protocol.storage.enrolment import Request
from wattveil_server.fleet.handout import Handout, StudyEnded
from wattveil_server.fleet.members import EnrolledCustodian

FILE_NAME = "register.sqlite"
# `clients` also has the broker, the server and the custodian, whose `identity` is empty.
_VERSION_1 = """
CREATE TABLE clients (name TEXT PRIMARY KEY COLLATE NOCASE, identity TEXT NOT NULL, tls_key TEXT NOT NULL);
CREATE TABLE certificates (serial TEXT PRIMARY KEY, name TEXT NOT NULL, expires REAL NOT NULL, revoked REAL);
"""
_VERSION_2 = """
CREATE TABLE endings (serial INTEGER PRIMARY KEY, time REAL NOT NULL);
CREATE TABLE custodian (name TEXT NOT NULL, identity TEXT NOT NULL, independent INTEGER NOT NULL);
CREATE TABLE handouts (serial INTEGER PRIMARY KEY, name TEXT NOT NULL, handout BLOB);
CREATE TABLE gateways (name TEXT PRIMARY KEY, sighting BLOB NOT NULL);
"""
FORMAT = Format(
    (_VERSION_1, _VERSION_2 + CHECKSUM_TABLE),
    "Restore it from a backup, and revoke again any gateway that was revoked since. Without one, make a new "
    "fleet with `wattveil init`, and enrol the gateways again. Move each gateway's ledger.sqlite, "
    "policy.toml and readings.sqlite into its new folder, or its owner's spending is forgotten.",
    checked=("clients", "endings", "custodian"),
)


@dataclass(frozen=True)
class Sighting:
    """What a gateway last told a server. It counts as online until `due_at`, if a server is listening.

    `serial` is None if it has no model or has not said. `budgets` are by task.
    """

    key: str
    seen_at: float
    due_at: float
    version: str
    serial: int | None
    has_reported: bool
    fault: str
    budgets: dict[str, OwnerBudget]
    declaration: Declaration | None


class Register:
    """A fleet's register, which is checked as it is opened."""

    def __init__(self, folder: Path, *, writable: bool = True) -> None:
        self._database = Database(folder / FILE_NAME, FORMAT, writable=writable)
        try:
            self._database.check()
            self.enrolled()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator["Register"]:
        """A transaction: its changes are stored together, and no other process makes any meanwhile."""
        with self._database.transaction() as self._sql:
            yield self

    def add(self, name: str, identity: str, tls_key: str) -> None:
        """Adds a client, inside a transaction."""
        self._sql.execute("INSERT INTO clients VALUES (?, ?, ?)", (name, identity, tls_key))

    def add_certificate(self, name: str, serial: int, days: int) -> None:
        """Records a new certificate, inside a transaction."""
        expires = time.time() + days * 86_400
        self._sql.execute("INSERT INTO certificates VALUES (?, ?, ?, NULL)", (str(serial), name, expires))

    def revoke(self, names: Sequence[str]) -> None:
        """Removes clients and marks their certificates as revoked, inside a transaction."""
        for name in names:
            self._sql.execute("DELETE FROM clients WHERE name = ?", (name,))
            self._sql.execute("DELETE FROM custodian WHERE name = ?", (name,))
            self._sql.execute(
                "UPDATE certificates SET revoked = ? WHERE name = ? AND revoked IS NULL", (time.time(), name)
            )

    def devices(self) -> dict[str, Request]:
        """Each device's enrolment request."""
        rows = self._database.rows("SELECT * FROM clients WHERE identity != '' ORDER BY name")
        return {row[0]: Request(*row) for row in rows}

    def enrolled(self) -> dict[str, PublicIdentity]:
        """Each device's public keys."""
        query = "SELECT name, identity FROM clients WHERE identity != '' ORDER BY name"
        return dict(self._database.parsed(lambda name, key: (name, PublicIdentity.from_hex(key)), query))

    def add_custodian(self, request: Request, *, independent: bool) -> None:
        self.add(request.name, "", request.tls_key)
        self._sql.execute(
            "INSERT INTO custodian VALUES (?, ?, ?)", (request.name, request.identity, independent)
        )

    def custodian(self) -> EnrolledCustodian | None:
        def parse(name: str, key: str, independent: int) -> EnrolledCustodian:
            return EnrolledCustodian(name, PublicIdentity.from_hex(key), bool(independent))

        return next(iter(self._database.parsed(parse, "SELECT * FROM custodian")), None)

    def note_end(self, ended: StudyEnded, handout: Handout | None = None) -> None:
        """Stores that one of the fleet's studies has ended, and any model that is now the fleet's."""
        with self._database.transaction() as sql:
            sql.execute("INSERT OR REPLACE INTO endings VALUES (?, ?)", (ended.serial, ended.time))
            if handout:
                sql.execute("UPDATE handouts SET handout = NULL")
                values = (handout.serial, handout.name, codec.encode(handout))
                sql.execute("REPLACE INTO handouts VALUES (?, ?, ?)", values)

    def handout(self) -> Handout | None:
        """The fleet's present model."""
        query = "SELECT handout FROM handouts WHERE handout IS NOT NULL"
        return next(iter(self._database.parsed(lambda body: codec.decode(body, Handout), query)), None)

    def model_names(self) -> dict[int, str]:
        """The study that each serial number's model came from."""
        return dict(self._database.rows("SELECT serial, name FROM handouts"))

    def sightings(self) -> dict[str, Sighting]:
        """Of the enrolled gateways. One that has replaced another under its name has none at first."""
        query = "SELECT name, identity, sighting FROM gateways JOIN clients USING (name)"
        rows = self._database.parsed(lambda name, key, body: (name, key, codec.decode(body, Sighting)), query)
        return {name: each for name, key, each in rows if key.startswith(each.key)}

    def note_sightings(self, sightings: Mapping[str, Sighting]) -> None:
        rows = [(name, codec.encode(each)) for name, each in sightings.items()]
        with self._database.transaction() as sql:
            sql.executemany("REPLACE INTO gateways VALUES (?, ?)", rows)

    def latest_end(self) -> StudyEnded:
        """The end of the fleet's latest study."""
        found = self._database.parsed(StudyEnded, "SELECT * FROM endings ORDER BY serial DESC LIMIT 1")
        return next(iter(found), StudyEnded())

    def tls_keys(self) -> dict[str, str]:
        """Each client's public TLS key."""
        return dict(self._database.rows("SELECT name, tls_key FROM clients ORDER BY name"))

    def revoked(self) -> dict[int, float]:
        """The serial number of each revoked certificate, and when it was revoked."""
        rows = self._database.rows("SELECT serial, revoked FROM certificates WHERE revoked IS NOT NULL")
        return {int(serial): when for serial, when in rows}

    def first_expiry(self) -> float:
        """When the first client's latest certificate ends."""
        rows = self._database.rows(
            "SELECT max(expires) FROM certificates WHERE revoked IS NULL GROUP BY name"
        )
        return float(min(rows)[0])

    def revision(self) -> int:
        """A number that changes whenever another process has changed the register."""
        return int(self._database.rows("PRAGMA data_version")[0][0])
