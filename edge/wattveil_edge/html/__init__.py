"""The HTML page and the SVG charts that every report and every figure is drawn with."""
