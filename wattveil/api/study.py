"""Experiments, and the search for settings."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from wattveil.api.arguments import (
    Overrides,
    PathLike,
    Progress,
    check_ranges,
    chosen_preset,
    require_extra,
    resolve,
    silent,
)
from wattveil.api.results import returns_json
from wattveil_protocol.errors import InputError
from wattveil_protocol.unused_settings import warn_of_unused

if TYPE_CHECKING:
    from wattveil_studies.results import ExperimentResult
    from wattveil_studies.sweep import Workers
    from wattveil_studies.tune import SearchResult


@returns_json
def study(
    name: str,
    data: PathLike,
    out: PathLike,
    *,
    plan: PathLike | None = None,
    quick: bool = False,
    settings: Overrides | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Progress = silent,
) -> "ExperimentResult":
    """Run or resume an experiment, and return what it leaves in `out`/result.json.

    `plan` is a file to take the place of the built-in one. With more than one of `workers`, by default one
    for each core, a script must call this under `if __name__ == "__main__"`. `ray` is the address of a
    cluster to run on instead.
    """
    require_extra("studies")
    from wattveil_studies.plan import built_in, load_plan
    from wattveil_studies.runner import Request, run_experiment

    usual = built_in(name)
    if settings:
        arms = load_plan(Path(plan or usual), settings, quick=quick).arms
        warn_of_unused("study", settings, *(arm.settings for arm in arms))
    with _workers(workers, ray) as pool:
        return run_experiment(
            Request(Path(plan or usual), Path(data), Path(out), settings or {}, quick), pool, progress
        )


@returns_json
def tune(
    data: PathLike,
    out: PathLike,
    *,
    task: str | None = None,
    study: PathLike | None = None,
    preset: str | None = None,
    settings: Overrides | None = None,
    devices: int = 50,
    trials: int = 12,
    seeds: int = 3,
    keep: Sequence[str] = (),
    workers: int | None = None,
    ray: str | None = None,
    progress: Progress = silent,
) -> "SearchResult":
    """Search for better settings than the given ones, or resume that, and write them to `out`/study.toml.

    It makes `trials` random runs, as many guided ones, and runs the best with `seeds` seeds. The settings
    named in `keep` stay as given. A search on private data is outside the guarantee.
    """
    require_extra("studies")
    from wattveil_studies.tune import Search, tune

    check_ranges(trials=(trials, 2, 10_000), seeds=(seeds, 1, 100), devices=(devices, 2, 10_000))
    start, preset = resolve(task, preset, study, settings, "tune"), chosen_preset(preset, study)
    search = Search(Path(data), Path(out), start, preset, devices, trials, seeds, tuple(keep))
    with _workers(workers, ray) as pool:
        return tune(search, pool, progress)


def _workers(count: int | None, ray: str | None) -> "AbstractContextManager[Workers]":
    if ray is not None:
        if count is not None:
            raise InputError("a Ray cluster has its own workers: leave out --workers")
        require_extra("ray")
        from wattveil_studies.ray_workers import ray_workers

        return ray_workers(ray)
    from wattveil_studies.sweep import local_workers

    if count is not None and not 1 <= count <= 1024:
        raise InputError(f"--workers must lie between 1 and 1,024, not {count}")
    return local_workers(count or os.cpu_count() or 1)
