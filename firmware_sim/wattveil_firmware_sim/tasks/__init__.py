"""The synthetic data of each task that has some."""

from wattveil_firmware_sim.task_data import SyntheticData
from wattveil_firmware_sim.tasks import hvac, load, theft

SYNTHETIC_DATA: dict[str, SyntheticData] = {
    "theft": theft.SYNTHETIC,
    "hvac": hvac.SYNTHETIC,
    "load": load.SYNTHETIC,
}
