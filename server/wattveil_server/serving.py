"""Runs the coordinator on a fleet's broker."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from wattveil_edge.learning.screening import PresentModel, are_conclusive
from wattveil_edge.tasks.registry import task_named
from wattveil_protocol.clock import with_window_closed
from wattveil_protocol.errors import InputError
from wattveil_protocol.identity import Identity
from wattveil_protocol.machine import SERVER, Entry, LogMessage, Node
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.toml_file import fixed_differences, load_settings, stated_names, with_recorded
from wattveil_protocol.storage.database import mark_used
from wattveil_protocol.storage.lock import locked
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_protocol.storage.status_file import ServiceStatus, StatusFile
from wattveil_protocol.transport.broker_settings import Broker
from wattveil_protocol.transport.frames import STUDY_BYTES
from wattveil_protocol.transport.mqtt_link import MqttLink
from wattveil_server.fleet.folder import STUDY_FILE, StudyFolder, check_real, split_overrides
from wattveil_server.fleet.handout import Handout, StudyEnded
from wattveil_server.fleet.locks import fleet_taken
from wattveil_server.fleet.machine import FleetMachine
from wattveil_server.fleet.members import Study
from wattveil_server.fleet.register import Register
from wattveil_server.fleet.sightings import SightingLog
from wattveil_server.record.privacy import NOT_INDEPENDENT
from wattveil_server.record.store import FILE_NAME, Record, open_record
from wattveil_server.study.coordinator import Circumstances, Coordinator
from wattveil_server.study.events import describe
from wattveil_server.study.planner import Planner
from wattveil_server.study.rounds.base import Optimizer
from wattveil_server.study.state import RoundClosed, RoundOpened
from wattveil_server.study.sums.custodian import MAX_DELIVERY_S
from wattveil_server.views.fleet import affordability
from wattveil_server.views.rehearsal import Rehearsal, view_rehearsal
from wattveil_server.views.study import held_back_warning
from wattveil_server.views.summary import StudyRun, Summary, write_results
from wattveil_server.watching import for_broker, watch_fleet

_EXPIRY_WARNING_S = 60 * 86_400


@dataclass(frozen=True)
class ServiceOptions:
    """What the caller gives a service. `optimizer` is called once the folder has proved usable."""

    overrides: Mapping[str, object]
    optimizer: Callable[[], Optimizer]
    log: Callable[[str], None]
    stop: Callable[[], bool]
    # It is called once the model is written. Handing it out to a fleet that sleeps may take much longer.
    concluded: Callable[[], object] = lambda: None
    # A watch will follow, and hand the model to the devices that have not come for it.
    then_watches: bool = False


def serve_study(folder: StudyFolder, options: ServiceOptions) -> Summary | None:
    """Runs or resumes a study. Returns its summary, or None if it was told to stop first."""
    with (
        _opened(folder, options) as service,
        contextlib.closing(open_record(folder.path, writable=True)) as record,
    ):
        stated = stated_names(folder.path / STUDY_FILE, split_overrides(options.overrides)[0])
        study, settings = _resumed(record, service.settings, stated, folder.identity())
        coordinator = service.start(study, settings, record, rehearsal_only=False)
        summary, concluded_at = None, 0.0

        def results() -> Summary | None:
            state = coordinator.state if coordinator.concluded else None
            about = StudyRun(folder=str(folder.path))
            return write_results(folder.path, record, settings, state, about) if state else None

        def is_over() -> bool:
            nonlocal summary, concluded_at
            if summary is None and (summary := results()):
                concluded_at = time.monotonic()
                if settings.has_custodian:
                    options.concluded()
                    service.logger.info("the model is written: handing it out as the gateways wake")
            # The model is written. Handing it out is not worth waiting long for a broker, unless devices
            # sleep.
            patience_s = max(settings.rounds.deadline_s, MAX_DELIVERY_S * settings.has_custodian)
            waited = time.monotonic() - concluded_at > patience_s
            is_needless = service.link.failure and coordinator.has_served_all
            if (
                summary
                and options.then_watches
                and time.monotonic() - concluded_at > settings.rounds.deadline_s
            ):
                return True
            return bool(summary and not service.link.ready and (waited or is_needless))

        service.run(is_over)
        if coordinator.stopped:
            service.tell_affordability()
            raise InputError(f"the study has stopped, as {coordinator.stopped}")
        summary = results()
        if summary and coordinator.is_superseded:
            summary.warnings.extend(service.handout_warnings(f"`wattveil promote {folder.path}`"))
        service.logger.info("the study is finished" if summary else "stopped: serve again to resume")
        return summary


def watch(folder: StudyFolder, options: ServiceOptions) -> None:
    """Watches the study's fleet until it is told to stop."""
    with _alone(folder), StatusFile(folder.path) as status:

        def stop() -> bool:
            status.update(lambda: ServiceStatus(activity="watching the fleet", online=()))
            return options.stop()

        logger = ServiceLogger("wattveil.serve", options.log, status)
        watch_fleet(folder, folder.broker(split_overrides(options.overrides)[1]), logger, stop)


