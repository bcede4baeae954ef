"""Choosing baselines, and the jobs that are due."""
