"""The load task's part of the reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wattveil_edge.html.charts import Band, Chart, Curve, lines
from wattveil_edge.tasks.forecast_report import ForecastReport


def _draw_week(week: Mapping[str, Any]) -> Chart:
    days = np.array(week["hours"]) / 24
    curves = [Curve("measured", days, week["actual_kwh"]), Curve("forecast", days, week["forecast_kwh"])]
    return lines(curves, "day", "kWh an hour", band=Band("80% band", days, week["low_kwh"], week["high_kwh"]))


REPORT = ForecastReport(
    "the same hour last week",
    _draw_week,
    "These are the last held-out days, each forecast at its midnight.",
    has_band=True,
)
