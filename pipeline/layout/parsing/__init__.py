"""Apply a stored layout and the settings to a path, to get its camera and start time."""
