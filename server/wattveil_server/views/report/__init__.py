"""A study's HTML report. Each file but `page.py` gives one part of it: a sentence and its panels."""
