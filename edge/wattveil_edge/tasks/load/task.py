"""The load task: it forecasts a meter's next two days, hour by hour."""

from wattveil_edge.learning.task import TaskPlugin
from wattveil_edge.tasks.forecast.trainer import ForecastTrainer
from wattveil_edge.tasks.load.candidates import MeterCandidates
from wattveil_edge.tasks.load.forecasts import LoadPredictor
from wattveil_edge.tasks.load.loss import EnergyLoss
from wattveil_edge.tasks.load.reader import LoadReader
from wattveil_edge.tasks.load.rows import MeterHours


class Load(LoadReader, ForecastTrainer, LoadPredictor, TaskPlugin):
    """The three parts as one object."""

    def __init__(self) -> None:
        super().__init__("load", MeterHours(), EnergyLoss(), MeterCandidates)
