"""A study with real devices: create it, enrol them, and serve it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from wattveil.api.arguments import (
    Overrides,
    PathLike,
    Progress,
    check_ranges,
    chosen_preset,
    never,
    require_extra,
    resolve,
    silent,
    warm_start,
)
from wattveil.api.report import report
from wattveil.api.results import returns_json
from wattveil_protocol.errors import InputError
from wattveil_protocol.storage import enrolment
from wattveil_protocol.storage.enrolment import Request
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_protocol.unused_settings import warn_of_unused
from wattveil_server import create, promotion, serving
from wattveil_server.fleet import membership, mosquitto
from wattveil_server.fleet.authority import DEFAULT_DAYS
from wattveil_server.fleet.folder import STUDY_FILE, StudyFolder, open_study_folder, split_overrides
from wattveil_server.study.rounds.base import Optimizer
from wattveil_server.views.changes import (
    Enrolled,
    NewCustodian,
    NewGateway,
    NewStudy,
    Promotion,
    Renewed,
    Revoked,
)
from wattveil_server.views.rehearsal import Rehearsal
from wattveil_server.views.summary import Summary


@returns_json
def init(
    folder: PathLike,
    *,
    task: str | None = None,
    host: str | None = None,
    port: int | None = None,
    broker: str | None = None,
    fleet: PathLike | None = None,
    same_settings: bool = False,
    start: PathLike | None = None,
    study: PathLike | None = None,
    preset: str | None = None,
    settings: Overrides | None = None,
) -> NewStudy:
    """Make a study's folder.

    Devices will reach a generated Mosquitto at `host` (127.0.0.1) and `port` (8883), or the fleet's own
    `broker`, a URL. With `fleet`, an earlier study's folder, its devices and its broker serve again. With
    `same_settings`, so do its settings, but for the window's days.
    `start` is a model to go on from.
    """
    path = Path(folder)
    of_study, of_broker = split_overrides(settings or {})
    generated = host is not None or port is not None
    if sum([generated, broker is not None, fleet is not None]) > 1 or (fleet is not None and of_broker):
        raise InputError("name the broker in one way: by --host and --port, by --broker, or by --fleet")
    if same_settings:
        if fleet is None or task or preset or study:
            raise InputError(
                "--same-settings needs --fleet, and takes no --task, --preset or --study: use --set"
            )
        earlier = open_study_folder(Path(fleet))
        resolved = create.settings_again(earlier, of_study, is_warm=start is not None)
        warn_of_unused("init", of_study, resolved)
        study = earlier.path / STUDY_FILE
    else:
        resolved = resolve(task, preset, study, of_study, "init")
    (resolved, warm), preset = warm_start(resolved, start), chosen_preset(preset, study)
    if fleet is not None:
        create.create_study(path, resolved, preset, warm, open_study_folder(Path(fleet)))
    elif broker is not None:
        create.create_fleet(
            path, resolved, preset, warm, create.own_broker(broker, of_broker), generate=False
        )
    else:
        generated_broker = create.generated_broker(
            "127.0.0.1" if host is None else host, 8883 if port is None else port, of_broker
        )
        create.create_fleet(path, resolved, preset, warm, generated_broker, generate=True)
    made = open_study_folder(path)
    return NewStudy(
        folder=str(path),
        study_file=str(path / STUDY_FILE),
        keys=str(made.fleet.resolve().parent),
        broker=made.broker().url,
        noise=resolved.privacy.noise,
        mosquitto_configuration=str(made.mosquitto / mosquitto.CONFIGURATION)
        if made.mosquitto.exists()
        else None,
    )


@returns_json
def enrol(
    folder: PathLike,
    names: Sequence[str] = (),
    *,
    names_from: PathLike | None = None,
    requests: Sequence[PathLike] = (),
    custodian: str | None = None,
) -> Enrolled:
    """Make a folder for each device, to copy to it. For one of `requests`, from `keygen`, it holds no key.

    With `custodian`, a name, enrol the fleet's custodian instead. It is independent only if it brings a
    request.
    """
    opened, listed = open_study_folder(Path(folder)), _listed(names)
    if custodian is not None:
        if listed or names_from or len(requests) > 1:
            raise InputError("enrol the custodian by itself, and then the gateways")
        return _enrol_custodian(
            opened, custodian, enrolment.load(Request, Path(requests[0])) if requests else None
        )
    if names_from:
        listed += membership.read_names(Path(names_from))
    enrolled = membership.enrol_devices(
        opened, listed, [enrolment.load(Request, Path(each)) for each in requests]
    )
    return Enrolled(
        [NewGateway(each.name, str(opened.devices / each.name), each.fingerprint) for each in enrolled]
    )


def _enrol_custodian(folder: StudyFolder, name: str, request: Request | None) -> Enrolled:
    if request and name not in ("", request.name):
        raise InputError(f"that request is from {request.name}, not {name}: correct --custodian")
    if not (name := name or (request.name if request else "")):
        raise InputError("give the custodian a name, as in --custodian keeper, or its --request")
    enrolled, request = membership.enrol_custodian(folder, name, request)
    made = NewCustodian(
        name, enrolled.public.fingerprint, enrolled.independent, str(folder.custodian), request.fingerprint
    )
    return Enrolled([], made, reload_mosquitto=folder.mosquitto.exists())


@returns_json
def revoke(folder: PathLike, names: Sequence[str]) -> Revoked:
    """Shut these devices out, from the next round of any study of this fleet."""
    opened = open_study_folder(Path(folder))
    membership.revoke_devices(opened, _listed(names))
    return Revoked(_listed(names), reload_mosquitto=opened.mosquitto.exists())


@returns_json
def renew(folder: PathLike, names: Sequence[str] = (), *, days: int = DEFAULT_DAYS) -> Renewed:
    """Issue new TLS certificates for these devices, or for every device, the server and the broker."""
    written = membership.renew_certificates(open_study_folder(Path(folder)), _listed(names), days)
    return Renewed(list(map(str, written)))


@returns_json
def serve(
    folder: PathLike,
    *,
    rehearse: bool = False,
    watch: bool = False,
    settings: Overrides | None = None,
    log: Progress = silent,
    stop: Callable[[], bool] = never,
) -> Summary | Rehearsal | None:
    """Run or resume the study, and return its summary; None if `stop` came true first.

    With `rehearse`, run one round on zeros instead, at no privacy cost, and return a report on each device.
    With `watch`, stay up after the study until `stop` is true, to follow the gateways and hand out the model.
    """
    opened = open_study_folder(Path(folder))
    require_extra("server")
    if rehearse and watch:
        raise InputError("a rehearsal is not watched: leave out --rehearse or --watch")
    resolve(None, None, opened.path / STUDY_FILE, split_overrides(settings or {})[0], "serve")
    options = serving.ServiceOptions(
        settings or {}, _torch_optimizer, log, stop, lambda: report(folder), watch
    )
    if rehearse:
        return serving.rehearse(opened, options)
    if summary := serving.serve_study(opened, options):
        report(folder)
        if watch:
            serving.watch(opened, options)
    return summary


@returns_json
def promote(folder: PathLike, *, wait_s: float = 60.0, log: Progress = silent) -> Promotion:
    """Make a finished study's model the fleet's, which also rolls back from a later one.

    Gateways that answer within `wait_s` take it and score again. The rest get it from `serve --watch`.
    If the broker cannot be reached, the model is the fleet's all the same, and every gateway is `missing`.
    """
    check_ranges(wait=(wait_s, 0, 604_800))
    return promotion.promote(open_study_folder(Path(folder)), ServiceLogger("wattveil.promote", log), wait_s)


def _torch_optimizer() -> Optimizer:
    from wattveil_server.torch_optimizer import torch_step

    return torch_step


def _listed(names: Sequence[str]) -> list[str]:
    """One name is not a sequence of letters."""
    return [names] if isinstance(names, str) else list(names)
