"""Terminal output: tables, summaries and progress."""
