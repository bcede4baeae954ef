"""A hash of a video's coded frames that does not depend on their container."""

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import av

_START_CODE = b"\0\0\1"
_LENGTH_BYTES = 4
_DIGEST_CHARACTERS = 12


class Fingerprint(NamedTuple):
    """The packet count and hashes that identify a video's coded frames."""

    packet_count: int
    head_hash: str  # the hash of the first packet
    body_hash: str  # of all packets except the last, which is incomplete in a truncated file

    @classmethod
    def parse(cls, text: str) -> "Fingerprint":
        """Return the fingerprint whose `str()` is `text`."""
        packet_count, head, body = text.split("-")
        return cls(int(packet_count), head, body)

    def __str__(self) -> str:
        return f"{self.packet_count}-{self.head_hash}-{self.body_hash}"


class FingerprintBuilder:
    """Incremental fingerprint of packets, which must be added in decoding order."""

    def __init__(self) -> None:
        self.packet_count = 0
        self._head_hash = ""
        self._body_hasher = hashlib.sha256()
        self._last_payload = b""

    def add_packet(self, packet: "av.Packet[Any]") -> None:
        """Hash one packet. Those before the first keyframe are skipped, as a remux drops them."""
        if self.packet_count or packet.is_keyframe:
            codec, data = packet.stream.codec_context, bytes(packet)
            self.add_payload(b"".join(_extract_slices(data, codec.name, codec.extradata)) or data)

    def add_payload(self, payload: bytes) -> None:
        """Hash one coded frame, such as an image file."""
        self._body_hasher.update(self._last_payload)
        self._last_payload = payload
        if not self.packet_count:
            self._head_hash = hashlib.sha256(self._last_payload).hexdigest()[:_DIGEST_CHARACTERS]
        self.packet_count += 1

    def build(self) -> str | None:
        """Return the fingerprint as text, or None if there were no packets."""
        body = self._body_hasher.hexdigest()[:_DIGEST_CHARACTERS]
        return (
            str(Fingerprint(self.packet_count, self._head_hash, body))
            if self.packet_count
            else None
        )


def _extract_slices(data: bytes, codec: str, extradata: bytes | None) -> Iterator[bytes]:
    """Yield the H.264 or H.265 NAL units that hold pixels. Muxers add and reframe the others."""
    if codec not in ("h264", "hevc"):
        return
    is_length_prefixed = bool(extradata and extradata[0] == 1)
    for unit in _split_by_length(data) if is_length_prefixed else data.split(_START_CODE):
        unit = unit.rstrip(b"\0")
        if unit and (1 <= unit[0] & 0x1F <= 5 if codec == "h264" else unit[0] >> 1 < 32):
            yield unit


def _split_by_length(data: bytes) -> Iterator[bytes]:
    end = 0
    while (start := end + _LENGTH_BYTES) < len(data):
        end = start + int.from_bytes(data[end:start])
        yield data[start:end]
