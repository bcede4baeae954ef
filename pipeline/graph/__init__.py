"""Stages bound to their settings and caches, and the jobs made of them."""
