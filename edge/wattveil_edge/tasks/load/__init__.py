"""The load task: the energy that a meter will record in each of the next 48 hours."""
