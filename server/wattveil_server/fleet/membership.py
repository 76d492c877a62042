"""Enrolling devices, revoking them, and renewing certificates."""

import contextlib
import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wattveil_edge.gateway.settings import READINGS_VARIABLE, DeviceSettings, OwnersPolicy
from wattveil_edge.readings.lists import read_list
from wattveil_protocol.errors import InputError
from wattveil_protocol.identity import PublicIdentity, check_name
from wattveil_protocol.machine import SERVER
from wattveil_protocol.settings.changes import differences
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.toml_file import load_settings
from wattveil_protocol.settings.writing import commented_toml
from wattveil_protocol.storage import enrolment
from wattveil_protocol.storage.enrolment import Enrolment, Request
from wattveil_protocol.storage.files import make_folder, write_file
from wattveil_protocol.storage.keys import make_keys
from wattveil_protocol.storage.lock import locked
from wattveil_protocol.sums.choice import sum_scheme
from wattveil_protocol.transport.broker_address import parse_url
from wattveil_protocol.transport.broker_settings import BrokerFile
from wattveil_server.fleet import mosquitto
from wattveil_server.fleet.authority import DEFAULT_DAYS, MAX_DAYS, Authority, is_usable_tls_key
from wattveil_server.fleet.drafts import Drafts, drafting
from wattveil_server.fleet.folder import STUDY_FILE, StudyFolder
from wattveil_server.fleet.members import EnrolledCustodian
from wattveil_server.fleet.register import Register

UNIT_FILE, CUSTODIAN_UNIT_FILE = "wattveil-edge.service", "wattveil-custodian.service"
_LOCK, _LOCK_WAIT_S = "enrol.lock", 30.0
_NAME_HEADING = re.compile(
    r"((?:device|gateway)[ _-]?names?)|(names?|devices?|gateways?)"
    r"|((?:device|gateway)[ _-]?id|host[ _-]?(?:name)?)|(id)|(meters?|sites?|buildings?)",
    re.IGNORECASE,
)
_POLICY_HEADING = "# This gateway's owner has the last word on its privacy. Restart it after a change.\n\n"
_CUSTODIAN_ADVICE = """\
# The server wrote this file. Compare the custodian's fingerprint, which `wattveil status` shows here,
# with the one that the custodian's operator gives you.

"""
_READINGS = f"""
# The file of readings. With live.url in device.toml it is their history, and need not exist.
Environment={READINGS_VARIABLE}=/var/lib/wattveil/readings.csv"""
_UNIT = """\
[Unit]
Description=Wattveil {role} {name}
Wants=network-online.target
After=network-online.target time-sync.target

[Service]
User=wattveil
ExecStart=/opt/wattveil/bin/wattveil {command}
Restart=always
RestartSec=30
Nice=10
NoNewPrivileges=true
ProtectSystem=strict
PrivateTmp=true
Environment=TMPDIR=/var/tmp{variables}
ReadWritePaths=/var/lib/wattveil

[Install]
WantedBy=multi-user.target
"""


def read_names(path: Path) -> list[str]:
    """The gateways' names in a list or a CSV file."""
    names = []
    for line, name in read_list(path, _NAME_HEADING).values:
        try:
            names.append(check_name(name))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return names


def enrol_devices(folder: StudyFolder, names: Sequence[str], requests: Sequence[Request]) -> list[Request]:
    """Enrols all of the devices, or none. Keys are made here for `names`; `requests` bring their own."""
    everyone = [*map(check_name, names), *(request.name for request in requests)]
    if not everyone:
        raise InputError("there is no gateway to enrol: give names, --from a CSV file, or --request")
    authority, settings = Authority(folder.fleet), load_settings(path=folder.path / STUDY_FILE)
    server, brought = folder.identity().public.hex(), {request.name: request for request in requests}
    with _changing(folder) as register, drafting(folder.devices, register) as drafts, register.transaction():
        enrolled = {name: each for name, each in drafts.unfinished.items() if brought.get(name, each) == each}
        new = [name for name in everyone if name not in enrolled]
        _check_new(folder, register, new, [each for each in requests if each.name not in enrolled])
        if reason := sum_scheme(settings.privacy).objection_to_fleet(len(register.devices()) + len(new)):
            raise InputError(reason)
        files = _device_files(folder, settings, register.custodian())
        for name in new:
            _check_free(folder.devices / name, name)
            path = drafts.begin(name)
            enrolled[name] = request = brought.get(name) or make_keys(path, name)
            command = f"edge /var/lib/wattveil/{name}"
            unit = _UNIT.format(role="device", name=name, command=command, variables=_READINGS)
            _fill(path, files | {UNIT_FILE: unit}, Enrolment(name, request.identity, server))
            register.add(name, request.identity, request.tls_key)
            _certify_draft(path, authority, register, request)
        _update_acl(folder, register)
        drafts.note(enrolled[name] for name in new)
    return [enrolled[name] for name in everyone]


