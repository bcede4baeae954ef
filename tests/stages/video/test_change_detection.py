import itertools

import cv2
import numpy as np
import pytest

from benchmarks.support.footage import FPS, add_noise_and_clock, encode_video
from stages.video.reader import VideoReader
from stages.video.sampling import SamplingSettings

WIDTH, HEIGHT = 426, 240


def generate_frames(duration_s, paint=lambda planes, time_s: None):
    """Yield YUV 4:2:0 frames of a static background, each modified by `paint`."""
    texture = np.random.default_rng(0).integers(70, 130, (6, 10), np.uint8)
    background = np.full((HEIGHT * 3 // 2, WIDTH), 128, np.uint8)
    background[:HEIGHT] = cv2.resize(texture, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    for frame_index in range(duration_s * FPS):
        paint(planes := background.copy(), frame_index / FPS)
        yield planes


def detect_changes(path, **settings):
    """Return the start times of the snippets that are not reused, and the metadata."""
    with path.open("rb") as file:
        reader = VideoReader(file)
        snippets = list(reader.iter_snippets(SamplingSettings(**settings), []))
    return [snippet.start_s for snippet in snippets if not snippet.is_reused], reader.get_metadata()


@pytest.mark.slow
def test_noise_and_timestamp_overlay_are_static_until_recheck(tmp_path):
    path = encode_video(add_noise_and_clock(generate_frames(32)), tmp_path / "a.mp4")
    computed_starts_s, metadata = detect_changes(path, recheck_s=20)
    assert computed_starts_s == [0, 1.6, 3.2, 24]  # the overlay is detected after three ticks
    assert metadata.dead_s == 0
    assert len(detect_changes(path, reuse_idle=False)[0]) == 20


def paint_flash(planes, time_s):
    if 8.5 <= time_s < 9.5:
        planes[100:110, 200:204] = 170


def paint_static_object(planes, time_s):
    if time_s >= 8.5:
        planes[200:206, 50:58] = 40


def paint_object_beside_overlay_on_tick(planes, time_s):
    if time_s >= 9:
        planes[9:17, 150:160] = 40


def make_slow_object_painter(top):
    def paint(planes, time_s):
        left = 250 + int(max(0, time_s - 8))
        planes[top : top + 14, left : left + 6] = 190

    return paint


def paint_gradual_brightening(planes, time_s):
    planes[60:180, 100:300] += np.uint8(max(0, time_s - 8) * 10)


def paint_chroma_change(planes, time_s):
    if 8.5 <= time_s < 9.5:
        planes[HEIGHT:].reshape(2, HEIGHT // 2, WIDTH // 2)[1, 50:60, 80:90] = 170


@pytest.mark.parametrize(
    "paint_event",
    [
        paint_flash,
        paint_static_object,
        paint_object_beside_overlay_on_tick,
        make_slow_object_painter(120),
        make_slow_object_painter(4),
        paint_gradual_brightening,
        paint_chroma_change,
    ],
)
@pytest.mark.slow
def test_change_ends_reuse(tmp_path, paint_event):
    computed_starts_s, _ = detect_changes(
        encode_video(
            add_noise_and_clock(generate_frames(11, paint_event)), tmp_path / "a.mp4", 300_000
        )
    )
    assert 6.4 not in computed_starts_s
    assert 8 in computed_starts_s


@pytest.mark.slow
def test_slow_object_at_edge_is_not_permanently_masked(tmp_path):
    computed_starts_s, _ = detect_changes(
        encode_video(generate_frames(32, make_slow_object_painter(4)), tmp_path / "a.mp4")
    )
    assert set(computed_starts_s) >= {24, 25.6, 27.2, 28.8}


@pytest.mark.parametrize("is_black", [False, True])
@pytest.mark.slow
def test_frozen_or_black_video_with_overlay_is_dead_time(tmp_path, is_black):
    frozen_frame = next(generate_frames(1))
    frozen_frame[:HEIGHT] = 16 if is_black else frozen_frame[:HEIGHT]
    dead_frames = add_noise_and_clock(itertools.repeat(frozen_frame, 48 * FPS), noise_levels=0)
    path = encode_video(
        itertools.chain(add_noise_and_clock(generate_frames(8)), dead_frames), tmp_path / "a.mp4"
    )
    assert 40 <= detect_changes(path)[1].dead_s <= 48.1


@pytest.mark.parametrize("keyframe_interval", [50, 35 * FPS])
@pytest.mark.slow
def test_denoised_static_scene_is_not_dead_time(tmp_path, keyframe_interval):
    frames = add_noise_and_clock(generate_frames(37), noise_levels=0.25)
    path = encode_video(frames, tmp_path / "a.mp4", g=str(keyframe_interval))
    assert detect_changes(path)[1].dead_s == 0


@pytest.mark.slow
def test_frozen_video_with_one_keyframe_is_dead_time(tmp_path):
    assert (
        detect_changes(encode_video(generate_frames(37), tmp_path / "a.mp4", g="1000"))[1].dead_s
        >= 33
    )


def toggle_light(planes, time_s):
    planes[10:22, 300:312] = 230 if int(time_s) % 2 else 40


def flash_light(planes, time_s):
    planes[215:227, 300:312] = 230 if time_s % 1 < 0.15 else 40


def alternate_lights(planes, time_s):
    left = 300 + 8 * (int(time_s) % 2)
    planes[10:22, left : left + 8] = 230


@pytest.mark.parametrize("paint_light", [toggle_light, flash_light, alternate_lights])
def test_blinking_light_is_not_masked_as_overlay(tmp_path, paint_light):
    computed_starts_s, _ = detect_changes(
        encode_video(generate_frames(8, paint_light), tmp_path / "a.mp4")
    )
    assert computed_starts_s == [0, 1.6, 3.2, 4.8, 6.4]


def test_mask_is_removed_when_overlay_stops(tmp_path):
    def paint_digit(planes, time_s):
        if time_s < 6:
            cv2.putText(planes, str(int(time_s) + 2), (300, 22), 0, 0.5, 235)
        elif time_s >= 14.5:
            planes[12:21, 301:309] = 235

    computed_starts_s, _ = detect_changes(
        encode_video(generate_frames(16, paint_digit), tmp_path / "a.mp4")
    )
    assert 4.8 not in computed_starts_s
    assert 14.4 in computed_starts_s
