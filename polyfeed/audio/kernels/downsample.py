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
    Lanes,
    aligned_empty,
    fetch,
    load,
    load_one,
    load_transposed,
    load_transposed_int16,
    maximum,
    minimum,
    splat,
    store,
)
from polyfeed.audio.kernels.unrolled import Memory, unrolled
from polyfeed.audio.samples import FULL_SCALE, Samples, Wave
from polyfeed.common import Floats, Integers, inlined, kernel

REACH = 96  # outputs on each side of a sample that the filter spreads it over
_RADICES = (3, 4, 5, 7, 8, 9, 16)  # sizes of the unrolled transforms that a block's is made of
_MOST_INPUTS, _MOST_OUTPUTS = 7200, 1280  # of a block; longer ones outgrow the second-level cache
_KEPT_STEP = 16  # whole vectors at either width
_POINT = 2 * LANES  # floats: a vector of real parts, then one of imaginary parts
_NO_FLOATS, _NO_INTEGERS = np.zeros(0, np.float32), np.zeros(0, np.int16)


class Pass(NamedTuple):
    radix: int
    is_first: bool  # then it needs no twiddles; only odd radices, which come first, have that form


_PASSES = (*(Pass(radix, False) for radix in _RADICES), *(Pass(radix, True) for radix in _RADICES if radix % 2))


class Blocks(NamedTuple):
    inputs: int
    outputs: int
    kept: int  # outputs from block to block
    lead: int  # outputs by which the first block starts before the wave


class Plan(NamedTuple):
    """A transform in place, which takes its points in a shuffled order and leaves the bins in theirs."""

    size: int
    places: Integers  # of each point, in floats
    steps: Integers  # a row for each call of _join, as _transform names its columns
    twiddles: Floats  # pass by pass, (size joined, radix, 2)


class Tables(NamedTuple):
    blocks: Blocks
    forward: Plan
    backward: Plan
    sources: Integers  # for each point of the backward transform: the place of its bin in the forward one
    gains: Floats  # and the filter's gain there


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
    places, passes, twiddles = np.zeros(1, np.int64), [], np.zeros(0, np.complex64)
    for radix in _radices(size):
        joined = len(places)
        passes.append((radix, joined, 2 * len(twiddles)))
        turns = np.outer(np.arange(joined), np.arange(radix)).ravel() / (joined * radix)
        twiddles = np.r_[twiddles, np.exp(-2j * np.pi * turns).astype(np.complex64)]
        places = (places[:, None] + joined * np.arange(radix)).ravel()
    # Each part that the last pass joins is finished before the next is begun, while it is in the first-level cache.
    parts = [(first, joined, each) for first in range(0, size, joined) for each in passes[:-1]]
    steps = [
        (
            _PASSES.index(Pass(radix, joined == 1 and radix % 2 == 1)),
            first * _POINT,
            first_twiddle,
            joined,
            count // (radix * joined),
        )
        for first, count, (radix, joined, first_twiddle) in [*parts, (0, size, passes[-1])]
    ]
    spare = np.full(-size % (2 * TILE), size)  # points are stored whole tiles at a time
    return Plan(size, np.r_[places, spare] * _POINT, np.array(steps), twiddles.view(np.float32))


def tables_for(blocks: Blocks, response: NDArray[np.float64]) -> Tables:
    """``response`` is the filter's gain at the bins of a block, up to half its outputs."""
    # Taking bin -k as point k makes the second transform run backward.
    bins = -np.fft.fftfreq(blocks.outputs, 1 / blocks.outputs).round().astype(np.int64)
    gains = (response[np.abs(bins)] / blocks.inputs).astype(np.float32)
    return Tables(blocks, _plan(blocks.inputs), _plan(blocks.outputs), bins % blocks.inputs * _POINT, gains)


