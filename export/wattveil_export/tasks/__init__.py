"""What each task that can be exported adds to its network."""

from wattveil_export.task_export import TaskExport
from wattveil_export.tasks import hvac, load, theft

EXPORTS: dict[str, TaskExport] = {"theft": theft.EXPORT, "hvac": hvac.EXPORT, "load": load.EXPORT}