def enrol_custodian(
    folder: StudyFolder, name: str, request: Request | None
) -> tuple[EnrolledCustodian, Request]:
    """Enrols the fleet's one custodian.

    Without a `request` its keys are made here, so it is not independent.
    """
    authority, home, independent = Authority(folder.fleet), folder.custodian.resolve(), request is not None
    with _changing(folder) as register, drafting(home.parent, register) as drafts, register.transaction():
        if known := register.custodian():
            if (earlier := drafts.unfinished.get(name)) and request in (None, earlier):
                return known, earlier
            raise InputError(
                f"{known.name} is this fleet's custodian already: revoke it first, and move {home} away"
            )
        _check_new(folder, register, [check_name(name)], [request] if request else [])
        _check_free(home, name)
        path = drafts.begin(home.name)
        request = request or make_keys(path, name)
        broker = BrokerFile(folder.broker())
        files = _authority_file(folder) | {
            enrolment.CUSTODIAN_SETTINGS: commented_toml(broker, active=differences(broker, BrokerFile())),
            CUSTODIAN_UNIT_FILE: _UNIT.format(
                role="custodian", name=name, command="custodian /var/lib/wattveil/custodian", variables=""
            ),
        }
        _fill(path, files, Enrolment(name, request.identity, folder.identity().public.hex()))
        register.add_custodian(request, independent=independent)
        _certify_draft(path, authority, register, request)
        _update_acl(folder, register)
        drafts.note([request])
    return EnrolledCustodian(name, PublicIdentity.from_hex(request.identity), independent), request


@contextlib.contextmanager
def _changing(folder: StudyFolder) -> Iterator[Register]:
    """The register, for the one process that may write clients' folders."""
    (lock := folder.fleet / _LOCK).touch()
    with (
        locked(lock, f"another `enrol` or `renew` is changing {folder.path}: wait for it", _LOCK_WAIT_S),
        contextlib.closing(Register(folder.fleet)) as register,
    ):
        yield register


def _update_acl(folder: StudyFolder, register: Register) -> None:
    custodian = register.custodian()
    mosquitto.update_acl(
        folder.mosquitto, folder.broker().topics, custodian.name if custodian else None, register.devices()
    )


def _fill(path: Path, files: Mapping[str, str | bytes], enrolled: Enrolment) -> None:
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(path / name, content)
    enrolment.save(enrolled, path / enrolment.ENROLMENT)


def _certify_draft(path: Path, authority: Authority, register: Register, client: Request) -> None:
    issued = authority.issue(client.name, client.tls_key, DEFAULT_DAYS)
    register.add_certificate(client.name, issued.serial, DEFAULT_DAYS)
    write_file(path / enrolment.CERTIFICATE, issued.pem)


def revoke_devices(folder: StudyFolder, names: Sequence[str]) -> None:
    """Takes devices out of the register, and revokes their certificates."""
    with contextlib.closing(Register(folder.fleet)) as register, register.transaction():
        _check_enrolled(names, register)
        register.revoke(names)
        if folder.mosquitto.exists():
            revoked = Authority(folder.fleet).revocation_list(register.revoked())
            write_file(folder.mosquitto / mosquitto.REVOKED, revoked)


