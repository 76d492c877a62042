"""The secure sum through a custodian: a second party that holds one key, and removes the masks once."""
