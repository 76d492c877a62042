"""Readings that arrive as messages from the site's own broker, and the store that keeps them."""
