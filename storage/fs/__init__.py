"""Local and remote file systems."""
