"""Kaldi's fbank on vector instructions.

Each lane of a vector holds one frame, so every step between the two transposes is lane-wise
arithmetic in buffers that stay in the first-level cache. ``dsp/numpy_fbank.py`` is the same in NumPy.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.dsp.kaldi_options import EPSILON, FbankOptions
from polyfeed.audio.kernels.fft import GRIDS, power_spectrum
from polyfeed.audio.kernels.lanes import (
    CACHE_LINE,
    LANES,
    TILE,
    Lanes,
    aligned_empty,
    fetch,
    largest_lane,
    load,
    load_one,
    load_transposed,
    log,
    loudest,
    maximum,
    prefetch,
    splat,
    store,
    store_tile,
)
from polyfeed.audio.samples import checked_peak
from polyfeed.common import Floats, inlined, kernel

Indices = NDArray[np.int64]
_FILTERS = 4  # mel filters that are applied side by side


class Tables(NamedTuple):
    grid: int  # its place in GRIDS
    fft_size: int
    window: Floats  # zero-padded to the grid's capacity
    twiddles: Floats
    mel_spans: Indices  # for each set of filters: the bin at which each starts, then how many bins they all take
    mel_weights: Floats  # set by set, (bins, _FILTERS)


def supports(options: FbankOptions) -> bool:
    size = options.fft_size
    usual = options.use_power and options.use_log_fbank and not options.use_energy and not options.dither
    return usual and size <= GRIDS[-1].capacity and size & (size - 1) == 0


@functools.lru_cache(maxsize=16)
def _tables(options: FbankOptions) -> Tables:
    grid = next(grid for grid in GRIDS if grid.capacity >= options.window_size)
    # Where the grid is larger than Kaldi's transform, Kaldi's bins lie evenly apart among the grid's.
    filters = np.zeros((options.num_mel_bins + -options.num_mel_bins % LANES, grid.size // 2), np.float32)
    filters[: options.num_mel_bins, :: grid.size // options.fft_size] = options.mel_filters()
    window = np.pad(options.window(), (0, grid.capacity - options.window_size)).astype(np.float32)
    return Tables(GRIDS.index(grid), grid.size, window, grid.twiddles(), *_without_zeros(filters))


def _without_zeros(filters: Floats) -> tuple[Indices, Floats]:
    spans, weights, size = [], [], filters.shape[1]
    for together in filters.reshape(-1, _FILTERS, size):
        used = [np.flatnonzero(each) if each.any() else [0] for each in together]
        width = max(bins[-1] - bins[0] + 1 for bins in used)
        starts = np.array([min(bins[0], size - width) for bins in used])
        spans.append([*starts, width])
        weights.append(together[np.arange(_FILTERS), starts + np.arange(width)[:, None]])
    return np.array(spans, np.int64), np.concatenate(weights)


def fast_fbank(wave: Floats, gain: float, options: FbankOptions, most_peak: float = math.inf) -> Floats:
    """The fbank of ``wave * gain``, (frames, bins). ``wave`` must be contiguous and at least one window long."""
    size, hop, bins = options.window_size, options.hop, options.num_mel_bins
    frames = (len(wave) - size) // hop + 1
    out = np.empty((frames + -frames % LANES, bins + -bins % LANES), np.float32)
    emphasis, remove_dc = float(options.preemphasis_coefficient), bool(options.remove_dc_offset)
    checked_peak(fbank_kernel(wave, gain, size, hop, emphasis, remove_dc, *_tables(options), out), most_peak)
    return np.ascontiguousarray(out[:frames, :bins])


@inlined
def _emphasised(sample: Lanes, previous: Lanes, emphasis: float) -> Lanes:
    return sample - previous * emphasis


@inlined
def _gather_frames(wave: Floats, start: int, hop: int, size: int, emphasis: float, frames: Floats) -> Lanes:
    """Sample n of the frames from ``start``, pre-emphasised, becomes vector n. Returns the frames' means."""
    # Summing distances from the first sample keeps the precision on audio with a large offset.
    first = previous = load_transposed(wave, start, hop)[0]
    total = splat(0.0)
    whole = size - size % TILE
    for sample in range(0, whole, TILE):
        a, b, c, d, e, f, g, h = load_transposed(wave, start + sample, hop)
        low = _emphasised(a, previous, emphasis), _emphasised(b, a, emphasis), _emphasised(c, b, emphasis)
        middle = _emphasised(d, c, emphasis), _emphasised(e, d, emphasis), _emphasised(f, e, emphasis)
        high = _emphasised(g, f, emphasis), _emphasised(h, g, emphasis)
        store_tile(frames, sample * LANES, LANES, low + middle + high)
        total += (((a + b) + (c + d)) + ((e + f) + (g + h))) - first * TILE
        previous = h
    if whole < size:
        store_tile(frames, whole * LANES, LANES, load_transposed(wave, start + whole, hop))
        for sample in range(whole, size):
            current = load(frames, sample * LANES)
            store(frames, sample * LANES, _emphasised(current, previous, emphasis))
            total += current - first
            previous = current
    return first + total / size


