"""The load task: it forecasts a meter's next two days, hour by hour."""

from typing import TYPE_CHECKING

from wattveil_edge.tasks.forecast.trainer import ForecastTrainer
from wattveil_edge.tasks.load.candidates import MeterCandidates
from wattveil_edge.tasks.load.forecasts import LoadPredictor
from wattveil_edge.tasks.load.loss import EnergyLoss
from wattveil_edge.tasks.load.reader import LoadReader
from wattveil_edge.tasks.load.rows import MeterHours
from wattveil_edge.tasks.plugin import TaskPlugin

if TYPE_CHECKING:
    from wattveil_edge.tasks.report import TaskReport


def _report() -> "TaskReport":
    from wattveil_edge.tasks.load.report import REPORT

    return REPORT


LOAD = TaskPlugin(
    LoadReader(),
    ForecastTrainer("load", MeterHours(), EnergyLoss(), MeterCandidates),
    LoadPredictor(),
    load_report=_report,
)
