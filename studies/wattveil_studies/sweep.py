"""Runs jobs on the local cores or on Ray, and keeps each result so that interrupted work resumes."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, as_completed
from pathlib import Path
from typing import Any, TypeAlias

from wattveil_firmware_sim.worker import worker_pool
from wattveil_protocol.errors import InputError
from wattveil_protocol.storage.files import make_folder, write_file
from wattveil_server.worker import WorkerDiedError

Result: TypeAlias = dict[str, Any]
# Each job's key must follow from all that its result depends on.
Jobs: TypeAlias = Mapping[str, Callable[[], Result]]
# Gives each result, with its key, as soon as it is there.
Workers: TypeAlias = Callable[[Jobs], Iterator[tuple[str, Result]]]


def sweep(jobs: Jobs, folder: Path, workers: Workers, progress: Callable[[str], None]) -> dict[str, Result]:
    """Runs the jobs that have no result in `folder` yet, and returns every result."""
    make_folder(folder)
    paths = {key: folder / f"{key}.json" for key in jobs}
    results = {key: _stored(path) for key, path in paths.items() if path.exists()}
    progress(f"{len(results)} of {len(jobs)} runs done")
    for key, result in workers({key: job for key, job in jobs.items() if key not in results}):
        write_file(paths[key], json.dumps(result))
        results[key] = result
        progress(f"{len(results)} of {len(jobs)} runs done")
    return results


@contextlib.contextmanager
def local_workers(count: int) -> Iterator[Workers]:
    """Workers on this machine: `count` processes, or this one if `count` is 1."""
    if count == 1:
        yield lambda jobs: ((key, job()) for key, job in jobs.items())
        return
    try:
        with worker_pool(count) as submit:

            def work(jobs: Jobs) -> Iterator[tuple[str, Result]]:
                futures: dict[Future[Result], str] = {submit(job): key for key, job in jobs.items()}
                return ((futures[future], future.result()) for future in as_completed(futures))

            yield work
    except WorkerDiedError:
        raise InputError("a worker was killed: run this again to resume, with fewer --workers") from None


def _stored(path: Path) -> Result:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged: remove it, and that run is made again") from None
