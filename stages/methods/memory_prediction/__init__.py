"""The memory-guided frame prediction method."""
