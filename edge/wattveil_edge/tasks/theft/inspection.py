"""How meter data was read, and the inputs that it gives a model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.readings.meters.layout import Layout
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.tables.output import as_text
from wattveil_edge.readings.tables.table import Table
from wattveil_edge.tasks.theft.inputs import feature_names, features_of
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.writing import data_section


def inspect_file(path: Path, data: Data) -> dict[str, Any]:
    """How the meter data at a path was read.

    `rows` counts households, and `gaps` their days with no value. `energy_kwh` is the total as read.
    """
    meters, counts, days = Meters(Source(path, data)), Counter[str](), list[int]()
    total_kwh = 0.0
    for batch in meters.filled_batches():
        missing = np.isnan(batch.values)
        counts.update(
            rows=len(batch.ids),
            values=int((~missing).sum()),
            empty_rows=int(missing.all(axis=1).sum()),
            negative_values=int((batch.values < 0).sum()),
            thieves=int((batch.labels == 1).sum()),
            honest=int((batch.labels == 0).sum()),
        )
        total_kwh += float(np.nansum(batch.values.clip(-1e30, 1e30)))
        if batch.first_day and not missing.all():
            days = sorted([*days, batch.first_day, batch.first_day + missing.shape[1] - 1])[:: len(days) + 1]
    layouts = list(meters.layouts.values())
    span = days[-1] - days[0] + 1 if days else 0
    columns = len(layouts[0].values) if len(layouts) == 1 and layouts[0].is_plain else span
    findings = meters.findings
    if findings.read_kwh is not None:
        total_kwh = findings.read_kwh
    left_out = {name: why for each in layouts for name, why in each.left_out.items()} | meters.rows_left_out
    return {
        "layout": meters.schema.layout,
        "files": len(layouts),
        **(_described(layouts[0]) if layouts else {}),
        "left_out": sorted(left_out, key=str.casefold),
        "left_out_because": left_out,
        "rows": counts["rows"],
        "columns": columns,
        "meters_by_interval": {
            f"{minutes:g} minutes": count for minutes, count in findings.intervals.most_common(9)
        },
        "first_day": date.fromordinal(days[0]).isoformat() if days else None,
        "last_day": date.fromordinal(days[-1]).isoformat() if days else None,
        "days_without_column": max(span - columns, 0),
        "gaps": counts["rows"] * columns - counts.pop("values"),
        "energy_kwh": round(total_kwh, 6) if days else None,
        **findings.counts,
        **counts,
        "unlabelled": counts["rows"] - counts["thieves"] - counts["honest"],
        "settings": data_section(findings.settings),
    }


def _described(layout: Layout) -> dict[str, Any]:
    pinned, table = layout.settings, layout.content if isinstance(layout.content, Table) else None
    readings = {
        "shape": pinned.layout if layout.is_long else "wide",
        "values": pinned.values,
        "unit": layout.unit,
    }
    return {
        "separator": table.separator if table else ",",
        "decimal": layout.decimal,
        "header_line": table.header_line if table else 1,
        "id_column": pinned.id_column or None,
        "label_column": pinned.label_column or None,
        **({"time_column": " ".join(pinned.time_column)} if layout.is_long else {}),
        **({"value_column": " + ".join(pinned.value_column)} if pinned.value_column else {}),
        **(readings if layout.schema.layout == "readings" else {}),
    }


def feature_rows(path: Path, data: Data) -> Iterator[Sequence[str]]:
    """A header, then each household's id, label if there are labels, and features before scaling."""
    meters = Meters(Source(path, data))
    yield ["id", *["label"] * meters.labelled, *map(as_text, feature_names(meters.schema))]
    for batch in meters.filled_batches():
        for household, label, row in zip(batch.ids, batch.labels, features_of(batch).tolist(), strict=True):
            shown = "" if np.isnan(label) else str(int(label))
            yield [as_text(household), *[shown] * meters.labelled, *(f"{value:.7g}" for value in row)]