def _alone(folder: StudyFolder) -> contextlib.AbstractContextManager[None]:
    return locked(folder.path, f"another `wattveil serve` is running on {folder.path}: stop it first")


def rehearse(folder: StudyFolder, options: ServiceOptions) -> Rehearsal:
    """Runs a rehearsal and reports on it. It is a study of its own, kept nowhere."""
    with _opened(folder, options) as service, contextlib.closing(Record(None)) as record:
        settings = with_window_closed(service.settings)
        record.begin(study := os.urandom(STUDY_BYTES), settings, folder.identity())
        coordinator = service.start(study, settings, record, rehearsal_only=True)
        service.run(lambda: False)
        return view_rehearsal(coordinator, record, settings)


def _resumed(
    record: Record, settings: Settings, stated: set[str], identity: Identity
) -> tuple[bytes, Settings]:
    """The study's id and settings. Once it has begun, a change to its preset does not reach it."""
    stored = record.study()
    if stored is None or not record.rounds():
        begun = os.urandom(STUDY_BYTES), with_window_closed(settings)
        record.begin(*begun, identity)
        return begun
    study, before = stored
    settings = with_recorded(settings, before, stated)
    if fixed := fixed_differences(settings, before):
        raise InputError(
            f"{', '.join(fixed)} cannot change once a study has begun: restore that in {STUDY_FILE} or "
            "with --set, or start another study with `wattveil init NEW --fleet OLD`"
        )
    record.resume(study, settings, identity)
    return study, settings


@contextlib.contextmanager
def _opened(folder: StudyFolder, options: ServiceOptions) -> Iterator["_Service"]:
    with (
        _alone(folder),
        fleet_taken(folder),
        StatusFile(folder.path) as status,
        contextlib.closing(Register(folder.fleet)) as register,
    ):
        of_study, of_broker = split_overrides(options.overrides)
        broker = folder.broker(of_broker)
        settings = load_settings(path=folder.path / STUDY_FILE, overrides=of_study)
        check_real(settings)
        yield _Service(folder, broker, for_broker(settings, broker), register, status, options)


