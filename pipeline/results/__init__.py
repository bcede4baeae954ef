"""What the operations return. Field names are the keys that `--json` prints."""
