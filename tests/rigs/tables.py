"""CSV files for tests to read."""

import csv
from datetime import date, timedelta


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def wide(path, homes, labels=None):
    days = [date(2024, 1, 1) + timedelta(day) for day in range(len(homes["steady"]))]
    rows = ([name, (labels or {}).get(name, ""), *kwh] for name, kwh in homes.items())
    return write(path, [["id", "label", *days], *rows])
