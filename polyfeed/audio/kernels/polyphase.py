"""Resampling by a fraction with a symmetric filter, on vector instructions.

A centre is an instant at which an input and an output sample coincide. Folding the inputs about it into sums and
differences gives two dot products of half the filter's length, whose sum is an output on the right and whose
difference is its mirror image on the left. That halves the work. The test oracle applies ``impulse_response`` of
``dsp/speed.py`` directly.
"""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.kernels.lanes import LANES, aligned_empty, fetch, load, reverse, store
from polyfeed.audio.kernels.unrolled import Memory, unrolled
from polyfeed.audio.samples import Samples, Wave
from polyfeed.common import Floats, inlined, kernel

GROUP = 16  # neighbouring outputs that share one table
CENTRES = 6  # centres that go through a table at once: with two vectors each, they fit in the registers
_MOST_GROUPS = 4  # on each side of a centre
_SUMS, _DIFFERENCES = 0, 1


class Tables(NamedTuple):
    weights: Floats  # (groups, 2, taps, GROUP): for the sums, then for the differences
    advance: int  # inputs from centre to centre
    step: int  # outputs from centre to centre


def folded_tables(
    ratio: Fraction, reach: int, response: Callable[[NDArray[np.float64]], NDArray[np.float64]]
) -> Tables:
    def taps(groups: int) -> int:
        return reach + math.ceil((groups * GROUP - 1) * ratio) + 1

    def step(groups: int) -> int:
        return (2 * groups * GROUP - 1) // ratio.denominator * ratio.denominator

    groups = max(range(1, _MOST_GROUPS + 1), key=lambda count: step(count) / (count * taps(count)))
    inputs = np.arange(taps(groups))[:, None]
    outputs = np.arange(groups * GROUP).reshape(groups, 1, GROUP) * ratio.numerator / ratio.denominator
    near, far = response(inputs - outputs), response(inputs + outputs)
    weights = np.stack([near + far, near - far], axis=1).astype(np.float32) / 2
    weights[:, :, 0] /= 2  # the fold has the centre twice
    return Tables(_aligned_copy(weights.ravel()).reshape(weights.shape), int(step(groups) * ratio), step(groups))


@kernel
def _aligned_copy(values: Floats) -> Floats:
    copy = aligned_empty(len(values))
    for index in range(len(values)):
        copy[index] = values[index]
    return copy


@inlined
def _fold(wave: Wave, centre: int, width: int, folds: Floats, index: int) -> None:
    """Stores the sums and differences of the samples mirrored about ``centre``. In ``folds``, all sums come first."""
    for distance in range(0, width, LANES):
        right, left = load(wave, centre + distance), reverse(load(wave, centre - distance - (LANES - 1)))
        store(folds, index + distance, right + left)
        store(folds, index + CENTRES * width + distance, right - left)


@unrolled(CENTRES)
def _dot_products(centres: int, weights: Memory, folds: Memory, products: Memory, taps: Any, width: Any) -> None:
    """One group's tables times the folds. ``products`` is (centres, 2, GROUP): of the sums, then of the differences."""
    columns = list(itertools.product((_SUMS, _DIFFERENCES), range(0, GROUP, LANES)))
    for pair in zip(columns[::2], columns[1::2], strict=True):
        jobs = list(itertools.product(range(centres), pair))
        totals = products.registers(len(jobs))
        with weights.loop(0, taps) as tap:
            row = [weights.moved(part * GROUP, taps).moved(GROUP, tap).moved(output)[0] for part, output in pair]
            for centre in range(centres):
                parts = {part for part, _ in pair}
                folded = {part: folds.moved(part * centres + centre, width).moved(1, tap).scalar(0) for part in parts}
                for side, (part, _) in enumerate(pair):
                    totals[2 * centre + side] += row[side] * folded[part]
        for job, (centre, (part, output)) in enumerate(jobs):
            products.moved((2 * centre + part) * GROUP + output)[0] = totals[job]


@inlined
def _unfold(products: Floats, index: int, out: Wave, centre: int, distance: int) -> None:
    """Writes a group of outputs on each side of ``centre``. Where neighbouring centres overlap, their values agree."""
    for output in range(0, GROUP, LANES):
        even, odd = load(products, index + output), load(products, index + GROUP + output)
        store(out, centre - distance - output - (LANES - 1), reverse(even - odd))
        store(out, centre + distance + output, even + odd)


@kernel
def resample(samples: Samples, scale: float, weights: Floats, advance: int, step: int, length: int) -> Wave:
    groups, _, taps, _ = weights.shape
    width, side = taps + -taps % LANES, groups * GROUP
    rounds = (length + step) // (CENTRES * step) + 1
    out = np.empty(rounds * CENTRES * step + 2 * side, np.float32)
    wave, folds = aligned_empty(CENTRES * advance + 2 * width), aligned_empty(2 * CENTRES * width)
    products = aligned_empty(2 * CENTRES * GROUP)
    for first in range(0, rounds * CENTRES, CENTRES):
        fetch(samples, first * advance - width, scale, wave)
        for centre in range(CENTRES):
            _fold(wave, width + centre * advance, width, folds, centre * width)
        for group in range(groups):
            _dot_products(0, (weights[group], folds, products, taps, width))
            for centre in range(CENTRES):
                _unfold(products, 2 * centre * GROUP, out, side + (first + centre) * step, group * GROUP)
    return out[side : side + length]
