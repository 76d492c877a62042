"""Runs a device: its machine on the broker, and between rounds its rereading and scoring."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from wattveil_edge.engine.budget import Refused
from wattveil_edge.engine.device import Device, Host, ModelHeldBack, ModelReceived
from wattveil_edge.gateway.erasure import finish_erasures
from wattveil_edge.gateway.faults import find_fault
from wattveil_edge.gateway.folder import DeviceFolder, open_ledger, store_policy
from wattveil_edge.gateway.joining import PacedContributor
from wattveil_edge.gateway.ledger import DeviceLedger
from wattveil_edge.gateway.models import Models
from wattveil_edge.gateway.settings import READINGS_VARIABLE
from wattveil_edge.gateway.site_files import SiteFiles
from wattveil_edge.readings.tables.sheet import STORE
from wattveil_edge.tasks.registry import TASKS
from wattveil_protocol.errors import InputError
from wattveil_protocol.fleet_messages import FAULTS
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.machine import Entry, LogMessage, Node
from wattveil_protocol.storage.enrolment import CERTIFICATE, SETTINGS
from wattveil_protocol.storage.lock import locked
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_protocol.storage.status_file import LiveLink, ServiceStatus, StatusFile
from wattveil_protocol.transport.mqtt_link import MqttLink
from wattveil_protocol.transport.tls import expiry

if TYPE_CHECKING:
    from wattveil_edge.readings.live.listener import Listener

# However often the files change, reading and scoring them takes at most this share of the time.
_MAX_HOUSEKEEPING_SHARE = 0.1
_HOUSEKEEPING_GAP_S, _FAULT_GAP_S, _FIRST_REFRESH_S = 0.25, 2.0, 5.0
# A device that wakes once gives the server this long to answer, and this long for each later frame.
_ONCE_PATIENCE_S = 10.0


def run_device(
    folder: DeviceFolder,
    source: Path | None,
    labels: Path | None,
    log: Callable[[str], None],
    stop: Callable[[], bool],
    *,
    once: bool = False,
) -> None:
    """Runs the device in `folder` until `stop` is true or, with `once`, until it may sleep."""
    if source is None and (usual := os.environ.get(READINGS_VARIABLE)):
        source = Path(usual) if Path(usual).exists() or not folder.settings.live.url else None
    with (
        locked(folder.path, f"another `wattveil edge` is running on {folder.path}: stop it first"),
        StatusFile(folder.path) as status,
        contextlib.closing(open_ledger(folder, writable=True)) as store,
    ):
        logger = ServiceLogger("wattveil.edge", log, status)
        if store_policy(folder):
            logger.info(f"policy.toml now names only these tasks: {', '.join(folder.policy.epsilon)}")
        service = _Service(folder, source, labels, store, status, logger)
        service.take_in_files(stop)
        service.run(stop, once=once)


class _Service:
    def __init__(
        self,
        folder: DeviceFolder,
        source: Path | None,
        labels: Path | None,
        store: DeviceLedger,
        status: StatusFile,
        logger: ServiceLogger,
    ) -> None:
        name, settings = folder.enrolment.name, folder.settings
        self._folder, self._name, self._store = folder, name, store
        self._status, self._logger = status, logger
        identity, address = folder.identity(), settings.broker.address(folder.path, name)
        self._live = self._listener() if settings.live.url else None
        if (readings := folder.path / STORE if self._live else source) is None:
            raise InputError(f"give --data, or set live.url in {folder.path / SETTINGS}")
        if folder.policy.publish_forecasts and not self._live:
            raise InputError(
                f"publish_forecasts needs the site's own broker: set live.url in {folder.path / SETTINGS}"
            )
        self._files = SiteFiles(
            folder.path,
            readings,
            source,
            labels,
            settings.data,
            folder.policy.declared_rows,
            store,
            logger.write,
            folder.path / settings.scoring.file,
            name,
        )
        self._models = Models(folder, self._files, store, logger.write)
        self._contributor = PacedContributor(TASKS, self._files.load, name, store.memory)
        self._device = Device(
            name,
            identity,
            PublicIdentity.from_hex(folder.enrolment.server),
            settings.broker.topics,
            self._contributor,
            store.budget(folder.policy.binding()),
            host=Host(self._models.held, lambda: self._fault, self._models.shortlist),
        )
        self._node = Node(name, self._device, self._keep)
        self._link = MqttLink(address, {self._node: settings.broker.client_id_of(name)})
        self._link.set_will(self._node, self._device.farewell())
        self._sources = [each.absolute() for each in (source, labels) if each]
        self._fault, self._fault_at, self._expires = "", 0.0, expiry(folder.path / CERTIFICATE)
        self._housekeeping_at = self._score_at = 0.0
        self._started_at = time.monotonic()
        self._refresh_at, self._taken = self._next_refresh(self._started_at), 0

    def take_in_files(self, stop: Callable[[], bool]) -> None:
        """Reads the files before the gateway first speaks. Until it has joined a study, a fault stops it."""
        self._attempt(lambda: finish_erasures(self._folder), "the forgotten households may not all be erased")
        check = functools.partial(self._files.check, variants=self._folder.policy.paper_presets)
        if self._store.has_pins():  # Whether it comes back to a study must not depend on its rows.
            self._attempt(self._import_history, "the history is not imported")
            self._attempt(check, "the data has a fault")
            self._attempt(self._make_room, "the declared size stays as it was")
        else:
            self._files.wait_while_copied(stop)
            self._import_history()
            check()

    def run(self, stop: Callable[[], bool], *, once: bool) -> None:
        was_ready, started = False, time.time()

        def between_events() -> bool:
            nonlocal was_ready
            if (is_ready := self._link.ready) and not was_ready:
                self._device.announce()
            was_ready = is_ready
            self._look_for_fault()
            self._attempt(self._forget, "the list of forgotten households cannot be read")
            if not once:
                self._do_housekeeping()
            self._status.update(self._state)
            return stop() or (once and self._may_sleep(started))

        self._logger.info(f"{self._name} has started")
        with self._link, self._live or contextlib.nullcontext():
            if once:
                self._link.wait_until_ready()
                started = time.time()
            self._link.run(between_events)
            if once:
                self._do_housekeeping(at_once=True)
                self._status.update(self._state, at_once=True)
        self._logger.info(f"{self._name} has stopped")

    def _look_for_fault(self) -> None:
        if (now := time.monotonic()) < self._fault_at:
            return
        fault = find_fault(
            self._folder.path,
            self._sources,
            live_is_down=bool(self._live and self._live.is_down),
            model_is_damaged=self._models.is_damaged(),
            expires=self._expires,
        )
        if fault != self._fault:
            self._logger.info(
                f"fault {fault}: {FAULTS[fault]}" if fault else f"the fault {self._fault} is over"
            )
            self._device.announce()
        self._fault, self._fault_at = fault, now + _FAULT_GAP_S

    def _may_sleep(self, started: float) -> bool:
        device = self._device
        if (
            device.is_done
            or time.time() < max(started, device.heard_at) + _ONCE_PATIENCE_S
            or device.is_waiting(time.time())
        ):
            return device.is_done
        self._logger.info(
            "the server has nothing for it now" if device.heard_at else "no server has answered"
        )
        return True

    def _listener(self) -> "Listener":
        from wattveil_edge.readings.live.listener import Listener

        settings, path = self._folder.settings, self._folder.path
        live = settings.live.resolved()
        return Listener(live, settings.data, live.address(path, self._name), self._name, path / STORE)

    def _forget(self) -> None:
        """Unlike a change of the files, this waits neither for a round to end nor for the files to rest."""
        if forgotten := self._files.newly_forgotten():
            self._status.clear_last_error()  # It may name the household.
            self._models.flags, self._score_at = [], 0.0
            self._contributor.forget(forgotten)
            self._store.erase_learning()  # A round may have stored it again since the command ran.

    def _import_history(self) -> None:
        if self._live and (source := self._files.source):
            from wattveil_edge.readings.live.history import import_file

            is_building = self._folder.settings.live.resolved().values == "signals"
            building = self._name if is_building else None
            for warning in import_file(source, self._files.data, self._files.readings, building):
                self._logger.warning(warning)

    def _state(self) -> ServiceStatus:
        study, live = self._device.study, self._live
        return ServiceStatus(
            connected=self._link.ready,
            study=study.hex() if study else None,
            live=LiveLink(live.connected) if live else None,
            fault=self._fault,
            sources=tuple(map(str, self._sources)),
        )

    def _keep(self, entry: Entry) -> None:
        if isinstance(entry, LogMessage):
            self._logger.write(entry)
        elif isinstance(entry, ModelReceived):
            self._models.keep(entry)
            if entry.ended:
                self._contributor.leave(entry.ended.study)
                self._score_at = 0.0
        elif isinstance(entry, ModelHeldBack):
            self._contributor.leave(entry.study)
            self._models.discard_unfinished()
        else:
            self._store.keep(entry)
        if isinstance(entry, Refused):
            what = f"round {entry.number}" if entry.number else f"study {entry.study.hex()}"
            self._logger.warning(f"{what}: refused, as {entry.reason}")

    def _do_housekeeping(self, *, at_once: bool = False) -> None:
        started, live = time.monotonic(), self._live
        while live and live.notes:
            self._logger.write(live.notes.popleft())
        if live and not live.is_alive:
            raise RuntimeError("the thread that takes live readings has died")
        if not at_once and (started < self._housekeeping_at or self._device.is_busy(time.time())):
            return
        if self._files.changed(started):
            self._score_at = 0.0
            self._attempt(self._reread, "still training on the readings as they were")
        elif live and started > self._refresh_at and live.counts["taken"] > self._taken:
            # The server must hear nothing of this: some meters report only while energy is being used.
            self._refresh_at, self._taken = self._next_refresh(started), live.counts["taken"]
            self._attempt(self._contributor.reload, "still training on the readings as they were")
            if started < self._score_at:
                self._attempt(lambda: self._models.score(is_refresh=True), "the scores are not renewed")
        if started >= self._score_at or (self._models.is_waiting and not self._files.may_be_half_written()):
            self._score_at = started + self._folder.settings.scoring.every_s
            self._attempt(self._models.score, "the scores are not renewed")
        if live:
            live.retain(self._models.forecast)
        if self._models.flags and self._link.ready:
            self._link.publish(self._node, self._models.flags)
            self._models.flags = []
        taken_s = time.monotonic() - started
        self._housekeeping_at = started + max(taken_s / _MAX_HOUSEKEEPING_SHARE, _HOUSEKEEPING_GAP_S)

    def _next_refresh(self, now: float) -> float:
        """The gap doubles up to `live.refresh_s`, so that a backlog or a first reading shows soon."""
        return now + min(self._folder.settings.live.refresh_s, max(now - self._started_at, _FIRST_REFRESH_S))

    def _attempt(self, action: Callable[[], None], otherwise: str) -> None:
        try:
            action()
        except InputError as error:
            self._logger.warning(f"{otherwise}: {error}")

    def _reread(self) -> None:
        self._status.clear_last_error()  # It may be mended.
        self._attempt(self._import_history, "the history is not imported")
        self._device.try_again()
        self._attempt(self._make_room, "the declared size stays as it was")
        self._contributor.reload()
        if self._contributor.study:
            self._device.declare(self._contributor.participant.declaration)
        self._logger.info("took in the changed data")

    def _make_room(self) -> None:
        """In the last study that it joined, unless it holds that study's model."""
        ended = self._store.latest_end()
        for each in self._store.joined()[-1:]:
            if not (ended and ended.study == each.study):
                self._files.make_room(each.study, each.settings)
