"""A module for each task that has synthetic data, named after it, with its `SYNTHETIC`."""
