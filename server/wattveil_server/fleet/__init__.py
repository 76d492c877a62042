"""The lasting part of a server, which knows nothing of rounds.

`machine` is the state machine: it keeps the `members`, and a study plugs into it. `delivery` brings each
gateway up to date, and `service` runs the machine on a broker. `membership` enrols and revokes, in the
`register`. The worklist's modules choose the households to inspect.
"""
