"""The server's side of each secure sum: with pairwise masks, or through a custodian."""
