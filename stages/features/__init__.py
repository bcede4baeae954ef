"""Stages that extract features from pixels."""
