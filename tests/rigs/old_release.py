"""Earlier releases, from the repository's history."""

import io
import os
import subprocess
import zipfile
from pathlib import Path

COMMITS = {
    "0.1.0": "6c20f026f31673ff79e86fa2b17dd65554bd250a",
    "0.2.0": "a47a2af70154a7eb3797cba1bdbb04009a1a4d3a",
}


def environment_of(release, source):
    """Unpacks a release into this folder, and gives the environment of a process that runs it."""
    command = ["git", "archive", "--format=zip", COMMITS[release], "wattveil", "*/wattveil_*"]
    archive = subprocess.run(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True
    ).stdout
    zipfile.ZipFile(io.BytesIO(archive)).extractall(source)
    # These are the packages of its wheel. On PYTHONPATH they come before today's.
    folders = [source, *(package.parent for package in source.glob("*/wattveil_*"))]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
