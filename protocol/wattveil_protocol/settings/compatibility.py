"""Which of a study's settings a device is sent, and whether a device of an older release understands them."""

from typing import Any

from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import About, Table, described, flattened, to_table
from wattveil_protocol.settings.task_spec import TASK_SPECS, spec_of
from wattveil_protocol.settings.toml_file import differences, nested


def device_table(settings: Settings) -> Table:
    """The table that a device is sent: what differs from the defaults, and is not for the server only.

    A device refuses a key that it does not know, so a new setting left at its default shuts none out.
    """
    table, sent = to_table(settings), dict[str, Any]()
    for name in _sent(settings):
        section, _, key = name.rpartition(".")
        sent[name] = (table[section] if section else table)[key]
    return nested(sent)


def too_new(settings: Settings, revision: int) -> list[str]:
    """The dotted names of the settings that a device of this message revision would not understand."""
    values, names = flattened(settings), []
    for name, about in _sent(settings).items():
        value = values[name]
        items = tuple(value.values()) if isinstance(value, dict) else value
        items = items if isinstance(items, tuple) else (items,)
        spec = spec_of(value) if name == "task" else TASK_SPECS.get(name.partition(".")[0])
        needed = [about.revision, *(about.value_revisions.get(item, 1) for item in items)]
        if max(*needed, spec.revision if spec else 1) > revision:
            names.append(name)
    return names


def _sent(settings: Settings) -> dict[str, About]:
    changed = differences(settings, Settings())
    return {
        name: about for name, _, about in described(Settings) if name in changed and not about.server_only
    }
