"""The custodian: a second party that holds one key and no data. A device's install is enough to run it."""
