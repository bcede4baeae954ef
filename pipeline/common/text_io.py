"""Read text files in the encodings that editors and spreadsheets write."""

from pathlib import Path

from charset_normalizer import from_bytes

from storage.errors import UsageError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAX_MEGABYTES = 256


def read_text(path: Path, kind: str) -> str:
    """Return the decoded file, or raise a UsageError whose message calls the file a `kind`."""
    try:
        with path.open("rb") as file:
            data = file.read((_MAX_MEGABYTES << 20) + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {kind} {path}: {error.strerror}") from error
    if len(data) > _MAX_MEGABYTES << 20:
        raise UsageError(f"the {kind} {path} is over the limit of {_MAX_MEGABYTES} MB")
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0)
    # Valid UTF-8 is also valid cp1252, which can have the better score.
    text = next((match for match in matches if match.encoding == "utf_8"), matches.best())
    if text is None or "\0" in str(text):
        raise UsageError(f"the {kind} {path} is not text: save it as UTF-8")
    return str(text)
