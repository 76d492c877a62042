"""The server's side of each kind of round: when it is due, what it may cost, its plan, and its effect."""
