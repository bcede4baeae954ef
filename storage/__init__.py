"""Persistence: the archive, the store, hashes, and atomically written cache and table files."""
