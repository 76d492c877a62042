"""CSV files as people save them: the header and rows, numbers, dates, and output that stays text."""
