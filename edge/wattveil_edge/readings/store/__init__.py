"""A gateway's store of live readings."""
