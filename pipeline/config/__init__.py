"""Settings, and the selection of videos."""
