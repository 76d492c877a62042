"""Files and live messages, read into series. Nothing here knows a task."""
