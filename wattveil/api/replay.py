"""A file as live readings."""

from dataclasses import dataclass
from pathlib import Path

from wattveil.api.arguments import Overrides, PathLike
from wattveil.api.results import returns_json
from wattveil_edge.gateway.settings import DeviceSettings
from wattveil_firmware_sim.replay import publish_all, stream_of
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.table import from_table, nested
from wattveil_protocol.unused_settings import warn


@dataclass(frozen=True)
class Replayed:
    """How many messages `replay` published."""

    messages: int


@returns_json
def replay(
    data: PathLike, *, broker: str, mapping: str, per_s: float = 500.0, settings: Overrides | None = None
) -> Replayed:
    """Publish `data` in a mapping's format. `settings` are a device's, under `data` and `live`."""
    if not 0.1 <= per_s <= 1e6:
        raise InputError(f"--per-s must lie between 0.1 and 1,000,000, not {per_s}")
    chosen = from_table(
        DeviceSettings, nested({**(settings or {}), "live.url": broker, "live.mapping": mapping})
    )
    for name in settings or {}:
        if not name.startswith(("data.", "live.")):
            warn(name, "`wattveil replay` does not use it")
    live = chosen.live.resolved()
    stream = stream_of(Path(data), chosen.data, live)
    return Replayed(publish_all(stream, live.address(Path(), "replay"), per_s))
