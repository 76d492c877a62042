"""What each command that changes a fleet reports."""

from dataclasses import dataclass

from wattveil_protocol.as_json import Omittable


@dataclass(frozen=True)
class NewStudy:
    """The folder that `init` made. `keys` is the folder that holds the fleet's keys."""

    folder: str
    study_file: str
    keys: str
    broker: str
    noise: str
    mosquitto_configuration: str | None


@dataclass(frozen=True)
class NewGateway:
    """A gateway that was enrolled, with the folder to copy to it."""

    name: str
    folder: str
    fingerprint: str


@dataclass(frozen=True)
class NewCustodian:
    """A custodian that was enrolled, with the folder to copy to it."""

    name: str
    fingerprint: str
    independent: bool
    folder: str
    request_fingerprint: str


@dataclass(frozen=True)
class Enrolled:
    """What `enrol` added: either gateways, or the custodian."""

    devices: list[NewGateway]
    custodian: Omittable[NewCustodian] = None
    reload_mosquitto: Omittable[bool] = None


@dataclass(frozen=True)
class Revoked:
    """The names that `revoke` shut out."""

    revoked: list[str]
    reload_mosquitto: bool


@dataclass(frozen=True)
class Renewed:
    """The files that `renew` wrote."""

    certificates: list[str]


@dataclass(frozen=True)
class Promotion:
    """The study whose model is now the fleet's. `missing` says why each of its gateways did not take it."""

    study: str
    serial: int
    updated: list[str]
    missing: dict[str, str]
