"""Enrolling devices, revoking them, and renewing certificates."""

import contextlib
import difflib
import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from wattveil_edge.gateway.settings import DeviceSettings, OwnersPolicy
from wattveil_edge.tasks.registry import TASKS
from wattveil_protocol.errors import InputError
from wattveil_protocol.identity import check_name
from wattveil_protocol.machine import SERVER
from wattveil_protocol.secure_sum.pairwise.sizing import MAX_DEVICES
from wattveil_protocol.settings.toml_file import commented_toml, differences, load_settings
from wattveil_protocol.storage import enrolment
from wattveil_protocol.storage.enrolment import Enrolment, Request
from wattveil_protocol.storage.files import make_folder, write_file
from wattveil_protocol.storage.keys import make_keys
from wattveil_protocol.transport.broker_address import parse_url
from wattveil_server.record.store import STUDY_FILE
from wattveil_server.trial import mosquitto
from wattveil_server.trial.authority import DEFAULT_DAYS, MAX_DAYS, Authority
from wattveil_server.trial.folder import StudyFolder
from wattveil_server.trial.register import Register

UNIT_FILE = "wattveil-edge.service"
_POLICY_HEADING = "# This device's owner has the last word on its privacy. Restart it after a change.\n\n"
_UNIT = """\
[Unit]
Description=Wattveil device {name}
Wants=network-online.target
After=network-online.target time-sync.target

[Service]
User=wattveil
ExecStart=/opt/wattveil/bin/wattveil edge /var/lib/wattveil/{name} --data /var/lib/wattveil/readings.csv
Restart=always
RestartSec=30
Nice=10
NoNewPrivileges=true
ProtectSystem=strict
PrivateTmp=true
Environment=TMPDIR=/var/tmp
ReadWritePaths=/var/lib/wattveil

[Install]
WantedBy=multi-user.target
"""


def enrol_devices(folder: StudyFolder, names: Sequence[str], requests: Sequence[Request]) -> list[Request]:
    """Enrols all of the devices, or none. Keys are made here for `names`; `requests` bring their own."""
    everyone = [*map(check_name, names), *(request.name for request in requests)]
    authority, files, made = Authority(folder.fleet), _common_files(folder), []
    server, brought = folder.identity().public.hex(), {request.name: request for request in requests}
    enrolled = []
    try:
        with contextlib.closing(Register(folder.fleet)) as register, register.transaction():
            _check_new(folder, register.devices(), everyone, requests)
            for name in everyone:
                make_folder(path := folder.devices / name, private=True)
                made.append(path)
                request = brought.get(name) or make_keys(path, name)
                for file_name, content in {**files, UNIT_FILE: _UNIT.format(name=name)}.items():
                    (path / file_name).parent.mkdir(parents=True, exist_ok=True)
                    write_file(path / file_name, content)
                enrolment.save(Enrolment(name, request.identity, server), path / enrolment.ENROLMENT)
                register.add(name, request.identity, request.tls_key)
                certify(folder, authority, register, name, request.tls_key, DEFAULT_DAYS)
                enrolled.append(request)
    except BaseException:
        for path in made:
            shutil.rmtree(path, ignore_errors=True)
        raise
    return enrolled


def revoke_devices(folder: StudyFolder, names: Sequence[str]) -> None:
    """Takes devices out of the register, and revokes their certificates."""
    with contextlib.closing(Register(folder.fleet)) as register, register.transaction():
        _check_enrolled(names, register.devices())
        register.revoke(names)
        if folder.mosquitto.exists():
            revoked = Authority(folder.fleet).revocation_list(register.revoked())
            write_file(folder.mosquitto / mosquitto.REVOKED, revoked)


def renew_certificates(folder: StudyFolder, names: Sequence[str], days: int) -> list[Path]:
    """Issues new certificates, and returns their paths.

    With no names, every one. Keys stay as they are, and so old certificates work until they end.
    """
    if not 1 <= days <= MAX_DAYS:
        raise InputError(f"--days must lie between 1 and {MAX_DAYS}, not {days}")
    authority = Authority(folder.fleet)
    with contextlib.closing(Register(folder.fleet)) as register, register.transaction():
        _check_enrolled(names, register.devices())
        keys = register.tls_keys()
        return [certify(folder, authority, register, name, keys[name], days) for name in names or keys]


def certify(
    folder: StudyFolder, authority: Authority, register: Register, name: str, tls_key: str, days: int
) -> Path:
    """Issues, registers and writes one client's certificate, and returns its path."""
    path = {
        SERVER: folder.fleet / enrolment.CERTIFICATE,
        mosquitto.FLAGS_READER: folder.fleet / "flags.crt",
        mosquitto.BROKER: folder.mosquitto / mosquitto.CERTIFICATE,
    }.get(name, folder.devices / name / enrolment.CERTIFICATE)
    host = parse_url(folder.broker().url).host if name == mosquitto.BROKER else None
    issued = authority.issue(name, tls_key, days, host)
    register.add_certificate(name, issued.serial, days)
    make_folder(path.parent, private=True)
    write_file(path, issued.pem)
    return path


def _common_files(folder: StudyFolder) -> dict[str, str | bytes]:
    """No password, and no key of the server's, is among them."""
    broker = folder.broker()
    settings = DeviceSettings(broker, load_settings(path=folder.path / STUDY_FILE).data)
    default = OwnersPolicy()
    policy = OwnersPolicy(
        {task: default.cap_epsilon(task) for task in TASKS}, {task: default.cap(task).unit for task in TASKS}
    )
    files: dict[str, str | bytes] = {
        enrolment.SETTINGS: commented_toml(settings, active=differences(settings, DeviceSettings())),
        enrolment.POLICY: _POLICY_HEADING
        + commented_toml(
            policy,
            active=("epsilon", "unit", "delta", "least_cohort", "noise", "paper_presets", "publish_flags"),
        ),
    }
    trusted = Path(broker.ca_file)
    if (folder.fleet / trusted).is_file() and not trusted.is_absolute() and ".." not in trusted.parts:
        files[broker.ca_file] = (folder.fleet / trusted).read_bytes()
    return files


def _check_new(
    folder: StudyFolder, enrolled: Mapping[str, Request], names: Sequence[str], requests: Sequence[Request]
) -> None:
    if not names:
        raise InputError("there is no device to enrol: give names, --from a CSV file, or --request")
    if len(enrolled) + len(names) > MAX_DEVICES:
        raise InputError(f"a fleet takes at most {MAX_DEVICES:,} devices")
    # Some file systems cannot tell gw1 from GW1.
    known, counts = {name.lower() for name in enrolled}, Counter(name.lower() for name in names)
    for name in names:
        if name.lower() in known:
            raise InputError(f"{name} is already enrolled: leave it out, or revoke it first")
        if counts[name.lower()] > 1:
            raise InputError(f"{name} is named twice: give each device a name of its own")
        if (folder.devices / name).exists():
            raise InputError(f"{folder.devices / name} is left from before: remove it, to enrol {name} anew")
    owners = Counter(each.identity for each in (*enrolled.values(), *requests))
    for request in requests:
        if owners[request.identity] > 1:
            raise InputError(f"{request.name} has another device's keys: make its own with `wattveil keygen`")


def _check_enrolled(names: Sequence[str], enrolled: Collection[str]) -> None:
    for name in names:
        if name not in enrolled:
            near = difflib.get_close_matches(name, enrolled, 1)
            raise InputError(f"{name!r} is not enrolled" + (f": did you mean {near[0]}?" if near else ""))
