"""Tables as people save them: their header and rows, numbers and times, and output that stays text."""
