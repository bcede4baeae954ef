"""Conversion to RGB for the matrix coefficients of ITU-T H.273 that swscale rejects."""

from collections.abc import Callable

import av
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float64]
ColorConverter = Callable[[Plane, Plane, Plane, av.VideoFrame], tuple[Plane, Plane, Plane]]

_FULL_RANGE, _HLG_TRANSFER, _BT2020_PRIMARIES = 2, 18, 9
_BT2020_CONSTANT_LUMINANCE = 10
_BT709_WEIGHTS = 0.2126, 0.0722
# The luminance of red and blue, by color primaries code.
_LUMA_WEIGHTS = {
    4: (0.299, 0.114),
    5: (0.2220, 0.0713),
    6: (0.2124, 0.0866),
    7: (0.2124, 0.0866),
    8: (0.2536, 0.0681),
    9: (0.2627, 0.0593),
    11: (0.2095, 0.0689),
    12: (0.2290, 0.0793),
    22: (0.2318, 0.0960),
}
# From ITU-R BT.2100.
_RGB_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_PQ_LMS_TO_ICTCP = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
_HLG_LMS_TO_ICTCP = np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096
_PQ_M1, _PQ_M2 = 2610 / 16384, 2523 / 32
_PQ_C1, _PQ_C2, _PQ_C3 = 3424 / 4096, 2413 / 128, 2392 / 128
_HLG_A, _HLG_B, _HLG_C = 0.17883277, 0.28466892, 0.55991073


def has_custom_matrix(frame: av.VideoFrame) -> bool:
    """Return whether `frame` needs `convert_to_rgb` instead of swscale's conversion."""
    return frame.colorspace in _CONVERTERS and len(frame.format.components) >= 3


def convert_to_rgb(planes: NDArray[np.uint8], frame: av.VideoFrame) -> NDArray[np.uint8]:
    """Convert `planes` (3, height, width), tagged as `frame` is, to (height, width, 3) RGB."""
    is_full_range = frame.color_range == _FULL_RANGE
    black, luma_range, chroma_range = (0, 255, 255) if is_full_range else (16, 219, 224)
    luma = (planes[0].astype(np.float64) - black) / luma_range
    cb, cr = (planes[1:].astype(np.float64) - 128) / chroma_range
    rgb = np.stack(_CONVERTERS[frame.colorspace](luma, cb, cr, frame), axis=-1)
    return np.asarray(np.rint(rgb.clip(0, 1) * 255), np.uint8)


def _convert_ycgco(y: Plane, cg: Plane, co: Plane, _: av.VideoFrame) -> tuple[Plane, Plane, Plane]:
    return y - cg + co, y + cg, y - cg - co


def _convert_ydzdx(y: Plane, dz: Plane, dx: Plane, _: av.VideoFrame) -> tuple[Plane, Plane, Plane]:
    return 2 * dx + 0.991902 * y, y, (2 * dz + y) / 0.986566


def _convert_non_constant_luminance(
    y: Plane, cb: Plane, cr: Plane, frame: av.VideoFrame
) -> tuple[Plane, Plane, Plane]:
    kr, kb = _LUMA_WEIGHTS.get(frame.color_primaries, _BT709_WEIGHTS)
    red, blue = y + 2 * (1 - kr) * cr, y + 2 * (1 - kb) * cb
    return red, (y - kr * red - kb * blue) / (1 - kr - kb), blue


def _convert_constant_luminance(
    y: Plane, cb: Plane, cr: Plane, frame: av.VideoFrame
) -> tuple[Plane, Plane, Plane]:
    """The luma is the gamma-encoded luminance, so green is solved for in linear light."""
    is_bt2020 = frame.colorspace == _BT2020_CONSTANT_LUMINANCE
    primaries = _BT2020_PRIMARIES if is_bt2020 else frame.color_primaries
    kr, kb = _LUMA_WEIGHTS.get(primaries, _BT709_WEIGHTS)
    nr, nb, encoded_kr, encoded_kb = _encode_bt709(np.array([1 - kr, 1 - kb, kr, kb]))
    red = y + 2 * cr * np.where(cr <= 0, nr, 1 - encoded_kr)
    blue = y + 2 * cb * np.where(cb <= 0, nb, 1 - encoded_kb)
    green = (_decode_bt709(y) - kr * _decode_bt709(red) - kb * _decode_bt709(blue)) / (1 - kr - kb)
    return red, _encode_bt709(green), blue


def _convert_ictcp(
    i: Plane, ct: Plane, cp: Plane, frame: av.VideoFrame
) -> tuple[Plane, Plane, Plane]:
    """The result keeps the frame's transfer function, as swscale's conversions do."""
    matrix, decode, encode = (
        (_HLG_LMS_TO_ICTCP, _decode_hlg, _encode_hlg)
        if frame.color_trc == _HLG_TRANSFER
        else (_PQ_LMS_TO_ICTCP, _decode_pq, _encode_pq)
    )
    lms = decode(np.tensordot(np.linalg.inv(matrix), np.stack([i, ct, cp]), 1).clip(0, 1))
    red, green, blue = encode(np.tensordot(np.linalg.inv(_RGB_TO_LMS), lms, 1).clip(0, 1))
    return red, green, blue


def _encode_bt709(light: Plane) -> Plane:
    return np.where(light < 0.018, 4.5 * light, 1.099 * light.clip(0) ** 0.45 - 0.099)


def _decode_bt709(signal: Plane) -> Plane:
    return np.where(signal < 0.081, signal / 4.5, ((signal.clip(0) + 0.099) / 1.099) ** (1 / 0.45))


def _encode_pq(light: Plane) -> Plane:
    power = light**_PQ_M1
    return np.asarray(((_PQ_C1 + _PQ_C2 * power) / (1 + _PQ_C3 * power)) ** _PQ_M2)


def _decode_pq(signal: Plane) -> Plane:
    root = signal ** (1 / _PQ_M2)
    return np.asarray(((root - _PQ_C1).clip(0) / (_PQ_C2 - _PQ_C3 * root)) ** (1 / _PQ_M1))


def _encode_hlg(light: Plane) -> Plane:
    logarithmic = _HLG_A * np.log(12 * light.clip(1 / 12) - _HLG_B) + _HLG_C
    return np.where(light <= 1 / 12, np.sqrt(3 * light), logarithmic)


def _decode_hlg(signal: Plane) -> Plane:
    exponential = (np.exp((signal - _HLG_C) / _HLG_A) + _HLG_B) / 12
    return np.where(signal <= 0.5, signal**2 / 3, exponential)


# By matrix coefficients code.
_CONVERTERS: dict[int, ColorConverter] = {
    8: _convert_ycgco,
    _BT2020_CONSTANT_LUMINANCE: _convert_constant_luminance,
    11: _convert_ydzdx,
    12: _convert_non_constant_luminance,
    13: _convert_constant_luminance,
    14: _convert_ictcp,
}
