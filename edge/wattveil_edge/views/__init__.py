"""Typed views of a gateway and of a custodian, and the report that a gateway writes for its owner."""
