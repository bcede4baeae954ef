"""An index of the numeric precision that each feature file was computed in.

    precisions/RECIPE_KEY/default             the precision of the recipe's first recorded file
    precisions/RECIPE_KEY/CONTENT.PRECISION   an empty marker for each file that differs from it

Each file records its own precision too. The index lets a plan find the exceptions with one
listing, which is nearly always empty.
"""

from contextlib import suppress

from storage.fs.paths import list_file_names, read_file
from storage.store.layout import Store

_PRECISIONS = ("int8", "bf16", "float32")


def record_precision(store: Store, key: str, content_hash: str, precision: str) -> None:
    """Record `precision` for the file of `content_hash`, before that file is committed."""
    directory = store.precisions_directory / key
    default_path = directory / "default"
    try:
        data = read_file(default_path)
    except FileNotFoundError:
        with suppress(FileExistsError):
            store.write_file(default_path, precision.encode(), exclusive=True)
        data = read_file(default_path)
    if (default := data.decode(errors="replace")) not in _PRECISIONS:  # corrupt
        default = precision
        store.write_file(default_path, default.encode())
    for stale_precision in set(_PRECISIONS) - {default, precision}:
        store.remove_file(directory / f"{content_hash}.{stale_precision}")
    if precision != default:
        store.write_file(directory / f"{content_hash}.{precision}", b"")


def read_precision_exceptions(store: Store, key: str) -> dict[str, str]:
    """Return, by content hash, each precision that differs from the recipe's default."""
    names = (name.partition(".") for name in list_file_names(store.precisions_directory / key))
    return {content_hash: precision for content_hash, _, precision in names if precision}
