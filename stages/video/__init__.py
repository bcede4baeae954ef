"""Video decoding, frame sampling, resizing and encoding."""
