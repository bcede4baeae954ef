"""Synthetic videos for a first run: two cameras, with a cyclist and a fire as anomalies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import av
import cv2
import numpy as np
from numpy.typing import NDArray

_WIDTH, _HEIGHT, _FPS, _DURATION_S = 480, 320, 10, 16
_HORIZON_ROW = 200


class DemoVideoSpec(NamedTuple):
    """The anomaly in a demo video, if any, and its time range."""

    anomaly: Literal["", "fire", "cyclist"] = ""
    start_s: float = 0
    end_s: float = 0


DEMO_VIDEOS = {
    "gate/2026-03-02_02-29-40.mp4": DemoVideoSpec("cyclist", 4.8, 9.6),
    "yard/2026-03-02_02-29-30.mp4": DemoVideoSpec(),
    "yard/2026-03-02_02-30-00.mp4": DemoVideoSpec("fire", 6.4, 12.8),
}

FloatImage = NDArray[np.float64]


def write_demo(output_directory: Path) -> None:
    """Write `DEMO_VIDEOS` and their ground truth, truth.csv, to `output_directory`."""
    truth_rows = ["video,start_s,end_s"]
    for seed, (name, spec) in enumerate(DEMO_VIDEOS.items()):
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(output_directory / name), "w") as output:
            stream = output.add_stream("libx264", _FPS, {"preset": "veryfast"})
            stream.width, stream.height = _WIDTH, _HEIGHT
            for image in _render_frames(name.startswith("gate"), spec, np.random.default_rng(seed)):
                rgb = image.clip(0, 255).astype(np.uint8)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
            output.mux(stream.encode())
        truth_rows.append(f"{name},{spec.start_s},{spec.end_s}" if spec.anomaly else f"{name},,")
    (output_directory / "truth.csv").write_text("\n".join(truth_rows) + "\n")


def _render_frames(
    is_gate: bool, spec: DemoVideoSpec, rng: np.random.Generator
) -> Iterator[FloatImage]:
    scene, turbulence = (
        (_render_gate if is_gate else _render_warehouse)(rng),
        _generate_fractal_noise(rng),
    )
    for frame_index in range(_DURATION_S * _FPS):
        image = scene.copy()
        _draw_walker(image, 20 + frame_index * 2.7, frame_index)
        if spec.start_s <= frame_index / _FPS < spec.end_s:
            if spec.anomaly == "fire":
                _draw_fire(image, np.roll(turbulence, -14 * frame_index, axis=0))
            else:
                _draw_cyclist(
                    image, (frame_index / _FPS - spec.start_s) / (spec.end_s - spec.start_s)
                )
        yield image


def _render_night_background() -> FloatImage:
    image = np.empty((_HEIGHT, _WIDTH, 3))
    image[:_HORIZON_ROW] = np.linspace((25, 35, 70), (90, 100, 130), _HORIZON_ROW)[:, None]
    image[_HORIZON_ROW:] = np.linspace((70, 70, 74), (48, 48, 52), _HEIGHT - _HORIZON_ROW)[:, None]
    return image


def _render_gate(rng: np.random.Generator) -> FloatImage:
    image = _render_night_background()
    for left in range(4, _WIDTH, 9):
        image[138:_HORIZON_ROW, left : left + 2] = (34, 38, 46)
    image[146:149] = image[188:191] = (34, 38, 46)
    image[118:_HORIZON_ROW, 150:168] = image[118:_HORIZON_ROW, 312:330] = (128, 116, 104)
    image[112:_HORIZON_ROW, 372:460] = (112, 118, 122)
    image[104:114, 364:468] = (52, 48, 48)
    image[130:160, 388:444] = (214, 204, 160)
    for left in range(10, _WIDTH, 70):
        image[296:299, left : left + 36] = (190, 190, 185)
    return image * (1 + 0.06 * _generate_fractal_noise(rng)[..., None])


def _render_warehouse(rng: np.random.Generator) -> FloatImage:
    image = _render_night_background()
    image[70:_HORIZON_ROW, 60:420] = (128, 116, 104)
    image[60:72, 50:430] = (52, 48, 48)
    image[135:_HORIZON_ROW, 200:280] = (62, 72, 84)
    image[135:_HORIZON_ROW:8, 200:280] = (40, 46, 56)
    for left in range(80, 400, 48):
        image[88:116, left : left + 30] = (36, 44, 60)
    for left in range(30, _WIDTH, 70):
        image[275:315, left : left + 3] = (190, 190, 185)
    return image * (1 + 0.06 * _generate_fractal_noise(rng)[..., None])


def _generate_fractal_noise(rng: np.random.Generator) -> FloatImage:
    """Return standardized, periodic, multi-scale noise that is stretched vertically."""
    rows, columns = np.fft.fftfreq(_HEIGHT)[:, None], np.fft.fftfreq(_WIDTH)
    falloff = (np.hypot(2 * rows, columns) + 0.015) ** -2
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(_HEIGHT, _WIDTH))) * falloff).real
    return np.asarray((noise - noise.mean()) / noise.std())


def _draw_walker(image: FloatImage, position: float, frame_index: int) -> None:
    x, stride = round(position), round(4 * np.sin(frame_index))
    image[214:222, x - 3 : x + 4] = (200, 160, 135)
    image[222:244, x - 6 : x + 7] = (50, 80, 140)
    for leg in (x - stride, x + stride):
        image[244:264, leg - 2 : leg + 3] = (25, 25, 32)


def _draw_cyclist(image: FloatImage, progress: float) -> None:
    origin = np.array([progress * (_WIDTH - 110) + 22, 272])

    def to_pixel(x: float, y: float) -> list[int]:
        return list(map(int, np.add(origin, (x, -y)).round()))

    def draw_line(color: tuple[int, int, int], width: int, *points: tuple[float, float]) -> None:
        cv2.polylines(
            image, [np.array([to_pixel(*point) for point in points])], False, color, width
        )

    for hub in (0, 64):
        for angle in np.arange(10) * np.pi / 5 - 18 * progress:
            draw_line((170, 170, 175), 1, (hub, 0), (hub + 20 * np.cos(angle), 20 * np.sin(angle)))
        cv2.circle(image, to_pixel(hub, 0), 21, (15, 15, 18), 3)
    draw_line((220, 50, 40), 2, (18, 34), (0, 0), (27, 0), (18, 34), (54, 36), (27, 0))
    draw_line((220, 50, 40), 2, (64, 0), (52, 44), (60, 46))
    foot = 27 + 8 * np.cos(30 * progress), -8 * np.sin(30 * progress)
    draw_line((30, 40, 80), 6, (17, 42), (36, 28 + foot[1] / 2), foot)
    draw_line((225, 200, 70), 11, (18, 45), (34, 68))
    draw_line((225, 200, 70), 4, (35, 67), (46, 53), (58, 47))
    cv2.circle(image, to_pixel(41, 80), 7, (200, 160, 135), cv2.FILLED)


def _draw_fire(image: FloatImage, turbulence: FloatImage) -> None:
    rows, columns = np.ogrid[:_HEIGHT, :_WIDTH]
    rise, lateral_offset = (_HORIZON_ROW + 10 - rows) / 170, (columns - 250) / 140
    smoke = (1.1 - lateral_offset**2 + 0.25 * turbulence[:, ::-1]).clip(0, 1) * (2 * rise).clip(
        0, 0.95
    )
    image += smoke[..., None] * (38 + 10 * turbulence[..., None] - image)
    heat = 0.95 - lateral_offset**2 - np.maximum(rise, -9 * rise) + 0.24 * turbulence
    image += (heat + 0.9).clip(0, 1)[..., None] * (60, 20, -15)
    flame = np.stack([190 + 300 * heat, 40 + 260 * heat, 420 * (heat - 0.55)], axis=-1)
    image += (6 * heat).clip(0, 1)[..., None] * (flame.clip(0, 255) - image)
