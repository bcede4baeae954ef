"""Writing and reading the published tables."""
