"""Training models and fitting cameras from cached features."""
