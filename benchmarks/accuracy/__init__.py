"""Detection quality and numerical error."""
