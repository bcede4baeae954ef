"""The health of runs and cameras."""
