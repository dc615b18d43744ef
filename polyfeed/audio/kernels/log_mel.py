"""Kaldi's fbank on vector instructions.

Each lane of a vector holds one frame, so every step between the two transposes is lane-wise
arithmetic in buffers that stay in the first-level cache. ``dsp/numpy_fbank.py`` is the same in NumPy.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio.dsp.kaldi_options import EPSILON, FbankOptions
from polyfeed.audio.kernels.fft import GRIDS, power_spectrum
from polyfeed.audio.kernels.lanes import (
    LANES,
    TILE,
    Lanes,
    aligned_zeros,
    load,
    load_one,
    load_transposed,
    log,
    maximum,
    prefetch,
    splat,
    store,
    store_tile,
)
from polyfeed.audio.samples import NOT_FINITE
from polyfeed.common import Floats, inlined, kernel

Indices = NDArray[np.int64]


class Tables(NamedTuple):
    grid: int  # its place in GRIDS
    fft_size: int
    window: Floats  # zero-padded to the grid's capacity
    twiddles: Floats
    mel_peaks: Indices  # the first bin beyond the peak of each filter, then the end of the last one
    mel_weights: Floats  # each bin's weight in the filter that rises there, and in the one that falls


def supports(options: FbankOptions) -> bool:
    size = options.fft_size
    usual = options.use_power and options.use_log_fbank and not options.use_energy and not options.dither
    return usual and size <= GRIDS[-1].capacity and size & (size - 1) == 0


@functools.lru_cache(maxsize=16)
def _tables(options: FbankOptions) -> Tables:
    grid = next(grid for grid in GRIDS if grid.capacity >= options.window_size)
    # Where the grid is larger than Kaldi's transform, Kaldi's bins lie ``spacing`` apart among the grid's.
    spacing = grid.size // options.fft_size
    peaks = np.searchsorted(options.mel_of_bins(), options.mel_corners()[1:]) * spacing
    filters = np.zeros((options.num_mel_bins + 2, grid.size // 2))
    filters[1:-1, ::spacing] = options.mel_filters()
    bins = np.arange(peaks[-1])
    rising = np.searchsorted(peaks, bins, side="right") + 1
    weights = np.stack([filters[rising, bins], filters[rising - 1, bins]], axis=1)
    window = np.pad(options.window(), (0, grid.capacity - options.window_size))
    return Tables(
        GRIDS.index(grid), grid.size, window.astype(np.float32), grid.twiddles(), peaks, weights.astype(np.float32)
    )


def fast_fbank(wave: Floats, gain: float, options: FbankOptions) -> Floats:
    """The fbank of ``wave * gain``, (frames, bins). ``wave`` must be contiguous and at least one window long."""
    size, hop, bins = options.window_size, options.hop, options.num_mel_bins
    frames = (len(wave) - size) // hop + 1
    out = np.empty((frames + -frames % LANES, bins + -bins % LANES), np.float32)
    emphasis = float(options.preemphasis_coefficient)
    if not fbank_kernel(wave, gain, size, hop, emphasis, bool(options.remove_dc_offset), *_tables(options), out):
        raise ValueError(NOT_FINITE)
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
def _mel_energies(power: Floats, peaks: Indices, weights: Floats, mel: Floats, wave: Floats, ahead: range) -> None:
    """Applies the mel filters to ``power``. Filter m becomes vector m + 1 of ``mel``.

    Between two peaks one filter falls and the next rises, so each bin is read once. Meanwhile the samples ``ahead`` are
    prefetched for the next frames.
    """
    place, falling = 0, splat(0.0)
    for number in range(len(peaks)):
        prefetch(wave, ahead.start + number * ahead.step)
        rising, end = splat(0.0), peaks[np.uint64(number)]
        while place < end:
            value = load(power, place * LANES)
            rising += value * load_one(weights, 2 * place)
            falling += value * load_one(weights, 2 * place + 1)
            place += 1
        store(mel, number * LANES, falling)
        falling = rising


@inlined
def _scatter_logs(mel: Floats, out: Floats, frame: int) -> None:
    bins = out.shape[1]
    for index in range(LANES, (bins + 1) * LANES, LANES):
        store(mel, index, log(maximum(load(mel, index), splat(EPSILON))))
    for number in range(0, bins, LANES):
        for lane in range(0, LANES, TILE):
            store_tile(
                out, (frame + lane) * bins + number, bins, load_transposed(mel, (number + 1) * LANES + lane, LANES)
            )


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
    mel_peaks: Indices,
    mel_weights: Floats,
    out: Floats,
) -> bool:
    """Fills ``out``, and tells whether all samples were finite."""
    reach = (LANES - 1) * hop + size + -size % TILE
    frames = aligned_zeros(max(fft_size, out.shape[1] + 1) * LANES)  # reused for the mel energies
    power = aligned_zeros(fft_size // 2 * LANES)
    offset = aligned_zeros(LANES)
    scaled_window = aligned_zeros(len(window))
    for sample in range(len(window)):
        scaled_window[sample] = window[sample] * gain
    tail = aligned_zeros(reach)
    fetch_stride = LANES * hop // len(mel_peaks) + 1

    poison = splat(0.0)
    for frame in range(0, len(out), LANES):
        start = frame * hop
        if start + reach <= len(wave):
            means = _gather_frames(wave, start, hop, size, emphasis, frames)
        else:
            # Never read past the end: the last frames come from a padded copy.
            for sample in range(len(wave) - start):
                tail[np.uint64(sample)] = wave[np.uint64(start + sample)]
            means = _gather_frames(tail, 0, hop, size, emphasis, frames)
        for sample in range(size, len(window)):
            store(frames, sample * LANES, splat(0.0))
        poison += means * 0.0  # zero, unless a sample is NaN or infinite
        if remove_dc:
            store(offset, 0, _emphasised(means, means, emphasis))
        power_spectrum(grid, (frames, offset, scaled_window, twiddles, power))
        ahead = range(start + reach, len(wave), fetch_stride)
        _mel_energies(power, mel_peaks, mel_weights, frames, wave, ahead)
        _scatter_logs(frames, out, frame)
    store(offset, 0, poison)
    return not np.isnan(offset.sum())
