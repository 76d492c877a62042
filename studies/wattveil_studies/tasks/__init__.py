"""A module for each task that can be studied or tuned, named after it, with its `STUDY`."""
