"""Files and live messages, read into series. Nothing here knows a task.

A `Source` says what to read, and whether a `Fault` is raised or gathered. It is read in three steps:

1. `survey` gives a layout: which column is which, and in which unit.
2. `read` gives the values, and reports the faults. A value becomes a reading, with a start and an end.
3. `resample` turns readings into a `Series` of days, hours or quarter-hours.

`meters`, `buildings` and `weather` each take the first two steps with the parts in `tables`, which find a
header, a column of times, and numbers. `formats` has the table of the kinds of file.
"""
