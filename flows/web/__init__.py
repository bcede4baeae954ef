"""The review pages' HTTP server."""
