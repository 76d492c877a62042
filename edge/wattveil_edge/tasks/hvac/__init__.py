"""Forecasting a building's HVAC power: its reader, windows, loss, and each site's own model."""
