"""Similarity search over cached embeddings."""
