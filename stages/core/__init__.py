"""The types that stages are declared with."""
