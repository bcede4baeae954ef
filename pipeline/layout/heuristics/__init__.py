"""Compare many paths to decide which tokens are cameras and which digits are times."""
