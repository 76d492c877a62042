"""Installing and starting on other people's machines."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.rigs.brokers import free_port

ROOT = Path(__file__).parents[2]


@pytest.fixture
def index(tmp_path):
    """A package index on loopback. Its torch needs a package that the index lacks."""
    (folder := tmp_path / "index/torch").mkdir(parents=True)
    for version in ("2.13.0+cpu", "99.0+cpu"):
        with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
            about = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\nRequires-Dist: sympy\n"
            files = {"METADATA": about, "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", "RECORD": ""}
            for name, text in files.items():
                wheel.writestr(f"torch-{version}.dist-info/{name}", text)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("is_reachable", [True, False])
def test_make_takes_the_pinned_cpu_build_of_torch_or_goes_on_without(index, tmp_path, is_reachable):
    url, target = f"http://127.0.0.1:{index if is_reachable else free_port()}", tmp_path / "installed"
    # With none of this machine's own settings, pip knows no other index.
    variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_TARGET": str(target), "PIP_NO_CACHE_DIR": "1"}
    command = ["make", "-C", ROOT, "install-torch", f"PIP={sys.executable} -m pip", f"TORCH_INDEX={url}"]
    done = subprocess.run(
        command, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, check=True
    )
    assert [each.name for each in target.glob("*")] == ["torch-2.13.0+cpu.dist-info"] * is_reachable
    assert (b"No CPU build" in done.stdout) != is_reachable


@pytest.mark.parametrize(
    ("python", "expected"), [("3.11", {"tflite-runtime", "numpy"}), ("3.12", {"ai-edge-litert"})]
)
def test_the_tflite_extra_asks_for_a_runtime_that_this_python_has(python, expected):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["tflite"]
    wanted = (each for each in map(Requirement, extra) if each.marker.evaluate({"python_version": python}))
    assert {each.name for each in wanted} == expected


def test_on_windows_a_command_points_to_wsl():
    # click is imported first, since on Windows it needs modules that only Windows has.
    program = (
        "import sys, click; sys.platform = 'win32'; sys.modules.update(fcntl=None, resource=None); "
        "import wattveil.__main__"
    )
    done = subprocess.run([sys.executable, "-c", program, "demo"], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "WSL" in done.stderr


def test_the_command_line_loads_no_numpy_until_a_command_needs_it():
    program = "import sys, wattveil.cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
