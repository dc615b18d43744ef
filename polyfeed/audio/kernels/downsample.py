"""Lowering the sample rate through the spectrum, on vector instructions.

The wave is cut into overlapping blocks. Each is transformed, its low bins are weighted by the filter, and a shorter
transform turns them back into samples, of which those near the block's edges are dropped. Every lane holds two blocks,
as the real and the imaginary part of one signal, which a real filter keeps apart. ``plain_downsample`` is the same in
NumPy.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.kernels.fft import Complex, transform
from polyfeed.audio.kernels.lanes import (
    LANES,
    TILE,
    aligned_empty,
    clipped,
    fetch,
    load,
    load_one,
    load_transposed,
    store,
    store_tile,
)
from polyfeed.audio.kernels.unrolled import Memory, unrolled
from polyfeed.audio.samples import FULL_SCALE, Samples, Wave
from polyfeed.common import Floats, Integers, inlined, kernel

REACH = 96  # outputs on each side of a sample that the filter spreads it over
_RADICES = (3, 4, 5, 7, 8, 9, 16)  # sizes of the unrolled transforms that a block's is made of
_MOST_INPUTS, _MOST_OUTPUTS = 8192, 1280  # of a block; longer ones outgrow the second-level cache
_KEPT_STEP = 16  # whole vectors at either width
_POINT = 2 * LANES  # floats: a vector of real parts, then one of imaginary parts
_NO_FLOATS, _NO_INTEGERS = np.zeros(0, np.float32), np.zeros(0, np.int16)


class Blocks(NamedTuple):
    inputs: int
    outputs: int
    kept: int  # outputs from block to block
    lead: int  # outputs by which the first block starts before the wave


class Plan(NamedTuple):
    """A transform in place, which takes its points in a shuffled order and leaves the bins in theirs."""

    size: int
    places: Integers  # of each point, in floats
    passes: Integers  # (passes, 3): the place in _RADICES, the radix, and the size of the transforms that it joins
    twiddles: Floats  # pass by pass, (size joined, radix, 2)


class Tables(NamedTuple):
    blocks: Blocks
    forward: Plan
    backward: Plan
    gains: Floats  # of the bins from 0 to half the outputs


def _radices(size: int) -> tuple[int, ...]:
    """The fewest that multiply to ``size``, if any do. With odd ones first, later strides spread over the cache."""

    def splits(rest: int, most: int) -> Iterator[tuple[int, ...]]:
        if rest == 1:
            yield ()
        for radix in _RADICES:
            if radix <= most and rest % radix == 0:
                yield from ((radix, *others) for others in splits(rest // radix, radix))

    best = min(splits(size, size), key=lambda radices: (len(radices), sum(radices)), default=())
    return tuple(sorted(best, key=lambda radix: radix % 2 == 0))


def choose_blocks(ratio: Fraction) -> Blocks | None:
    """The cheapest blocks for ``ratio`` inputs an output, or None where no size has only small factors."""
    # Inputs and outputs coincide once in a period, and every block must start there.
    period, costs = ratio.denominator, {}
    for outputs in range(period, _MOST_OUTPUTS + 1, period):
        inputs, step = int(outputs * ratio), math.lcm(period, _KEPT_STEP)
        kept = (outputs - 2 * REACH) // step * step
        if kept > 0 and inputs <= _MOST_INPUTS and (forward := _radices(inputs)) and (backward := _radices(outputs)):
            blocks = Blocks(inputs, outputs, kept, REACH + -REACH % period)
            costs[blocks] = (inputs * (len(forward) + 1) + outputs * (len(backward) + 1)) / kept
    return min(costs, key=costs.__getitem__, default=None)


def _plan(size: int) -> Plan:
    places, passes, twiddles = np.zeros(1, np.int64), [], []
    for radix in _radices(size):
        joined = len(places)
        passes.append([_RADICES.index(radix), radix, joined])
        twiddles.append(np.exp(-2j * np.pi * np.outer(np.arange(joined), np.arange(radix)) / (joined * radix)).ravel())
        places = (places[:, None] + joined * np.arange(radix)).ravel()
    spare = np.full(-size % TILE, size)  # points are stored a tile at a time
    turns = np.concatenate(twiddles).astype(np.complex64).view(np.float32)
    return Plan(size, np.r_[places, spare] * _POINT, np.array(passes), turns)


def tables_for(blocks: Blocks, response: NDArray[np.float64]) -> Tables:
    """``response`` is the filter's gain at the bins of a block, up to half its outputs."""
    return Tables(blocks, _plan(blocks.inputs), _plan(blocks.outputs), (response / blocks.inputs).astype(np.float32))


