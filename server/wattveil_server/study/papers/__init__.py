"""The server's side of the presets `paper-a` and `paper-b`, which have no guarantee."""
