"""A Python process that runs calls for its parent. Every worker process in Wattveil starts here.

Unlike multiprocessing, this asks nothing of the script that calls it. Both ends of the pipes are ours.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Self, TypeVar

from wattveil_protocol.errors import InputError

T = TypeVar("T")


class WorkerDiedError(InputError):
    """A worker process ended before it answered."""


class Worker:
    """A worker process, as a context manager. It ends with its standard input, and so with its parent."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        command = [sys.executable, "-P", "-c", f"import {__name__} as worker; worker._serve()"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if error:
            self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process:
            pass  # This closes the pipes, and waits.

    def run(self, call: Callable[[], T]) -> T:
        """Returns what `call` returns in the worker, or raises what it raises. One thread at a time."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            pickle.dump(call, requests)
            requests.flush()
            answer: T | Exception = pickle.load(answers)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            raise WorkerDiedError(f"a worker ended with status {status}: did memory run out?") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve() -> None:
    with (
        contextlib.suppress(KeyboardInterrupt, BrokenPipeError),
        os.fdopen(0, "rb") as requests,
        os.fdopen(os.dup(1), "wb") as answers,
    ):
        os.dup2(2, 1)  # Whatever a library prints must stay out of the answers.
        while requests.peek(1):
            answers.write(pickle.dumps(_outcome(pickle.load(requests))))
            answers.flush()


def _outcome(call: Callable[[], object]) -> object:
    try:
        return call()
    except MemoryError:
        raise
    except Exception as error:
        if not isinstance(error, InputError):  # A pickle holds no traceback.
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return error
