"""Infer the camera and start time of each video from the paths of its archive.

Imports point down this order: inference, layouts, heuristics, parsing, lexing, directory_rule.
"""

from pipeline.layout.inference import infer_layouts
from pipeline.layout.layouts import Layouts

__all__ = ["Layouts", "infer_layouts"]
