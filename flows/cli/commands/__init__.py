"""The commands. They import lazily, so that `--help` is fast."""
