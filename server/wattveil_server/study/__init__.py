"""The coordinator's state machine: the budget, the gate, and its side of each kind of round."""
