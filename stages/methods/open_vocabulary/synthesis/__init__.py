"""Synthetic clips of classes that the footage lacks."""
