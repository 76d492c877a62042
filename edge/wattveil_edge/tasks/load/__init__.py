"""The load task: the inputs, the loss and the baselines of a forecast of a meter's next 48 hours."""
