"""A network that loses, delays and repeats packets, is slow, and cuts nodes off. A seed fixes when."""

import random
from collections import defaultdict

from wattveil_protocol.machine import SERVER, Publish, packet_bytes
from wattveil_protocol.settings.simulation import Faults


class FaultyNetwork:
    """A simulated network with the faults of the `[faults]` section.

    A route for the memory link. Each device has a link of its own, and the server's has no limit.
    """

    def __init__(self, faults: Faults, seed: int) -> None:
        self._faults, self._seed = faults, seed
        self._rng = random.Random(f"{seed}/network")
        self._free_at: defaultdict[tuple[str, str], float] = defaultdict(float)

    def __call__(self, sender: str, receiver: str, message: Publish, now: float) -> list[float]:
        faults, rng = self._faults, self._rng
        arrives_at = now
        if bits_per_s := faults.down_bits_per_s if sender == SERVER else faults.up_bits_per_s:
            airtime_s = 8 * packet_bytes(message.topic, message.payload) / bits_per_s
            arrives_at = self._free_at[sender, receiver] = (
                max(now, self._free_at[sender, receiver]) + airtime_s
            )
        if (
            rng.random() < faults.loss_rate
            or self._is_cut_off(sender, now)
            or self._is_cut_off(receiver, arrives_at)
        ):
            return []
        copies = 1 + (rng.random() < faults.repeat_rate)
        return [arrives_at - now + rng.uniform(0, faults.delay_s) for _ in range(copies)]

    def _is_cut_off(self, node: str, time: float) -> bool:
        rate, spell = self._faults.partition_rate, time // self._faults.outage_s
        return rate > 0 and random.Random(f"{self._seed}/{node}/{spell}").random() < rate
