"""Fixes what a study or a search is, in its folder, before anything runs."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from wattveil_protocol import RELEASE
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.storage.files import make_folder, write_file
from wattveil_studies.plan import Setup

VERSION = 1
_DECLARED = "declared.json"


def preregister(out: Path, files: Mapping[str, Path], terms: Mapping[str, object]) -> None:
    """Records a study's terms and data in its folder, and refuses others from then on.

    A criterion that could be changed after a look at the results would mean nothing.
    """
    digests, path = {name: digest(each) for name, each in files.items()}, out / _DECLARED
    content = json.dumps({"format": VERSION, "data": digests, **terms}, indent=2, default=str)
    if not path.exists():
        if out.is_file() or (out.exists() and any(out.iterdir())):
            raise InputError(f"{out} already exists, and nothing is ever overwritten: choose a new folder")
        make_folder(out)
        write_file(path, content)
    elif path.read_text(encoding="utf-8", errors="replace") != content:
        if any(out.glob("runs/*.json")):
            raise InputError(f"{out} was begun with another plan, data or settings: choose a new folder")
        write_file(path, content)


def digest(path: Path) -> str:
    """A hash of a data file's content."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def job_key(setup: Setup, settings: Settings) -> str:
    """The name under which one run's result is kept."""
    return hashlib.sha256(repr((RELEASE, setup, settings)).encode()).hexdigest()[:20]
