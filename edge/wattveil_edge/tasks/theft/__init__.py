"""The theft task: from daily readings, or a feature table, to the chance that a household steals."""
