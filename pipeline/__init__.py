"""What to compute and in what order: settings, planning, the one-pass runner, publishing."""
