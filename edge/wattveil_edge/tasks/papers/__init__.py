"""The theft task as the theft paper defines it: its preprocessing (§3.4), and any number of classes."""
