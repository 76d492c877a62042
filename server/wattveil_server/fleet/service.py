"""The service that runs a fleet's machine on its broker, for a study or for a watch."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from wattveil_protocol.machine import SERVER, Entry, LogMessage, Node
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.storage.log import ServiceLogger
from wattveil_protocol.transport.broker_settings import Broker
from wattveil_protocol.transport.frames import STUDY_BYTES
from wattveil_protocol.transport.mqtt_link import MqttLink
from wattveil_server.fleet.folder import StudyFolder
from wattveil_server.fleet.machine import FleetMachine
from wattveil_server.fleet.members import Study
from wattveil_server.fleet.register import Register
from wattveil_server.fleet.sightings import SightingLog


def for_broker(settings: Settings, broker: Broker) -> Settings:
    """The settings, with chunks that this broker takes."""
    chunk_bytes = min(settings.link.chunk_bytes, broker.max_payload_bytes)
    return replace(settings, link=replace(settings.link, chunk_bytes=chunk_bytes))


class FleetService:
    """A fleet's server, as a context manager. The caller holds the fleet's lock while it runs.

    `start` makes a new `machine`, into which the caller plugs a study or a watch, and `run` runs it.
    Meanwhile the service follows the register, and stores what the gateways say of themselves.
    """

    machine: FleetMachine
    sightings: SightingLog
    link: MqttLink

    def __init__(self, folder: StudyFolder, broker: Broker, logger: ServiceLogger) -> None:
        self.folder, self.broker, self.logger = folder, broker, logger
        self.identity, self._address = folder.identity(), broker.address(folder.fleet, SERVER)
        self.register = Register(folder.fleet)
        self._revision = self.register.revision()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.register.close()

    def new_watch(self, settings: Settings) -> Study:
        """A study that has no rounds."""
        settings = for_broker(settings, self.broker)
        return Study(os.urandom(STUDY_BYTES), settings, self.identity, self.broker.topics, is_watch=True)

    def start(self, study: Study, keep: Callable[[Entry], None] = lambda entry: None) -> FleetMachine:
        """Makes the machine, which every gateway must join anew. `keep` stores its entries."""

        def log_or_keep(entry: Entry) -> None:
            if isinstance(entry, LogMessage):
                self.logger.write(entry)
            else:
                keep(entry)

        self.machine = FleetMachine(study, self.register.enrolled())
        self.sightings = SightingLog(self.register, self.machine.fleet)
        self._node = Node(SERVER, self.machine, log_or_keep)
        return self.machine

    def run(self, is_over: Callable[[], bool], *, needs_broker: bool = False) -> None:
        """Runs the machine until `is_over`.

        It waits for a broker that cannot be reached. If it `needs_broker`, that is an error at the start.
        """

        def between_events() -> bool:
            self.follow_register()
            self.sightings.store()
            return is_over()

        node, study = self._node, self.machine.fleet.study
        # A round must not be charged before the broker has shown that it takes the largest packet.
        size_probes = {} if study.is_watch else {node: study.largest_packet()}
        self.link = MqttLink(self._address, {node: self.broker.client_id_of(SERVER)}, size_probes)
        with self.link:
            if needs_broker:
                self.link.wait_until_ready()
            self.link.run(between_events)
        self.sightings.store(at_once=True)

    def follow_register(self) -> None:
        """Tells the machine if another process has enrolled or revoked anybody."""
        if (revision := self.register.revision()) != self._revision:
            self._revision = revision
            self.machine.enrol(self.register.enrolled())
            self.machine.check_custodian(self.register.custodian())
