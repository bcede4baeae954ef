import numpy as np
import pytest
from street import (
    BACKGROUND_TEXTURE,
    HEIGHT,
    WALKING_SPEED_PX_PER_S,
    draw_object,
    render_walkers,
    write_scene_video,
)
from videos import overwrite_packets, read_frame_number, write_video

from stages.core.arrays import compute_frame_spans
from stages.core.types import View
from stages.features.motion.encoding import unpack_velocity
from stages.features.motion.optical_flow import MotionExtractor
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings


def read_snippets(path, view):
    with path.open("rb") as file:
        return list(VideoReader(file).iter_snippets(SamplingSettings(), [view]))


def extract_motion(path):
    extractor = MotionExtractor(10, HEIGHT)
    rows = extractor(read_snippets(path, extractor.view), [])
    return {name: np.concatenate([snippet_rows[name] for snippet_rows in rows]) for name in rows[0]}


@pytest.mark.slow
def test_view_has_separate_rate_history_and_context(tmp_path):
    view = View((80, 32), fps=10, is_grayscale=True, history_frames=3, needs_context=True)
    batches = [
        s.views[view] for s in read_snippets(write_video(tmp_path / "a.mp4", 1000, fps=20), view)
    ]
    assert [read_frame_number(rgb) for frames in batches for rgb in frames.rgb] == list(
        range(0, 1000, 2)
    )
    assert (list(batches[0].history.index), list(batches[1].history.index)) == ([], [26, 28, 30])
    offsets = batches[15].context.time_s - batches[15].time_s[8]
    assert (len(offsets), offsets[0], offsets[-1]) == pytest.approx((15, -12, 12), abs=2)


def test_history_and_frame_spans_exclude_corrupt_frames(tmp_path):
    overwrite_packets(path := write_video(tmp_path / "a.mp4", 60, options={"bf": "0"}), 23, 26)
    view = View((80, 32), fps=10, history_frames=3)
    [after] = [s for s in read_snippets(path, view) if s.start_frame == 30]
    assert not len(after.views[view].history.index)
    spans = compute_frame_spans(extract_motion(path))
    scored = [
        f
        for span in zip(spans["start_frame"], spans["end_frame"], strict=True)
        for f in range(*span)
    ]
    assert scored == [*range(23), *range(30, 60)]


@pytest.mark.parametrize(("fps", "unique_fps"), [(10, 10), (25, 25), (5, 5), (30, 5), (25, 2)])
@pytest.mark.slow
def test_velocity_is_in_heights_per_second_at_any_frame_rate(tmp_path, fps, unique_fps):
    def render_frame(time_s):
        return render_walkers(int(time_s * unique_fps + 1e-6) / unique_fps)

    rows = extract_motion(
        write_scene_video(tmp_path / "a.mp4", render_frame, seconds=8, first_s=1, fps=fps)
    )
    velocity_x = unpack_velocity(rows["frame_velocity"])[..., 0] * HEIGHT
    is_inside = rows["frame_share"] > 200
    assert is_inside[10:].any(axis=(1, 2)).mean() > 0.9
    assert np.median(velocity_x[:, :15][is_inside[:, :15]]) == pytest.approx(
        WALKING_SPEED_PX_PER_S, rel=0.4
    )
    assert np.median(velocity_x[:, 15:][is_inside[:, 15:]]) == pytest.approx(
        -WALKING_SPEED_PX_PER_S, rel=0.4
    )


def render_timestamp_overlay(time_s):
    frame = BACKGROUND_TEXTURE.copy()
    frame[2:10, 4:44] = np.random.default_rng(int(time_s)).integers(0, 2, 10).repeat(4) * 255
    return frame


STATIC_SCENES = {
    "timestamp_overlay": render_timestamp_overlay,
    "dusk": lambda time_s: BACKGROUND_TEXTURE * (1 - time_s / 15),
    "infrared": lambda time_s: BACKGROUND_TEXTURE if time_s < 3.3 else 280 - BACKGROUND_TEXTURE,
    "camera_bump": lambda time_s: (
        BACKGROUND_TEXTURE if time_s < 3.3 else np.roll(BACKGROUND_TEXTURE, (3, 5), (0, 1))
    ),
    "noise": lambda t: (
        BACKGROUND_TEXTURE
        + np.random.default_rng(int(t * 10)).normal(0, 10, BACKGROUND_TEXTURE.shape)
    ),
}


@pytest.mark.parametrize("scene", STATIC_SCENES)
@pytest.mark.slow
def test_mask_contains_only_the_moving_object(tmp_path, scene):
    def render_frame(time_s):
        frame = STATIC_SCENES[scene](time_s).copy()
        if time_s >= 5:
            draw_object(frame, time_s * WALKING_SPEED_PX_PER_S, 60)
        return frame

    masks = np.unpackbits(
        extract_motion(write_scene_video(tmp_path / "a.mp4", render_frame, seconds=9))[
            "frame_mask"
        ],
        axis=2,
    )
    assert masks[:50].mean(axis=(1, 2)).max() < 0.001
    assert masks[50:, :65].mean(axis=(1, 2)).max() < 0.001
    assert masks[70, 76:92, 68:76].mean() > 0.8