def plain_downsample(wave: Wave, tables: Tables, length: int) -> Wave:
    inputs, outputs, kept, lead = tables.blocks
    padded = np.pad(wave.astype(np.float64), (lead * inputs // outputs, 2 * inputs))
    blocks = np.lib.stride_tricks.sliding_window_view(padded, inputs)[:: kept * inputs // outputs]
    low_bins = np.fft.rfft(blocks)[:, : outputs // 2 + 1] * tables.gains[: outputs // 2 + 1]
    samples = np.fft.irfft(low_bins, outputs, norm="forward")[:, REACH : REACH + kept].ravel()
    return samples[lead - REACH :][:length].clip(-1, 1).astype(np.float32)


@unrolled(*_PASSES)
def _join(kind: Pass, points: Memory, twiddles: Memory, joined: Any, groups: Any) -> None:
    """One pass: in each of ``groups``, as many transforms as the radix, of the size ``joined``, become one."""
    radix, is_first = kind
    with points.loop(0, groups) as group, points.loop(0, 1 if is_first else joined) as k:
        first = points.moved(radix * _POINT, points.builder.mul(group, joined)).moved(_POINT, k)
        turns = twiddles.moved(2 * radix, k)
        reading, writing = (None, None) if is_first else (points.afresh(joined), points.afresh(joined))

        def point(n: int) -> Complex:
            place = first.moved(n * _POINT, reading)
            value = Complex(place[0], place[1])
            return value if is_first or n == 0 else value * Complex(turns.scalar(2 * n), turns.scalar(2 * n + 1))

        for n, value in transform(point, radix):
            place = first.moved(n * _POINT, writing)
            place[0], place[1] = value.real, value.imag


@inlined
def _transform(points: Floats, plan: Plan) -> None:
    for step in plan.steps:
        variant, first, first_twiddle, joined, groups = step[0], step[1], step[2], step[3], step[4]
        _join(variant, (points[first:], plan.twiddles[first_twiddle:], joined, groups))


@inlined
def _place(tile: tuple[Lanes, ...], places: Integers, sample: int, part: int, points: Floats) -> None:
    """``part`` is 0 for the real parts, and 1 for the imaginary ones."""
    for n in range(TILE):
        store(points, places[np.uint64(sample + n)] + part * LANES, tile[n])


@inlined
def _gather(wave: Wave, start: int, advance: int, places: Integers, points: Floats) -> None:
    """The blocks from ``start``, ``advance`` apart, become the points of the forward transform."""
    for sample in range(0, len(places), TILE):
        for part in range(2):
            _place(load_transposed(wave, start + part * advance + sample, 2 * advance), places, sample, part, points)


@inlined
def _gather_int16(samples: NDArray[np.int16], start: int, advance: int, places: Integers, points: Floats) -> None:
    for sample in range(0, len(places), 2 * TILE):
        for part in range(2):
            early, late = load_transposed_int16(samples, start + part * advance + sample, 2 * advance)
            _place(early, places, sample, part, points)
            _place(late, places, sample + TILE, part, points)


@inlined
def _filter(spectrum: Floats, tables: Tables, points: Floats) -> None:
    """The low bins become the points of the short transform."""
    for point in range(tables.backward.size):
        source, place, gain = tables.sources[point], tables.backward.places[point], load_one(tables.gains, point)
        store(points, place, load(spectrum, source) * gain)
        store(points, place + LANES, load(spectrum, source + LANES) * gain)


@inlined
def _clipped(value: Lanes) -> Lanes:
    return minimum(maximum(value, splat(-1.0)), splat(1.0))


@inlined
def _scatter(points: Floats, kept: int, out: Wave, start: int) -> None:
    """The middle of each block goes to ``out``, one after another from ``start``."""
    for sample in range(0, kept, LANES):
        for part in range(2):
            for lane in range(0, LANES, TILE):
                tile = load_transposed(points, (REACH + sample) * _POINT + part * LANES + lane, _POINT)
                for n in range(TILE):
                    store(out, start + (2 * (lane + n) + part) * kept + sample, _clipped(tile[n]))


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
    padded = np.empty((2 * LANES - 1) * advance + len(places), np.float32)
    for first in range(0, skipped + length, 2 * LANES * kept):
        start = (first - lead) * inputs // outputs
        # Never read beyond the ends: the first and last blocks come from a padded copy.
        is_inside = 0 <= start <= max(len(floats), len(integers)) - len(padded)
        if len(integers) and is_inside:
            _gather_int16(integers, start, advance, places, spectrum)
        else:
            if len(integers):
                fetch(integers, start, 1 / FULL_SCALE, padded)
            elif not is_inside:
                fetch(floats, start, 1.0, padded)
            _gather(floats if is_inside else padded, start if is_inside else 0, advance, places, spectrum)
        # A loop, so that the transform is compiled once.
        for points, plan in ((spectrum, tables.forward), (low_bins, tables.backward)):
            _transform(points, plan)
            if plan.size == inputs:
                _filter(spectrum, tables, low_bins)
        _scatter(low_bins, kept, out, first)
    return out[skipped : skipped + length]
