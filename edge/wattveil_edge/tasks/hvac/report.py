"""The hvac task's part of the reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wattveil_edge.html.charts import Chart, Curve, lines
from wattveil_edge.readings.buildings.series import DAY_STEPS
from wattveil_edge.tasks.forecast_report import ForecastReport


def _draw_week(week: Mapping[str, Any]) -> Chart:
    days = np.array(week["steps"]) / DAY_STEPS
    curves = [
        Curve(name, days, np.array(week[key], float) / 1000, wide=name == "measured")
        for name, key in (("measured", "actual_w"), ("forecast", "forecast_w"))
    ]
    return lines(curves, "day", "HVAC power, kW")


REPORT = ForecastReport(
    "persistence (repeating the last reading)",
    _draw_week,
    "This is the last week, which no model was trained on.",
)
