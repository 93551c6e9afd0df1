"""The SQLite history of everything that devices have published, and the queries on it."""
