"""The server's side of each way to sum: with pairwise masks, or through a custodian."""