def renew_certificates(folder: StudyFolder, names: Sequence[str], days: int) -> list[Path]:
    """Issues new certificates, and returns their paths.

    With no names, every one. Keys stay as they are, and so old certificates work until they end.
    It also brings the generated Mosquitto's ACL up to date.
    """
    if not 1 <= days <= MAX_DAYS:
        raise InputError(f"--days must lie between 1 and {MAX_DAYS}, not {days}")
    authority = Authority(folder.fleet)
    with _changing(folder) as register, register.transaction():
        _check_enrolled(names, register)
        for parent in (folder.devices, folder.custodian.resolve().parent):
            Drafts(parent, register).settle()
        _update_acl(folder, register)
        keys = register.tls_keys()
        return [certify(folder, authority, register, name, keys[name], days) for name in names or keys]


def certify(
    folder: StudyFolder, authority: Authority, register: Register, name: str, tls_key: str, days: int
) -> Path:
    """Issues, registers and writes one client's certificate, and returns its path."""
    custodian = register.custodian()
    path = {
        custodian and custodian.name: folder.custodian / enrolment.CERTIFICATE,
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


def _device_files(
    folder: StudyFolder, study: Settings, custodian: EnrolledCustodian | None
) -> dict[str, str | bytes]:
    """The files that every device gets. No password, and no key of the server's, is among them."""
    settings, policy = DeviceSettings(folder.broker(), study.data), OwnersPolicy().naming([study.task])
    active = ["epsilon", "unit", "delta", "least_cohort", "noise", "paper_presets", "publish_flags"]
    heading = _POLICY_HEADING
    if sum_scheme(study.privacy).needs_custodian:
        if custodian is None:
            raise InputError(
                f"each gateway pins the custodian's key, so enrol that first: "
                f"`wattveil enrol {folder.path} --custodian NAME`"
            )
        policy = replace(policy, noise=("custodian", "local"), custodian=custodian.public.hex())
        active.append("custodian")
        heading += _CUSTODIAN_ADVICE
    return _authority_file(folder) | {
        enrolment.SETTINGS: commented_toml(settings, active=differences(settings, DeviceSettings())),
        enrolment.POLICY: heading + commented_toml(policy, active=active),
    }


def _authority_file(folder: StudyFolder) -> dict[str, str | bytes]:
    trusted = Path(name := folder.broker().ca_file)
    is_inside = (folder.fleet / trusted).is_file() and not trusted.is_absolute() and ".." not in trusted.parts
    return {name: (folder.fleet / trusted).read_bytes()} if is_inside else {}


def _check_new(
    folder: StudyFolder, register: Register, names: Sequence[str], requests: Sequence[Request]
) -> None:
    # Some file systems cannot tell gw1 from GW1.
    known, counts = {name.lower() for name in register.tls_keys()}, Counter(name.lower() for name in names)
    for name in names:
        if name.lower() in known:
            raise InputError(f"{name} is already enrolled: leave it out, or revoke it first")
        if counts[name.lower()] > 1:
            raise InputError(f"{name} is named twice: give each gateway a name of its own")
    others = [folder.identity().public, *register.enrolled().values()]
    if custodian := register.custodian():
        others.append(custodian.public)
    taken = {each.exchange for each in others}
    for request in requests:
        public = PublicIdentity.from_hex(request.identity)
        if not (public.hex() == request.identity and public.is_usable and is_usable_tls_key(request.tls_key)):
            raise InputError(
                f"the request of {request.name} has a key that cannot be used: "
                "copy the request again, or make a new one with `wattveil keygen`"
            )
        if public.exchange in taken:
            raise InputError(
                f"{request.name} has another gateway's keys: make its own with `wattveil keygen`"
            )
        taken.add(public.exchange)


def _check_free(path: Path, name: str) -> None:
    """The folder may hold a ledger, or keys that are in use although this register does not have them."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is left from before: move it away, to enrol {name} anew")


def _check_enrolled(names: Sequence[str], register: Register) -> None:
    enrolled = {*register.devices(), *([custodian.name] if (custodian := register.custodian()) else [])}
    for name in names:
        if name not in enrolled:
            near = difflib.get_close_matches(name, enrolled, 1)
            raise InputError(f"{name!r} is not enrolled" + (f": did you mean {near[0]}?" if near else ""))
