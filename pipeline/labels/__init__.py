"""Ground truth and marks."""
