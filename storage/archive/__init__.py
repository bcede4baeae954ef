"""Read-only access to footage."""
