"""Footage of a fixed camera: objects cross a textured background at known speeds."""

import av
import numpy as np
from scipy.ndimage import gaussian_filter

WIDTH, HEIGHT = 160, 96
WALKING_SPEED_PX_PER_S = 8


def _create_texture(seed, shape, low, high):
    noise = gaussian_filter(np.random.default_rng(seed).random(shape), 1.5)
    return low + (high - low) * (noise - noise.min()) / np.ptp(noise)


BACKGROUND_TEXTURE, OBJECT_TEXTURE = (
    _create_texture(0, (HEIGHT, WIDTH), 110, 220),
    _create_texture(1, (60, 60), 0, 70),
)


def draw_object(image, x, y, width=8, height=14):
    """Draw an object into `image`. `x` may be fractional, so that slow objects move smoothly."""
    left = int(np.floor(x))
    before, after = image.copy(), image.copy()
    for copy, start in ((before, left), (after, left + 1)):
        columns = np.arange(start, start + width)
        inside = (columns >= 0) & (columns < WIDTH)
        copy[y : y + height, columns[inside]] = OBJECT_TEXTURE[:height, :width][:, inside]
    image[:] = before + (after - before) * (x - left)


def render_walkers(time_s):
    """Return the frame at `time_s` of two objects that move in opposite directions."""
    image = BACKGROUND_TEXTURE.copy()
    draw_object(image, time_s * WALKING_SPEED_PX_PER_S % WIDTH, 20)
    draw_object(image, (90 - time_s * WALKING_SPEED_PX_PER_S) % WIDTH, 60)
    return image


def make_runner_renderer(start_s, end_s):
    """Return `walkers` plus an object at four times their speed, in rows 60 to 74."""

    def draw(time_s):
        image = render_walkers(time_s)
        if start_s <= time_s < end_s:
            draw_object(image, (time_s - start_s) * 4 * WALKING_SPEED_PX_PER_S % (WIDTH - 8), 60)
        return image

    return draw


def write_scene_video(path, draw=render_walkers, seconds=20, first_s=0, fps=10):
    """Encode the frames that `draw(time_s)` returns from `first_s` on, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as output:
        output.metadata["title"] = str(path)
        stream = output.add_stream("libx264", fps, {"crf": "12", "preset": "ultrafast"})
        stream.width, stream.height = WIDTH, HEIGHT
        for frame in range(round(seconds * fps)):
            grayscale = draw(first_s + frame / fps).clip(0, 255).astype(np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(grayscale, "gray")))
        output.mux(stream.encode())
    return path
