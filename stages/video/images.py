"""Read and encode still images, and convert them to snippets for embedding."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stages.core.stage import SnippetModel
from stages.core.types import FrameBatch, Snippet
from storage.errors import UsageError

RgbImage = NDArray[np.uint8]  # (height, width, 3), RGB

IMAGE_FILE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def read_rgb_image(path: Path) -> RgbImage:
    """Return the image at `path` with its EXIF orientation applied, or raise `UsageError`."""
    import cv2

    try:
        data = np.frombuffer(path.read_bytes(), np.uint8)
    except OSError as error:
        raise UsageError(f"cannot read the image {path}: {error.strerror}") from error
    if not len(data) or (image := cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)) is None:
        raise UsageError(f"{path} is not a picture: give a JPEG, PNG, WebP, BMP or TIFF file")
    return np.asarray(image, np.uint8)


def build_image_snippet(embedder: SnippetModel, images: Sequence[RgbImage]) -> Snippet:
    """Return a snippet whose frames are `images`, resized for `embedder.view`."""
    import cv2

    view, frame_count = embedder.view, len(images)
    source_size = images[0].shape[1], images[0].shape[0]
    size = view.resolve_size(*source_size)
    rgb = np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images])
    frames = FrameBatch(
        np.asarray(rgb, np.uint8), np.arange(frame_count), np.zeros(frame_count)
    ).take(view.select_indices(frame_count))
    return Snippet(0, frame_count, 0, 0, source_size, {view: frames})


def encode_png(image: RgbImage) -> bytes:
    """Return the bytes of `image` as a PNG file."""
    import cv2

    return cv2.imencode(".png", image[..., ::-1])[1].tobytes()
