"""All that runs on a device: read data, make features, train, privatize and predict, in numpy."""
