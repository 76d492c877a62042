"""The load task's part of the reports."""

from wattveil_edge.html.charts import Band, Chart, Curve, lines
from wattveil_edge.learning.site_folder import Week
from wattveil_edge.tasks.forecast.report import ForecastReport


def _draw_week(week: Week) -> Chart:
    days = week["hours"] / 24
    curves = [Curve("measured", days, week["actual_kwh"]), Curve("forecast", days, week["forecast_kwh"])]
    return lines(curves, "day", "kWh an hour", band=Band("80% band", days, week["low_kwh"], week["high_kwh"]))


REPORT = ForecastReport(
    "the same hour last week",
    _draw_week,
    "These are the last held-out days, each forecast at its midnight.",
    has_band=True,
    baseline_error="that of the same hour last week",
)
