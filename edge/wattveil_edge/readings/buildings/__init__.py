"""A building's signals, on a grid of 15-minute steps."""
