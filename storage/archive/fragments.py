"""Fragmented MP4 as HLS and DASH recorders write it: `init.mp4` and `.m4s` media fragments."""

import os
import re
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

from storage.fs.seekable_reader import SeekableReader

FRAGMENT_SUFFIX = ".m4s"
MAX_INITIALIZATION_BYTES = 1 << 16

_INITIALIZATION_WORD = re.compile(r"(?:(?<![a-z])|dash)init(?:iali[sz]ation)?(?![a-z])")
_VIDEO_HANDLER = re.compile(rb"hdlr\0{8}vide")
_BOX_HEADER = struct.Struct(">I4s")
_MIN_TIMESTAMP = 10**8  # a smaller number in a name is a stream or sequence number


def is_fragment_name(name: str) -> bool:
    """Return whether `name` has the suffix of a media fragment."""
    return name.lower().endswith(FRAGMENT_SUFFIX)


def is_initialization_name(name: str) -> bool:
    """Return whether the file name is like `init.mp4`, `init-stream0.m4s` or `cam_init.mp4`."""
    stem, _, suffix = name.lower().rpartition(".")
    return suffix in ("mp4", "m4s") and _INITIALIZATION_WORD.search(stem) is not None


def is_initialization_segment(data: bytes) -> bool:
    """Return whether `data` is a complete MP4 header without media data."""
    box_types, offset = set(), 0
    while offset + _BOX_HEADER.size <= len(data):
        box_size, box_type = _BOX_HEADER.unpack_from(data, offset)
        if box_size < _BOX_HEADER.size:
            return False
        box_types.add(box_type)
        offset += box_size
    return offset == len(data) and b"moov" in box_types and b"mdat" not in box_types


def has_video_track(initialization_data: bytes) -> bool:
    """Return whether an initialization segment declares a video track."""
    return _VIDEO_HANDLER.search(initialization_data) is not None


def select_initialization(
    fragment_name: str, fragment_modified_ns: int, modified_ns_by_name: Mapping[str, int]
) -> str:
    """Return the name of the initialization segment that a fragment belongs to.

    It is the one that shares the most stream identifiers with `fragment_name`, and among those the
    latest that is not newer than the fragment. Timestamps in names override modification times.
    """
    fragment_tokens = _split_tokens(fragment_name)
    fragment_timestamp = _find_timestamp(fragment_tokens)
    stream_tokens = set(fragment_tokens[:-1])  # the last is the sequence number

    def compute_rank(name: str) -> tuple[int, bool, int]:
        tokens = _split_tokens(_INITIALIZATION_WORD.sub("", name.lower()))
        timestamp = _find_timestamp(tokens)
        if timestamp and fragment_timestamp:
            age = fragment_timestamp - timestamp
        else:
            age = fragment_modified_ns - modified_ns_by_name[name]
        return len(stream_tokens.intersection(tokens)), age >= 0, -abs(age)

    return max(sorted(modified_ns_by_name), key=compute_rank)


def _split_tokens(name: str) -> list[str]:
    """Split the stem of `name` into words, and numbers with the letters that precede them."""
    return re.findall(r"[^\W\d_]*\d+|[^\W\d_]+", name.lower().rpartition(".")[0])


def _find_timestamp(tokens: list[str]) -> int | None:
    numbers = map(int, re.findall(r"\d+", " ".join(tokens)))
    return next((number for number in numbers if number >= _MIN_TIMESTAMP), None)


class FragmentFile(SeekableReader):
    """An initialization segment followed by one fragment, as a single read-only file."""

    def __init__(self, initialization_data: bytes, fragment: BinaryIO) -> None:
        super().__init__(len(initialization_data) + fragment.seek(0, os.SEEK_END))
        self._prefix, self._fragment = initialization_data, fragment

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` from the current position, and return the byte count."""
        data = self._prefix[self._position : self._position + len(buffer)]
        self._fragment.seek(max(0, self._position - len(self._prefix)))
        data += self._fragment.read(len(buffer) - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        """Close the underlying fragment too."""
        self._fragment.close()
        super().close()
