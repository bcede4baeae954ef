"""Detector cells, detections and crops."""
