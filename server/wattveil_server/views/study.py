"""What a study's folder holds, finished or not."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wattveil_edge.learning.site_folder import read_account
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.toml_file import load_settings
from wattveil_server.fleet.folder import STUDY_FILE
from wattveil_server.record.privacy import Json, describe_custodian, participation, study_warnings
from wattveil_server.record.rounds import RoundRow
from wattveil_server.record.store import FILE_NAME, SUMMARY_FILE, open_record
from wattveil_server.study.state import Attendance, StudyState


@dataclass(frozen=True, eq=False)
class StudyFacts:
    """What a report needs of a study.

    `traffic` is every round, and `rounds` the charged ones. Only a simulation has `sites`.
    """

    name: str
    settings: Settings
    traffic: list[RoundRow]
    attendance: dict[int, Attendance]
    state: StudyState | None
    summary: dict[str, Any] | None
    sites: dict[str, dict[str, Any]]
    custodian: Json | None
    participation: Json | None
    warnings: list[str]

    @property
    def rounds(self) -> list[RoundRow]:
        return [row for row in self.traffic if row.charged]

    @property
    def devices(self) -> int:
        return len({name for row in self.rounds for name in row.cohort})


def read_study(folder: Path) -> StudyFacts:
    """Reads a study's folder, finished or not."""
    if not any((folder / name).is_file() for name in (FILE_NAME, STUDY_FILE, SUMMARY_FILE)):
        raise InputError(
            f"{folder} is neither a study's folder nor a gateway's: give one from `run`, `init` or `enrol`"
        )
    with contextlib.closing(open_record(folder)) as record:
        stored, traffic, state, attendance = (
            record.study(),
            record.rounds(),
            record.state(),
            dict(record.attendance(None)),
        )
        settings = stored[1] if stored else load_settings(path=folder / STUDY_FILE)
        fleet = (
            describe_custodian(record.custodian()),
            participation(record),
            study_warnings(record, settings),
        )
    summary = None
    if (path := folder / SUMMARY_FILE).is_file():
        try:
            summary = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged: restore it, or remove it") from None
    sites = {each.name: account for each in sorted(folder.glob("sites/*")) if (account := read_account(each))}
    return StudyFacts(folder.resolve().name, settings, traffic, attendance, state, summary, sites, *fleet)
