"""Jobs on a Ray cluster. Every node needs this release of Wattveil, and the data at the same path."""

import contextlib
import logging
import socket
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

import ray

from wattveil_protocol.errors import InputError
from wattveil_studies.sweep import Jobs, Result, Workers

# How often a job is started again after its worker or node was lost.
_RETRIES = 10


@contextlib.contextmanager
def ray_workers(address: str) -> Iterator[Workers]:
    """Workers on the Ray cluster at `address`."""
    _check_reachable(address)
    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    try:
        yield _work
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise cause from None
        raise InputError(f"Ray at {address} failed. Run this again to resume. {error}") from None
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach Ray at {address} ({error}): give the address that `ray start` shows"
        ) from None


def _call(job: Callable[[], Result]) -> Result:
    return job()


def _work(jobs: Jobs) -> Iterator[tuple[str, Result]]:
    remote = ray.remote(num_cpus=1, max_retries=_RETRIES)(_call)
    waiting = {remote.remote(job): key for key, job in jobs.items()}
    while waiting:
        (done,), _ = ray.wait(list(waiting))
        yield waiting.pop(done), ray.get(done)
