"""One study on a fleet: its coordinator, its planner and budget, and its side of each round and sum."""
