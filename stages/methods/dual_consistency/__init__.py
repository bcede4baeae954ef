"""The dual-consistency method."""
