"""The loop that plans, executes and publishes until videos are up to date."""
