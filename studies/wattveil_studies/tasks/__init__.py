"""How each task that can be studied or tuned runs one arm."""

from wattveil_studies.task_study import TaskStudy
from wattveil_studies.tasks import hvac, theft

TASK_STUDIES: dict[str, TaskStudy] = {"theft": theft.STUDY, "hvac": hvac.STUDY}
