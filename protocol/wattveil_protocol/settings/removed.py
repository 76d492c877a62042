"""The settings that an earlier release had. A study that was stored with one still opens."""

from typing import Any

REMOVED = (
    "clip.quantile",
    "cold_start.head_bound",
    "cold_start.share",
    "gate.evidence",
    "hvac.own_hidden",
    "load.own_units",
    "sparsity.carry",
)


def without_removed(table: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The table less the removed settings, and the names of those that it had."""
    table, found = dict(table), []
    for name in REMOVED:
        section, key = name.split(".")
        if isinstance(table.get(section), dict) and key in table[section]:
            table[section] = {each: value for each, value in table[section].items() if each != key}
            found.append(name)
    return table, found
