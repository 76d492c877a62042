"""What is kept on disk: whole files, SQLite stores, the model file, and a service's lock and status."""
