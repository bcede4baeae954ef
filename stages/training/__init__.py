"""Shared by all trained methods: their declaration, the training loop, and MIL bags."""
