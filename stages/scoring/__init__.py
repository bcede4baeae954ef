"""The label-free scorers, and events."""