def plain_downsample(wave: Wave, tables: Tables, length: int) -> Wave:
    inputs, outputs, kept, lead = tables.blocks
    padded = np.pad(wave.astype(np.float64), (lead * inputs // outputs, 2 * inputs))
    blocks = np.lib.stride_tricks.sliding_window_view(padded, inputs)[:: kept * inputs // outputs]
    low_bins = np.fft.rfft(blocks)[:, : len(tables.gains)] * tables.gains
    samples = np.fft.irfft(low_bins, outputs, norm="forward")[:, REACH : REACH + kept].ravel()
    return samples[lead - REACH :][:length].clip(-1, 1).astype(np.float32)


@unrolled(*_RADICES)
def _join(radix: int, points: Memory, twiddles: Memory, joined: Any, groups: Any) -> None:
    """One pass: in each of ``groups``, ``radix`` transforms of the size ``joined`` become one."""
    with points.loop(0, groups) as group, points.loop(0, joined) as k:
        first = points.moved(radix * _POINT, points.builder.mul(group, joined)).moved(_POINT, k)
        places, turns = [first.moved(n * _POINT, joined) for n in range(radix)], twiddles.moved(2 * radix, k)

        def point(n: int) -> Complex:
            value = Complex(places[n][0], places[n][1])
            return value * Complex(turns.scalar(2 * n), turns.scalar(2 * n + 1)) if n else value

        for n, value in transform(point, radix):
            places[n][0], places[n][1] = value.real, value.imag


@inlined
def _transform(points: Floats, plan: Plan) -> None:
    start = 0
    for number in range(len(plan.passes)):
        variant, radix, joined = plan.passes[number, 0], plan.passes[number, 1], plan.passes[number, 2]
        _join(variant, (points, plan.twiddles[start:], joined, plan.size // (radix * joined)))
        start += 2 * radix * joined


@inlined
def _gather(samples: Samples, scale: float, start: int, advance: int, places: Integers, points: Floats) -> None:
    """The blocks from ``start``, ``advance`` apart, become the points of the forward transform."""
    for sample in range(0, len(places), TILE):
        for part in range(2):
            tile = load_transposed(samples, start + part * advance + sample, 2 * advance)
            for n in range(TILE):
                store(points, places[np.uint64(sample + n)] + part * LANES, tile[n] * scale)


@inlined
def _filter(spectrum: Floats, size: int, gains: Floats, backward: Plan, points: Floats) -> None:
    """The low bins become the points of the short transform. Bin -k is its point k, which makes it run backward."""
    for point in range(backward.size):
        k = point if 2 * point < backward.size else point - backward.size
        source, gain = (size - k if k > 0 else -k) * _POINT, load_one(gains, abs(k))
        place = backward.places[np.uint64(point)]
        store(points, place, load(spectrum, source) * gain)
        store(points, place + LANES, load(spectrum, source + LANES) * gain)


@inlined
def _scatter(points: Floats, kept: int, out: Wave, start: int) -> None:
    """The middle of each block goes to ``out``, one after another from ``start``."""
    for index in range(REACH * _POINT, (REACH + kept) * _POINT, LANES):
        store(points, index, clipped(load(points, index)))
    for sample in range(0, kept, LANES):
        for part in range(2):
            for lane in range(0, LANES, TILE):
                tile = load_transposed(points, (REACH + sample) * _POINT + part * LANES + lane, _POINT)
                store_tile(out, start + (2 * lane + part) * kept + sample, 2 * kept, tile)


def downsample(samples: Samples, tables: Tables, length: int) -> Wave:
    """The first ``length`` outputs, clipped to full scale."""
    # One signature for both kinds of samples halves the time to compile.
    floats, integers = (_NO_FLOATS, samples) if samples.dtype == np.int16 else (samples, _NO_INTEGERS)
    return _downsample(floats, integers, tables, length)


@kernel
def _downsample(floats: Wave, integers: NDArray[np.int16], tables: Tables, length: int) -> Wave:
    inputs, outputs, kept, lead = tables.blocks
    advance, skipped, places = kept * inputs // outputs, lead - REACH, tables.forward.places
    out = np.empty(skipped + length + 2 * LANES * kept, np.float32)
    spectrum, low_bins = aligned_empty((inputs + 1) * _POINT), aligned_empty(outputs * _POINT)
    padded = np.empty((2 * LANES - 1) * advance + inputs + TILE, np.float32)
    for first in range(0, skipped + length, 2 * LANES * kept):
        start = (first - lead) * inputs // outputs
        # Never read beyond the ends: the first and last blocks come from a padded copy.
        is_inside = 0 <= start <= max(len(floats), len(integers)) - len(padded)
        if len(integers) and is_inside:
            _gather(integers, 1 / FULL_SCALE, start, advance, places, spectrum)
        else:
            if len(integers):
                fetch(integers, start, 1 / FULL_SCALE, padded)
            elif not is_inside:
                fetch(floats, start, 1.0, padded)
            _gather(floats if is_inside else padded, 1.0, start if is_inside else 0, advance, places, spectrum)
        # A loop, so that the transform is compiled once.
        for points, plan in ((spectrum, tables.forward), (low_bins, tables.backward)):
            _transform(points, plan)
            if plan.size == inputs:
                _filter(spectrum, inputs, tables.gains, tables.backward, low_bins)
        _scatter(low_bins, kept, out, first)
    return out[skipped : skipped + length]
