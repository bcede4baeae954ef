"""Immutable cache files."""
