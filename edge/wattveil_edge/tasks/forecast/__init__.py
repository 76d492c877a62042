"""The one forecasting task. `hvac` and `load` each give it their inputs, their loss and their baselines."""
