"""The secure sum with pairwise masks (SecAgg+): its graph, and the device's and the server's halves."""
