"""One module for each use case. Only these take the store's lock."""
