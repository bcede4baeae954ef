"""Analyze one path in isolation: its candidate dates and times, and its other tokens."""
