"""Finding a column by its name."""

import re

from wattveil_edge.readings.tables.sheet import Sheet
from wattveil_protocol.errors import InputError


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\s_.:#-]+", "", name.casefold())


def take_column(
    sheet: Sheet, free: dict[int, str], named: str, usual: re.Pattern[str], setting: str
) -> int | None:
    """Takes the column with the given name, or else with a usual one, out of `free`."""
    pattern = re.compile(re.escape(plain(named))) if named else usual
    found = [column for column, name in free.items() if pattern.fullmatch(plain(name))]
    if len(found) > 1:
        names = " and ".join(repr(free[column]) for column in found[:3])
        raise InputError(f"{sheet.path} has the columns {names}: set {setting} to the right one")
    if named and not found:
        raise InputError(f"{sheet.path} has no column {named!r}: correct {setting}")
    if not found:
        return None
    del free[found[0]]
    return found[0]
