"""Runs a watch on a fleet's broker: for `serve --watch`, for `promote`, and for `worklist`."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace

from wattveil_edge.learning.screening import are_conclusive
from wattveil_edge.tasks.registry import task_named
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import SERVER, Entry, LogMessage, Node
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.toml_file import load_settings
from wattveil_protocol.storage.lock import is_locked, locked
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_protocol.transport.broker_settings import Broker
from wattveil_protocol.transport.frames import STUDY_BYTES
from wattveil_protocol.transport.mqtt_link import MqttLink
from wattveil_server.fleet.delivery import Errand
from wattveil_server.fleet.folder import STUDY_FILE, StudyFolder
from wattveil_server.fleet.handout import Handout, ModelErrand, StudyEnded
from wattveil_server.fleet.locks import WATCH_LOCK
from wattveil_server.fleet.machine import FleetMachine
from wattveil_server.fleet.members import Study
from wattveil_server.fleet.register import Register
from wattveil_server.fleet.shortlists import Shortlists
from wattveil_server.fleet.sightings import SightingLog
from wattveil_server.record.store import SUMMARY_FILE, open_record

_POLL_S = 0.25
# Each new watch has every gateway join again, so a connection that keeps failing must not start many.
_MIN_WATCH_S = 5.0


def watch_fleet(folder: StudyFolder, broker: Broker, logger: ServiceLogger, stop: Callable[[], bool]) -> None:
    """Watches until `stop` is true, except while another command has taken the fleet.

    It begins afresh whenever it loses its broker, as it cannot tell which gateways go meanwhile.
    """
    logger.info("watching the fleet: `wattveil status` shows its gateways")
    (path := folder.fleet / WATCH_LOCK).touch()
    while not stop():
        if not (is_locked(folder.fleet) or is_locked(path)):
            with contextlib.ExitStack() as held:
                try:
                    held.enter_context(locked(path, ""))
                except InputError:  # Another process was first.
                    continue
                _Watch(folder, broker, logger).run(lambda: stop() or is_locked(folder.fleet))
        time.sleep(_POLL_S)


def run_errands(
    folder: StudyFolder, logger: ServiceLogger, wait_s: float, shortlists: Shortlists | None = None
) -> dict[str, str]:
    """Brings each device the fleet's model, and fills any `shortlists`. The caller has taken the fleet.

    A device has `wait_s` to answer, and as long again for each further page of its shortlist.
    The result has the reason for each device that did not do an errand.
    """
    watch, started = _Watch(folder, folder.broker(), logger, shortlists), time.monotonic()
    delivery, sent = watch.machine.delivery, shortlists.by_gateway if shortlists else {}
    page_at: dict[tuple[str, int], float] = {}

    def is_over() -> bool:
        now = time.monotonic()
        asked_at = [
            page_at.setdefault((name, sent[name].pages), now) if name in sent else started
            for name in delivery.pending
        ]
        return all(each < now - wait_s for each in asked_at)

    watch.run(is_over, insist=True)
    silent = dict.fromkeys(sorted(delivery.pending), f"it did not answer within {wait_s:g} s")
    return delivery.refusals | silent | watch.machine.fleet.objections()


def finished_handout(folder: StudyFolder) -> Handout | None:
    """The folder's model under its own serial number, if its study has finished."""
    if not (folder.path / SUMMARY_FILE).exists():
        return None
    with contextlib.closing(open_record(folder.path)) as record:
        stored, history = record.study(), record.history()
        if fault := record.signature_fault() or record.model_fault():
            raise InputError(f"the record in {folder.path} is damaged, as {fault}: restore it from a backup")
    if not (stored and history.state and (ended := history.ended)):
        return None
    state, name = history.state, folder.path.resolve().name
    was_measured = are_conclusive(task_named(stored[1].task_key), state.metrics)
    return Handout(ended.serial, ended.time, stored[0], name, stored[1], state.model, was_measured)


def adopt_old_model(folder: StudyFolder, register: Register) -> None:
    """Release 0.1.0 kept no note of a fleet's model, so the latest of its studies seen is taken to be it."""
    if any(register.model_names()) or not (found := finished_handout(folder)) or found.serial:
        return
    if found.time > register.latest_end().time or not register.model_names():
        register.note_end(StudyEnded(0, found.time), found)


def promote_model(folder: StudyFolder) -> Handout:
    """Makes a finished study's model the fleet's, under a new serial number.

    The caller has taken the fleet.
    """
    if (found := finished_handout(folder)) is None:
        raise InputError(f"{folder.path} has no finished model: serve the study first")
    if not found.model.trained_rounds:
        raise InputError(f"{folder.path} stopped before it trained, so its model has learnt nothing")
    with contextlib.closing(Register(folder.fleet)) as register:
        latest = register.latest_end()
        serial = latest.next_serial(each.serial or 0 for each in register.sightings().values())
        handout = replace(found, serial=serial, time=max(time.time(), latest.time + 1, found.time + 1))
        register.note_end(StudyEnded(handout.serial, handout.time), handout)
    return handout


class _Watch:
    def __init__(
        self,
        folder: StudyFolder,
        broker: Broker,
        logger: ServiceLogger,
        shortlists: Shortlists | None = None,
    ) -> None:
        self._logger, self._register = logger, Register(folder.fleet)
        adopt_old_model(folder, self._register)
        handout = self._register.handout()
        settings = for_broker(
            handout.settings if handout else load_settings(path=folder.path / STUDY_FILE), broker
        )
        study = Study(os.urandom(STUDY_BYTES), settings, folder.identity(), broker.topics, is_watch=True)
        self.machine = FleetMachine(study, self._register.enrolled())
        members = self.machine.fleet.members
        errands: list[Errand] = [ModelErrand(handout.result(), handout.name, members)] if handout else []
        self.machine.watch([*errands, shortlists] if shortlists else errands)
        self._sightings = SightingLog(self._register, self.machine.fleet)
        node = Node(SERVER, self.machine, self._keep)
        self._link = MqttLink(broker.address(folder.fleet, SERVER), {node: broker.client_id_of(SERVER)})

    def run(self, is_over: Callable[[], bool], *, insist: bool = False) -> None:
        """With `insist`, a broker that cannot be reached is an error, and one that is lost is waited for.

        Without it, the broker is waited for at first, and its loss ends the watch.
        """
        revision, look_at, was_ready, was_lost = self._register.revision(), 0.0, False, False
        renew_at = time.monotonic() + _MIN_WATCH_S

        def between_events() -> bool:
            nonlocal revision, look_at, was_ready, was_lost
            is_ready = self._link.ready
            was_ready, was_lost = is_ready, was_lost or (was_ready and not is_ready)
            if was_lost and not insist and time.monotonic() > renew_at:
                return True
            if time.monotonic() < look_at:
                return False
            look_at = time.monotonic() + _POLL_S
            if (latest := self._register.revision()) != revision:
                revision = latest
                self.machine.enrol(self._register.enrolled())
            self._sightings.store()
            return is_over()

        with contextlib.closing(self._register), self._link:
            if insist:
                self._link.wait_until_ready()
            self._link.run(between_events)
            self._sightings.store(at_once=True)

    def _keep(self, entry: Entry) -> None:
        if isinstance(entry, LogMessage):
            self._logger.write(entry)


def for_broker(settings: Settings, broker: Broker) -> Settings:
    """The settings, with chunks that this broker takes."""
    chunk_bytes = min(settings.link.chunk_bytes, broker.max_payload_bytes)
    return replace(settings, link=replace(settings.link, chunk_bytes=chunk_bytes))
