"""Speed perturbation, equal to sox's ``speed`` followed by ``rate``: a polyphase Kaiser-windowed sinc."""

import functools
import math
from fractions import Fraction

import numpy as np
import soxr
from numpy.typing import ArrayLike, NDArray

from polyfeed._jit import inlined, kernel
from polyfeed.audio._lanes import LANES, Lanes, aligned_zeros, load, load_one, splat, store
from polyfeed.audio._wave import FULL_SCALE, Samples, Wave, as_samples, as_wave

# The filter of sox's default quality. The cutoff is a share of the lower Nyquist frequency,
# the half-width is in samples of the lower rate.
CUTOFF = 0.95681
HALF_WIDTH = 102.6
KAISER_BETA = 13.87

SLOWEST, FASTEST = 0.1, 10.0
MOST_PHASES = 100  # beyond this the tables outgrow the cache, and soxr is faster
GROUP = 2 * LANES  # neighbouring outputs that share one table
PERIODS = 6  # stretches of audio that go through a table at once: twelve sums, which fit in the registers


def change_speed(wave: ArrayLike, factor: float) -> Wave:
    """Plays a mono ``wave`` ``factor`` times as fast, pitch included. The length is ``floor(n / factor + 0.5)``."""
    check_factor(factor)
    samples = as_samples(wave)
    if factor == 1 or len(samples) == 0:
        return as_wave(samples)
    length = math.floor(len(samples) / float(factor) + 0.5)
    polyphase = _polyphase_tables(float(factor))
    if polyphase is None:
        return soxr.resample(np.pad(as_wave(samples), (0, math.ceil(factor) + 1)), float(factor), 1.0)[:length]
    return _filter(samples, 1 / FULL_SCALE if samples.dtype == np.int16 else 1.0, *polyphase, length)


def check_factor(factor: float) -> None:
    if not SLOWEST <= factor <= FASTEST:
        raise ValueError(f"a speed factor must be between {SLOWEST} and {FASTEST}, not {factor}")


def changed_length(samples: NDArray[np.int64] | int, factor: NDArray[np.float64] | float) -> NDArray[np.int64]:
    return np.floor(samples / np.asarray(factor, np.float64) + 0.5).astype(np.int64)


def simple_fraction(factor: float) -> Fraction | None:
    ratio = Fraction(factor).limit_denominator(MOST_PHASES)
    return ratio if math.isclose(ratio, factor, rel_tol=1e-7) else None


def reach_of(ratio: Fraction) -> int:
    """The inputs on each side of an output that bear on it."""
    return math.floor(HALF_WIDTH * max(float(ratio), 1.0))


def impulse_response(distance: NDArray[np.float64], factor: float) -> NDArray[np.float64]:
    """The weight of an input sample that lies ``distance`` input samples from an output."""
    stretch = max(factor, 1.0)
    inside = 1 - np.square(distance / (HALF_WIDTH * stretch))
    window = np.where(inside > 0, np.i0(KAISER_BETA * np.sqrt(np.maximum(inside, 0))) / np.i0(KAISER_BETA), 0.0)
    return CUTOFF / stretch * np.sinc(CUTOFF / stretch * distance) * window


@kernel
def _aligned_copy(values: NDArray[np.float32]) -> NDArray[np.float32]:
    copy = aligned_zeros(len(values))
    for index in range(len(values)):
        copy[index] = values[index]
    return copy


@functools.lru_cache(maxsize=16)
def _polyphase_tables(factor: float) -> tuple[NDArray[np.float32], NDArray[np.int64], int, int] | None:
    """The weights (groups, taps, GROUP) of one period of outputs, each group's first input, the inputs that a period
    consumes, and the zeros that must lead the audio. None where the factor is no simple fraction."""
    if (ratio := simple_fraction(factor)) is None:
        return None
    outputs = math.lcm(GROUP, ratio.denominator)
    lead = reach_of(ratio)
    centres = (np.arange(outputs) * ratio.numerator / ratio.denominator).reshape(-1, 1, GROUP)
    starts = np.floor(centres[:, 0, 0]).astype(np.int64)
    taps = np.arange(2 * lead + math.ceil((GROUP - 1) * ratio) + 2)
    inputs = starts[:, None, None] + taps[:, None] - lead
    tables = impulse_response(inputs - centres, float(ratio)).astype(np.float32)
    return _aligned_copy(tables.ravel()).reshape(tables.shape), starts, int(outputs * ratio), lead


@inlined
def _add_tap(sums: tuple[Lanes, Lanes], weights: tuple[Lanes, Lanes], sample: Lanes) -> tuple[Lanes, Lanes]:
    return sums[0] + weights[0] * sample, sums[1] + weights[1] * sample


@inlined
def _store_group(out: Wave, index: int, sums: tuple[Lanes, Lanes]) -> None:
    store(out, index, sums[0])
    store(out, index + LANES, sums[1])


@inlined
def _fetch(samples: Samples, first: int, scale: float, wave: Wave) -> None:
    """``wave`` becomes the samples from ``first`` on, with zeros where there are none."""
    start = min(max(-first, 0), len(wave))
    end = max(min(len(samples) - first, len(wave)), start)
    wave[:start], wave[end:] = 0, 0
    for index in range(start, end):
        wave[np.uint64(index)] = np.float32(samples[np.uint64(first + index)]) * np.float32(scale)


@kernel
def _filter(
    samples: Samples,
    scale: float,
    tables: NDArray[np.float32],
    starts: NDArray[np.int64],
    advance: int,
    lead: int,
    length: int,
) -> Wave:
    groups, taps, _ = tables.shape
    period = groups * GROUP
    out = np.empty(length + -length % (PERIODS * period), np.float32)
    wave = aligned_zeros(PERIODS * advance + taps)
    for first_period in range(0, len(out) // period, PERIODS):
        _fetch(samples, first_period * advance - lead, scale, wave)
        for group in range(groups):
            source = starts[group]
            a = b = c = d = e = f = (splat(0.0), splat(0.0))
            for tap in range(taps):
                index = (group * taps + tap) * GROUP
                weights = load(tables, index), load(tables, index + LANES)
                a = _add_tap(a, weights, load_one(wave, source + tap))
                b = _add_tap(b, weights, load_one(wave, source + tap + advance))
                c = _add_tap(c, weights, load_one(wave, source + tap + 2 * advance))
                d = _add_tap(d, weights, load_one(wave, source + tap + 3 * advance))
                e = _add_tap(e, weights, load_one(wave, source + tap + 4 * advance))
                f = _add_tap(f, weights, load_one(wave, source + tap + 5 * advance))
            target = first_period * period + group * GROUP
            _store_group(out, target, a)
            _store_group(out, target + period, b)
            _store_group(out, target + 2 * period, c)
            _store_group(out, target + 3 * period, d)
            _store_group(out, target + 4 * period, e)
            _store_group(out, target + 5 * period, f)
    return out[:length]
