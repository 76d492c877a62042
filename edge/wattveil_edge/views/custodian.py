"""The view of a custodian, from its folder alone."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wattveil_edge.custodian.service import checked_enrolment
from wattveil_edge.custodian.store import FILE_NAME, CustodianStore
from wattveil_protocol.clock import timestamp
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.storage.enrolment import CERTIFICATE
from wattveil_protocol.storage.lock import is_locked
from wattveil_protocol.storage.status_file import LastError, read_status
from wattveil_protocol.transport.tls import expiry


@dataclass(frozen=True)
class AnsweredRound:
    """A round that a custodian has answered."""

    study: str
    round: int
    uploads: int
    time: str


@dataclass(frozen=True, kw_only=True)
class CustodianView:
    """A custodian's state."""

    kind: Literal["custodian"] = "custodian"
    name: str
    running: bool
    connected: bool
    key: str
    fingerprint: str
    rounds_answered: int
    last_answer: AnsweredRound | None
    certificate_expires: str | None
    last_error: LastError | None


def view_custodian(folder: Path) -> CustodianView:
    """The view of the custodian in this folder."""
    enrolled, running, service = checked_enrolment(folder), is_locked(folder), read_status(folder)
    path = folder / FILE_NAME
    with contextlib.closing(CustodianStore(path if path.exists() else None, writable=False)) as store:
        count, latest = store.latest()
    last_answer = None
    if latest:
        study, number, uploads, at_s = latest
        last_answer = AnsweredRound(study.hex(), number, uploads, timestamp(at_s))
    return CustodianView(
        name=enrolled.name,
        running=running,
        connected=running and service.connected,
        key=enrolled.identity,
        fingerprint=PublicIdentity.from_hex(enrolled.identity).fingerprint,
        rounds_answered=count,
        last_answer=last_answer,
        certificate_expires=expiry(folder / CERTIFICATE),
        last_error=service.last_error,
    )
