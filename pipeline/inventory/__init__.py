"""The store's record of each video, and the scan that updates it."""
