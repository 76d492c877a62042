"""Runs jobs on the local cores or on Ray, and keeps each result so that interrupted work resumes."""

import contextlib
import json
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeAlias

from wattveil_firmware_sim.worker import THREAD_COUNTS
from wattveil_protocol.errors import InputError
from wattveil_protocol.storage.files import make_folder, write_file

Result: TypeAlias = dict[str, Any]
# Each job's key must follow from all that its result depends on.
Jobs: TypeAlias = Mapping[str, Callable[[], Result]]
# Gives each result, with its key, as soon as it is there.
Workers: TypeAlias = Callable[[Jobs], Iterator[tuple[str, Result]]]


def sweep(jobs: Jobs, folder: Path, workers: Workers, progress: Callable[[str], None]) -> dict[str, Result]:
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
    if count == 1:
        yield lambda jobs: ((key, job()) for key, job in jobs.items())
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))

    def work(jobs: Jobs) -> Iterator[tuple[str, Result]]:
        with _one_thread_each():  # Workers start as their first jobs are handed in.
            futures = {pool.submit(job): key for key, job in jobs.items()}
        for future in as_completed(futures):
            yield futures[future], future.result()

    try:
        yield work
    except BrokenProcessPool:
        raise InputError("a worker was killed: run this again to resume, with fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _stored(path: Path) -> Result:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged: remove it, and that run is made again") from None


@contextlib.contextmanager
def _one_thread_each() -> Iterator[None]:
    """Several workers with a pool of threads each would fight over the cores."""
    unset = [name for name in THREAD_COUNTS if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "1"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
