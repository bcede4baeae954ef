"""Measuring published scores against ground truth."""
