"""The network, its training and clipping, and the protocols that a task fulfils."""
