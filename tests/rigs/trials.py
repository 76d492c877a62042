"""A field trial on loopback: the real commands, as processes or as threads, around a real Mosquitto."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import wattveil
from tests.rigs.brokers import free_port, is_listening, mosquitto_program, wait_for
from wattveil_firmware_sim.synthetic_meters import synthetic_meters
from wattveil_server.record.store import FILE_NAME, Record

QUICK = {"model.hidden": [8, 4], "training.rounds": 2, "rounds.deadline_s": 5}


class Trial:
    """A context manager that ends all that it started."""

    def __init__(self, folder):
        self.folder, self.study, self.port = folder, folder / "trial", free_port()
        self.processes, self.threads, self.logs = {}, {}, {}
        self.custodian = self.study / "custodian"
        self._pool = ThreadPoolExecutor(32)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        for stop, _ in self.threads.values():
            stop.set()
        self._pool.shutdown()

    def create(self, devices=5, settings=None, **broker):
        broker = broker or {"host": "127.0.0.1", "port": self.port}
        wattveil.init(self.study, settings=QUICK | (settings or {}), **broker)
        if (settings or {}).get("privacy.noise") == "custodian":
            wattveil.enrol(self.study, custodian="keeper")
        self.names = [f"gw{number}" for number in range(devices)]
        wattveil.enrol(self.study, self.names)
        for seed, name in enumerate(self.names):
            synthetic_meters(80, 28, seed, thief_share=0.3).write(self.data(name))
        return self

    def device(self, name):
        return self.study / "devices" / name

    def data(self, name):
        return self.folder / f"{name}.csv"

    def spawn(self, name, *command, **options):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, cwd=self.folder, **options
            )
        return self.processes[name]

    def command(self, name, *arguments, **options):
        return self.spawn(name, sys.executable, "-m", "wattveil", *arguments, **options)

    def edge_process(self, name, **options):
        return self.command(name, "edge", self.device(name), "--data", self.data(name), **options)

    def start_broker(self, **options):
        self.spawn("broker", mosquitto_program(), "-c", self.study / "broker/mosquitto.conf", **options)
        wait_for(lambda: is_listening(self.port), 10)
        return self

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def thread(self, name, function, *arguments, **options):
        stop, log = threading.Event(), self.logs.setdefault(name, [])
        future = self._pool.submit(function, *arguments, log=log.append, stop=stop.is_set, **options)
        self.threads[name] = stop, future
        return future

    def edges(self, *names, **options):
        for name in names or self.names:
            self.thread(name, wattveil.edge, self.device(name), self.data(name), **options)
        return self

    def wake(self, *names):
        """Each device in turn, with `edge --once`."""
        for name in names or self.names:
            wattveil.edge(
                self.device(name), self.data(name), once=True, log=self.logs.setdefault(name, []).append
            )

    def serve(self, study=None, **options):
        return self.thread("server", wattveil.serve, study or self.study, **options)

    def stop(self, name):
        stop, future = self.threads.pop(name)
        stop.set()
        return future.result(30)

    def log(self, name):
        path = self.folder / f"{name}.log"
        return "\n".join(self.logs.get(name, [])) + (path.read_text() if path.exists() else "")

    def await_log(self, name, text, times=1, seconds=60):
        try:
            wait_for(lambda: self.log(name).count(text) >= times, seconds)
        except AssertionError:
            raise AssertionError(f"{name} never logged {text!r}:\n{self.log(name)}") from None

    def rounds(self):
        if not (self.study / FILE_NAME).exists():
            return []
        with contextlib.closing(Record(self.study)) as record:
            return [row for row in record.rounds() if row.charged]


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def files_holding(folder, text):
    """The files under a folder that hold the text. A running service may remove one as it is being listed."""
    found = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found


def megabytes_of(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6
