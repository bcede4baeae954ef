"""The open-vocabulary method."""
