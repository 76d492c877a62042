"""The network, its training and clipping, and the interfaces of a task."""
