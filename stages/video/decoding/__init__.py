"""Demuxing and decoding of containers into timestamped frames."""
