"""Checks that need no trust in us: of a study's record, and of the code's noise."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wattveil.api.arguments import (
    Overrides,
    PathLike,
    Progress,
    check_ranges,
    require_extra,
    resolve,
    silent,
)
from wattveil.api.results import returns_json
from wattveil_server.record.verification import Verification, export_releases, verify_study

if TYPE_CHECKING:
    from wattveil_studies.audit.run import Audit


@returns_json
def verify(
    folder: PathLike,
    *,
    devices: Sequence[PathLike] = (),
    key: str | None = None,
    export: PathLike | None = None,
) -> Verification:
    """Recompute a study's ε from its record, and check its signatures and its model file.

    `key` is the study's public key as you were given it, and each folder in `devices` is a second witness.
    The result's `noise_multipliers` are those of the Gaussian releases that the most charged device paid for.
    `export` is a new JSON file for them.
    """
    result = verify_study(Path(folder), [Path(each) for each in devices], key)
    if export:
        export_releases(result, Path(export))
    return result


@returns_json
def audit(
    *,
    task: str | None = None,
    study: PathLike | None = None,
    preset: str | None = None,
    settings: Overrides | None = None,
    canaries: int = 2000,
    devices: int = 20,
    rounds: int = 2,
    confidence: float = 0.99,
    progress: Progress = silent,
) -> "Audit":
    """An empirical lower bound on the ε of these privacy settings. It has `passed` if that is no more."""
    require_extra("studies")
    from wattveil_studies.audit.run import audit

    check_ranges(devices=(devices, 5, 1000), canaries=(canaries, max(200, devices), 100_000))
    check_ranges(rounds=(rounds, 1, 100), confidence=(confidence, 0.5, 0.999999))
    return audit(
        resolve(task, preset, study, settings, "audit"), canaries, devices, rounds, confidence, progress
    )
