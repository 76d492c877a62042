"""The households to inspect next."""

import contextlib
import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from wattveil.api.arguments import PathLike, Progress, check_ranges, silent
from wattveil_edge.gateway.folder import MODEL, UNFINISHED, open_device_folder
from wattveil_edge.tasks.ranking import STARTER
from wattveil_protocol.errors import InputError
from wattveil_protocol.fleet_messages import MAX_WORKLIST, Candidate, WorklistRequest
from wattveil_protocol.storage.enrolment import ENROLMENT
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_server import watching
from wattveil_server.fleet.folder import StudyFolder, open_study_folder
from wattveil_server.fleet.inspected import read_inspected
from wattveil_server.fleet.locks import fleet_taken
from wattveil_server.fleet.register import Register
from wattveil_server.fleet.shortlists import Shortlists
from wattveil_server.fleet.worklist import Worklist, choose, read_scores
from wattveil_server.study.events import listed

__all__ = ["Worklist", "worklist"]


def worklist(
    sources: PathLike | Sequence[PathLike],
    *,
    top: int = 50,
    inspected: PathLike | None = None,
    random: int = 0,
    wait_s: float = 60.0,
    log: Progress = silent,
) -> Worklist:
    """The `top` households to inspect, less those in the file `inspected`. Of them, `random` are random
    picks.

    A source is a scores file, a gateway's folder, or a study's folder. A study's gateways have `wait_s` to
    send each page of their best few, if their owners consent. No ε covers what they send.
    """
    check_ranges(top=(top, 1, MAX_WORKLIST), random=(random, 0, top), wait=(wait_s, 0, 604_800))
    paths = list(map(Path, [sources] if isinstance(sources, str | os.PathLike) else sources))
    if not paths:
        raise InputError("give a scores file or a study's folder")
    folders = [open_study_folder(path) for path in paths if _is_study(path)]
    files = _scores_files([path for path in paths if not _is_study(path)])
    devices = [*(each.device for each in files), *(name for each in folders for name in _gateways(each))]
    left_out = read_inspected(Path(inspected), devices) if inspected else None
    found: list[Iterable[tuple[str, Candidate]]] = [
        zip(itertools.repeat(each.device), read_scores(each.path)) for each in files
    ]
    models = {each.device: each.model for each in files}
    missing, warnings = dict[str, str](), list[str]()
    for folder in folders:
        first = WorklistRequest(top - random, random, os.urandom(16))
        shortlists = Shortlists(first, left_out.may_include if left_out else lambda _name, _id: False)
        with fleet_taken(folder):
            failed = watching.run_errands(folder, ServiceLogger("wattveil.worklist", log), wait_s, shortlists)
        answered = shortlists.by_gateway
        missing |= {name: why for name, why in failed.items() if name not in answered}
        for name, shortlist in answered.items():
            found.append([(name, each) for each in shortlist.candidates.values()])
            serial = shortlist.serial
            models[name] = STARTER if serial is None else f"{folder.fleet.resolve()} {serial}"
            if shortlist.request and name in failed:
                warnings.append(f"only some of its households came from {name}, as {failed[name]}")
    if len(set(models.values())) > 1:
        warnings.append(
            "the sources may have different models, so each model's households are ranked apart and take "
            "turns in the list: use `wattveil promote` to give every gateway the same"
        )
    for why in dict.fromkeys(missing.values()):
        warnings.append(
            f"nothing came from {listed([name for name in missing if missing[name] == why])}, as {why}"
        )
    if not found:
        raise InputError("; ".join(warnings) or "the fleet has no gateway: enrol some")
    candidates: Iterable[tuple[str, Candidate]] = itertools.chain(*found)
    if left_out:
        candidates = left_out.leave_out(candidates, warnings, is_everyone=not folders)
    rows, on_ids = choose(candidates, top, random, models)
    return Worklist(rows, missing, (*warnings, *on_ids))


class _ScoresFile(NamedTuple):
    """A source of scores. Its `model` is known only for a gateway's folder, and is otherwise empty."""

    device: str
    path: Path
    model: str = ""


def _is_study(path: Path) -> bool:
    return path.is_dir() and not (path / ENROLMENT).exists()


def _gateways(folder: StudyFolder) -> list[str]:
    with contextlib.closing(Register(folder.fleet)) as register:
        return list(register.enrolled())


def _scores_files(paths: Iterable[Path]) -> list[_ScoresFile]:
    """Files that would have the same name go by their paths, as they may use the same ids."""
    files = {each.path.resolve(): each for each in map(_scores_file, paths)}.values()
    counts = Counter(each.device.lower() for each in files)
    return [
        each._replace(device=str(each.path)) if counts[each.device.lower()] > 1 else each for each in files
    ]


def _scores_file(path: Path) -> _ScoresFile:
    """A gateway's file has the same name on each, so its folder names it."""
    if not path.is_dir():
        name = path.name.split(".")[0]
        return _ScoresFile(path.resolve().parent.name if name == "scores" else name, path)
    folder = open_device_folder(path)
    has_model = (path / MODEL).exists() and not (path / UNFINISHED).exists()
    model = hashlib.sha256((path / MODEL).read_bytes()).hexdigest() if has_model else STARTER
    return _ScoresFile(folder.enrolment.name, path / folder.settings.scoring.file, model)
