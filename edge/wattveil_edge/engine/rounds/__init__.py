"""A device's side of each kind of round: which plans it accepts, and its clipped contribution."""
