"""The gateway's service: its state machine on the fleet's broker, with housekeeping between events."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from wattveil_edge.engine.budget import Refused
from wattveil_edge.engine.device import Device, Host, ModelHeldBack, ModelReceived
from wattveil_edge.gateway.faults import find_fault
from wattveil_edge.gateway.folder import DeviceFolder, open_ledger, store_policy
from wattveil_edge.gateway.housekeeping import Housekeeping, OwnersFiles
from wattveil_edge.gateway.ledger import DeviceLedger
from wattveil_edge.gateway.settings import READINGS_VARIABLE
from wattveil_protocol.fleet_messages import FAULTS
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.machine import Entry, LogMessage, Node
from wattveil_protocol.storage.enrolment import CERTIFICATE
from wattveil_protocol.storage.lock import locked
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_protocol.storage.status_file import LiveLink, ServiceStatus, StatusFile
from wattveil_protocol.transport.mqtt_link import MqttLink
from wattveil_protocol.transport.reliable import Client
from wattveil_protocol.transport.tls import expiry

_FAULT_GAP_S = 2.0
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
        contextlib.closing(open_ledger(folder, writable=True)) as ledger,
    ):
        logger = ServiceLogger("wattveil.edge", log, status)
        if store_policy(folder):
            logger.info(f"policy.toml now names only these tasks: {', '.join(folder.policy.epsilon)}")
        _Service(folder, OwnersFiles(source, labels), ledger, status, logger).run(stop, once=once)


class _Service:
    def __init__(
        self,
        folder: DeviceFolder,
        given: OwnersFiles,
        ledger: DeviceLedger,
        status: StatusFile,
        logger: ServiceLogger,
    ) -> None:
        self._folder, self._ledger, self._status, self._logger = folder, ledger, status, logger
        name, broker = folder.enrolment.name, folder.settings.broker
        identity, address = folder.identity(), broker.address(folder.path, name)
        self._house = house = Housekeeping(folder, given, ledger, status, logger)
        self._device = Device(
            Client(name, identity, PublicIdentity.from_hex(folder.enrolment.server), broker.topics),
            house.contributor,
            ledger.budget(folder.policy.binding()),
            host=Host(house.models.held, lambda: self._fault, house.scorer.shortlist),
        )
        self._node = Node(name, self._device, self._keep)
        self._link = MqttLink(address, {self._node: broker.client_id_of(name)})
        self._link.set_will(self._node, self._device.farewell())
        self._sources, self._expires = given.paths, expiry(folder.path / CERTIFICATE)
        self._fault, self._fault_at, self._was_connected = "", 0.0, False

    def run(self, stop: Callable[[], bool], *, once: bool) -> None:
        self._house.start(stop)
        self._logger.info(f"{self._node.name} has started")
        with self._link, self._house.live or contextlib.nullcontext():
            if once:
                self._wake_once(stop)
            else:
                self._stay_up(stop)
        self._logger.info(f"{self._node.name} has stopped")

    def _stay_up(self, stop: Callable[[], bool]) -> None:
        def between_events() -> bool:
            self._attend()
            self._house.check_live()
            if self._house.is_due() and not self._device.is_busy(time.time()):
                self._keep_house()
            self._status.update(self._state)
            return stop()

        self._link.run(between_events)

    def _wake_once(self, stop: Callable[[], bool]) -> None:
        """Answers the server first, and keeps house only then."""
        self._link.wait_until_ready()
        connected_at = time.time()

        def between_events() -> bool:
            self._attend()
            self._status.update(self._state)
            return stop() or self._may_sleep(connected_at)

        self._link.run(between_events)
        self._house.check_live()
        self._keep_house()
        self._status.update(self._state, at_once=True)

    def _attend(self) -> None:
        """Does what cannot wait for a round to end."""
        is_connected = self._link.ready
        if is_connected and not self._was_connected:
            self._device.announce()
        self._was_connected = is_connected
        if time.monotonic() >= self._fault_at:
            self._look_for_fault()
        self._house.forget_households()

    def _keep_house(self) -> None:
        self._house.run(self._device)
        scorer = self._house.scorer
        if scorer.flags and self._link.ready:
            self._link.publish(self._node, scorer.flags)
            scorer.flags = []

    def _look_for_fault(self) -> None:
        live = self._house.live
        fault = find_fault(
            self._folder.path,
            self._sources,
            live_is_down=bool(live and live.is_down),
            model_is_damaged=self._house.models.is_damaged(),
            expires=self._expires,
        )
        if fault != self._fault:
            self._logger.info(
                f"fault {fault}: {FAULTS[fault]}" if fault else f"the fault {self._fault} is over"
            )
            self._device.announce()
        self._fault, self._fault_at = fault, time.monotonic() + _FAULT_GAP_S

    def _may_sleep(self, connected_at: float) -> bool:
        device, now = self._device, time.time()
        if device.is_done:
            return True
        if now < max(connected_at, device.heard_at) + _ONCE_PATIENCE_S or device.is_waiting(now):
            return False
        self._logger.info(
            "the server has nothing for it now" if device.heard_at else "no server has answered"
        )
        return True

    def _state(self) -> ServiceStatus:
        study, live = self._device.study, self._house.live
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
        elif isinstance(entry, ModelReceived | ModelHeldBack):
            self._house.keep_model(entry)
        else:
            self._ledger.keep(entry)
        if isinstance(entry, Refused):
            what = f"round {entry.number}" if entry.number else f"study {entry.study.hex()}"
            self._logger.warning(f"{what}: refused, as {entry.reason}")
