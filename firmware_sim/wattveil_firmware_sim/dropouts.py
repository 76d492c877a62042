"""Devices that vanish in the middle of a round."""

import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

from wattveil_protocol.machine import Effect, Machine
from wattveil_protocol.messages import Message, Plan, Roster, Shares, Survivors
from wattveil_protocol.transport.frames import read_label

STEPS: tuple[type[Message], ...] = (Plan, Roster, Shares, Survivors)
# From a device's name and a round's number, to the first message of that round that it misses, if any.
DropoutScript: TypeAlias = Callable[[str, int], type[Message] | None]


def random_dropouts(rate: float, seed: int) -> DropoutScript:
    """A script under which this share of the devices vanishes in each round."""

    def script(name: str, number: int) -> type[Message] | None:
        rng = random.Random(f"{seed}/{name}/{number}")
        return rng.choice(STEPS) if rng.random() < rate else None

    return script


class DroppingDevice:
    """A device that hears nothing of a round from the scripted step on."""

    def __init__(self, name: str, device: Machine, script: DropoutScript) -> None:
        self.subscriptions, self.wake, self.next_wake = device.subscriptions, device.wake, device.next_wake
        self._name, self._device, self._script = name, device, script
        self._gone_in: int | None = None

    def receive(self, topic: str, payload: bytes, now: float) -> Sequence[Effect]:
        label = read_label(payload)
        if label and label.kind in STEPS and self._script(self._name, label.number) is label.kind:
            self._gone_in = label.number
        return [] if label and label.number == self._gone_in else self._device.receive(topic, payload, now)
