"""Meter readings, as each household's energy on each day."""
