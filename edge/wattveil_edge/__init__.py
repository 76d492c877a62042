"""All that runs on a device: read data, make features, train, privatize and predict, in numpy."""

from wattveil_edge.tasks.registry import register_built_in_tasks

register_built_in_tasks()
