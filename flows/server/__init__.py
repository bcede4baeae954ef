"""The Prefect server that a command starts."""
