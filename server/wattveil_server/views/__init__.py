"""A study's report, from its folder alone."""
