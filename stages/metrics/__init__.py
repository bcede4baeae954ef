"""Evaluation metrics and their plots."""
