"""Running jobs: the executor protocol, decoding and inference."""
