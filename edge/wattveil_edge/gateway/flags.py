"""Flags as plain JSON, for an owner who chooses to publish them."""

import json
from collections.abc import Mapping

VERSION = 1
_ENVELOPE_BYTES = 200


def flag_payloads(alarms: Mapping[str, float], device: str, time: str, max_bytes: int) -> list[bytes]:
    """The alarms as JSON messages that each stand alone. With no alarm there is still one."""
    parts: list[list[dict[str, object]]] = [[]]
    size = _ENVELOPE_BYTES
    for household, score in alarms.items():
        flag = {"id": household, "score": score}
        length = len(json.dumps(flag)) + 2
        if parts[-1] and size + length > max_bytes:
            parts.append([])
            size = _ENVELOPE_BYTES
        parts[-1].append(flag)
        size += length
    head = {"format": VERSION, "device": device, "time": time, "parts": len(parts)}
    return [json.dumps(head | {"part": at, "flags": part}).encode() for at, part in enumerate(parts, 1)]
