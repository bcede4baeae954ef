"""The store's layout, manifest and lock."""
