"""The hvac task: it forecasts a building's HVAC power from its last hours."""

from wattveil_edge.learning.task import TaskPlugin
from wattveil_edge.tasks.forecast.trainer import ForecastTrainer
from wattveil_edge.tasks.hvac.candidates import BuildingCandidates
from wattveil_edge.tasks.hvac.forecasts import HvacPredictor
from wattveil_edge.tasks.hvac.loss import PowerLoss
from wattveil_edge.tasks.hvac.newcomers import BuildingNewcomers
from wattveil_edge.tasks.hvac.reader import HvacReader
from wattveil_edge.tasks.hvac.windows import BuildingWindows


class Hvac(HvacReader, ForecastTrainer, HvacPredictor, TaskPlugin):
    """The three parts as one object."""

    def __init__(self) -> None:
        super().__init__("hvac", BuildingWindows(), PowerLoss(), BuildingCandidates, BuildingNewcomers())
