"""A study's settings: their types, the presets, and the TOML file."""
