"""The `nightsift` command."""
