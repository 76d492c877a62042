"""How messages travel: frames, reliable delivery, TLS, and the MQTT and in-memory links."""
