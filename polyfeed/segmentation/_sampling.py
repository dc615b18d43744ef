"""Bilinear sampling of images and class maps on a grid, with TensorFlow's positions and order of arithmetic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed._jit import inlined, kernel

Floats = NDArray[np.float32]
Classes = NDArray[np.uint8]


class Taps(NamedTuple):
    """For each output position along an axis: its two neighbours in the source, and the share of the second."""

    first: NDArray[np.uint32]
    second: NDArray[np.uint32]
    share: Floats


def taps_at(positions: NDArray[np.floating], size: int) -> Taps:
    """Beyond the source, its edge repeats."""
    first, second = (np.clip(side(positions), 0, size - 1).astype(np.uint32) for side in (np.floor, np.ceil))
    return Taps(first, second, (positions - np.floor(positions)).astype(np.float32))


def resizing_taps(old: int, new: int) -> Taps:
    # In float32, since its rounding decides the label pixels that lie halfway between two classes.
    return taps_at((np.arange(new, dtype=np.float32) + 0.5) * np.float32(old / new) - 0.5, old)


@inlined
def _between(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + (second - first) * share


@kernel
def blend(planes: Floats, rows: Taps, columns: Taps) -> Floats:
    """From (C, H, W) to (C, rows, columns)."""
    height, width = len(rows.share), len(columns.share)
    result = np.empty((len(planes), height, width), np.float32)
    widened = np.empty((planes.shape[1], width), np.float32)
    for channel in range(len(planes)):
        for y in range(planes.shape[1]):
            line, out = planes[channel, y], widened[y]
            for x in range(width):
                out[x] = _between(line[columns.first[x]], line[columns.second[x]], columns.share[x])
        for y in range(height):
            upper, lower, down, out = widened[rows.first[y]], widened[rows.second[y]], rows.share[y], result[channel, y]
            for x in range(width):
                out[x] = _between(upper[x], lower[x], down)
    return result


@inlined
def _winner(corners: tuple[int, int, int, int], right: np.float32, down: np.float32) -> int:
    winner, best = corners[0], np.float32(-1)
    for candidate in corners:
        upper = _between(np.float32(corners[0] == candidate), np.float32(corners[1] == candidate), right)
        lower = _between(np.float32(corners[2] == candidate), np.float32(corners[3] == candidate), right)
        # Half is enough to win, so two classes split exactly as a threshold at 0.5 splits them.
        share = min(_between(upper, lower, down), np.float32(0.5))
        if share > best or (share == best and candidate > winner):
            winner, best = candidate, share
    return winner


@kernel
def vote(classes: Classes, rows: Taps, columns: Taps) -> Classes:
    """The class whose one-hot plane would blend to the most; of two equals, the higher."""
    result = np.empty((len(rows.share), len(columns.share)), np.uint8)
    for y in range(len(rows.share)):
        upper, lower, out = classes[rows.first[y]], classes[rows.second[y]], result[y]
        for x in range(len(columns.share)):
            left, right = columns.first[x], columns.second[x]
            corners = upper[left], upper[right], lower[left], lower[right]
            agreed = corners[0] == corners[1] == corners[2] == corners[3]
            out[x] = corners[0] if agreed else _winner(corners, columns.share[x], rows.share[y])
    return result
