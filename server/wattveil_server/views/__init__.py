"""Typed views of a study and of a fleet. Text, JSON, HTML and metrics are each rendered from these."""
