"""The device's persistent state: the SQLite store, its journal, JSON records and training samples."""
