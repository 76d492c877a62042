"""The households to inspect next."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from wattveil._arguments import PathLike, Progress, check_ranges, silent
from wattveil_edge.gateway.folder import open_device_folder
from wattveil_protocol.errors import InputError
from wattveil_protocol.fleet_messages import MAX_WORKLIST, Candidate, WorklistRequest
from wattveil_protocol.storage.enrolment import ENROLMENT
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_server.engine.shortlists import Shortlists
from wattveil_server.trial import watching
from wattveil_server.trial.events import listed
from wattveil_server.trial.folder import StudyFolder, open_study_folder
from wattveil_server.trial.register import Register
from wattveil_server.worklist import Inspected, Worklist, choose, read_inspected, read_scores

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
    left_out = read_inspected(Path(inspected)) if inspected else None
    found: list[Iterable[tuple[str, Candidate]]] = []
    missing, warnings, is_everyone = dict[str, str](), list[str](), True
    for path in paths:
        if not path.is_dir() or (path / ENROLMENT).exists():
            device, scores = _scores_file(path)
            found.append(zip(itertools.repeat(device), read_scores(scores)))
            continue
        folder, is_everyone = open_study_folder(path), False
        first = WorklistRequest(top - random, random, os.urandom(16))
        with watching.fleet_taken(folder):
            shortlists = Shortlists(first, _inspected_test(folder, left_out, warnings))
            failed = watching.run_errands(folder, ServiceLogger("wattveil.worklist", log), wait_s, shortlists)
        answered = shortlists.by_gateway
        missing |= {name: why for name, why in failed.items() if name not in answered}
        for name, shortlist in answered.items():
            found.append([(name, each) for each in shortlist.candidates.values()])
            if shortlist.request and name in failed:
                warnings.append(f"only some of its households came from {name}, as {failed[name]}")
        if len({each.serial for each in answered.values()}) > 1:
            warnings.append(
                "the gateways have different models, whose scores are not alike: use `wattveil promote`"
            )
    for why in dict.fromkeys(missing.values()):
        warnings.append(
            f"nothing came from {listed([name for name in missing if missing[name] == why])}, as {why}"
        )
    if not found:
        raise InputError("; ".join(warnings) or "the fleet has no gateway: enrol some")
    candidates: Iterable[tuple[str, Candidate]] = itertools.chain(*found)
    if left_out:
        candidates = left_out.leave_out(candidates, warnings, is_everyone=is_everyone)
    rows, on_ids = choose(candidates, top, random)
    return Worklist(rows, missing, (*warnings, *on_ids))


def _scores_file(path: Path) -> tuple[str, Path]:
    """A source's device and scores. A gateway's file has the same name on each, so its folder names it."""
    if path.is_dir():
        folder = open_device_folder(path)
        return folder.enrolment.name, path / folder.settings.scoring.file
    name = path.name.split(".")[0]
    return path.resolve().parent.name if name == "scores" else name, path


def _inspected_test(
    folder: StudyFolder, inspected: Inspected | None, warnings: list[str]
) -> Callable[[str, str], bool]:
    """Whether a gateway is to be asked for another household in the place of this one.

    It is not if the household is another gateway's. Or it could send guessed ids, to see who was inspected.
    """
    if inspected is None:
        return lambda _gateway, _household: False
    with contextlib.closing(Register(folder.fleet)) as register:
        enrolled, warned = set(register.enrolled()), set[str]()

    def is_inspected(gateway: str, household: str) -> bool:
        owners = {inspected.gateways.get(typed, "").strip() for typed in inspected.ids.like(household)}
        is_anothers = bool(owners) and owners <= enrolled - {gateway}
        if is_anothers and gateway not in warned:
            warned.add(gateway)
            warnings.append(
                f"{gateway} sent {household[:64]!r}, which {inspected.path} gives to {min(owners)}, so it "
                "was not asked for another in its place: if the household has moved, correct its device"
            )
        return bool(owners) and not is_anothers

    return is_inspected
