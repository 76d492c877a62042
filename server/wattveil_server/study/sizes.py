"""The sizes that gateways declare, as far as the server believes them."""

import statistics
from collections.abc import Mapping

from wattveil_protocol.messages import MAX_DECLARED_ROWS, Declaration
from wattveil_server.fleet.members import Fleet

# The test for an impossible sum trusts the declared sizes, so one far above the others is not believed.
_MAX_ROWS_OVER_MEDIAN, _ALWAYS_CREDIBLE_ROWS = 20, 30_000


def too_large(declared: Declaration, max_rows: int) -> str | None:
    """Why a gateway of this size is left out, if it is."""
    if declared.rows <= max_rows:
        return None
    return f"it declares {declared.rows:,} rows, and the limit is {max_rows:,} (see rounds.most_rows)"


class DeclaredSizes:
    """The sizes of a fleet's gateways, in the study's privacy unit."""

    def __init__(self, fleet: Fleet) -> None:
        settings = fleet.study.settings
        self.is_one_unit_each = settings.privacy.unit == "device"
        self._members, self._trusts_sizes = fleet.members, fleet.study.trusts_sizes
        self._most_rows = settings.rounds.most_rows

    def units(self, name: str) -> int:
        """The most terms that this gateway can add to a sum."""
        declared = self._members[name].declaration
        return declared.rows if declared and not self.is_one_unit_each else 1

    def max_rows(self, declared: Mapping[str, Declaration]) -> int:
        """The largest size that is credible beside these."""
        if self.is_one_unit_each or not declared:
            return MAX_DECLARED_ROWS
        usual = _MAX_ROWS_OVER_MEDIAN * statistics.median_low(each.rows for each in declared.values())
        credible = MAX_DECLARED_ROWS if self._trusts_sizes else max(usual, _ALWAYS_CREDIBLE_ROWS)
        return self._most_rows or credible

    def oversized(self, declared: Mapping[str, Declaration]) -> dict[str, str]:
        """The gateways that declare more rows than is credible, each with the reason to leave it out."""
        limit = self.max_rows(declared)
        return {name: reason for name, each in declared.items() if (reason := too_large(each, limit))}