class _Service:
    def __init__(
        self,
        folder: StudyFolder,
        broker: Broker,
        settings: Settings,
        register: Register,
        status: StatusFile,
        options: ServiceOptions,
    ) -> None:
        self.settings, self._status = settings, status
        self.logger = ServiceLogger("wattveil.serve", options.log, status)
        self._broker, self._register, self._options = broker, register, options
        self._identity, self._address = folder.identity(), broker.address(folder.fleet, SERVER)
        self._task, self._start = task_named(settings.task_key), folder.start()
        self._record_path, self._name = folder.path / FILE_NAME, folder.path.resolve().name
        self._revision = register.revision()
        self._opened: RoundOpened | None = None
        self._resumed_answers: list[str] = []

    def start(self, study: bytes, settings: Settings, record: Record, *, rehearsal_only: bool) -> Coordinator:
        broker, enrolled = self._broker, self._register.enrolled()
        self.settings, self._record, self._rehearsal_only = settings, record, rehearsal_only
        custodian, history = self._register.custodian() if settings.has_custodian else None, record.history()
        if custodian:
            record.note_custodian(custodian)
        if resumed := history.open_round:
            self._opened = RoundOpened(resumed.stored.number, resumed.plan.kind, (), (), resumed.opened)
            self._resumed_answers = list(resumed.stored.keys)
        handout, self._study, self._is_new = self._register.handout(), study, not history.last_round
        present = PresentModel(handout.model, handout.was_measured) if handout else None
        self._ended = history.ended
        described = Study(study, settings, self._identity, broker.topics, custodian=custodian)
        self._coordinator = Coordinator(
            FleetMachine(described, enrolled),
            Planner(settings, self._task, self._options.optimizer(), self._start, present),
            history,
            Circumstances(self._register.latest_end(), handout.serial if handout else 0, rehearsal_only),
        )
        self._sightings = SightingLog(self._register, self._coordinator.fleet)
        node = Node(SERVER, self._coordinator.machine, self._keep)
        self.link = MqttLink(
            self._address, {node: broker.client_id_of(SERVER)}, {node: described.largest_packet()}
        )
        self.logger.info(f"serving study {study.hex()} to {len(enrolled)} enrolled gateways")
        if custodian and not custodian.independent:
            self.logger.info(NOT_INDEPENDENT)
        if self._register.first_expiry() < time.time() + _EXPIRY_WARNING_S:
            self.logger.warning("a certificate ends within 60 days: run `wattveil renew`")
        return self._coordinator

    def handout_warnings(self, promote: str) -> list[str]:
        """Why serving this study again has handed out nothing."""
        if (handout := self._register.handout()) and handout.study != self._study:
            return [f"the fleet has a later model than this one: {promote} rolls back"]
        text = f"this model was promoted, so it takes {promote} or --watch to hand it to more gateways"
        return [] if self._options.then_watches else [text]

    def tell_affordability(self) -> None:
        """Logs how many devices can pay for the study: once, and before anything is charged."""
        if not self._is_new:
            return
        self._is_new = False
        self._sightings.store(at_once=True)
        members = self._coordinator.fleet.members
        # One of another protocol has an objection, and never joins.
        able = {name for name, each in members.items() if each.beat or not each.objection}
        known = [each for name, each in self._sightings.known.items() if name in able]
        if found := affordability(known, len(members), self.settings):
            self.logger.info(found.text)

    def run(self, is_over: Callable[[], bool]) -> None:
        def between_events() -> bool:
            self._follow_register()
            self._status.update(self._state)
            self._sightings.store()
            if self._is_new and all(each.has_joined for each in self._coordinator.fleet.members.values()):
                self.tell_affordability()
            coordinator = self._coordinator
            return is_over() or coordinator.finished or bool(coordinator.stopped) or self._options.stop()

        with self.link:
            if self._rehearsal_only:
                self.link.wait_until_ready()
            self.link.run(between_events)
            self._status.update(self._state, at_once=True)
        self._sightings.store(at_once=True)

    def _keep(self, entry: Entry) -> None:
        if isinstance(entry, LogMessage):
            self.logger.write(entry)
            return
        if isinstance(entry, StudyEnded):  # First here, so that a crash cannot give a number out twice.
            self._note_end(entry)
        if isinstance(entry, RoundOpened):
            self.tell_affordability()
        self._record.keep(entry)
        if isinstance(entry, RoundOpened):
            self._opened = entry
            if not self._rehearsal_only:
                mark_used(self._record_path)
        elif isinstance(entry, RoundClosed) and self._opened:
            for note in describe(self._opened, entry, self.settings, self._resumed_answers):
                self.logger.write(note)
            self._resumed_answers = []
            self._follow_register()  # Before the next round can open.

    def _note_end(self, ended: StudyEnded) -> None:
        state, handout, self._ended = self._coordinator.state, None, ended
        if ended.held_back:
            self.logger.warning(held_back_warning(ended.held_back, state))
        elif state:
            about = (ended.serial, ended.time, self._study, self._name)
            handout = Handout(*about, self.settings, state.model, are_conclusive(self._task, state.metrics))
        self._register.note_end(ended, handout)

    def _follow_register(self) -> None:
        if (revision := self._register.revision()) != self._revision:
            self._revision = revision
            self._coordinator.machine.enrol(self._register.enrolled())
            self._check_custodian()

    def _check_custodian(self) -> None:
        """A custodian that has been revoked is sent no further list."""
        coordinator, enrolled = self._coordinator, self._register.custodian()
        used = coordinator.fleet.study.custodian
        if used and not coordinator.concluded and not (enrolled and enrolled.public == used.public):
            coordinator.stopped = (
                f"its custodian, {used.name}, has been revoked. Enrol another, have each owner pin its key, "
                "and serve again"
            )

    def _state(self) -> ServiceStatus:
        coordinator = self._coordinator
        online, state = coordinator.fleet.online(), coordinator.state
        return ServiceStatus(
            activity=coordinator.activity if self.link.ready else "waiting for the broker",
            paused=coordinator.scheduler.paused,
            online=tuple(online),
            late=tuple(coordinator.late(time.time())),
            left_out=coordinator.oversized | coordinator.fleet.objections(),
            other_data=tuple(
                name for name, each in online.items() if state and each.schema != state.model.schema
            ),
        )
