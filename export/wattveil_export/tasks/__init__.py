"""A module for each task that can be exported, named after it, with its `EXPORT`."""
