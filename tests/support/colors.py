"""Solid-color videos and images, which even a randomly initialized backbone distinguishes."""

import av
import numpy as np

from stages.video.images import encode_png

RED, GREEN, BLUE, GRAY = (220, 20, 20), (20, 220, 20), (20, 20, 220), (120, 120, 120)


def write_color_image(path, color):
    """Write a PNG of one RGB `color`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(np.full((50, 70, 3), color, np.uint8)))
    return path


def write_color_video(path, *segments):
    """Write a 1 fps video of `segments`, each a (color, duration_s) pair."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as output:
        output.metadata["title"] = str(path)
        stream = output.add_stream("libx264", 1, {"preset": "ultrafast"})
        stream.width = stream.height = 32
        for color, duration_s in segments:
            for _ in range(duration_s):
                image = np.full((32, 32, 3), color, np.uint8)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        output.mux(stream.encode())
