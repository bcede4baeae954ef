"""Foreground and optical flow."""
