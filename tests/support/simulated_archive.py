"""An archive of small real videos, and the changes that recorders and users make to one."""

import hashlib
import io
import os
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache

import av
from street import HEIGHT, WIDTH, render_walkers

DURATION_S = 32  # two recordings make a baseline, and one does not
_FPS = 2
_FIRST_TIME_S = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
_CLOCK_STEP_S = 5 * 3600
# Format -> FFmpeg's muxer and its options. MPEG-TS has no creation time. A prefix of an MP4 file
# decodes only if the file is fragmented.
_MUXERS = {
    "ts": ("mpegts", {}),
    "mp4": ("mp4", {}),
    "fragmented": ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
}


@dataclass(frozen=True)
class SimulatedVideoFile:
    recording_id: int
    format: str
    start_s: float  # since the epoch
    written_percent: int = 100
    remux_count: int = 0


@cache
def _encode_recording(recording_id):
    """Return a Matroska file whose frames no other `recording_id` has."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", "matroska") as output:
        options = {"crf": "20", "preset": "ultrafast", "g": "8", "threads": "1"}
        stream = output.add_stream("libx264", _FPS, options)
        stream.width, stream.height = WIDTH, HEIGHT
        for index in range(DURATION_S * _FPS):
            image = render_walkers(recording_id * 0.37 + index / _FPS).astype("uint8")
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        output.mux(stream.encode())
    return buffer.getvalue()


def _mux_file(file):
    muxer, options = _MUXERS[file.format]
    buffer = io.BytesIO()
    with (
        av.open(io.BytesIO(_encode_recording(file.recording_id))) as source,
        av.open(buffer, "w", muxer, container_options=options) as output,
    ):
        output.metadata["title"] = f"remux {file.remux_count}"
        output.metadata["creation_time"] = datetime.fromtimestamp(file.start_s, UTC).isoformat()
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    data = buffer.getvalue()
    return data[: len(data) * file.written_percent // 100]


def list_formats(name):
    return ["ts"] if name.endswith(".ts") else ["mp4", "fragmented"]


class SimulatedArchive:
    """Modification times come from a simulated clock, which each write advances by five hours."""

    def __init__(self, path):
        self.path = path
        self.is_mounted = True
        self.file_by_name = {}
        self.content_by_name = {}
        self.recording_by_content = {}  # of every file that was ever written
        self._unmounted_path = path.with_name("unmounted")
        self._clock_s = _FIRST_TIME_S
        self._recording_count = 0

    def write_recording(self, name, file_format, written_percent=100):
        """Write a new recording, over any file called `name`."""
        self._recording_count += 1
        start_s = self._advance_clock()
        file = SimulatedVideoFile(self._recording_count, file_format, start_s, written_percent)
        self._write(name, file, start_s + DURATION_S * written_percent / 100)

    def grow_file(self, name, written_percent):
        file = replace(self.file_by_name[name], written_percent=written_percent)
        self._write(name, file, file.start_s + DURATION_S * written_percent / 100)

    def remux_file(self, name):
        """Copy the file's packets into a container with other metadata."""
        file = self.file_by_name[name]
        self._write(name, replace(file, remux_count=file.remux_count + 1), self._advance_clock())

    def touch_file(self, name):
        os.utime(self._get_path(name), (self._advance_clock(),) * 2)

    def rename_file(self, name, new_name):
        """Replace any file called `new_name`."""
        self._get_path(name).replace(self._get_path(new_name))
        self.file_by_name[new_name] = self.file_by_name.pop(name)
        self.content_by_name[new_name] = self.content_by_name.pop(name)

    def rotate_names(self, names):
        """Give each file the previous name in `names`, and the first file the last name."""
        for name, new_name in zip([*names, "spare"], ["spare", *names], strict=True):
            self.rename_file(name, new_name)

    def delete_file(self, name):
        self._get_path(name).unlink()
        del self.file_by_name[name], self.content_by_name[name]

    def unmount(self, keeps_mount_point):
        self.path.rename(self._unmounted_path)
        if keeps_mount_point:
            self.path.mkdir()
        self.is_mounted = False

    def remount(self):
        self._unmounted_path.replace(self.path)
        self.is_mounted = True

    def _advance_clock(self):
        self._clock_s += _CLOCK_STEP_S
        return self._clock_s

    def _get_path(self, name):
        path = (self.path if self.is_mounted else self._unmounted_path) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _write(self, name, file, modified_s):
        data, path = _mux_file(file), self._get_path(name)
        path.write_bytes(data)
        os.utime(path, (modified_s, modified_s))
        content = hashlib.sha256(data).hexdigest()[:32]
        self.file_by_name[name], self.content_by_name[name] = file, content
        self.recording_by_content[content] = file.recording_id
