"""A call in a Python process of its own, in which BLAS has a set number of threads.

Unlike multiprocessing, this asks nothing of the script that calls it. Both ends of the pipes are ours.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from wattveil_protocol.errors import InputError

T = TypeVar("T")
THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_in_subprocess(call: Callable[[], T], threads: int = 1) -> T:
    environment = os.environ | dict.fromkeys(THREAD_COUNTS, str(threads))
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=pickle.dumps(call), stdout=subprocess.PIPE, env=environment)
    if done.returncode:
        raise InputError(f"a worker ended with status {done.returncode}: did memory run out?")
    answer: T | InputError = pickle.loads(done.stdout)
    if isinstance(answer, InputError):
        raise answer
    return answer


def _answer() -> None:
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # Whatever a library prints must stay out of the answer.
        try:
            pickle.dump(pickle.load(sys.stdin.buffer)(), pipe)
        except InputError as error:
            pickle.dump(error, pipe)


if __name__ == "__main__":
    _answer()
