"""The hvac task's part of the reports."""

from wattveil_edge.html.charts import Chart, Curve, lines
from wattveil_edge.learning.site_folder import Week
from wattveil_edge.readings.buildings.series import DAY_STEPS
from wattveil_edge.tasks.forecast.report import ForecastReport


def _draw_week(week: Week) -> Chart:
    days = week["steps"] / DAY_STEPS
    curves = [
        Curve("measured", days, week["actual_w"] / 1000, wide=True),
        Curve("forecast", days, week["forecast_w"] / 1000),
    ]
    return lines(curves, "day", "HVAC power, kW")


REPORT = ForecastReport(
    "persistence (repeating the last reading)",
    _draw_week,
    "This is the last week, which no model was trained on.",
    baseline_error="persistence's",
)
