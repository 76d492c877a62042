"""The device's state machine: its budget, its side of each kind of round, and the noise."""
