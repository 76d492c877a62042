"""The hvac task: the inputs, the loss and the baselines of a forecast of a building's HVAC power."""
