"""Read the masks of public data sets: an .npy file per video, a directory of them, or an .npz."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storage.errors import UsageError, format_error


def is_mask_path(path: Path) -> bool:
    """Return whether `path` is a directory, an .npy file or an .npz file."""
    return path.is_dir() or path.suffix in (".npy", ".npz")


def read_masks(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each video's name and masks: a scalar or an image per frame, nonzero if anomalous."""
    if not is_mask_path(path):
        raise UsageError(f"{path} is not an .npy or .npz file, or a directory of .npy files")
    for file in sorted(path.rglob("[!.]*.npy")) if path.is_dir() else [path]:
        name = (file.relative_to(path) if path.is_dir() else Path(file.name)).with_suffix("")
        try:
            loaded = np.load(file, mmap_mode="r")
            items = loaded.items() if hasattr(loaded, "items") else [(name.as_posix(), loaded)]
            for video, masks in items:
                if masks.dtype.kind not in "biuf" or not len(masks):
                    raise ValueError(f"'{video}' is not a non-empty numeric array")
                yield video, masks
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UsageError(f"{file} is not a mask of frames: {format_error(error)}") from error
