"""The lasting part of a server: who is enrolled and online, the fleet's model, and its worklists."""