@inlined
def _mel_energies(power: Floats, spans: Indices, number: int, weights: Floats, index: int) -> tuple[Lanes, ...]:
    """Applies one set of filters, whose weights start at ``index``."""
    a = b = c = d = splat(0.0)
    for step in range(spans[number, _FILTERS]):
        weight = index + step * _FILTERS
        a += load(power, (spans[number, 0] + step) * LANES) * load_one(weights, weight)
        b += load(power, (spans[number, 1] + step) * LANES) * load_one(weights, weight + 1)
        c += load(power, (spans[number, 2] + step) * LANES) * load_one(weights, weight + 2)
        d += load(power, (spans[number, 3] + step) * LANES) * load_one(weights, weight + 3)
    return a, b, c, d


@inlined
def _floored_mels(power: Floats, spans: Indices, weights: Floats, mel: Floats, wave: Floats, ahead: range) -> None:
    """Filter m becomes vector m of ``mel``. Meanwhile the samples ``ahead`` are prefetched for the next frames."""
    index, floor = 0, splat(EPSILON)
    for number in range(len(spans)):
        for line in range(_FILTERS):
            prefetch(wave, ahead.start + (number * _FILTERS + line) * ahead.step)
        a, b, c, d = _mel_energies(power, spans, number, weights, index)
        index += spans[number, _FILTERS] * _FILTERS
        store(mel, number * _FILTERS * LANES, maximum(a, floor))
        store(mel, (number * _FILTERS + 1) * LANES, maximum(b, floor))
        store(mel, (number * _FILTERS + 2) * LANES, maximum(c, floor))
        store(mel, (number * _FILTERS + 3) * LANES, maximum(d, floor))


@inlined
def _scatter_logs(mel: Floats, out: Floats, frame: int) -> None:
    bins = out.shape[1]
    for number in range(0, bins, LANES):
        for line in range(0, LANES * LANES, CACHE_LINE):
            prefetch(out, (frame + LANES) * bins + number * LANES + line)
        for lane in range(0, LANES, TILE):
            a, b, c, d, e, f, g, h = load_transposed(mel, number * LANES + lane, LANES)
            logs = log(a), log(b), log(c), log(d), log(e), log(f), log(g), log(h)
            store_tile(out, (frame + lane) * bins + number, bins, logs)


@kernel
def fbank_kernel(
    wave: Floats,
    gain: float,
    size: int,
    hop: int,
    emphasis: float,
    remove_dc: bool,
    grid: int,
    fft_size: int,
    window: Floats,
    twiddles: Floats,
    mel_spans: Indices,
    mel_weights: Floats,
    out: Floats,
) -> float:
    """Fills ``out``. Returns the wave's peak, which costs little while the samples are in the cache."""
    reach = (LANES - 1) * hop + size + -size % TILE
    frames = aligned_empty(max(fft_size, out.shape[1]) * LANES)  # reused for the mel energies
    power = aligned_empty(fft_size // 2 * LANES)
    offset = aligned_empty(LANES)
    scaled_window = aligned_empty(len(window))
    for sample in range(len(window)):
        scaled_window[sample] = window[sample] * gain
    tail = aligned_empty(reach)
    fetch_stride = max(LANES * hop // out.shape[1], 1)

    top = splat(0.0)
    for frame in range(0, len(out), LANES):
        start = frame * hop
        if start + reach <= len(wave):
            means = _gather_frames(wave, start, hop, size, emphasis, frames)
        else:
            # Never read past the end: the last frames come from a padded copy.
            fetch(wave, start, 1.0, tail)
            means = _gather_frames(tail, 0, hop, size, emphasis, frames)
        for sample in range(size, len(window)):
            store(frames, sample * LANES, splat(0.0))
        top = loudest(top, wave, start, start + LANES * hop if frame + LANES < len(out) else len(wave))
        store(offset, 0, _emphasised(means, means, emphasis) if remove_dc else splat(0.0))
        power_spectrum(grid, (frames, offset, scaled_window, twiddles, power))
        ahead = range(start + reach, len(wave), fetch_stride)
        _floored_mels(power, mel_spans, mel_weights, frames, wave, ahead)
        _scatter_logs(frames, out, frame)
    return largest_lane(top)
