"""The HTML page and charts that a study's report and a device's report share."""
