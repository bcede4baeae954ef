"""Quantized embeddings, and matching segments."""
