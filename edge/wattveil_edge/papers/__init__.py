"""A gateway's side of the presets `paper-a` and `paper-b`, which have no guarantee.

Both have rounds of their own. `paper-a` also has its own theft task: the theft paper's preprocessing (§3.4),
and any number of classes.
"""
