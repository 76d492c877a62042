"""A study's settings: their types, what a task adds to them, the TOML file, and what a device is sent."""
