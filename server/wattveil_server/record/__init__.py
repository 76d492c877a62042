"""A study's record: what is stored, how it is signed, and how it is verified."""
