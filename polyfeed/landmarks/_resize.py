"""Resampling in time, by the rules of ``tf.image.resize``: frame centres aligned, and no antialiasing."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from polyfeed._jit import kernel
from polyfeed.landmarks._points import Frames

Floats = NDArray[np.float32]
Taps = tuple[NDArray[np.int64], Floats]  # both (new frames, taps): which old frames to blend, and their weights

_HALF = np.float32(0.5)
_CUBIC_PHASES = 1024
_CUBIC_REACH = np.arange(-1, 3)


def _keys_cubic() -> Floats:
    """(phases + 1, 4): Keys' kernel with a = -0.5."""
    distance = np.abs(np.linspace(0, 1, _CUBIC_PHASES + 1)[:, None] - _CUBIC_REACH)
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.where(distance <= 1, near, far).astype(np.float32)


_CUBIC_WEIGHTS = _keys_cubic()


def _nearest(centres: Floats, frames: int) -> Taps:
    return centres.astype(np.int64)[:, None], np.ones((len(centres), 1), np.float32)


def _bilinear(centres: Floats, frames: int) -> Taps:
    fraction, before = np.modf(np.maximum(centres - _HALF, 0))
    return before.astype(np.int64)[:, None] + np.arange(2), np.column_stack([1 - fraction, fraction])


def _bicubic(centres: Floats, frames: int) -> Taps:
    before, fraction = np.divmod(centres - _HALF, np.float32(1))
    sources = before.astype(np.int64)[:, None] + _CUBIC_REACH
    weights = _CUBIC_WEIGHTS[np.rint(fraction * _CUBIC_PHASES).astype(np.int64)] * ((sources >= 0) & (sources < frames))
    return sources, weights / weights.sum(axis=1, keepdims=True)


_TAPS: dict[str, Callable[[Floats, int], Taps]] = {"bilinear": _bilinear, "bicubic": _bicubic, "nearest": _nearest}
METHODS = tuple(_TAPS)


def resize_frames(frames: Frames, length: int, method: str) -> Frames:
    """A point is missing in a new frame only if it is missing in an old frame that has weight there."""
    # In float32, as TensorFlow has it: rounding decides which side of a frame's edge a centre falls on.
    centres = np.arange(0.5, length, dtype=np.float32) * (np.float32(len(frames)) / np.float32(length))
    resized = np.zeros((length, *frames.shape[1:]), np.float32)
    _blend(frames.reshape(len(frames), -1), *_TAPS[method](centres, len(frames)), resized.reshape(length, -1))
    return resized


@kernel
def _blend(old: Floats, sources: NDArray[np.int64], weights: Floats, new: Floats) -> None:
    for frame in range(len(new)):
        for tap in range(sources.shape[1]):
            weight, source = weights[frame, tap], min(sources[frame, tap], len(old) - 1)
            if weight != 0:  # zero times NaN would spread the gap
                for value in range(new.shape[1]):
                    new[frame, value] += weight * old[source, value]
