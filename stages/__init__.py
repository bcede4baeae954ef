"""The computation: decoding, backbones, scorers, events and metrics."""
